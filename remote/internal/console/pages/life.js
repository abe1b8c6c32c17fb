// What has become of a message, and why did it fail?

import {ask} from './api.js';
import {bodyCard} from './body.js';
import {redriveSome} from './deadletters.js';
import {h} from './dom.js';
import {count} from './format.js';
import {holdBadge, holdMeaning} from './hold.js';
import {live} from './live.js';
import {badge, card, dim, empty, facts, heading, joined, link, none, stamp, table} from './parts.js';
import {here, href} from './place.js';
import {t} from './words.js';

// In the order in which they are listed: the label, its tone and, unless that depends on the message, its meaning.
// Only an acknowledgement is green, since a broker is not told what a group that pulls has handled.
const states = {
  DEAD: [t`Dead letter`, 'bad', t`The group gave up on it.`],
  RETRYING: [t`Failing`, 'warn', t`Its last retry is due, and the group has not passed that yet.`],
  RETURNING: [t`Waiting to return`, 'warn'],
  UNKNOWN: [t`Not known`, 'warn', t`The brokers have not said enough to tell.`],
  IN_FLIGHT: [t`In flight`, 'accent'],
  HELD_BACK: [t`Held back`, 'accent', t`It comes as soon as no earlier message of its message group is out.`],
  WAITING: [t`Not passed`, 'accent', t`The group’s offset is not beyond it: it has yet to come, or a consumer is still at it.`],
  SKIPPED: [t`Skipped`, 'warn', t`It failed, and a reset has skipped its retry.`],
  ACKNOWLEDGED: [t`Acknowledged`, 'good', t`A consumer has popped and acknowledged it.`],
  PASSED: [t`Passed`, '', t`The group’s offset is beyond it. It may have been handled, or skipped by a reset, or the group may have begun after it.`],
  BEFORE_START: [t`Before its start`, '', t`The group begins after it, and will not get it.`],
  FILTERED: [t`Ruled out`, '', t`The group’s present filter does not want it.`],
  BROADCAST: [t`Broadcast`, '', t`Each member keeps its own offsets, so the broker does not know which have had it.`],
};

const shownAbove = new Set(['KEYS', 'TAGS', 'UNIQ_KEY']);

export function life(id) {
  const {topic} = here().query, body = bodyCard();
  return [
    heading(t`Message`, {parent: ['messages', t`Messages`]}),
    live(signal => ask('ShowLetter', {topic, id}, signal), ({letter, readers, copies, timersUnseen, missing}) => [
      h('div.pair.uneven', card(t`Where it is`, whereabouts(letter)), body(letter)),
      card(t`What became of it`, fate(letter, readers, missing),
        timersUnseen && readers.length > 0 && dim(t`Not all retries and dead letters could be searched, so it may have failed unseen.`)),
      copies.length > 0 && card(t`Copies with the same id`, table(copies,
        [t`Stored at`, copy => link('messages', `${copy.brokerName}:${copy.offsetId}`, stamp(copy.storedMs))],
        [t`Broker`, copy => copy.brokerName, 'name'],
        [t`Queue`, copy => (copy.hold ? holdBadge(copy.hold) : copy.queueId), 'number'],
        [t`Offset`, copy => (copy.hold ? none() : count(copy.queueOffset)), 'number']), dim(t`A producer that repeats a send leaves these.`)),
      card(t`Properties`, facts(Object.entries(letter.properties).map(([name, value]) => !shownAbove.has(name) && [h('code', name), h('code', value)]))),
    ]),
  ];
}

function storedAt({storedMs, hold, pastRetention}) {
  if (hold?.carried) return [stamp(storedMs), ' ', dim(t`It was stored again then, to outlast retention.`)];
  return [stamp(storedMs), ' ', pastRetention && dim(t`It is past its topic’s retention, and kept only for a group that has popped it.`)];
}

const whereabouts = letter => facts([
  [t`Topic`, link('topics', letter.topic)],
  letter.originTopic && [t`Came from`, link('topics', letter.originTopic)],
  [t`Keys`, letter.keys.length ? joined(letter.keys.map(q => h('a', {href: href('messages', '', {q, topic: letter.topic})}, q))) : none()],
  [t`Tag`, letter.tag || none()],
  [t`Place`, letter.hold ? t`${letter.brokerName}, in no queue` : t`${letter.brokerName}, queue ${letter.queueId}, offset ${count(letter.queueOffset)}`],
  [t`Sent at`, [stamp(letter.bornMs), ' ', dim(t`from ${letter.bornHost}`)]],
  [t`Stored at`, storedAt(letter)],
  letter.uniqueId && [t`Id`, h('code', letter.uniqueId)],
  [t`Offset id`, h('code', letter.offsetId)],
]);

function fate({hold}, readers, missing) {
  if (readers.length) return Object.keys(states).flatMap(state => readers.filter(one => one.state === state)).map(reader);
  if (hold) return h('div.reader', h('div.row', holdBadge(hold), h('span', holdMeaning(hold))));
  if (missing.length) return empty(t`Cannot tell`, t`No group is known to read it, but not every broker has answered in full.`);
  return empty(t`No group reads this topic`, t`The message is kept until its retention ends.`);
}

function meaning({state, nextRetryMs, heldRetry, retries, pops, claim}) {
  if (state === 'IN_FLIGHT') return t`It is unacknowledged after attempt ${claim.attempts}, and returns at ${stamp(claim.dueMs)}.`;
  if (state === 'RETURNING') return t`It has waited since ${stamp(claim.dueMs)} for attempt ${claim.attempts + 1}.`;
  if (state === 'WAITING' && pops) return t`The group has not popped it yet.`;
  if (state === 'RETRYING' && nextRetryMs > 0) return t`Attempt ${heldRetry.retries + 1} is due at ${stamp(nextRetryMs)}.`;
  if (state === 'PASSED' && retries.length) return t`The group’s offset is beyond its last retry, which may have been handled, or skipped by a reset.`;
  return states[state][2];
}

const reason = letter => letter.failure || dim(t`The consumer gave no reason: see its log at this time.`);

// steps lists a group's failures and retries as [letter, tone, what, why].
const steps = ({retries, heldRetry, deadLetters}) => [
  ...retries.map(letter => (letter.retries ? [letter, 'warn', t`Retry ${letter.retries}`, letter.failure] : [letter, 'accent', t`Redriven`])),
  ...(heldRetry ? [[heldRetry, 'warn', t`Attempt ${heldRetry.retries} failed`, reason(heldRetry)]] : []),
  ...deadLetters.map(letter => [letter, 'bad', t`Became a dead letter`, reason(letter)]),
].sort(([a], [b]) => a.storedMs - b.storedMs);

function reader(one) {
  const {group, state, deadLetters} = one;
  const [text, tone] = states[state], waiting = deadLetters.filter(letter => !letter.redriven && !letter.deadCopy), history = steps(one);
  return h('div.reader', {'aria-label': group, role: 'group'},
    h('div.row', h('strong', link('groups', group)), badge(text, tone), dim(meaning(one)),
      waiting.length > 0 && h('button.small.primary', {'aria-label': t`Redrive to ${group}`, onclick: () => redriveSome(group, waiting)}, t`Redrive`)),
    history.length > 0 && h('ol.steps', history.map(([letter, tone, what, why]) => h(`li.${tone}`, dim(stamp(letter.storedMs)), h('strong', what), h('span', why)))));
}
