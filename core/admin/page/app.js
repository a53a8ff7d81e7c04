// Starts the page, and draws what concerns the whole host.

import {tokenKey} from './api.js';
import {drawBindings} from './bindings.js';
import {newFigure} from './chart.js';
import {$, changed, el, setPill, setText} from './dom.js';
import {count, counted, facts, rate} from './format.js';
import {drawGraph} from './graph.js';
import {backlogHistory, model, rateHistory, readAll, startPolling, sum, unreachable, watch} from './model.js';
import {drawOutboxes} from './outbox.js';

const main = document.querySelector('main');
const [drawReceived, drawSent] = ['Received', 'Sent'].map(name => newFigure($('totals'), name, rate));
const drawBacklog = newFigure($('totals'), 'Backlog', count);
const [parked, parkedBy] = [el('p', 'value'), el('p', 'soft caption')];
$('totals').append(Object.assign(el('div', 'card figure', el('h3', 'soft', 'Parked'), parked, parkedBy), {id: 'total-parked'}));

function drawHealth(locked) {
  const {outage, brokers} = model;
  let [text, kind, problems] = ['Ready', 'running', brokers?.problems ?? []];
  if (locked) [text, kind, problems] = ['Locked', '', []];
  else if (outage) [text, kind, problems] = ['Not connected', 'failing', [outage.status ? outage.message : `${outage.message} Trying again.`]];
  else if (problems.length) [text, kind] = ['Not ready', 'failing'];
  else if (!brokers) [text, kind] = ['Checking', ''];
  setPill($('health'), kind, text);
  document.title = `${text} · streamhost`;
  // A binding's own problem is in its row.
  problems = problems.filter(problem => !problem.startsWith('binding "'));
  $('problems').hidden = !problems.length;
  if (changed($('problems'), problems)) $('problems').replaceChildren(...problems.map(problem => el('li', '', problem)));
}

function drawLogin(locked) {
  const wasLocked = !$('login').hidden;
  $('login').hidden = !locked;
  main.hidden = $('filter').hidden = Boolean(model.outage && (model.outage.status < 500 || !model.bindings.length));
  if (locked !== wasLocked) $(locked ? 'token' : 'filter').focus();
  if (locked) setText($('login-hint'), sessionStorage.getItem(tokenKey) ? 'That token is not right.' : 'It is kept until this tab closes.');
}

const total = (bindings, figure) => sum(bindings.map(b => b[figure]));

// countAll does not pass off a part for the whole, as when one broker is down.
function countAll(bindings, figure) {
  const known = total(bindings, figure);
  return bindings.every(b => b[figure] !== undefined) ? count(known) : known ? `≥ ${count(known)}` : '–';
}

function drawTotals() {
  const [inputs, outputs] = [true, false].map(input => model.bindings.filter(b => b.input === input));
  drawReceived(rate(total(inputs, 'rate')), rateHistory(inputs));
  drawSent(rate(total(outputs, 'rate')), rateHistory(outputs));
  drawBacklog(countAll(inputs, 'backlog'), backlogHistory(inputs));
  // The members of a group count the same messages.
  const groups = [...new Map(inputs.map(b => [JSON.stringify([b.binder, b.destination, b.group]), b])).values()];
  const worst = groups.filter(b => b.parked).sort((a, b) => b.parked - a.parked).slice(0, 2);
  const retries = total(groups, 'waiting');
  setText(parked, countAll(groups, 'parked'));
  parked.classList.toggle('alarm', worst.length > 0);
  setText(parkedBy, [...worst.map(b => `${count(b.parked)} by ${b.name}`), ...retries ? [`${count(retries)} more wait for a retry`] : []].join('\n'));
}

function drawBinders() {
  if (!changed($('binders'), [model.binders, model.brokers?.unreachable])) return;
  $('binders').replaceChildren(...model.binders.map(b => {
    const state = !b.linked && !b.pid ? 'down' : unreachable(b.name) ? 'unreachable' : 'running';
    const about = facts(`${b.type} ${b.version}`, b.linked && 'linked', b.pid && `process ${b.pid}`, !b.linked && counted(b.restarts, 'restart'));
    return el('li', '', el('strong', '', b.name), el('span', `pill ${state === 'running' ? state : 'failing'}`, state),
      el('span', 'soft', about), b.error && el('span', 'alarm', b.error));
  }));
}

function draw() {
  const locked = model.outage?.status === 401;
  drawLogin(locked);
  drawHealth(locked);
  main.classList.toggle('stale', Boolean(model.outage));
  const wanted = $('filter').value.trim().toLowerCase();
  const shown = model.bindings.filter(b => [b.name, b.destination, b.group, b.binder, b.condition].some(text => text.toLowerCase().includes(wanted)));
  drawTotals();
  drawOutboxes();
  drawGraph(shown);
  drawBindings(shown);
  drawBinders();
}

$('login').addEventListener('submit', event => {
  event.preventDefault();
  sessionStorage.setItem(tokenKey, $('token').value.trim());
  $('token').value = '';
  readAll();
});
$('filter').addEventListener('input', draw);
document.addEventListener('keydown', event => {
  if (event.key !== '/' || event.target.matches('input')) return;
  event.preventDefault();
  $('filter').focus();
});

watch(draw);
startPolling();
