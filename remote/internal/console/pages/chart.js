import {fill, h} from './dom.js';
import {clock, compact, rate} from './format.js';
import {t} from './words.js';

const minSpanMs = 120000;
// Samples are not joined across a time in which the name server took none: one of over minHoleMs, and holeSteps of its usual steps.
const minHoleMs = 30000, holeSteps = 3;

// pointedAt is the chart under the pointer and the time that it reads there, which a refresh leaves as it is.
let pointedAt = {};
addEventListener('hashchange', () => (pointedAt = {}));

// roundUp gives an axis's top, whose half is a round number too.
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 3, 4, 6, 8, 10].find(step => step * power >= value);
}

// runsOf cuts samples into those that a line may join. A value that is not known leaves a gap.
function runsOf(samples, field) {
  const steps = samples.slice(1).map((sample, i) => sample.timeMs - samples[i].timeMs).sort((a, b) => a - b);
  const maxStepMs = Math.max(minHoleMs, holeSteps * (steps[(steps.length - 1) >> 1] ?? 0));
  const runs = [];
  samples.forEach((sample, i) => {
    if (sample[field] == null) return;
    const before = samples[i - 1];
    if (before?.[field] == null || sample.timeMs - before.timeMs > maxStepMs) runs.push([]);
    runs.at(-1).push(sample);
  });
  return runs;
}

// chart draws samples over time. It takes [label, field, tone] for each curve.
export function chart(title, samples, ...curves) {
  const latest = samples.at(-1), spanMs = Math.max(latest.timeMs - samples[0].timeMs, minSpanMs), fromMs = latest.timeMs - spanMs;
  const top = roundUp(Math.max(10, ...samples.flatMap(sample => curves.map(([, field]) => +(sample[field] ?? 0)))));
  const x = sample => (100 * (sample.timeMs - fromMs)) / spanMs;
  const nearest = distance => samples.reduce((a, b) => (Math.abs(distance(b)) < Math.abs(distance(a)) ? b : a));

  // The latest sample is not kept in the history, so a reading keeps its own copy.
  const pointed = () => pointedAt.title === title && pointedAt.sample;
  const cursor = () => pointed() && x(pointed()) >= 0 && h('line.cursor', {x1: `${x(pointed())}%`, x2: `${x(pointed())}%`, y1: 0, y2: '100%'});
  function legend() {
    const sample = pointed() || latest;
    const value = field => (sample[field] == null ? t`Not known` : rate(sample[field]));
    return [pointed() && h('time', clock(sample.timeMs)), curves.map(([label, field, tone]) => h(`span.${tone}`, label, ' ', h('strong', value(field))))];
  }

  function point(plot, sample) {
    pointedAt = {title, sample};
    fill(plot.parentNode.querySelector('.legend'), legend());
    fill(plot.lastChild, cursor());
  }
  function onpointermove({currentTarget: plot, clientX}) {
    const {left, width} = plot.getBoundingClientRect();
    point(plot, nearest(sample => x(sample) - (100 * (clientX - left)) / width));
  }

  function curve([, field, tone]) {
    const runs = runsOf(samples, field);
    const line = run => `M${run.map(sample => `${x(sample).toFixed(2)},${(100 - (100 * sample[field]) / top).toFixed(2)}`).join(' ')}`;
    return h(`g.${tone}`,
      h('path.area', {d: runs.map(run => `${line(run)} V100 H${x(run[0]).toFixed(2)}z`).join(' ')}),
      h('path.curve', {d: runs.map(run => `${line(run)} h0`).join(' ')}));
  }

  return h('section.card.chart', {'aria-label': title},
    h('header', h('h2', title), h('div.row.legend', legend())),
    h('svg', {role: 'img', 'aria-label': title, onpointermove, onpointerleave: event => point(event.currentTarget, undefined)},
      [0, 50, 100].map(y => [
        h('line', {x1: 0, x2: '100%', y1: `${y}%`, y2: `${y}%`}),
        h('text', {x: -10, y: `${y}%`, dy: 4, 'text-anchor': 'end'}, compact(top * (1 - y / 100))),
      ]),
      ['start', 'middle', 'end'].map((anchor, i) => h('text', {x: `${50 * i}%`, y: '100%', dy: 19, 'text-anchor': anchor}, clock(fromMs + (spanMs * i) / 2))),
      h('svg', {viewBox: '0 0 100 100', preserveAspectRatio: 'none'}, curves.map(curve)),
      h('g', cursor())));
}
