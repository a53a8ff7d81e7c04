// The outboxes, and the panel of the rows that one has set aside.

import {confirmed, newFeedback, onPress, say, setEnabled} from './actions.js';
import {api, path} from './api.js';
import {$, arrange, el, setPill, setText} from './dom.js';
import {count, counted, duration, facts, visible} from './format.js';
import {drawIdentity} from './message.js';
import {model} from './model.js';

const lines = new Map();

// view is replaced at each reading, so that a late answer cannot fill another outbox's panel.
let view = null;

function newLine(table) {
  const [state, backlog, problem] = [el('span'), el('span', 'grow outbox-backlog'), el('p', 'problem')];
  const button = Object.assign(el('button', 'show-aside'), {onclick: () => openAside(table)});
  const node = el('li', '', el('div', 'bar', el('h2', '', `Outbox ${table}`), state, backlog, button), problem);
  function update(box) {
    setPill(state, box.error ? 'failing' : box.stall ? 'stalled' : 'running');
    setText(backlog, facts(`${counted(box.backlog, 'row')} to send`, box.backlog && `the oldest for ${duration(box.oldestSeconds)}`));
    setText(problem, problem.title = box.error ?? box.stall ?? '');
    setText(button, `${count(box.setAside)} set aside`);
    button.classList.toggle('none', !box.setAside);
  }
  return {node, update};
}

export function drawOutboxes() {
  $('outboxes').hidden = !model.outboxes.length;
  arrange($('outboxes').firstChild, model.outboxes.map(box => {
    if (!lines.has(box.table)) lines.set(box.table, newLine(box.table));
    lines.get(box.table).update(box);
    return lines.get(box.table).node;
  }));
}

function openAside(table) {
  setText($('aside-title'), `Set aside in ${table}`);
  $('aside').showModal();
  load(table);
}

async function load(table) {
  const mine = view = {table};
  setText($('aside-count'), 'Reading…');
  $('aside-rows').replaceChildren();
  const {rows, more, error} = await api(path`api/outboxes/${table}`).catch(error => ({rows: [], error}));
  if (mine !== view) return;
  const found = more ? `The oldest ${count(rows.length)} rows; there are more` : rows.length ? counted(rows.length, 'row') : 'Nothing is set aside.';
  setText($('aside-count'), error ? `Cannot read the rows: ${error.message}` : found);
  $('aside-rows').replaceChildren(...rows.map(row => drawRow(table, row)));
}

function drawRow(table, row) {
  const [release, discard, feedback] = [el('button', 'release', 'Release'), el('button', 'discard', 'Discard'), newFeedback()];
  const reason = el('p', 'reason grow', visible(row.reason));
  const about = facts(`row ${row.row}`, `${row.output} to ${row.destination}`, `${duration(row.ageSeconds)} old`);
  const node = el('li', 'card', el('div', 'bar', reason, release, discard), feedback, drawIdentity(row), el('p', 'soft', about));
  release.ariaDescribedByElements = discard.ariaDescribedByElements = [reason];

  async function change(button, verb, done, effect) {
    for (const each of [release, discard]) setEnabled(each, false);
    try {
      await api(path`api/outboxes/${table}/${row.row}/${verb}`, {body: {}});
      node.classList.add('gone');
      setText(button, done);
      say(feedback, 'good', effect);
    } catch (error) {
      for (const each of [release, discard]) setEnabled(each, true);
      say(feedback, 'bad', error.message);
    }
  }
  onPress(release, () => change(release, 'release', 'Released', 'It is sent again, and then the rest of its key.'));
  onPress(discard, async () => {
    if (await confirmed(`Discard row ${row.row}?`, 'Its message is deleted for good, and never sent.', 'Discard')) {
      await change(discard, 'discard', 'Discarded', 'The rest of its key goes on.');
    }
  });
  return node;
}

onPress($('aside-refresh'), () => load(view.table));
