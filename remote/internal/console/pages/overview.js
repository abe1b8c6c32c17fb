// Is it healthy, and who is behind?

import {ask} from './api.js';
import {brokerTable} from './brokers.js';
import {chart} from './chart.js';
import {h} from './dom.js';
import {capital, count, plural, rate, sum} from './format.js';
import {groupTable} from './groups.js';
import {live} from './live.js';
import {atLeast, badge, card, dim, emptyOr, figures, heading, link, noBrokers, unknown, upTo} from './parts.js';
import {href} from './place.js';
import {t, told} from './words.js';

export const overview = () => [
  heading(t`Overview`),
  live(signal => ask('Diagnose', {}, signal), verdict, 10000),
  live(signal => ask('GetOverview', {}, signal), cluster),
  live(signal => ask('ListGroups', {page: {count: 5}}, signal), behind),
];

function verdict({findings, omitted, missing, brokers, groups}) {
  const urgent = findings.filter(finding => finding.urgent).length;
  const [tone, text] = urgent ? ['bad', t`${plural(urgent, 'problem')} to fix now`]
    : findings.length ? ['warn', t`Working, with ${plural(findings.length, 'warning')}`]
    : missing.length ? ['warn', t`Not everything could be checked`]
    : ['good', t`Healthy`];
  return h(`section.card.verdict.${tone}`, {'aria-label': t`Health`},
    h('header', h('h2', text), dim(t`Checked ${plural(brokers, 'broker')} and ${plural(groups, 'group')}`), omitted > 0 && dim(t`· ${count(omitted)} more findings are not listed`)),
    h('ul', findings.map(finding => h('li',
      finding.urgent ? badge(t`Urgent`, 'bad') : badge(t`Warning`, 'warn'),
      h('div', h('p', h('strong', subject(finding)), ' · ', told(finding.problem)), h('p.dim', commands(told(finding.fix))))))));
}

// The doctor puts commands between backticks.
const commands = text => text.split('`').map((part, i) => (i % 2 ? h('code', part) : part));

function subject({kind, subject}) {
  const [, group] = subject.match(/^group (.+)$/) ?? [];
  const text = capital(told(subject));
  return group ? link(kind === 'DEAD_LETTERS' ? 'dead-letters' : 'groups', group, text) : text;
}

function cluster({brokers, absent, history}) {
  if (!brokers.length && !absent.length) {
    return card(t`Brokers`, noBrokers());
  }
  const now = history.at(-1), samples = history.map(known);
  const answering = brokers.filter(broker => broker.runtime), all = brokers.length + absent.length;
  return [
    !answering.length && h('p.notice.bad', {role: 'alert'}, h('strong', t`The brokers do not answer.`), ' ', t`Their rates and their lag are not known.`),
    figures(
      [t`Brokers answering`, count(answering.length), t`of ${all}`, answering.length < all && 'bad'],
      rateFigure(t`Stored`, now.inRate, now.ratesIncomplete),
      rateFigure(t`Delivered`, now.outRate, now.ratesIncomplete),
      messagesFigure(t`Lag`, now.lag, now.lagIncomplete, now.lagUpTo),
      delayed(answering.filter(broker => +broker.id === 0), now)),
    h('div.pair',
      chart(t`Messages a second`, samples, [t`Stored`, 'inRate', 'accent'], [t`Delivered`, 'outRate', 'second']),
      chart(t`Lag of all groups`, samples, [history.some(sample => sample.lagUpTo) ? t`Messages, at most` : t`Messages`, 'lag', 'accent'])),
    card(t`Brokers`, brokerTable(brokers, absent)),
  ];
}

// known leaves out the figures that lack some broker's part, so that a chart has a gap there and no dip.
const known = ({timeMs, inRate, outRate, lag, ratesIncomplete, lagIncomplete}) =>
  ({timeMs, ...(!ratesIncomplete && {inRate, outRate}), ...(!lagIncomplete && {lag})});

function rateFigure(label, value, incomplete) {
  return [label, incomplete ? atLeast(Math.floor(value)) : rate(value), t`/s`];
}

// A count that lacks a part, and may be too high in the rest, bounds nothing.
function messagesFigure(label, value, incomplete, mayBeTooHigh) {
  if (!incomplete) return [label, mayBeTooHigh ? upTo(value) : count(value), t`messages`];
  return [label, mayBeTooHigh ? unknown() : atLeast(value), t`messages`];
}

// A broker's count of timers has those that are recalled too, until they are due.
function delayed(masters, now) {
  const timers = sum(masters, broker => broker.runtime.timersPending);
  const incomplete = now.lagIncomplete || masters.some(broker => broker.runtime.timersPending == null);
  return messagesFigure(t`Delayed`, timers, incomplete, timers > 0);
}

function behind({groups, total, missing}) {
  if (!total) {
    return card(t`Furthest behind`, emptyOr(missing, t`No consumer groups yet`, t`A group appears when its first consumer connects.`,
      h('a.button', {href: href('topics')}, t`Go to the topics`)));
  }
  return card(t`Furthest behind`, groupTable(groups, true, missing), h('a', {href: href('groups')}, missing.length || total === 1 ? t`All groups` : t`All ${plural(total, 'group')}`));
}
