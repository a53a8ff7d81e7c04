// The panel of one binding: its history, its delayed retries and its partitions.

import {confirmed, onPress, say, setEnabled} from './actions.js';
import {api, path} from './api.js';
import {newFigure} from './chart.js';
import {$, changed, el, setPill, setText} from './dom.js';
import {count, counted, duration, exact, facts, rate, sourceOf, visible} from './format.js';
import {backlogHistory, model, poll, rateHistory, readBrokers, watch} from './model.js';

const panel = $('details');
const drawRate = newFigure($('details-figures'), 'Rate', rate);
const drawBacklog = newFigure($('details-figures'), 'Backlog', count);
const table = $('partitions').querySelector('table');
let binding = null;

export function openDetails(of) {
  binding = of;
  setText($('details-title'), `${of.input ? 'Input' : 'Output'} ${of.name}`);
  setText($('details-source'), sourceOf(of));
  $('retries').hidden = $('partitions').hidden = !of.group;
  $('details-figures').lastChild.hidden = !of.input;
  say($('retries-feedback'));
  drawPartitions([], 'Reading…');
  panel.showModal();
  draw();
  readPartitions();
}

function draw() {
  if (!panel.open) return;
  const b = binding = model.bindings.find(b => b.key === binding.key) ?? binding;
  setPill($('details-state'), b.condition);
  $('details-problem').hidden = !b.problem;
  setText($('details-problem'), b.problem ?? '');
  drawRate(rate(b.rate), rateHistory([b]));
  drawBacklog(count(b.backlog), backlogHistory([b]));
  const totals = b.input ? {Received: b.messages, Retried: b.retried, 'Parked since start': b.parkedHere} : {Confirmed: b.messages, Failed: b.failed};
  const counts = [['Latency', duration(b.latency)], ...Object.entries({'In flight': b.inFlight, ...totals}).map(([name, n]) => [name, count(n)])];
  if (changed($('details-counts'), counts)) {
    $('details-counts').replaceChildren(...counts.map(([name, text]) => el('div', '', el('dt', 'soft', name), el('dd', '', text))));
  }
  setText($('retries-count'), b.waiting === undefined ? 'The broker has not told how many wait.' : `${counted(b.waiting, 'message')} waiting`);
  setEnabled($('retry-now'), b.waiting > 0);
}

async function readPartitions() {
  if (!panel.open || !binding.group) return;
  const {key, name} = binding;
  const [positions, note] = await api(path`api/inputs/${name}/partitions`, {seconds: 15}).then(all => [all, ''], error => [[], error.message]);
  if (key === binding.key) drawPartitions(positions, note);
}

function drawPartitions(positions, note) {
  setText($('partitions-note'), note);
  table.hidden = !positions.length;
  if (!changed(table, positions)) return;
  const several = positions.some(p => p.destination !== positions[0].destination);
  table.tBodies[0].replaceChildren(...positions.map(p => el('tr', '',
    el('td', '', facts(several && p.destination, p.partition < 0 ? 'all' : String(p.partition))),
    el('td', 'number offset', p.offset < 0 ? '–' : exact(p.offset)),
    el('td', `number lag ${p.backlog ? 'strong' : 'none'}`, exact(p.backlog)),
    el('td', `owner ${p.consumers ? '' : 'alarm'}`, visible(p.owner) || (p.consumers ? counted(p.consumers, 'consumer') : 'nobody')))));
}

onPress($('retry-now'), async () => {
  const {name, group, waiting} = binding;
  const effect = `They go back to the group ${group} without waiting any longer. This uses up one of their retries, so those on their last are parked if they fail.`;
  if (!await confirmed(`Retry ${counted(waiting, 'message')} now?`, effect, 'Retry now')) return;
  const outcome = await api(path`api/inputs/${name}/retry`, {body: {}})
    .then(() => ['good', 'They are on their way. Any that stay have failed again, or are another instance’s to retry.'], error => ['bad', error.message]);
  if (name === binding.name) say($('retries-feedback'), ...outcome);
  readBrokers();
});

watch(draw);
poll(readPartitions, 3);
