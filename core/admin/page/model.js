// What is known of the host, and the polling that keeps it current.

import {api} from './api.js';

const rateSamples = 5;

// outage is why the host's latest answer is missing, and brokers is null while theirs is.
export const model = {bindings: [], binders: [], outboxes: [], brokers: null, history: [], outage: null};

const watchers = [];
export const watch = draw => watchers.push(draw);

// sum leaves out what is unknown, and is unknown if all is.
export function sum(values) {
  const known = values.filter(value => value !== undefined);
  return known.length ? known.reduce((a, b) => a + b) : undefined;
}

// own keeps a name such as "constructor" from finding what every object has.
const own = (table, name) => table && Object.hasOwn(table, name) ? table[name] : undefined;

export const unreachable = binder => own(model.brokers?.unreachable, binder);

// rateHistory and backlogHistory give [time, value] for some bindings together.
export function rateHistory(bindings) {
  return model.history.slice(1).map((sample, i) => {
    const before = model.history[i];
    const added = sum(bindings.map(b => b.key in sample.messages ? Math.max(sample.messages[b.key] - (before.messages[b.key] ?? 0), 0) : undefined));
    return [sample.time, added && added / (sample.time - before.time) * 1000];
  });
}

export const backlogHistory = bindings => model.history.map(sample => [sample.time, sum(bindings.map(b => b.input ? own(sample.backlog, b.name) : undefined))]);

function measure(binding, before, now) {
  // A counter that has gone back belongs to a host that has restarted.
  const past = before && before.messages <= binding.messages ? before.samples : [];
  const {messages, timed, seconds} = binding;
  binding.samples = [...past.slice(-rateSamples), {now, messages, timed, seconds}];
  const [first] = binding.samples;
  if (now > first.now) binding.rate = (messages - first.messages) / (now - first.now) * 1000;
  if (timed > first.timed) binding.latency = (seconds - first.seconds) / (timed - first.timed);
}

// complete adds what the brokers know of a binding, and sums up its condition.
function complete(b) {
  for (const figure of ['backlog', 'parked', 'waiting']) b[figure] = b.input ? own(model.brokers?.[figure], b.name) : undefined;
  if (!b.input) b.backlog = b.inFlight;
  const failure = b.error ?? (b.state === 'stopped' ? undefined : unreachable(b.binder));
  b.problem = failure ?? b.stall;
  b.condition = failure ? 'failing' : b.stall && b.state === 'running' ? 'stalled' : b.state;
}

// reader returns a function that asks the host, and hands on only the answer to the latest question.
function reader(address, seconds, take) {
  let newest = 0;
  return async () => {
    const turn = ++newest;
    const [answer, error] = await api(address, {seconds}).then(answer => [answer, null], error => [null, error]);
    if (turn !== newest) return;
    take(answer, error);
    model.bindings.forEach(complete);
    for (const draw of watchers) draw();
  };
}

export const readHost = reader('api/host', 10, (host, error) => {
  model.outage = error;
  if (error) return;
  const before = new Map(model.bindings.map(b => [b.key, b]));
  const now = performance.now();
  for (const b of host.bindings) measure(b, before.get(b.key), now);
  Object.assign(model, host);
});

export const readBrokers = reader('api/brokers', 15, brokers => model.brokers = brokers);
const readHistory = reader('api/history', 10, history => model.history = history ?? model.history);

export const readAll = () => Promise.all([readHost(), readBrokers(), readHistory()]);

export async function poll(read, seconds) {
  if (!document.hidden && model.outage?.status !== 401) await read();
  setTimeout(poll, seconds * 1000, read, seconds);
}

export function startPolling() {
  poll(readHost, 1);
  poll(readBrokers, 3);
  poll(readHistory, 5);
}
