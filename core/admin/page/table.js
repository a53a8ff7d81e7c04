// The tables of inputs and outputs. Rows change in place, so that the keyboard keeps its focus.

import {changed, clipped, count, duration, el, rate, setText, stateOf, svg} from './common.js';
import {openParked} from './parked.js';

const moves = {running: ['Pause', 'PAUSED'], paused: ['Resume', 'RESUMED'], stopped: ['Start', 'STARTED']};
const figures = {true: ['inFlight', 'backlog', 'retried', 'parked'], false: ['inFlight', 'messages', 'failed']};
const rows = new Map();

export function focusRow(key) {
  const {node} = rows.get(key);
  node.scrollIntoView({block: 'center'});
  node.querySelector('button:not([hidden])')?.focus();
}

function sparkline(history) {
  const top = Math.max(...history, 1);
  return history.map((value, i) => `${80 * i / Math.max(history.length - 1, 1)},${21 - 18 * value / top}`).join(' ');
}

function newRow(binding, setState) {
  const source = [binding.destination, binding.group, binding.binder].filter(Boolean).join(' · ');
  const error = clipped('alarm', '');
  const name = Object.assign(el('th', 'name', clipped('strong', binding.name), clipped('soft', source), error), {scope: 'row'});
  const [state, line, speed, latency] = [el('span'), svg('polyline'), el('span'), el('td')];
  const cells = figures[binding.input].map(field => Object.assign(el('td', field), {colSpan: field === 'messages' ? 2 : 1}));
  const move = Object.assign(el('button', 'move'), {hidden: binding.dynamic});
  move.onclick = () => setState(binding, moves[binding.state][1]);
  const parked = binding.input && Object.assign(el('button', 'show-parked', 'Parked…'),
    {ariaLabel: `Parked messages of ${binding.name}`, onclick: () => openParked(binding)});
  const node = el('tr', '', name, el('td', 'state', state),
    el('td', 'rate', el('div', '', svg('svg', {viewBox: '0 0 80 24', 'aria-hidden': true}, line), speed)),
    latency, ...cells, el('td', 'actions', parked, move));
  node.dataset.binding = binding.name;

  function update(next) {
    binding = next;
    setText(error, error.title = binding.error ?? binding.stall ?? '');
    setText(state, stateOf(binding));
    state.className = `pill ${stateOf(binding)}`;
    line.setAttribute('points', sparkline(binding.history));
    setText(speed, rate(binding.rate));
    setText(latency, duration(binding.latency));
    figures[binding.input].forEach((field, i) => {
      setText(cells[i], count(binding[field]));
      cells[i].classList.toggle('zero', !binding[field]);
    });
    setText(move, moves[binding.state][0]);
    move.ariaLabel = `${move.textContent} ${binding.name}`;
  }
  return {node, update};
}

export function drawTable(section, bindings, setState) {
  section.hidden = !bindings.length;
  const body = section.querySelector('tbody');
  const keys = bindings.map(b => b.key);
  if (changed(body, keys)) {
    for (const [key, {node}] of rows) {
      if (node.parentNode !== body || keys.includes(key)) continue;
      node.remove();
      rows.delete(key);
    }
    bindings.forEach((b, i) => {
      if (rows.has(b.key)) return;
      rows.set(b.key, newRow(b, setState));
      body.insertBefore(rows.get(b.key).node, body.children[i] ?? null);
    });
  }
  for (const b of bindings) rows.get(b.key).update(b);
}
