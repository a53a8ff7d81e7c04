// The panel of an input's parked messages.

import {$, api, count, counted, el} from './common.js';

const panel = $('parked');
const controls = ['parked-previous', 'parked-next', 'parked-refresh', 'replay-all'];

// view is replaced at each opening, so that a late answer cannot fill another input's panel.
let view = null;

const pathOf = ({binding}) => `api/parked/${encodeURIComponent(binding.name)}`;
const groupOf = ({binding}) => binding.group ? `the group ${binding.group}` : 'consumers without a group';

// visible spells out control characters, which would hide or reorder the text around them.
const visible = text => text.replace(/[^\P{Cc}\n\t]|\p{Bidi_Control}/gu, c => `\\u${c.charCodeAt(0).toString(16).padStart(4, '0')}`);

export function openParked(binding) {
  view = {binding};
  $('parked-title').textContent = `Parked by ${binding.name}`;
  $('parked-source').textContent = `Messages of ${binding.destination} that ${groupOf(view)} could not handle, oldest first`;
  $('parked-result').hidden = true;
  $('messages').replaceChildren();
  for (const id of controls) $(id).hidden = true;
  panel.showModal();
  load(view, 0);
}

function say(kind, text) {
  Object.assign($('parked-result'), {hidden: false, className: `note ${kind}`, textContent: text});
}

function setBusy(text) {
  if (panel.contains(document.activeElement) && document.activeElement !== $('parked-close')) $('parked-count').focus();
  for (const button of panel.querySelectorAll('button:not(#parked-close)')) button.disabled = true;
  $('parked-count').textContent = text;
}

async function load(mine, offset) {
  setBusy('Reading…');
  try {
    const list = await api(`${pathOf(mine)}?offset=${offset}`);
    if (mine !== view) return;
    if (offset > 0 && !list.messages.length) return await load(mine, Math.max(Math.ceil(list.ids.length / list.pageSize) - 1, 0) * list.pageSize);
    mine.list = list;
    drawList(list);
  } catch (error) {
    if (mine !== view) return;
    $('parked-count').textContent = `Cannot read the parked messages: ${error.message}`;
  }
  Object.assign($('parked-refresh'), {hidden: false, disabled: false});
}

function drawList({ids, more, offset, pageSize, messages}) {
  const end = offset + messages.length;
  const paged = ids.length > pageSize;
  const total = more ? `the oldest ${count(ids.length)}; there are more` : counted(ids.length, 'message');
  $('parked-count').textContent = !ids.length ? 'Nothing is parked.' : paged ? `${offset + 1}–${end} of ${total}` : total;
  Object.assign($('parked-previous'), {hidden: !paged, disabled: offset === 0});
  Object.assign($('parked-next'), {hidden: !paged, disabled: end >= ids.length});
  Object.assign($('replay-all'), {hidden: ids.length < 2, disabled: false, textContent: `Replay ${more ? 'these' : 'all'} ${count(ids.length)}`});
  $('messages').replaceChildren(...messages.map(drawMessage));
}

function drawMessage(m) {
  const facts = [
    m.time && new Date(m.time).toLocaleString(), m.destination, m.partition >= 0 && `partition ${m.partition}`, m.key && `key ${m.key}`,
    m.messageId && `id ${m.messageId}`, m.contentType, counted(m.size, 'byte'), m.rounds && `came back ${counted(m.rounds, 'time')}`,
  ];
  const reason = el('p', 'reason', visible(m.reason || 'No reason was recorded'));
  const button = Object.assign(el('button', 'replay', 'Replay'), {onclick: () => replay(view, [m.id])});
  button.ariaDescribedByElements = [reason];
  const shown = m.headers.length < m.headerCount ? `${m.headers.length} of ` : '';
  return el('li', 'card',
    el('div', 'bar', el('div', 'grow', reason, el('p', 'soft', visible(facts.filter(Boolean).join(' · ')))), button),
    m.payload && el('pre', '', visible(m.payload)),
    m.headerCount && el('details', '', el('summary', '', shown + counted(m.headerCount, 'header')),
      el('dl', '', ...m.headers.flatMap(([name, value]) => [el('dt', '', visible(name)), el('dd', '', visible(value))]))));
}

function confirmed(title, text) {
  $('confirm-title').textContent = title;
  $('confirm-text').textContent = text;
  $('confirm').returnValue = '';
  $('confirm').showModal();
  return new Promise(resolve => $('confirm').onclose = () => resolve($('confirm').returnValue === 'yes'));
}

// post offers a replay to the source when the host refuses one that nobody would read.
async function post(mine, ids) {
  const path = `${pathOf(mine)}/replay`;
  try {
    return await api(path, {body: {ids}});
  } catch (error) {
    if (error.status !== 409 || mine !== view) throw error;
    const effect = `No streamhost member is known to read the return path of ${groupOf(mine)}. ` +
      `The messages can go to ${mine.binding.destination} instead, where every other group handles them again.`;
    if (!await confirmed('Replay to the source?', effect)) throw new Error('The messages stay parked.');
    return api(path, {body: {ids, toSource: true}});
  }
}

async function replay(mine, ids) {
  const effect = `They go back to ${groupOf(mine)} alone. Messages parked since this list was read stay.`;
  if (ids.length > 1 && !await confirmed(`Replay ${counted(ids.length, 'message')}?`, effect)) return;
  setBusy('Replaying…');
  const [kind, text] = await post(mine, ids).then(
    ({replayed, missing}) => missing
      ? ['warn', `Replayed ${counted(replayed, 'message')}. ${count(missing)} could not be found: someone else has removed or is reading them.`]
      : ['good', `Replayed ${counted(replayed, 'message')}.`],
    error => ['bad', error.message]);
  if (mine !== view) return;
  say(kind, text);
  await load(mine, mine.list.offset);
}

$('parked-close').onclick = () => panel.close();
$('parked-refresh').onclick = () => load(view, view.list?.offset ?? 0);
$('parked-previous').onclick = () => load(view, view.list.offset - view.list.pageSize);
$('parked-next').onclick = () => load(view, view.list.offset + view.list.pageSize);
$('replay-all').onclick = () => replay(view, view.list.ids);
$('confirm-no').onclick = () => $('confirm').close();
$('confirm-yes').onclick = () => $('confirm').close('yes');
