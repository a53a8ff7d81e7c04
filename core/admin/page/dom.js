// Making and changing nodes. Strings only ever become text nodes.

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

// arrange gives a parent these children, in this order. It never moves the one with the focus, which would lose it.
export function arrange(parent, nodes) {
  const wanted = new Set(nodes);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const node of nodes) {
    if (node === next || node.contains(document.activeElement)) next = node.nextElementSibling;
    else parent.insertBefore(node, next);
  }
}

// setPill shows a state in its colour.
export function setPill(node, state, text = state) {
  setText(node, text);
  node.className = `pill ${state}`;
}
