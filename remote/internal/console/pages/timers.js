// What is due next, and can it be called back?

import {ask} from './api.js';
import {dialog, toast} from './dialog.js';
import {h} from './dom.js';
import {count, duration, plural, sum} from './format.js';
import {live} from './live.js';
import {badge, dim, emptyOr, heading, link, none, stamp, table} from './parts.js';
import {here, href, varied} from './place.js';
import {t} from './words.js';

const fewRows = 50, mostRows = 1000;
const wanted = () => (here().query.all ? mostRows : fewRows);

export const timers = () => [
  heading(t`Timers`),
  h('div.row', dim(t`Delayed messages and retries, those that are due next first.`)),
  live(signal => ask('ListTimers', {maxTimers: wanted()}, signal), list),
];

function list({brokers, missing}) {
  const known = brokers.flatMap(({name, timers}) => timers.next.map(timer => ({...timer, broker: name})));
  const rows = known.sort((a, b) => a.dueMs - b.dueMs).slice(0, wanted());
  const pending = sum(brokers, broker => broker.timers.pending);
  if (!rows.length && !pending) return h('div.card', emptyOr(missing, t`No message is waiting for its time`, t`A delayed message, or a retry, is listed here until it is due.`));
  return [
    brokers.map(({name, timers}) => timers.overdueMs >= 1000 && h('p.notice.warn', t`${name} is ${duration(timers.overdueMs)} late with its deliveries.`)),
    h('div.card', table(rows,
      [t`Due`, timer => stamp(timer.dueMs)],
      [t`Topic`, topicOf, 'name'],
      [t`Keys`, timer => timer.keys || none(), 'name'],
      [t`Id`, idOf, 'name'],
      [t`Broker`, timer => dim(timer.broker), 'name'],
      [t`Recall`, recallOf, 'number']),
    footer(rows.length, known.length, pending, missing)),
  ];
}

function topicOf({topic}) {
  const [, group] = topic.match(/^%RETRY%(.+)$/) ?? [];
  return group ? t`Retry for ${link('groups', group)}` : topic && link('topics', topic);
}

const idOf = ({uniqueId, topic}) => (uniqueId ? h('a', {href: href('messages', uniqueId, {topic})}, h('code', uniqueId)) : none());

function recallOf(timer) {
  if (timer.recalled) return badge(t`Recalled`);
  return timer.recallable ? h('button.small', {'aria-label': t`Recall ${timer.uniqueId}`, onclick: () => recall(timer)}, t`Recall`) : none();
}

// footer says how much of the whole is shown. Past the timers that it has listed, a broker counts each recall as one more.
function footer(shown, known, pending, missing) {
  const text = shown >= pending ? plural(shown, 'message')
    : known >= pending ? t`The next ${count(shown)} of ${count(pending)}` : t`The next ${count(shown)} of up to ${count(pending)}`;
  return h('footer', text, missing.length > 0 && h('span', t`The brokers that are missing may have more.`),
    shown < pending && wanted() < mostRows && h('a.button.small', {href: varied({all: 1})}, t`List up to ${count(mostRows)}`));
}

function recall({broker, topic, uniqueId, keys, dueMs}) {
  dialog({
    title: t`Recall this message?`,
    action: t`Recall`,
    content: [
      h('p', t`The message ${h('strong', keys || uniqueId)} is due in ${h('strong', topic)} at ${stamp(dueMs)}. If it is recalled, no group ever gets it.`),
      h('p.dim', t`This cannot be undone.`),
    ],
    async submit() {
      await ask('RecallTimer', {brokerName: broker, topic, uniqueId, dueMs});
      toast(t`Recalled ${keys || uniqueId}.`);
      return true;
    },
  });
}
