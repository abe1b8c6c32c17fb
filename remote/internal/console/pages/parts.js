// The parts that pages share.

import {h} from './dom.js';
import {ago, count, localTime, plural, rate} from './format.js';
import {refine, repaint} from './live.js';
import {here, href, varied} from './place.js';
import {t} from './words.js';

const pageRows = 50;
// A table that is not paged shows this many rows until it is asked for more.
const foldRows = 200;
let foldedAt = foldRows;
addEventListener('hashchange', () => (foldedAt = foldRows));

export function heading(title, {parent, actions} = {}) {
  document.title = `${title} · Troupe`;
  return h('header', h('div', parent && h('a', {href: href(parent[0])}, `‹ ${parent[1]}`), h('h1', title)), h('div.row', actions));
}

export const card = (title, content, aside) => h('section.card', {'aria-label': title}, h('header', h('h2', title), aside), content);
export const empty = (title, text, action) => h('div.empty', h('h3', title), h('p', text), action);
export const badge = (text, tone = '') => h(`span.badge.${tone}`, text);
export const dim = text => h('span.dim', text);
export const toned = (text, tone) => h(`span.toned.${tone}`, text);
export const link = (section, name, text = name) => h('a', {href: href(section, name), title: name.length > 32 && name}, text);
export const joined = items => items.flatMap((item, i) => [i > 0 && ', ', item]);
export const number = n => (+n ? count(n) : dim('0'));
export const perSecond = n => (n ? rate(n) : dim('0'));
export const none = () => dim('–');

// A figure is true, or says that it is a bound or unknown. Each of these takes the number.
// A lower bound of 0 says nothing, and would be read as "none".
export const atLeast = (n, format = count) => (format(n) === '0' ? unknown() : t`at least ${format(n)}`);
export const upTo = n => t`up to ${count(n)}`;
export const unknown = () => h('span.dim.unknown', t`Not known`);

// A broker that is named for one of these reasons has answered, but not in full.
const answeredInPart = /: it (?:has no master|runs release 1)/;

// emptyOr is empty, unless brokers are missing from the answer: they may have what it lacks.
export function emptyOr(missing = [], title, text, action) {
  if (!missing.length) return empty(title, text, action);
  if (/^no broker is registered/.test(missing[0])) return noBrokers();
  const silent = missing.filter(line => !answeredInPart.test(line)), [name] = silent[0]?.split(/:? /) ?? [];
  const cause = silent.length > 1 ? t`${plural(silent.length, 'broker')} do not answer` : name ? t`${name} does not answer` : t`Cannot tell`;
  return empty(cause, t`There may be something to list that cannot be seen now.`);
}

export const noBrokers = () => empty(t`No broker has registered`, t`One appears here within seconds of its start.`);

const time = (ms, text) => h('time', {datetime: new Date(+ms).toISOString(), title: new Date(+ms).toISOString()}, text);
export const stamp = ms => (ms > 0 ? time(ms, localTime(ms).replace('T', ' ')) : none());
export const since = ms => (ms > 0 ? time(ms, ago(ms)) : none());

export const meter = (share, tone = '') => h(`svg.meter.${tone}`, {'aria-hidden': 'true'}, h('rect', {width: `${100 * Math.min(share, 1)}%`, height: '100%'}));

// figures takes [label, value, unit, tone] for each.
export const figures = (...all) =>
  h('dl.card.figures', all.map(([label, value, unit, tone]) => h('div', h('dt', label), h(`dd.${tone || ''}`, value, unit && h('small', ` ${unit}`)))));

export const facts = pairs => h('dl.facts', pairs.filter(Boolean).map(([label, value]) => [h('dt', label), h('dd', value)]));

// table takes [title, cell, class] for each column.
export function table(rows, ...columns) {
  columns = columns.filter(Boolean);
  return [
    h('div.scroll', h('table',
      h('thead', h('tr', columns.map(([title, , kind = '']) => h(`th.${kind}`, {scope: 'col'}, title)))),
      h('tbody', rows.slice(0, foldedAt).map(row => h('tr', columns.map(([, cell, kind = '']) => h(`td.${kind}`, [cell(row)]))))))),
    rows.length > foldedAt && h('footer', t`The first ${count(foldedAt)} of ${count(rows.length)}`, h('button.small', {type: 'button', onclick: unfold}, t`Show more`)),
  ];
}

function unfold() {
  foldedAt *= 5;
  repaint();
}

const pageNumber = () => Math.min(Math.max(parseInt(here().query.page) || 1, 1), 1e6);

// page is the part of a list that the URL asks for.
export const page = () => ({search: here().query.q ?? '', skip: (pageNumber() - 1) * pageRows, count: pageRows});

export function pager(total, noun) {
  const at = pageNumber(), last = Math.ceil(total / pageRows);
  if (last <= 1 && at === 1) return h('footer', plural(total, noun));
  const step = (text, to) => h('a.button.small', {href: to >= 1 && to <= last && to !== at && varied({page: to})}, text);
  return h('footer', at > last ? plural(total, noun) : t`${count((at - 1) * pageRows + 1)}–${count(Math.min(at * pageRows, total))} of ${plural(total, noun)}`,
    h('nav.row', {'aria-label': t`Pages`}, step(t`First`, 1), step(t`Previous`, at - 1), step(t`Next`, at + 1), step(t`Last`, last)));
}

// settled calls act once the typing has paused, if the input is still there.
export function settled(act) {
  let timer;
  return ({target}) => {
    clearTimeout(timer);
    timer = setTimeout(() => target.isConnected && act(target.value.trim()), 200);
  };
}

export const filter = label => h('input.filter', {type: 'search', placeholder: label, 'aria-label': label, value: here().query.q, spellcheck: 'false',
  oninput: settled(q => refine({q, page: ''}))});

export const toggle = (label, key) => h('label.check',
  h('input', {type: 'checkbox', checked: !!here().query[key], onchange: ({target}) => refine({[key]: target.checked && 1, page: ''})}), label);

export const field = (label, control, hint) => h('label.grow', h('span', label), control, hint && h('small', hint));

// select takes [value, text] for each option.
export const select = (attributes, chosen, options) => h('select', attributes, options.map(([value, text]) => h('option', {value, selected: value === chosen}, text)));
