// A live region loads its data, draws it, and does so again while the page is in view.

import {fill, h} from './dom.js';
import {capital, clock} from './format.js';
import {varied} from './place.js';

// A slow answer is asked for less often: loading takes at most one part in this many of the time.
const loadShare = 10;
const lasting = {NO_TOPIC: 'No such topic', NO_GROUP: 'No such group', NOT_FOUND: 'Not found', BAD_REQUEST: 'The request needs a change', NO_PERMISSION: 'Not allowed'};

let regions = [];

// live returns the region. load takes an AbortSignal. With a pause of 0 it loads only on demand.
export function live(load, draw, pauseMs = 5000) {
  const element = h('div.live', h('p.card.loading', 'Loading…'));
  let data, failure, loadedMs, timer, loading;
  const region = {
    gaps: () => data?.missing ?? [],
    paint() {
      // A broker that is missing is named once on a page.
      const named = regions.slice(0, regions.indexOf(region)).flatMap(above => above.gaps()).map(brokerOf);
      const gaps = region.gaps().filter(line => !named.includes(brokerOf(line)));
      if (data || failure) fill(element, h('div.stack', failure && trouble(failure, data && loadedMs), missing(gaps)), data && draw(data));
    },
    stop() {
      clearTimeout(timer);
      loading?.abort();
    },
    async load() {
      region.stop();
      const {signal} = (loading = new AbortController()), began = performance.now();
      const [result] = await Promise.allSettled([load(signal)]);
      if (signal.aborted) return;
      failure = result.reason;
      if (!failure) [data, loadedMs] = [result.value, Date.now()];
      else if (lasting[failure.code]) data = undefined;
      if (pauseMs) timer = setTimeout(again, Math.max(pauseMs, Math.min(loadShare * (performance.now() - began), 60000)));
      repaint();
    },
  };
  const again = () => (document.hidden ? (timer = setTimeout(again, 500)) : region.load());
  regions.push(region);
  region.load();
  return element;
}

const brokerOf = line => line.split(': ')[0];

function trouble(failure, loadedMs) {
  const text = capital(failure.message);
  if (loadedMs) return h('p.notice.bad', {role: 'alert'}, h('strong', `This is how it was at ${clock(loadedMs)}. `), text);
  return h('div.card.empty', {role: 'alert'}, h('h2', lasting[failure.code] ?? 'This could not be loaded'), h('p', text),
    !lasting[failure.code] && h('button', {onclick: reload}, 'Try again'));
}

export const missing = lines => lines?.length > 0 && h('div.notice.warn', h('strong', 'This answer is incomplete.'), lines.map(line => h('p', line)));

export const repaint = () => regions.forEach(region => region.paint());
export const reload = () => regions.forEach(region => region.load());

// refine changes the URL's query, and loads again without leaving the view.
export function refine(changes) {
  history.replaceState(null, '', varied(changes));
  reload();
}

export function stopAll() {
  regions.forEach(region => region.stop());
  regions = [];
}
