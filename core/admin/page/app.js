// Polls the host, works out rates, and draws everything but the parked messages.

import {$, api, changed, count, counted, el, rate, setText, stateOf, tokenKey} from './common.js';
import {drawGraph} from './graph.js';
import {drawTable} from './table.js';

const rateSamples = 5;
const historyLength = 40;

const main = document.querySelector('main');
let host = {bindings: [], binders: []};
let brokers = null;
let outage = null;
let newest = 0;

function measure(binding, before, now) {
  // A counter that has gone back belongs to a host that has restarted.
  const past = before && before.messages <= binding.messages ? before : {samples: [], history: []};
  const {messages, timed, seconds} = binding;
  binding.samples = [...past.samples.slice(-rateSamples), {now, messages, timed, seconds}];
  binding.history = past.history;
  const [first] = binding.samples;
  if (now === first.now) return;
  binding.rate = (messages - first.messages) / (now - first.now) * 1000;
  binding.history = [...past.history, binding.rate].slice(-historyLength);
  if (timed > first.timed) binding.latency = (seconds - first.seconds) / (timed - first.timed);
}

async function readHost() {
  const turn = ++newest;
  try {
    const next = await api('api/host', {seconds: 10});
    if (turn !== newest) return;
    const before = new Map(host.bindings.map(b => [b.key, b]));
    const now = performance.now();
    for (const b of next.bindings) {
      b.key = JSON.stringify([b.input, b.name, b.binder]);
      measure(b, before.get(b.key), now);
    }
    [host, outage] = [next, null];
  } catch (error) {
    if (turn !== newest) return;
    outage = error;
  }
  draw();
}

async function readBrokers() {
  brokers = await api('api/brokers', {seconds: 15}).catch(() => null);
  if (host.bindings.length || brokers) draw();
}

async function setState(binding, state) {
  $('refusal').hidden = true;
  try {
    await api(`actuator/bindings/${encodeURIComponent(binding.name)}`, {body: {state}});
  } catch (error) {
    Object.assign($('refusal'), {hidden: false, textContent: `${binding.name} was not ${state.toLowerCase()}: ${error.message}`});
  }
  await readHost();
}

function drawHealth(locked) {
  let [text, kind, problems] = ['Ready', 'running', brokers?.problems ?? []];
  if (locked) [text, kind, problems] = ['Locked', '', []];
  else if (outage) [text, kind, problems] = ['Not connected', 'failing', [outage.status ? outage.message : 'The host does not answer. Trying again.']];
  else if (problems.length) [text, kind] = ['Not ready', 'failing'];
  else if (!brokers) [text, kind] = ['Checking', ''];
  setText($('health'), text);
  $('health').className = `pill ${kind}`;
  document.title = `${text} · streamhost`;
  $('problems').hidden = !problems.length;
  if (changed($('problems'), problems)) $('problems').replaceChildren(...problems.map(problem => el('li', '', problem)));
}

function drawTotals() {
  const total = (input, field) => {
    const known = host.bindings.filter(b => b.input === input && b[field] !== undefined);
    return known.length ? known.reduce((sum, b) => sum + b[field], 0) : undefined;
  };
  setText($('total-in'), rate(total(true, 'rate')));
  setText($('total-out'), rate(total(false, 'rate')));
  setText($('total-backlog'), count(total(true, 'backlog')));
  setText($('total-parked'), count(total(true, 'parked')));
  $('total-parked').classList.toggle('alarm', total(true, 'parked') > 0);
}

function drawBinders() {
  if (!changed($('binders'), host.binders)) return;
  $('binders').replaceChildren(...host.binders.map(b => {
    const running = b.linked || b.pid > 0;
    const facts = [`${b.type} ${b.version}`, b.linked && 'linked', b.pid && `process ${b.pid}`, !b.linked && counted(b.restarts, 'restart')];
    return el('li', '', el('strong', '', b.name), el('span', `pill ${running ? 'running' : 'failing'}`, running ? 'running' : 'down'),
      el('span', 'soft', facts.filter(Boolean).join(' · ')), b.error && el('span', 'alarm', b.error));
  }));
}

function draw() {
  const locked = outage?.status === 401;
  const wasHidden = $('login').hidden;
  $('login').hidden = !locked;
  if (locked && wasHidden) $('token').focus();
  if (locked) setText($('login-hint'), sessionStorage.getItem(tokenKey) ? 'That token is not right.' : 'It is kept until this tab closes.');
  main.hidden = $('filter').hidden = Boolean(outage && (outage.status < 500 || !host.bindings.length));
  main.classList.toggle('stale', Boolean(outage));
  drawHealth(locked);

  const backlogs = new Map(Object.entries(brokers?.backlogs ?? {}));
  for (const b of host.bindings) b.backlog = b.input ? backlogs.get(b.name) : undefined;
  const wanted = $('filter').value.trim().toLowerCase();
  const shown = host.bindings.filter(b => [b.name, b.destination, b.group, b.binder, stateOf(b)].some(text => text.toLowerCase().includes(wanted)));
  $('nothing').hidden = shown.length > 0;
  setText($('nothing'), host.bindings.length ? 'No binding matches the filter.' : 'This host has no bindings yet.');
  drawTotals();
  drawGraph(shown);
  drawTable($('inputs'), shown.filter(b => b.input), setState);
  drawTable($('outputs'), shown.filter(b => !b.input), setState);
  drawBinders();
}

async function poll(read, seconds) {
  if (!document.hidden && outage?.status !== 401) await read();
  setTimeout(poll, seconds * 1000, read, seconds);
}

$('login').addEventListener('submit', event => {
  event.preventDefault();
  sessionStorage.setItem(tokenKey, $('token').value.trim());
  $('token').value = '';
  readHost().then(readBrokers);
});
$('filter').addEventListener('input', draw);
document.addEventListener('keydown', event => {
  if (event.key !== '/' || event.target.matches('input')) return;
  event.preventDefault();
  $('filter').focus();
});

poll(readHost, 1);
poll(readBrokers, 3);
