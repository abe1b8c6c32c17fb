// Creating, changing and deleting a topic, and sending a message to one.

import {ask, toBase64} from './api.js';
import {dialog, toast} from './dialog.js';
import {h} from './dom.js';
import {plural, sum} from './format.js';
import {checkName, checkSpan, checkWhole, deletionDialog, input, maxQueues, parseSpan, settingsDialog, spanText} from './forms.js';
import {field} from './parts.js';
import {href, letterHref} from './place.js';
import {t} from './words.js';

const maxNameLength = 127, maxDedupMs = 600000;
// The brokers have the last word, since none keeps a topic's messages for longer than its own.
const maxRetentionMs = 3650 * 86400000;
// A dialog names this many of the groups that read a topic.
const namedGroups = 5;

// access has the words for a topic's read and write bits.
export const access = {6: t`Read and write`, 4: t`Read only`, 2: t`Write only`, 0: t`Closed`};

export const messagesIn = queue => queue.holes.reduce((left, hole) => left - (hole.to - hole.from), queue.maxOffset - queue.minOffset);

const attributeMs = (config, name) => parseSpan(config.attributes[name] ?? '') || 0;
export const retentionOf = config => attributeMs(config, 'retention');
export const dedupWindowOf = config => attributeMs(config, 'dedup.window');

export function createTopic() {
  const queuesLabel = t`Queues on each broker`, retentionLabel = t`Retention`;
  dialog({
    title: t`Create a topic`,
    action: t`Create`,
    content: [
      field(t`Name`, input('name'), t`Letters, digits, hyphens and underscores. It is created on every broker, and one that is down takes it when it returns.`),
      h('div.settings',
        field(queuesLabel, input('queues', '', '8'), t`A queue has one reader in each group.`),
        field(retentionLabel, input('retention', '', t`The broker’s`), t`Such as 12h or 2d, and no longer than the broker’s.`)),
    ],
    async submit(values) {
      const name = checkName(values.name, maxNameLength);
      const queues = values.queues.trim() ? checkWhole(queuesLabel, values.queues, 1, maxQueues) : undefined;
      const retentionMs = values.retention.trim() ? checkSpan(retentionLabel, values.retention, 1000, maxRetentionMs) : undefined;
      const {brokers, awaited} = await ask('SaveTopic', {name, create: true, readQueues: queues, writeQueues: queues, retentionMs});
      toast(awaited.length ? t`Created ${name} on ${brokers.join(', ')}. Those that are away take it when they return: ${awaited.join(', ')}.`
        : t`Created ${name} on ${brokers.join(', ')}.`);
      location.hash = href('topics', name);
      return true;
    },
  });
}

function settings(brokers) {
  const mostMs = Math.min(...brokers.map(broker => +broker.brokerRetentionMs || maxRetentionMs));
  const optional = ms => (ms ? spanText(ms) : '');
  const queues = (name, label) => ({name, label, hint: t`On each broker.`, text: ({config}) => String(config[name]),
    check: text => ({[name]: checkWhole(label, text, 0, maxQueues)})});
  return [
    queues('readQueues', t`Queues to read`),
    queues('writeQueues', t`Queues to write`),
    {name: 'retention', label: t`Retention`, placeholder: t`The broker’s`, hint: t`Such as 12h or 2d, and no longer than the broker’s.`,
      text: ({config}) => optional(retentionOf(config)), check: (text, label) => ({retentionMs: text ? checkSpan(label, text, 1000, mostMs) : 0})},
    {name: 'dedup', label: t`Deduplication window`, placeholder: t`Off`, hint: t`Up to 10m. A message with the same id and body is stored once in it.`,
      text: ({config}) => optional(dedupWindowOf(config)), check: (text, label) => ({dedupWindow: text && spanText(checkSpan(label, text, 1000, maxDedupMs))})},
    {name: 'perm', label: t`Access`, options: Object.entries(access).reverse(), text: ({config}) => String(config.perm & 6), check: text => ({perm: +text})},
  ];
}

// hiddenBy says which messages a change would keep from consumers.
const hiddenBy = (request, brokers) => brokers.flatMap(({name, config, state, brokerRetentionMs}) => {
  const readQueues = request.readQueues ?? config.readQueues, writeQueues = request.writeQueues ?? config.writeQueues;
  const hidden = sum(state.queues.slice(readQueues, config.readQueues), messagesIn);
  return [
    readQueues < config.readQueues && t`On ${name}, consumers stop reading ${plural(config.readQueues - readQueues, 'queue')}, with ${plural(hidden, 'message')}.`,
    writeQueues > readQueues && t`On ${name}, producers would write to queues that no consumer reads.`,
    request.retentionMs > 0 && request.retentionMs < (retentionOf(config) || +brokerRetentionMs || Infinity)
      && t`On ${name}, messages older than ${spanText(request.retentionMs)} expire at once, whether they have been read or not.`,
  ].filter(Boolean);
});

export const changeTopic = name => settingsDialog({
  title: t`Settings of ${name}`,
  load: () => ask('ShowTopic', {name}),
  brokersOf: ({brokers}) => brokers.map(share => ({...share, name: share.state.brokerName})),
  settings,
  warn: hiddenBy,
  async save(request) {
    const {brokers} = await ask('SaveTopic', {...request, name});
    toast(t`Changed ${name} on ${brokers.join(', ')}.`);
  },
});

export const deleteTopic = name => deletionDialog({
  title: t`Delete the topic ${name}?`,
  name,
  load: () => ask('ShowTopic', {name}),
  describe({summary, groups, missing}) {
    const messages = plural(summary.messages, 'message'), brokers = summary.brokers.join(', ');
    return [
      h('p.notice.bad', missing.length ? t`This deletes at least ${messages}, and every group’s offsets in the topic.`
        : t`This deletes ${messages} on ${brokers}, and every group’s offsets in the topic.`),
      groups.slice(0, namedGroups).map(group => h('p', t`The group ${group.name} reads it, with ${plural(group.members, 'member')}.`)),
      groups.length > namedGroups && h('p', t`In all, it is read by ${plural(groups.length, 'group')}.`),
      h('p.dim', t`Its delayed and undecided messages go too. With autoCreateTopicEnable, a producer that goes on sending creates it again.`),
    ];
  },
  async remove() {
    const {brokers} = await ask('DropTopic', {name});
    toast(t`Deleted ${name} on ${brokers.join(', ')}.`);
    location.hash = href('topics');
  },
});

export function sendTo(topic) {
  dialog({
    title: t`Send a test message to ${topic}`,
    action: t`Send`,
    content: [
      h('p.dim', t`The groups that read this topic get it like any other message.`),
      field(t`Body`, h('textarea', {name: 'body', rows: 6, required: true, spellcheck: 'false'})),
      h('div.row', field(t`Keys`, input('keys', '', t`Optional, with spaces between`)), field(t`Tag`, input('tag', '', t`Optional`))),
    ],
    async submit({body, keys, tag}) {
      if (new Blob([body]).size > 1 << 20) throw new Error(t`A test message has a body of up to 1 MiB.`);
      const letter = await ask('SendLetter', {topic, tag: tag.trim().toWellFormed(), keys: keys.toWellFormed().split(/\s+/).filter(Boolean), body: toBase64(body)});
      toast(t`Stored in queue ${letter.queueId} on ${letter.brokerName}.`);
      if (letter.offsetId) location.hash = letterHref(letter);
      return true;
    },
  });
}
