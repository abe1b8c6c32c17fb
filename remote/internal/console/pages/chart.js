import {fill, h} from './dom.js';
import {clock, compact, rate} from './format.js';

const minSpanMs = 120000;

// roundUp gives an axis's top, whose half is a round number too.
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 3, 4, 6, 8, 10].find(step => step * power >= value);
}

// chart draws samples over time. It takes [label, field, tone] for each curve.
export function chart(title, samples, ...curves) {
  const latest = samples.at(-1), spanMs = Math.max(latest.timeMs - samples[0].timeMs, minSpanMs), fromMs = latest.timeMs - spanMs;
  const top = roundUp(Math.max(10, ...samples.flatMap(sample => curves.map(([, field]) => +sample[field]))));
  const x = sample => (100 * (sample.timeMs - fromMs)) / spanMs;
  const legend = sample => [sample !== latest && h('time', clock(sample.timeMs)), curves.map(([label, field, tone]) => h(`span.${tone}`, `${label} `, h('strong', rate(sample[field]))))];

  function point(plot, sample) {
    fill(plot.parentNode.querySelector('.legend'), legend(sample));
    fill(plot.lastChild, sample !== latest && h('line.cursor', {x1: `${x(sample)}%`, x2: `${x(sample)}%`, y1: 0, y2: '100%'}));
  }
  function onpointermove({currentTarget: plot, clientX}) {
    const {left, width} = plot.getBoundingClientRect(), distance = sample => Math.abs(x(sample) - (100 * (clientX - left)) / width);
    point(plot, samples.reduce((a, b) => (distance(b) < distance(a) ? b : a)));
  }

  return h('section.card.chart',
    h('header', h('h2', title), h('div.row.legend', legend(latest))),
    h('svg', {role: 'img', 'aria-label': `${title} since ${clock(fromMs)}`, onpointermove, onpointerleave: event => point(event.currentTarget, latest)},
      [0, 50, 100].map(y => [
        h('line', {x1: 0, x2: '100%', y1: `${y}%`, y2: `${y}%`}),
        h('text', {x: -10, y: `${y}%`, dy: 4, 'text-anchor': 'end'}, compact(top * (1 - y / 100))),
      ]),
      ['start', 'middle', 'end'].map((anchor, i) => h('text', {x: `${50 * i}%`, y: '100%', dy: 19, 'text-anchor': anchor}, clock(fromMs + (spanMs * i) / 2))),
      h('svg', {viewBox: '0 0 100 100', preserveAspectRatio: 'none'}, curves.map(([, field, tone]) => {
        const line = samples.map(sample => `${x(sample).toFixed(2)},${(100 - (100 * sample[field]) / top).toFixed(2)}`).join(' ');
        return h(`g.${tone}`, h('path.area', {d: `M${line} V100 H${x(samples[0]).toFixed(2)}z`}), h('path.curve', {d: `M${line} h0`}));
      })),
      h('g')));
}
