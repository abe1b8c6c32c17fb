// Resetting a group's offsets: a dry run first, and then that same request in earnest.

import {ask} from './api.js';
import {dialog} from './dialog.js';
import {fill, h} from './dom.js';
import {count, localTime, plural, zone} from './format.js';
import {missing} from './live.js';
import {field, none, select, upTo} from './parts.js';
import {retriesInReset} from './retries.js';
import {t} from './words.js';

export function reset(group, topics) {
  const effect = h('div.stack', {role: 'status'});
  const target = select({name: 'target'}, 'time', [['time', t`A time`], ['0', t`The oldest message kept`], ['-1', t`The end, skipping all`],
    ['keep', t`The end, keeping its retries`]]);
  const time = h('input', {name: 'time', type: 'datetime-local', step: 1, required: true, value: localTime(Date.now() - 3600000)});
  const timeField = field(t`Time (${zone})`, time);
  const choices = h('div.stack',
    field(t`Topic`, select({name: 'topic'}, '', [...(topics.length > 1 ? [['', t`All that it reads`]] : []), ...topics.map(topic => [topic, topic])])),
    h('div.row', field(t`Move to`, target), timeField));
  let previewed;

  const {confirm, cancel} = dialog({
    title: t`Reset the offsets of ${group}`,
    action: t`Preview`,
    content: [choices, effect],
    onchange() {
      timeField.hidden = time.disabled = target.value !== 'time';
      previewed = undefined;
      fill(effect);
      fill(confirm, t`Preview`);
    },
    async submit(values) {
      if (previewed) {
        fill(effect, moves(await ask('ResetGroup', previewed), true));
        choices.hidden = confirm.hidden = true;
        fill(cancel, t`Close`);
        return;
      }
      const timeMs = {time: Math.max(new Date(values.time), 0), keep: -1}[values.target] ?? values.target;
      const request = {group, topic: values.topic, timeMs, keepRetries: values.target === 'keep'};
      fill(effect, moves(await ask('ResetGroup', {...request, dryRun: true}), false));
      previewed = request;
      fill(confirm, t`Reset offsets`);
    },
  });
}

// moves lists every queue, since these offsets are what it takes to undo a reset.
function moves(answer, done) {
  const rows = answer.parts.flatMap(({topic, moved}) => moved.queues.map(queue => ({...queue, topic, broker: moved.brokerName})));
  const cells = (tag, ...texts) => h('tr', texts.map((text, i) => h(`${tag}.${i < 2 ? 'name' : 'number'}`, text)));
  return [
    missing(answer.missing),
    summary(answer, done),
    h('div.scroll', h('table',
      h('thead', cells('th', t`Topic`, t`Broker`, t`Queue`, t`From`, t`To`)),
      h('tbody', rows.map(row => cells('td', row.topic, row.broker, row.queueId, row.from < 0 ? none() : count(row.from), count(row.to)))))),
  ];
}

// summary says what the reset does to the group's messages, and how far that is known.
function summary({effect, parts, retries, missing}, done) {
  const repeated = plural(effect.repeated, 'message');
  const again = effect.repeatedUpTo ? t`up to ${repeated}` : repeated;
  const skipped = effect.skippedUpTo ? upTo(effect.skipped) : count(effect.skipped);
  const broadcast = parts.some(({moved}) => moved.broadcast), partial = missing.length > 0;
  let outcome = t`Nothing has changed yet.`, tone = +effect.skipped || (retries?.skipped && +retries.due + +retries.waiting) ? 'warn' : 'accent';
  if (done) [outcome, tone] = partial ? [t`Only some of the offsets are reset.`, 'warn'] : [t`The offsets are reset.`, 'good'];
  return h(`div.notice.${tone}`, h('strong', outcome),
    h('p', done ? t`The group gets ${again} again, and skips ${skipped}.` : t`The group would get ${again} again, and skip ${skipped}.`),
    retriesInReset(retries, done),
    partial && h('p', t`That is for the brokers that answer. On the others the offsets may stay where they are.`),
    broadcast && h('p', t`Members that broadcast keep their own offsets, so that is a bound for each. One that is not connected does not move.`),
    !broadcast && (effect.repeatedUpTo || effect.skippedUpTo) &&
      h('p', t`Each “up to” is an upper bound: the group’s filter may not want all of those messages, or its consumers may start elsewhere.`));
}
