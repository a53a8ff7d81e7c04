// What the page's modules share. Strings only ever become text nodes.

export const $ = id => document.getElementById(id);

export function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

export function svg(tag, attributes = {}, ...children) {
  const node = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// setText leaves unchanged text alone, so that selections survive and screen readers stay quiet.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// changed reports whether a node was last drawn from something else.
const drawn = new WeakMap();
export function changed(node, source) {
  const before = drawn.get(node);
  drawn.set(node, JSON.stringify(source));
  return drawn.get(node) !== before;
}

// clipped is a line that may be cut short, with the whole as its tooltip.
export const clipped = (className, text) => Object.assign(el('div', `clip ${className}`, text), {title: text});

const whole = new Intl.NumberFormat('en');
const compact = new Intl.NumberFormat('en', {notation: 'compact', maximumSignificantDigits: 3});
const rounded = n => Number(n.toFixed(n < 10 ? 1 : 0));

export const count = n => n === undefined ? '–' : (n < 1e5 ? whole : compact).format(n);
export const counted = (n, noun) => `${count(n)} ${noun}${n === 1 ? '' : 's'}`;
export const rate = n => n === undefined ? '–' : `${count(rounded(n))}/s`;

export function duration(seconds) {
  if (seconds === undefined) return '–';
  if (seconds < 1e-3) return `${rounded(seconds * 1e6)} µs`;
  return seconds < 1 ? `${rounded(seconds * 1e3)} ms` : `${rounded(seconds)} s`;
}

export const stateOf = binding => binding.error ? 'failing' : binding.stall && binding.state === 'running' ? 'stalled' : binding.state;

// The token lasts as long as the tab. It is no cookie, so no other site can make the browser send it.
export const tokenKey = `streamhost ${location.pathname}`;

export async function api(path, {body, seconds = 90} = {}) {
  const token = sessionStorage.getItem(tokenKey);
  const response = await fetch(path, {
    method: body ? 'POST' : 'GET',
    headers: {...token && {Authorization: `Bearer ${token}`}, ...body && {'Content-Type': 'application/json'}},
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(seconds * 1000),
  });
  if (response.ok) return response.status === 204 ? null : response.json();
  const answer = await response.json().catch(() => ({}));
  throw Object.assign(new Error(answer.error ?? `HTTP status ${response.status}`), {status: response.status});
}
