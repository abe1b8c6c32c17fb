// What has become of a message, and why did it fail?

import {ask} from './api.js';
import {bodyCard} from './body.js';
import {redriveSome} from './deadletters.js';
import {h} from './dom.js';
import {count} from './format.js';
import {live} from './live.js';
import {badge, card, dim, empty, facts, heading, joined, link, none, stamp, table} from './parts.js';
import {here, href} from './place.js';

// In the order in which they are listed: the label, its tone and, unless that depends on the message, its meaning.
const states = {
  DEAD: ['Dead letter', 'bad', 'The group gave up on it.'],
  RETRYING: ['Retrying', 'warn', 'It will be delivered again.'],
  RETURNING: ['Waiting to return', 'warn'],
  IN_FLIGHT: ['In flight', 'accent'],
  HELD_BACK: ['Held back', 'accent', 'It comes as soon as no earlier message of its message group is out.'],
  WAITING: ['Waiting', 'accent', 'The group’s offset has not passed it.'],
  ACKNOWLEDGED: ['Acknowledged', 'good', 'A consumer has popped and acknowledged it.'],
  PASSED: ['Consumed', 'good', 'The group’s offset has passed it.'],
  FILTERED: ['Filtered out', '', 'The group’s filter does not want it.'],
  BROADCAST: ['Broadcast', '', 'Each member keeps its own offsets.'],
};

const shownAbove = new Set(['KEYS', 'TAGS', 'UNIQ_KEY']);

export function life(id) {
  const {topic} = here().query, body = bodyCard();
  return [
    heading('Message', {parent: ['messages', 'Messages']}),
    live(signal => ask('ShowLetter', {topic, id}, signal), ({letter, held, readers, copies, timersUnseen}) => [
      h('div.pair.uneven', card('Where it is', whereabouts(letter, held)), body(letter)),
      card('What became of it', fate(held, readers), timersUnseen && dim('The broker has too many timers to search, so a retry may be waiting unseen.')),
      copies.length > 0 && card('Copies with the same id', table(copies,
        ['Stored', copy => link('messages', `${copy.brokerName}:${copy.offsetId}`, stamp(copy.storedMs))],
        ['Broker', copy => copy.brokerName],
        ['Queue', copy => copy.queueId, 'number'],
        ['Offset', copy => count(copy.queueOffset), 'number']), dim('A producer that repeats a send leaves these.')),
      card('Properties', facts(Object.entries(letter.properties).map(([name, value]) => !shownAbove.has(name) && [h('code', name), h('code', value)]))),
    ]),
  ];
}

const whereabouts = (letter, held) => facts([
  ['Topic', link('topics', letter.topic)],
  ['Keys', letter.keys.length ? joined(letter.keys.map(q => h('a', {href: href('messages', '', {q, topic: letter.topic})}, q))) : none()],
  ['Tag', letter.tag || none()],
  ['Place', held ? `${letter.brokerName}, in no queue` : `${letter.brokerName}, queue ${letter.queueId}, offset ${count(letter.queueOffset)}`],
  ['Sent', [stamp(letter.bornMs), ' ', dim(`from ${letter.bornHost}`)]],
  ['Stored', stamp(letter.storedMs)],
  letter.uniqueId && ['Id', h('code', letter.uniqueId)],
  ['Offset id', h('code', letter.offsetId)],
]);

function fate(held, readers) {
  if (held) return empty('No group can read it', 'It is delayed, in a transaction, rolled back, or past its topic’s retention.');
  if (!readers.length) return empty('No group reads this topic', 'The message is kept until its retention ends.');
  return Object.keys(states).flatMap(state => readers.filter(one => one.state === state)).map(reader);
}

function meaning({state, nextRetryMs, pops, claim}) {
  if (state === 'IN_FLIGHT') return ['A consumer has it until ', stamp(claim.dueMs), `, on attempt ${claim.attempts}.`];
  if (state === 'RETURNING') return ['It has waited since ', stamp(claim.dueMs), ` for attempt ${claim.attempts + 1}.`];
  if (state === 'WAITING' && pops) return 'The group has not popped it yet.';
  if (nextRetryMs > 0) return ['The next retry is due at ', stamp(nextRetryMs), '.'];
  return states[state][2];
}

function reader(one) {
  const {group, state, retries, deadLetters} = one;
  const [text, tone] = states[state], waiting = deadLetters.filter(letter => !letter.redriven);
  const steps = [
    ...retries.map(letter => (letter.retries ? [letter, 'warn', `Retry ${letter.retries}`, letter.failure] : [letter, 'accent', 'Redriven'])),
    ...deadLetters.map(letter => [letter, 'bad', 'Became a dead letter', letter.failure || dim('The consumer gave no reason: see its log at this time.')]),
  ].sort(([a], [b]) => a.storedMs - b.storedMs);
  return h('div.reader',
    h('div.row', h('strong', link('groups', group)), badge(text, tone), dim(meaning(one)),
      waiting.length > 0 && h('button.small.primary', {onclick: () => redriveSome(group, waiting)}, 'Redrive')),
    steps.length > 0 && h('ol.steps', steps.map(([letter, tone, what, why]) => h(`li.${tone}`, dim(stamp(letter.storedMs)), h('strong', what), h('span', why)))));
}
