// What is failing, and when does it come again?

import {ask} from './api.js';
import {h} from './dom.js';
import {count} from './format.js';
import {live} from './live.js';
import {atLeast, badge, dim, emptyOr, figures, heading, stamp, table, upTo} from './parts.js';
import {here, href, varied} from './place.js';
import {keys, wanted} from './search.js';
import {t} from './words.js';

export const retriesOf = group => [
  heading(t`Retries of ${group}`, {parent: ['groups', t`Groups`], actions: [
    h('a.button', {href: href('dead-letters', group)}, t`Dead letters`), h('a.button', {href: href('groups', group)}, t`Show the group`),
  ]}),
  live(signal => ask('ListRetries', {group, maxLetters: wanted()}, signal), list),
];

function list(answer) {
  const partial = answer.missing.length > 0;
  const total = n => (partial ? atLeast(n) : count(n));
  const bound = n => (partial ? t`up to ${count(n)} where known` : upTo(n));
  return [
    answer.pops && h('p.notice.accent', t`This group pops. A message that it fails on stays in its own queue, and counts as in flight until it returns, so it is not listed here.`),
    figures([t`Retries not due yet`, total(answer.waiting)], [t`Retries due`, answer.dueUpTo ? bound(answer.due) : total(answer.due)]),
    h('div.card', answer.retries.length ? [retryTable(answer.retries), answer.more && rest(answer)] : nothing(answer)),
  ];
}

const nothing = ({missing, more}) => (more ? emptyOr(missing, t`No retry to list`, t`Consumers have popped them, or their broker is too old to list them.`)
  : emptyOr(missing, t`No retries`, t`A message that a consumer sends back waits here for its next attempt.`));

const retryTable = retries => table(retries,
  [t`Due`, ({dueMs, due}) => [stamp(dueMs), due && [' ', badge(t`Due now`, 'warn')]]],
  [t`Next attempt`, ({letter}) => count(letter.retries + 1), 'number'],
  [t`Topic`, ({letter}) => letter.originTopic, 'name'],
  [t`Message`, ({letter}) => h('a', {href: href('messages', `${letter.brokerName}:${letter.offsetId}`)}, letter.keys.length ? keys(letter) : letter.uniqueId || letter.offsetId), 'name'],
  [t`Newest error`, ({letter}) => letter.failure || dim(t`The consumer gave no reason`), 'prose']);

const rest = ({retries}) => h('footer', h('span', t`Only ${count(retries.length)} of them are shown.`),
  !here().query.all && h('a.button.small', {href: varied({all: 1})}, t`Show up to 1,000`));

// retriesInReset says what a reset does with a group's retries, if it has any.
export function retriesInReset(retries, done) {
  const total = +(retries?.due ?? 0) + +(retries?.waiting ?? 0);
  if (!total) return false;
  const all = retries.dueUpTo ? upTo(total) : count(total), waiting = count(retries.waiting);
  if (!retries.skipped) return h('p', t`Its retries still come: ${all}. Only a reset to the end of all that it reads can skip them.`);
  return h('p', done ? t`It also skips its retries: ${all}, with ${waiting} not due yet.` : t`It would also skip its retries: ${all}, with ${waiting} not due yet. Those cannot be brought back.`);
}
