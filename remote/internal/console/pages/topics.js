import {ask} from './api.js';
import {h} from './dom.js';
import {count, duration, plural, rate} from './format.js';
import {groupTable} from './groups.js';
import {live} from './live.js';
import {atLeast, badge, card, dim, emptyOr, figures, filter, heading, link, number, page, pager, perSecond, since, stamp, table, toggle, toned, unknown} from './parts.js';
import {here, href} from './place.js';
import {access, changeTopic, createTopic, dedupWindowOf, deleteTopic, messagesIn, retentionOf, sendTo} from './topicdialogs.js';
import {t} from './words.js';

const readWrite = 6;

// Why a broker allows less than the topic does.
const restrictions = {
  BROKER_PERMISSION: t`The broker’s brokerPermission allows no more.`,
  DRAINING: t`The broker is draining.`,
  WIPED: t`The broker’s write permission was wiped.`,
  NO_MASTER: t`The broker has no master.`,
};

const queues = ({readQueues, writeQueues}) => (readQueues === writeQueues ? count(readQueues) : t`${readQueues} read, ${writeQueues} write`);
const accessOf = perm => (perm === readWrite ? dim(access[perm]) : toned(access[perm], 'warn'));

// totals gives the figures that add up all brokers. With some missing, each is only a lower bound.
const totals = missing => (missing.length
  ? {queues: row => t`at least ${queues(row)}`, messages: row => atLeast(row.messages), rate: row => (row.rateUnknown ? unknown() : atLeast(row.inRate, rate))}
  : {queues, messages: row => number(row.messages), rate: row => (row.rateUnknown ? unknown() : perSecond(row.inRate))});

export const topics = () => [
  heading(t`Topics`, {actions: h('button.primary', {onclick: createTopic}, t`Create topic`)}),
  h('div.row', filter(t`Filter topics`), toggle(t`System, retry and dead-letter topics`, 'system')),
  live(signal => ask('ListTopics', {page: page(), withSystem: !!here().query.system}, signal), list),
];

function list({topics, total, missing}) {
  const {search} = page(), sum = totals(missing);
  if (!total) {
    return h('div.card', search ? emptyOr(missing, t`No topic matches`, t`No name contains “${search}”.`)
      : emptyOr(missing, t`No topics yet`, t`Producers send messages to a topic, and consumer groups read them from it.`, h('button', {onclick: createTopic}, t`Create the first topic`)));
  }
  return h('div.card', table(topics,
    [t`Topic`, row => [link('topics', row.name), row.perm !== readWrite && [' ', badge(access[row.perm], 'warn')]], 'name'],
    [t`Brokers`, row => dim(row.brokers.length > 3 ? plural(row.brokers.length, 'broker') : row.brokers.join(', ')), 'name'],
    [t`Queues`, sum.queues, 'number'],
    [t`Messages`, sum.messages, 'number'],
    [t`Stored/s`, sum.rate, 'number'],
    [t`Retention`, row => (+row.retentionMs ? duration(row.retentionMs) : dim(t`Broker’s`)), 'number'],
    [t`Last message`, row => lastMessage(row, missing), 'number']),
  pager(total, 'topic'), missing.length > 0 && h('footer', t`The brokers that are missing may have more topics.`));
}

const lastMessage = (row, missing) => (missing.length ? unknown() : since(row.lastTimeMs));

export const topic = name => [
  heading(name, {parent: ['topics', t`Topics`], actions: [
    h('button', {onclick: () => changeTopic(name)}, t`Settings`),
    h('button', {onclick: () => deleteTopic(name)}, t`Delete`),
    h('a.button', {href: href('messages', '', {topic: name})}, t`Browse messages`),
    h('button.primary', {onclick: () => sendTo(name)}, t`Send a test message`),
  ]}),
  live(signal => ask('ShowTopic', {name}, signal), detail),
];

// keptMs is how long a broker keeps the topic's messages, or 0 if that is not known.
const keptMs = ({config, brokerRetentionMs}) => Math.min(retentionOf(config) || +brokerRetentionMs, +brokerRetentionMs || Infinity);

function retention(brokers) {
  const kept = brokers.map(keptMs).filter(Boolean), shortest = Math.min(...kept);
  if (!kept.length) return [t`Retention`, unknown()];
  if (kept.some(ms => ms !== shortest)) return [t`Retention`, duration(shortest), t`at the shortest`];
  return [t`Retention`, duration(shortest), !retentionOf(brokers[0].config) && t`as the broker’s`];
}

function detail({summary, brokers, groups, awaited, missing}) {
  const sum = totals(missing);
  const rows = brokers.flatMap(({config, state, perm}) => state.queues.map((queue, id) => ({...queue, id, config, perm, broker: state.brokerName})));
  return [
    awaited.length > 0 && h('p.notice.accent', t`It was created while these brokers were away, and they have yet to take it: ${awaited.join(', ')}.`),
    figures(
      [t`Messages kept`, sum.messages(summary)],
      [t`Stored`, sum.rate(summary), !summary.rateUnknown && t`/s`],
      [t`Queues`, sum.queues(summary), t`on ${plural(brokers.length, 'broker')}`],
      retention(brokers),
      [t`Last message`, lastMessage(summary, missing)]),
    card(t`Groups that read it`, groups.length ? groupTable(groups, false, missing)
      : emptyOr(missing, t`No group reads this topic`, t`Its messages are kept all the same, until their retention ends.`)),
    card(t`Brokers`, table(brokers,
      [t`Broker`, ({state}) => state.brokerName, 'name'],
      [t`Access`, ({perm, restriction}) => [accessOf(perm), ' ', dim(restrictions[restriction])], 'prose'],
      [t`Queues`, ({config}) => queues(config), 'number'],
      [t`Retention`, share => (keptMs(share) ? duration(keptMs(share)) : unknown()), 'number'],
      [t`Deduplication window`, ({config}) => (dedupWindowOf(config) ? duration(dedupWindowOf(config)) : dim(t`Off`)), 'number'])),
    card(t`Queues`, table(rows,
      [t`Broker`, row => row.broker, 'name'],
      [t`Queue`, row => row.id, 'number'],
      [t`Access`, ({id, config, perm}) => accessOf(perm & ((id < config.readQueues ? 4 : 0) | (id < config.writeQueues ? 2 : 0)))],
      [t`Messages`, row => number(messagesIn(row)), 'number'],
      [t`First offset`, row => number(row.minOffset), 'number'],
      [t`Next offset`, row => number(row.maxOffset), 'number'],
      [t`Oldest`, row => stamp(row.firstTimeMs), 'number'],
      [t`Newest`, row => stamp(row.lastTimeMs), 'number'])),
  ];
}
