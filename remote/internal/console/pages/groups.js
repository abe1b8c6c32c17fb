import {ask} from './api.js';
import {h} from './dom.js';
import {capital, count, duration, rate} from './format.js';
import {createGroupButton, groupButtons} from './groupdialogs.js';
import {live} from './live.js';
import {atLeast, badge, card, dim, empty, emptyOr, figures, filter, heading, joined, link, none, number, page, pager, perSecond, table, toned, unknown} from './parts.js';
import {href} from './place.js';
import {reset} from './reset.js';
import {t, told} from './words.js';

// A wait longer than this is marked.
const lateMs = 60000;

// bounded marks a figure. It is an upper bound if upTo is set, and lacks a part if brokers are missing.
function bounded(n, format, upTo, missing = []) {
  if (missing.length > 0) return upTo ? t`up to ${format(n)} where known` : atLeast(n, format);
  return upTo ? t`up to ${format(n)}` : format(n);
}

// tally is the cell for a count.
const tally = (n, upTo, missing = []) => (upTo || missing.length > 0 ? bounded(n, count, upTo, missing) : number(n));

// waited is the age of the oldest unread message. A missing broker may have a far older one, so a wait of under a second then says nothing.
function waited(lagMs, upTo, missing = []) {
  if (missing.length > 0 && lagMs < 1000) return unknown();
  if (!+lagMs) return none();
  return toned(lagMs < 1000 ? duration(lagMs) : bounded(lagMs, duration, upTo, missing), lagMs >= lateMs ? 'warn' : '');
}

const topicName = topic => (topic.startsWith('%RETRY%') ? dim(t`Retries`) : link('topics', topic));

const allRetries = ({retries, retriesWaiting}) => +retries + +retriesWaiting;
const linkedRetries = (row, text) => (allRetries(row) ? link('retries', row.name, text) : text);

// Members that broadcast keep their own offsets.
const lagUnknown = ({broadcast, lag}) => broadcast && !+lag;
const behindBy = (row, missing) => (lagUnknown(row) ? unknown() : waited(row.lagMs, row.lagUpTo, missing));

function topicsOf({topics}) {
  const first = topics.slice(0, 3).join(', ');
  return dim(topics.length > 3 ? t`${first} and ${count(topics.length - 3)} more` : first);
}

function delivered({outRate, rateUnknown}, missing) {
  if (rateUnknown) return unknown();
  return missing.length > 0 ? bounded(outRate, rate, false, missing) : perSecond(outRate);
}

// groupTable takes the brokers that are missing from the answer.
export const groupTable = (groups, withTopics = true, missing = []) => table(groups,
  [t`Group`, row => link('groups', row.name), 'name'],
  withTopics && [t`Topics`, topicsOf, 'name'],
  [t`Members`, row => row.members || (missing.length > 0 ? unknown() : badge(t`Offline`, +row.lag ? 'warn' : '')), 'number'],
  [t`Lag`, row => (lagUnknown(row) ? badge(t`Broadcast`) : tally(row.lag, row.lagUpTo, missing)), 'number'],
  [t`Behind by`, row => behindBy(row, missing), 'number'],
  groups.some(row => row.pops) && [t`In flight`, row => (row.pops ? tally(row.inFlight, false, missing) : none()), 'number'],
  [t`Delivered/s`, row => delivered(row, missing), 'number'],
  [t`Retries`, row => linkedRetries(row, tally(allRetries(row), row.retriesUpTo, missing)), 'number'],
  [t`Dead letters`, row => (+row.deadLetters ? link('dead-letters', row.name, badge(tally(row.deadLetters, false, missing), 'bad')) : tally(0, false, missing)), 'number']);

export const groups = () => [
  heading(t`Groups`, {actions: createGroupButton()}),
  h('div.row', filter(t`Filter groups`), dim(t`Those furthest behind come first.`)),
  live(signal => ask('ListGroups', {page: page()}, signal), list),
];

function list({groups, total, missing}) {
  const {search} = page();
  const mayBeMore = missing.length > 0 && h('footer', t`The brokers that are missing may have more.`);
  return h('div.card', total ? [groupTable(groups, true, missing), pager(total, 'group'), mayBeMore]
    : search ? emptyOr(missing, t`No group matches`, t`No name contains “${search}”.`)
    : emptyOr(missing, t`No consumer groups yet`, t`A group appears when its first consumer connects.`));
}

export function group(name) {
  let topics = [];
  const resetButton = h('button.primary', {disabled: true, onclick: () => reset(name, topics)}, t`Reset offsets`);
  return [
    heading(name, {parent: ['groups', t`Groups`], actions: [groupButtons(name), h('a.button', {href: href('dead-letters', name)}, t`Dead letters`), resetButton]}),
    live(signal => ask('ShowGroup', {name}, signal), answer => {
      topics = answer.summary.topics;
      resetButton.disabled = !topics.length;
      return detail(answer);
    }),
  ];
}

function detail(answer) {
  const {summary, config, conflicts} = answer;
  return [
    config?.consumeEnabled === false && h('p.notice.warn', h('strong', t`Consuming is switched off for this group.`)),
    conflicts.length > 0 && h('div.notice.bad', h('strong', t`Its members disagree.`), conflicts.map(line => h('p', capital(told(line))))),
    totals(answer),
    summary.lagUpTo && h('p.dim', t`The group may get fewer messages than are counted: its filter may not want them all, or its consumers may start later.`),
    card(t`Members`, memberTable(answer)),
    card(t`Queues`, queueTable(answer)),
  ];
}

function totals({summary, missing}) {
  const total = (n, upTo) => bounded(n, count, upTo, missing);
  return figures(
    lagUnknown(summary) ? [t`Lag`, unknown()] : [t`Lag`, total(summary.lag, summary.lagUpTo), !missing.length && t`messages`],
    [t`Behind by`, behindBy(summary, missing)],
    ...(summary.pops ? [[t`In flight`, total(summary.inFlight)], [t`Waiting to return`, total(summary.waiting)]] : []),
    [t`Delivered`, delivered(summary, missing), !summary.rateUnknown && t`/s`],
    [t`Retries`, linkedRetries(summary, total(allRetries(summary), summary.retriesUpTo))],
    [t`Dead letters`, total(summary.deadLetters), '', summary.deadLetters > 0 && 'bad']);
}

function memberTable({summary, members, queues, missing}) {
  if (!members.length) {
    return emptyOr(missing, t`No consumer is connected`,
      lagUnknown(summary) ? t`In a broadcast each member keeps its own offsets.` : t`The group keeps its offsets, and goes on from them when one starts.`);
  }
  function queuesOf({client, consumer}) {
    if (consumer?.broadcast) return t`All`;
    return consumer?.pops ? t`Shared` : tally(queues.filter(queue => queue.owner === client.id).length, false, missing);
  }
  return table(members,
    [t`Client`, ({client}) => h('code', client.id), 'prose'],
    [t`Address`, ({client}) => dim(client.address)],
    [t`Language`, ({client}) => dim(client.grpc ? `${client.language} (gRPC)` : client.language)],
    [t`Subscriptions`, ({consumer}) => subscriptions(consumer?.subscriptions ?? []), 'prose'],
    [t`Queues`, queuesOf, 'number']);
}

function queueTable({summary, members, queues, missing}) {
  if (!queues.length && summary.broadcast) return empty(t`No offsets on the brokers`, t`In a broadcast each member keeps its own offsets.`);
  if (!queues.length) return emptyOr(missing, t`No offsets on the brokers`, t`The group has not read a topic yet.`);
  const popsTopic = topic => members.some(({consumer}) => consumer?.pops && (topic.startsWith('%RETRY%') || consumer.subscriptions.some(one => one.topic === topic)));
  function owner(queue) {
    if (queue.owner) return h('code', queue.owner);
    if (queue.progress.pops?.atLimit) return badge(t`At its in-flight limit`, 'bad');
    if (queue.progress.pops || popsTopic(queue.topic)) return dim(t`Shared`);
    return badge(t`No owner`, +queue.progress.lag ? 'warn' : '');
  }
  const popCount = name => ({progress}) => (progress.pops ? number(progress.pops[name]) : none());
  return table(queues,
    [t`Topic`, queue => topicName(queue.topic), 'name'],
    [t`Broker`, queue => queue.brokerName, 'name'],
    [t`Queue`, queue => queue.progress.queueId, 'number'],
    [t`Owner`, owner, 'name'],
    [t`Offset`, ({progress}) => (progress.committed === undefined ? none() : number(progress.committed)), 'number'],
    [t`Queue’s end`, ({progress}) => number(progress.state?.maxOffset), 'number'],
    [t`Lag`, ({progress}) => tally(progress.lag, progress.lagUpTo), 'number'],
    summary.pops && [t`In flight`, popCount('inFlight'), 'number'],
    summary.pops && [t`Waiting`, popCount('waiting'), 'number'],
    [t`Behind by`, ({lagMs, progress}) => waited(lagMs, progress.lagUpTo), 'number']);
}

const subscriptions = all => joined(all.filter(({topic}) => !topic.startsWith('%RETRY%'))
  .map(({topic, expression}) => [link('topics', topic), expression && expression !== '*' && [' ', h('code.dim', expression)]]));
