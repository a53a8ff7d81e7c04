// What every action shares: it happens once, may ask first, and reports beside its button.

import {$, el, setText} from './dom.js';

const feedbackSeconds = {good: 5, warn: 20, bad: 20};

// setEnabled leaves a button able to hold the focus, which the disabled attribute would take away.
export function setEnabled(button, enabled) {
  button.ariaDisabled = enabled ? null : 'true';
}

// onPress ignores the second half of a double click, and presses while the last is still at work.
export function onPress(button, act) {
  button.onclick = async event => {
    if (event.detail > 1 || button.ariaDisabled || button.ariaBusy) return;
    button.ariaBusy = 'true';
    try {
      await act();
    } finally {
      button.ariaBusy = null;
    }
  };
  return button;
}

export const newFeedback = () => Object.assign(el('p', 'feedback'), {role: 'status'});

const timers = new WeakMap();

// say shows the outcome of an action for a while. Without text it clears the last.
export function say(node, kind = '', text = '') {
  clearTimeout(timers.get(node));
  node.className = `feedback ${kind}`;
  setText(node, text);
  if (text) timers.set(node, setTimeout(say, feedbackSeconds[kind] * 1000, node));
}

export function confirmed(title, text, verb) {
  setText($('confirm-title'), title);
  setText($('confirm-text'), text);
  setText($('confirm-yes'), verb);
  $('confirm').returnValue = '';
  $('confirm').showModal();
  return new Promise(resolve => $('confirm').onclose = () => resolve($('confirm').returnValue === 'yes'));
}

onPress($('confirm-yes'), () => $('confirm').close('yes'));
for (const button of document.querySelectorAll('dialog .close')) onPress(button, () => button.closest('dialog').close());

// A key that is held down would press a button again and again.
document.addEventListener('keydown', event => {
  if (event.repeat && event.key === 'Enter') event.preventDefault();
});
