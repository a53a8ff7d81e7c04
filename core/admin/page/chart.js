// Charts of the last few minutes.

import {changed, el, setText, svg} from './dom.js';
import {duration} from './format.js';

// leastTop keeps a stray message from looking like a peak.
const leastTop = 5;

// newChart returns a node, and a function that draws [time, value] in it. An unknown value leaves a gap.
export function newChart() {
  const [area, line] = [svg('path', {class: 'area'}), svg('path', {class: 'line'})];
  const node = svg('svg', {class: 'chart', viewBox: '0 0 100 100', preserveAspectRatio: 'none', 'aria-hidden': true}, area, line);
  function draw(points) {
    if (!changed(node, points)) return;
    const top = Math.max(leastTop, ...points.map(([, value]) => value ?? 0));
    node.classList.toggle('flat', !points.some(([, value]) => value));
    const [start, span] = [points[0]?.[0], points.at(-1)?.[0] - points[0]?.[0]];
    const runs = [[]];
    for (const [time, value] of points) {
      if (value === undefined) runs.push([]);
      else runs.at(-1).push([100 * (time - start) / span, 100 - 92 * value / top]);
    }
    const drawn = runs.filter(run => run.length > 1);
    line.setAttribute('d', drawn.map(run => `M${run.join('L')}`).join(''));
    area.setAttribute('d', drawn.map(run => `M${run[0][0]},100L${run.join('L')}V100Z`).join(''));
  }
  return {node, draw};
}

// newFigure adds a card with a value over its history, and returns the function that updates it.
export function newFigure(parent, name, format) {
  const [value, caption, chart] = [el('p', 'value'), el('p', 'soft caption'), newChart()];
  const node = parent.appendChild(el('div', 'card figure', el('h3', 'soft', name), value, chart.node, caption));
  node.dataset.figure = name;
  return (now, points) => {
    setText(value, now);
    chart.draw(points);
    const known = points.map(([, value]) => value).filter(value => value !== undefined);
    const span = known.length > 1 && duration((points.at(-1)[0] - points[0][0]) / 1000);
    setText(caption, span ? `last ${span} · peak ${format(Math.max(...known))}` : 'no history yet');
  };
}
