// One binding's row, and the changes of its state.

import {newFeedback, onPress, say} from './actions.js';
import {api, path} from './api.js';
import {newChart} from './chart.js';
import {openDetails} from './details.js';
import {clipped, el, setPill, setText} from './dom.js';
import {count, duration, rate, sourceOf} from './format.js';
import {backlogHistory, rateHistory, readHost} from './model.js';
import {openParked} from './parked.js';

// moves has, for each state, the button's word and the state that it asks for.
const moves = {running: ['Pause', 'Paused'], paused: ['Resume', 'Resumed'], stopped: ['Start', 'Started']};

function cell(className, label, ...children) {
  const node = el('td', className, el('div', '', ...children));
  node.dataset.label = label;
  return node;
}

function setFigure(node, value, format) {
  setText(node, format(value));
  node.closest('td').classList.toggle('none', !value);
}

export function newRow(binding) {
  const name = Object.assign(el('button', 'link clip', binding.name), {title: binding.name, onclick: () => openDetails(binding)});
  const [problem, feedback] = [el('p', 'problem'), newFeedback()];
  const [state, speed, latency, backlog] = [el('span'), el('span'), el('span'), el('span')];
  const [rates, backlogs] = [newChart(), newChart()];
  const waiting = binding.input ? Object.assign(el('button', 'link'), {onclick: () => openDetails(binding)}) : el('span');
  const parked = binding.input ? Object.assign(el('button', 'show-parked'), {onclick: () => openParked(binding)}) : el('span', 'alarm');
  const move = Object.assign(onPress(el('button', 'move'), changeState), {hidden: binding.dynamic});
  const heading = el('th', 'name',
    el('div', 'title', el('span', 'side', binding.input ? 'in' : 'out'), name), clipped('soft', sourceOf(binding)), problem);
  const node = el('tr', '', Object.assign(heading, {scope: 'row'}), el('td', 'state', state),
    cell('rate', 'Rate', rates.node, speed), cell('latency', 'Latency', latency), cell('backlog', 'Backlog', backlogs.node, backlog),
    cell('waiting', 'To retry', waiting), el('td', 'parked', parked), el('td', 'actions', move, feedback));
  Object.assign(node.dataset, {binding: binding.name, side: binding.input ? 'input' : 'output'});

  async function changeState() {
    const [, done] = moves[binding.state];
    const outcome = await api(path`actuator/bindings/${binding.name}`, {body: {state: done, input: binding.input}})
      .then(() => ['good', `${done}.`], error => ['bad', `Not ${done.toLowerCase()}: ${error.message}`]);
    await readHost();
    say(feedback, ...outcome);
  }

  function update(next) {
    if (next.state !== binding.state) say(feedback);
    binding = next;
    setText(problem, problem.title = binding.problem ?? '');
    setPill(state, binding.condition);
    rates.draw(rateHistory([binding]));
    backlogs.draw(backlogHistory([binding]));
    setFigure(speed, binding.rate, rate);
    setFigure(latency, binding.latency, duration);
    setFigure(backlog, binding.backlog, count);
    if (binding.input) {
      setFigure(waiting, binding.waiting, count);
      setFigure(parked, binding.parked, n => n === undefined ? 'Parked…' : `${count(n)} parked`);
      parked.ariaLabel = `${parked.textContent} by ${binding.name}`;
      waiting.ariaLabel = `Delayed retries of ${binding.name}: ${waiting.textContent}`;
    } else {
      setFigure(parked, binding.failed, n => n ? `${count(n)} failed` : '');
    }
    setText(move, moves[binding.state][0]);
    move.ariaLabel = `${move.textContent} ${node.dataset.side} ${binding.name}`;
  }
  return {node, update};
}
