// Groups parked messages by why they failed.

import {el} from './dom.js';
import {count, visible} from './format.js';

// fewVariants is how many repeated reasons of one form stay apart, as those with status 404 and 503 should.
const fewVariants = 4;

export const reasonOf = message => message.reason || 'No reason was recorded';
const firstLine = message => reasonOf(message).split('\n', 1)[0];

// formOf leaves out what is likely to name one message: quotations, and words with digits.
const formOf = message => firstLine(message).replace(/"[^"]*"|[\w-]+/g, word => /["\d]/.test(word) ? '…' : word);

// groupByReason returns {reason, messages} for each group, the largest first.
export function groupByReason(messages) {
  return [...Map.groupBy(messages, formOf)].flatMap(([form, alike]) => {
    const variants = [...Map.groupBy(alike, firstLine)];
    const apart = variants.length === 1 || variants.length <= fewVariants && variants.length < alike.length;
    return apart ? variants : [[form, alike]];
  }).map(([reason, messages]) => ({reason, messages})).sort((a, b) => b.messages.length - a.messages.length);
}

export function drawReason({reason, messages}, onclick) {
  const button = el('button', '', el('strong', '', count(messages.length)), el('span', 'clip', visible(reason)));
  return el('li', '', Object.assign(button, {onclick, title: visible(reason)}));
}
