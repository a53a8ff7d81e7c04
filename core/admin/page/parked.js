// The panel of an input's parked messages. It pages through one listing, in which a replayed message keeps its place.

import {confirmed, onPress, say, setEnabled} from './actions.js';
import {api, path} from './api.js';
import {$, setText} from './dom.js';
import {count, counted} from './format.js';
import {newMessage} from './message.js';
import {readBrokers} from './model.js';
import {drawReason, groupByReason} from './reasons.js';

const pageSize = 20;
const maxReasons = 50;

// view is replaced at each opening, so that a late answer cannot fill another input's panel.
let view = null;

const groupOf = ({binding}) => binding.group ? `the group ${binding.group}` : 'consumers without a group';
const listed = () => view.group?.messages ?? view.list.messages;
const remaining = () => listed().filter(m => !m.gone);
const selected = () => remaining().filter(m => m.selected);

export function openParked(binding) {
  view = {binding};
  setText($('parked-title'), `Parked by ${binding.name}`);
  setText($('parked-source'), `Messages of ${binding.destination} that ${groupOf(view)} could not handle, oldest first`);
  $('parked-search').value = '';
  $('parked').showModal();
  load();
}

async function load() {
  const search = $('parked-search').value.trim();
  const mine = view = {binding: view.binding, search, list: {messages: []}, busy: 'Reading…'};
  say($('parked-feedback'));
  drawListing();
  try {
    mine.list = await api(path`api/parked/${mine.binding.name}?search=${search}`);
  } catch (error) {
    mine.failure = `Cannot read the parked messages: ${error.message}`;
  }
  mine.busy = null;
  if (mine === view) drawListing();
  readBrokers();
}

function drawListing() {
  const groups = groupByReason(view.list.messages).slice(0, maxReasons);
  const items = groups.map(group => drawReason(group, () => choose(view.group === group ? null : group)));
  function choose(group) {
    view.group = group;
    for (const m of view.list.messages) m.selected = false;
    items.forEach((item, i) => item.firstChild.ariaPressed = String(groups[i] === group));
    turnTo(0);
  }
  $('reasons').replaceChildren(...items);
  choose(null);
}

function turnTo(offset) {
  const mine = view;
  mine.offset = offset;
  mine.cards = listed().slice(offset, offset + pageSize).map(m => newMessage(m, {
    select(chosen) {
      m.selected = chosen;
      drawState();
    },
    replay: feedback => replay(mine, [m], feedback),
  }));
  $('messages').replaceChildren(...mine.cards.map(card => card.node));
  $('parked').scrollTop = Math.min($('parked').scrollTop, $('messages').offsetTop - $('messages').previousElementSibling.offsetHeight);
  drawState();
}

function describeListing() {
  const {offset, cards, search, list: {read, more}} = view;
  const total = listed().length;
  const scope = more ? ` among the first ${count(read)}; there are more` : search ? ` among ${count(read)}` : '';
  if (!total) return search ? `No match${scope}` : 'Nothing is parked.';
  return (total > pageSize ? `${count(offset + 1)}–${count(offset + cards.length)} of ${count(total)}` : counted(total, 'message')) + scope;
}

function drawState() {
  const {busy, failure, offset, cards, search, group, list} = view;
  const [total, left, chosen] = [listed().length, remaining().length, selected().length];
  setText($('parked-count'), busy ?? failure ?? describeListing());
  Object.assign($('select-all'), {hidden: !total, checked: chosen > 0 && chosen === left, indeterminate: chosen > 0 && chosen < left});
  $('parked-previous').hidden = $('parked-next').hidden = total <= pageSize;
  setEnabled($('parked-previous'), offset > 0);
  setEnabled($('parked-next'), offset + pageSize < total);
  $('replay-many').hidden = !total;
  setText($('replay-many'), chosen ? `Replay ${count(chosen)} selected` : `Replay ${search || group || list.more ? 'these' : 'all'} ${count(left)}`);
  setEnabled($('replay-many'), left > 0 && !busy);
  for (const id of ['parked-read', 'parked-refresh']) setEnabled($(id), !busy);
  for (const card of cards) card.update(busy);
}

// post offers a replay to the source when the host refuses one that nobody would read.
async function post(mine, ids) {
  const address = path`api/parked/${mine.binding.name}/replay`;
  try {
    return await api(address, {body: {ids}});
  } catch (error) {
    if (error.status !== 409 || mine !== view) throw error;
    const effect = `No streamhost member is known to read the return path of ${groupOf(mine)}. ` +
      `The messages can go to ${mine.binding.destination} instead, where every other group handles them again.`;
    if (!await confirmed('Replay to the source?', effect, 'Replay')) throw new Error('The messages stay parked.');
    return api(address, {body: {ids, toSource: true}});
  }
}

async function replay(mine, messages, feedback) {
  const effect = `They go back to ${groupOf(mine)} alone. Messages parked since this list was read stay.`;
  if (messages.length > 1 && !await confirmed(`Replay ${counted(messages.length, 'message')}?`, effect, 'Replay')) return;
  mine.busy = 'Replaying…';
  drawState();
  let outcome;
  try {
    const {replayed, missing} = await post(mine, messages.map(m => m.id));
    for (const m of messages) m.gone = 'Replayed';
    const unmarked = Map.groupBy(messages, m => m.id);
    for (const id of missing) unmarked.get(id).pop().gone = 'Not found';
    outcome = ['good', `Replayed ${counted(replayed, 'message')}.`];
    if (missing.length) outcome = ['warn', `${outcome[1]} ${count(missing.length)} could not be found: someone else has removed or is reading them.`];
  } catch (error) {
    outcome = ['bad', error.message];
  }
  mine.busy = null;
  readBrokers();
  if (mine !== view) return;
  say(feedback.isConnected ? feedback : $('parked-feedback'), ...outcome);
  drawState();
}

$('parked-form').onsubmit = event => {
  event.preventDefault();
  if (!view.busy) load();
};
$('parked-search').oninput = event => {
  if (!event.target.value && view.search && !view.busy) load();
};
onPress($('parked-refresh'), load);
$('select-all').onchange = event => {
  for (const m of remaining()) m.selected = event.target.checked;
  drawState();
};
for (const [id, step] of [['parked-previous', -pageSize], ['parked-next', pageSize]]) {
  $(id).onclick = () => $(id).ariaDisabled || turnTo(view.offset + step);
}
onPress($('replay-many'), () => replay(view, selected().length ? selected() : remaining(), $('parked-feedback')));
