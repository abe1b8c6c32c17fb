// A live region loads its data, draws it, and does so again while the page is in view.
// What it shows is either fresh, or marked with its time.

import {fill, h} from './dom.js';
import {clock, sentence} from './format.js';
import {varied} from './place.js';
import {t, told} from './words.js';

// A slow answer is asked for less often: loading takes at most one part in loadShare of the time, up to a pause of maxPauseMs.
const loadShare = 10, maxPauseMs = 30000;
// The next answer is overdue once it has taken twice as long as the last, within these bounds.
const minGraceMs = 4000, maxGraceMs = 15000;
const lasting = {NO_TOPIC: t`No such topic`, NO_GROUP: t`No such group`, NOT_FOUND: t`Not found`, BAD_REQUEST: t`The request needs a change`, NO_PERMISSION: t`Not allowed`};

let regions = [];
// silence is set while the name server does not answer at all.
let silence;

const within = (value, low, high) => Math.max(low, Math.min(value, high));

// live returns the region. load takes an AbortSignal. With a pause of 0 it loads only on demand.
export function live(load, draw, pauseMs = 5000) {
  const element = h('div.live', h('p.card.loading', t`Loading…`));
  let data, failure, loadedMs, overdue, timer, overdueTimer, loading, underWay;
  const region = {
    gaps: () => data?.missing ?? [],
    // trouble is why the region is not up to date, if it is not.
    trouble: () => (silence ?? failure)?.message ?? (overdue && t`The name server is slow to answer.`),
    paint() {
      // A trouble, and a broker that is missing, are named once on a page.
      const above = regions.slice(0, regions.indexOf(region));
      const named = above.flatMap(other => other.gaps()).map(brokerOf);
      const gaps = region.gaps().filter(line => !named.includes(brokerOf(line)));
      const trouble = region.trouble(), isNews = trouble && !above.some(other => other.trouble() === trouble);
      element.classList.toggle('stale', Boolean(data && trouble));
      if (data) fill(element, h('div.stack.notices', isNews && asItWas(loadedMs, trouble), missing(gaps)), draw(data));
      else if (trouble) fill(element, isNews && notLoaded(trouble, !silence && lasting[failure?.code]));
    },
    stop() {
      clearTimeout(timer);
      clearTimeout(overdueTimer);
      loading?.abort();
    },
    // catchUp loads ahead of its time, unless the region loads only on demand.
    catchUp() {
      if (pauseMs && !underWay) region.load();
    },
    async load() {
      clearTimeout(timer);
      loading?.abort();
      const {signal} = (loading = new AbortController()), began = performance.now();
      const awayBefore = data && awayIn(data);
      underWay = true;
      const [result] = await Promise.allSettled([load(signal)]);
      if (signal.aborted) return;
      underWay = false;
      failure = result.reason;
      if (!failure) [data, loadedMs] = [result.value, Date.now()];
      else if (lasting[failure.code]) data = undefined;
      overdue = false;
      if (pauseMs) plan(performance.now() - began);
      // A broker has gone or returned. The other regions follow at once, or "Healthy" would stand above an outage.
      if (awayBefore !== undefined && data && awayBefore !== awayIn(data)) regions.filter(other => other !== region).forEach(other => other.catchUp());
      repaint();
    },
  };

  // plan sets the next load. Time spent waiting for a broker that is down was no work, and an outage is when figures change.
  function plan(tookMs) {
    const waitMs = failure || region.gaps().length ? pauseMs : within(loadShare * tookMs, pauseMs, maxPauseMs);
    timer = setTimeout(again, waitMs);
    clearTimeout(overdueTimer);
    overdueTimer = setTimeout(() => {
      overdue = true;
      repaint();
    }, waitMs + within(2 * tookMs, minGraceMs, maxGraceMs));
  }

  const again = () => (document.hidden ? (timer = setTimeout(again, 500)) : region.load());
  regions.push(region);
  region.load();
  return element;
}

const brokerOf = line => line.split(': ')[0];
// awayIn names the brokers that an answer lacks, and the replicas that it lists as absent.
const awayIn = ({missing = [], absent = []}) => [...missing.map(brokerOf), ...absent.map(({name, member, id}) => `${name} ${member} ${id}`)].join();

const asItWas = (loadedMs, trouble) => h('p.notice.bad', {role: 'alert'}, h('strong', t`This is how it was at ${clock(loadedMs)}.`), ' ', sentence(trouble));

const notLoaded = (trouble, lastingTitle) => h('div.card.empty', {role: 'alert'},
  h('h2', lastingTitle || t`This could not be loaded`), h('p', sentence(trouble)), !lastingTitle && h('button', {onclick: reload}, t`Try again`));

export const missing = lines => lines?.length > 0 && h('div.notice.warn', h('strong', t`This answer is incomplete.`), lines.map(line => h('p', told(line))));

export const repaint = () => regions.forEach(region => region.paint());
export const reload = () => regions.forEach(region => region.load());

// noteSilence takes the failure by which the name server is known not to answer, or nothing once it does.
export function noteSilence(failure) {
  const changed = Boolean(silence) !== Boolean(failure);
  silence = failure;
  if (changed) repaint();
  if (changed && !silence) reload();
}

// refine changes the URL's query, and loads again without leaving the view.
export function refine(changes) {
  history.replaceState(null, '', varied(changes));
  reload();
}

export function stopAll() {
  regions.forEach(region => region.stop());
  regions = [];
}
