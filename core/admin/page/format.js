// Numbers and users' text, as the page shows them.

const whole = new Intl.NumberFormat('en');
const compact = new Intl.NumberFormat('en', {notation: 'compact', maximumSignificantDigits: 3});
const rounded = n => Number(n.toFixed(n < 10 ? 1 : 0));

export const exact = n => whole.format(n);
export const count = n => n === undefined ? '–' : (n < 1e5 ? whole : compact).format(n);
export const counted = (n, noun) => `${count(n)} ${noun}${n === 1 ? '' : 's'}`;
export const rate = n => n === undefined ? '–' : `${count(rounded(n))}/s`;

const units = [[86400, 'd'], [3600, 'h'], [60, 'min'], [1, 's'], [1e-3, 'ms'], [1e-6, 'µs']];

export function duration(seconds) {
  if (seconds === undefined) return '–';
  const [size, unit] = units.find(([size]) => seconds >= size) ?? units.at(-1);
  return `${rounded(seconds / size)} ${unit}`;
}

// visible spells out control characters, which would hide or reorder the text around them.
export const visible = text => text.replace(/[^\P{Cc}\n\t]|\p{Bidi_Control}/gu, c => `\\u${c.charCodeAt(0).toString(16).padStart(4, '0')}`);

// facts joins those that there are.
export const facts = (...all) => visible(all.filter(Boolean).join(' · '));

export const sourceOf = binding => facts(binding.destination, binding.group, binding.binder);
