// The graph. A grid has a row for each binding, and curves join its boxes.

import {openDetails} from './details.js';
import {$, changed, clipped, el, setText, svg} from './dom.js';
import {count, facts, rate} from './format.js';

// A graph of more bindings than this, or on a narrow screen, starts folded.
const fewBindings = 12;

const graph = $('graph');
let boxes = new Map();
let edges = [];

const byDestination = bindings => [...Map.groupBy(bindings, b => JSON.stringify([b.binder, b.destination])).values()];

function place(node, column, row, rows = 1, columns = 1) {
  node.style.gridArea = `${row} / ${column} / span ${rows} / span ${columns}`;
  graph.append(node);
  return node;
}

function layOut(inputs, outputs) {
  graph.replaceChildren();
  [boxes, edges] = [new Map(), []];
  const titles = [...inputs.length ? ['From', 'Group', 'Inputs of this host'] : [], ...outputs.length ? ['Outputs of this host', 'To'] : []];
  const outputColumn = inputs.length ? 4 : 1;
  const sides = Boolean(inputs.length) + Boolean(outputs.length);
  graph.style.setProperty('--columns', titles.length);
  place(el('div', 'host'), inputs.length ? 3 : 1, 1, Math.max(inputs.length, outputs.length) + 1, sides);
  const canvas = graph.appendChild(svg('svg', {'aria-hidden': true}));
  titles.forEach((title, i) => place(el('div', 'title', title), i + 1, 1));

  const join = (from, to, keys) => edges.push({from, to, keys, path: canvas.appendChild(svg('path'))});
  const destination = ([b], column, row, rows) =>
    place(el('div', 'node destination', clipped('strong', b.destination), clipped('soft', b.binder)), column, row, rows);
  const binding = (b, column, row) => {
    const node = place(el('div', '', clipped('strong', b.name), el('div', 'clip soft')), column, row);
    node.onclick = () => openDetails(b);
    boxes.set(b.key, node);
    return node;
  };

  let row = 2;
  const fed = [];
  for (const readers of byDestination(inputs)) {
    const source = destination(readers, 1, row, readers.length);
    // An input without a group has a subscription to itself.
    for (const members of Map.groupBy(readers, b => b.group || b).values()) {
      const {group} = members[0];
      const node = place(el('div', 'node group', clipped(group ? '' : 'soft', group || 'anonymous')), 2, row, members.length);
      join(source, node, members.map(b => b.key));
      for (const b of members) {
        join(node, binding(b, 3, row++), [b.key]);
        fed.push(...b.outputs ?? []);
      }
    }
  }

  // Outputs follow the order of the inputs that feed them, so that few curves cross.
  row = 2;
  const rank = b => fed.includes(b.name) ? fed.indexOf(b.name) : fed.length;
  for (const writers of byDestination(outputs.toSorted((a, b) => rank(a) - rank(b)))) {
    const target = destination(writers, outputColumn + 1, row, writers.length);
    for (const b of writers) {
      const node = binding(b, outputColumn, row++);
      join(node, target, [b.key]);
      for (const input of inputs) if (input.outputs?.includes(b.name)) join(boxes.get(input.key), node, [input.key]);
    }
  }
  route();
}

function route() {
  const middle = node => node.offsetTop + node.offsetHeight / 2;
  for (const {from, to, path} of edges) {
    const [x1, y1, x2, y2] = [from.offsetLeft + from.offsetWidth, middle(from), to.offsetLeft - 2, middle(to)];
    const bend = (x1 + x2 - 8) / 2;
    path.setAttribute('d', `M${x1} ${y1}C${bend} ${y1} ${bend} ${y2} ${x2 - 8} ${y2}H${x2}m-5 -4l5 4l-5 4`);
  }
}
new ResizeObserver(route).observe(graph);

export function drawGraph(bindings) {
  $('flow').hidden = !bindings.length;
  if (!bindings.length) return;
  if (!boxes.size) $('flow').open = bindings.length <= fewBindings && matchMedia('(min-width: 900px)').matches;
  if (changed(graph, bindings.map(b => [b.key, b.destination, b.group, b.outputs]))) {
    layOut(bindings.filter(b => b.input), bindings.filter(b => !b.input));
  }
  for (const b of bindings) {
    const node = boxes.get(b.key);
    const state = b.condition;
    node.className = `node binding ${state}`;
    setText(node.lastChild, facts(state === 'running' ? rate(b.rate) : state,
      b.input && b.backlog && `${count(b.backlog)} behind`, b.parked && `${count(b.parked)} parked`));
  }
  const busy = new Set(bindings.filter(b => b.rate > 0 && b.condition === 'running').map(b => b.key));
  for (const {path, keys} of edges) path.classList.toggle('busy', keys.some(key => busy.has(key)));
}
