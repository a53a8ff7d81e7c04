// The table of bindings: which rows it has, and in what order.

import {$, arrange, setText} from './dom.js';
import {count, counted, facts} from './format.js';
import {model} from './model.js';
import {newRow} from './row.js';

// steadySeconds is how long rows keep their places after the pointer has moved among them.
const steadySeconds = 3;

const body = $('bindings').querySelector('tbody');
const sorters = [...$('bindings').querySelectorAll('[data-sort]')];
const rows = new Map();
let [shown, sortBy, reversed, steadyUntil] = [[], 'trouble', false, 0];

const severity = {failing: 5, stalled: 4, paused: 3, stopped: 2};
const troubleOf = b => severity[b.condition] ?? (b.parked || b.failed ? 1 : 0);

function compare(a, b) {
  const byName = a.name.localeCompare(b.name, 'en', {numeric: true}) || b.input - a.input;
  const figure = binding => sortBy === 'trouble' ? troubleOf(binding) : binding[sortBy] ?? -1;
  return (sortBy === 'name' ? byName : figure(b) - figure(a)) * (reversed ? -1 : 1) || byName;
}

function drawOrder(steady) {
  const sorted = shown.toSorted(compare).map(b => rows.get(b.key).node);
  const same = sorted.length === body.children.length && sorted.every(node => node.parentNode === body);
  if (steady && same) return;
  const focused = body.querySelector(':focus-visible');
  const place = focused?.closest('tr').rowIndex;
  arrange(body, sorted);
  if (focused && focused.closest('tr').rowIndex !== place) focused.scrollIntoView({block: 'nearest'});
  for (const button of sorters) {
    button.parentNode.ariaSort = button.dataset.sort !== sortBy ? null : reversed === (sortBy === 'name') ? 'descending' : 'ascending';
  }
}

function drawSummary() {
  const all = model.bindings;
  const troubles = Object.keys(severity).map(state => [all.filter(b => b.condition === state).length, state]);
  setText($('summary'), facts(shown.length < all.length ? `${count(shown.length)} of ${count(all.length)}` : counted(all.length, 'binding'),
    ...troubles.map(([n, state]) => n && `${count(n)} ${state}`)));
  $('nothing').hidden = shown.length > 0;
  setText($('nothing'), all.length ? 'No binding matches the filter.' : 'This host has no bindings yet.');
}

export function drawBindings(bindings) {
  shown = bindings;
  const keys = new Set(model.bindings.map(b => b.key));
  for (const key of rows.keys()) if (!keys.has(key)) rows.delete(key);
  for (const b of shown) {
    if (!rows.has(b.key)) rows.set(b.key, newRow(b));
    rows.get(b.key).update(b);
  }
  // A row must not move from under a click, nor take its feedback out of view.
  drawOrder(performance.now() < steadyUntil || body.querySelector('[aria-busy], .feedback:not(:empty)'));
  drawSummary();
}

body.addEventListener('pointermove', () => steadyUntil = performance.now() + steadySeconds * 1000);
for (const button of sorters) {
  button.onclick = () => {
    [sortBy, reversed] = [button.dataset.sort, button.dataset.sort === sortBy && !reversed];
    drawOrder(false);
  };
}
