// One parked message.

import {newFeedback, onPress, setEnabled} from './actions.js';
import {el, setText} from './dom.js';
import {counted, facts, visible} from './format.js';
import {reasonOf} from './reasons.js';

export const drawIdentity = ({messageId, key}) => (messageId || key) && el('p', 'identity', facts(messageId && `id ${messageId}`, key && `key ${key}`));

function drawHeaders({headers, headerCount}) {
  const shown = headers.length < headerCount ? `${headers.length} of ` : '';
  return headerCount && el('details', '', el('summary', '', shown + counted(headerCount, 'header')),
    el('dl', '', ...headers.flatMap(([name, value]) => [el('dt', '', visible(name)), el('dd', '', visible(value))])));
}

// newMessage returns a node, and a function that shows whether the message is selected or has gone.
export function newMessage(m, {select, replay}) {
  const reason = el('p', 'reason grow', visible(reasonOf(m)));
  const about = facts(m.time && new Date(m.time).toLocaleString(), m.destination, m.partition >= 0 && `partition ${m.partition}`,
    m.contentType, counted(m.size, 'byte'), m.rounds && `came back ${counted(m.rounds, 'time')}`);
  const feedback = newFeedback();
  const box = Object.assign(el('input'), {type: 'checkbox', ariaLabel: 'Select', onchange: () => select(box.checked)});
  const button = onPress(el('button', 'replay'), () => replay(feedback));
  box.ariaDescribedByElements = button.ariaDescribedByElements = [reason];
  const node = el('li', 'card',
    el('div', 'bar', box, reason, button), feedback, drawIdentity(m), el('p', 'soft', about),
    m.payload && el('pre', '', visible(m.payload)), drawHeaders(m));
  function update(busy) {
    Object.assign(box, {checked: Boolean(m.selected), disabled: Boolean(m.gone)});
    node.classList.toggle('gone', Boolean(m.gone));
    setText(button, m.gone ?? 'Replay');
    setEnabled(button, !m.gone && !busy);
  }
  return {node, update};
}
