// Creating, changing and deleting a consumer group.

import {ask} from './api.js';
import {dialog, toast} from './dialog.js';
import {h} from './dom.js';
import {count, plural} from './format.js';
import {checkName, checkSpan, checkWhole, deletionDialog, input, maxQueues, settingsDialog, spanText} from './forms.js';
import {field, select} from './parts.js';
import {href} from './place.js';
import {t} from './words.js';

const maxNameLength = 255, maxRetries = 2 ** 31 - 1, maxDelays = 1024, maxDelayMs = 366 * 86400000;
// These are RocketMQ's delay levels, which a broker takes for no policy at all.
const defaultDelays = '1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h';

const onOff = [['true', t`On`], ['false', t`Off`]];

const toggled = (name, label, hint) => ({name, label, hint, options: onOff, text: ({config}) => String(config[name]), check: text => ({[name]: text === 'true'})});
const counted = (name, label, hint, least, most) => ({name, label, hint, text: ({config}) => String(config[name]), check: text => ({[name]: checkWhole(label, text, least, most)})});

function delaysText({retryPolicy}) {
  const growth = retryPolicy?.exponential;
  if (growth) return t`From ${spanText(growth.initialMs)}, times ${growth.multiplier}, up to ${spanText(growth.maxMs)}`;
  return (retryPolicy?.stepsMs ?? []).map(spanText).join(', ');
}

function checkDelays(text, label) {
  const words = (text || defaultDelays).split(/[\s,，]+/).filter(Boolean);
  if (words.length < 1 || words.length > maxDelays) throw new Error(t`“${label}” takes 1 to ${count(maxDelays)} lengths of time.`);
  return {retryPolicy: {stepsMs: words.map(word => checkSpan(label, word, 0, maxDelayMs))}};
}

const ordered = toggled('ordered', t`In order`, t`For gRPC and popping consumers. Others choose for themselves.`);
const retries = counted('maxRetries', t`Retry limit`, t`Before a message is a dead letter, unless the consumer sets its own limit.`, 0, maxRetries);

const settings = () => [
  toggled('consumeEnabled', t`Consuming`, t`While it is off, messages wait.`),
  ordered,
  retries,
  {name: 'delays', label: t`Retry delays`, placeholder: t`The default`, hint: t`Such as 1s, 30s, 5m. For gRPC and popping consumers.`, text: delaysText, check: checkDelays},
  counted('retryQueues', t`Retry queues`, t`On each broker.`, 1, maxQueues),
];

export const createGroupButton = () => h('button.primary', {onclick: create}, t`Create group`);

export const groupButtons = name => [h('button', {onclick: () => change(name)}, t`Settings`), h('button', {onclick: () => remove(name)}, t`Delete`)];

function create() {
  dialog({
    title: t`Create a consumer group`,
    action: t`Create`,
    content: [
      field(t`Name`, input('name'), t`Letters, digits, hyphens and underscores. It is created on every broker.`),
      h('div.settings', field(retries.label, input('retries', '', '16'), retries.hint), field(ordered.label, select({name: 'ordered'}, 'false', onOff), ordered.hint)),
    ],
    async submit(values) {
      const name = checkName(values.name, maxNameLength);
      const {brokers} = await ask('SaveGroup', {name, create: true, ...(values.retries.trim() && retries.check(values.retries)), ...(values.ordered === 'true' && {ordered: true})});
      toast(t`Created ${name} on ${brokers.join(', ')}.`);
      location.hash = href('groups', name);
      return true;
    },
  });
}

const change = name => settingsDialog({
  title: t`Settings of ${name}`,
  load: () => ask('ShowGroupSettings', {name}),
  brokersOf: ({brokers}) => brokers,
  settings,
  warn: request => [
    request.consumeEnabled === false && t`Its consumers get nothing until this is on again. Messages still expire meanwhile.`,
    request.maxRetries === 0 && t`A message that fails once becomes a dead letter.`,
  ].filter(Boolean),
  async save(request) {
    const {brokers} = await ask('SaveGroup', {...request, name});
    toast(t`Changed ${name} on ${brokers.join(', ')}.`);
  },
});

const remove = name => deletionDialog({
  title: t`Delete the group ${name}?`,
  name,
  load: () => ask('ShowGroup', {name}),
  describe({summary, missing}) {
    const deadLetters = plural(summary.deadLetters, 'dead letter'), retrying = plural(+summary.retries + +summary.retriesWaiting, 'message');
    return [
      h('p.notice.bad', missing.length ? t`This deletes its offsets, at least ${deadLetters}, and the retries of at least ${retrying}.`
        : t`This deletes its offsets, ${deadLetters}, and the retries of ${retrying}.`),
      summary.members > 0 && h('p.notice.warn', t`It has ${plural(summary.members, 'member')}, which would create it again. Stop its consumers first.`),
      h('p.dim', t`The topics that it reads keep their messages.`),
    ];
  },
  async remove() {
    const {brokers} = await ask('DropGroup', {name});
    toast(t`Deleted ${name} on ${brokers.join(', ')}.`);
    location.hash = href('groups');
  },
});
