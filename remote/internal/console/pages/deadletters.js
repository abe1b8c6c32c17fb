// How do I replay it?

import {ask} from './api.js';
import {preview} from './body.js';
import {dialog, toast} from './dialog.js';
import {fill, h} from './dom.js';
import {count, plural} from './format.js';
import {live, missing} from './live.js';
import {atLeast, badge, dim, emptyOr, heading, link, stamp, table, toggle, unknown} from './parts.js';
import {here, href, varied} from './place.js';
import {keys, letterLink, wanted} from './search.js';
import {t, told} from './words.js';

const explanation = t`A message that fails all its retries is kept here, until it expires or you redrive it to its group.`;

const letters = n => plural(n, 'dead letter');
const placeOf = letter => `${letter.brokerName}:${letter.offsetId}`;

export const deadLetters = () => [heading(t`Dead letters`), live(signal => ask('ListGroups', {}, signal), groupsWithLetters)];

function groupsWithLetters({groups, missing}) {
  const rows = groups.filter(row => row.deadLetters > 0).sort((a, b) => b.deadLetters - a.deadLetters), partial = missing.length > 0;
  if (!rows.length) return h('div.card', emptyOr(missing, t`No dead letters`, explanation));
  return h('div.card', table(rows,
    [t`Group`, row => link('dead-letters', row.name), 'name'],
    [t`Topics`, row => dim(row.topics.join(', ')), 'name'],
    [t`Members`, row => row.members || (partial ? unknown() : badge(t`Offline`)), 'number'],
    [t`Dead letters`, row => badge(partial ? atLeast(row.deadLetters) : count(row.deadLetters), 'bad'), 'number']), h('footer', explanation));
}

export function deadLettersOf(group) {
  let shown;
  const all = h('button.primary', {disabled: true, onclick: () => redriveAll(group, shown)}, t`Redrive all`);
  return [
    heading(t`Dead letters of ${group}`, {parent: ['dead-letters', t`Dead letters`], actions: [
      toggle(t`Also those redriven`, 'redriven'), h('a.button', {href: href('groups', group)}, t`Show the group`), all,
    ]}),
    live(signal => ask('ListDeadLetters', {group, withRedriven: !!here().query.redriven, maxLetters: wanted()}, signal), answer => {
      shown = answer;
      all.disabled = !+answer.deadLetters || !answer.letters.length;
      return h('div.card', answer.letters.length ? [letterTable(group, answer), tally(answer)] : emptyOr(answer.missing, t`No dead letters are waiting`, explanation));
    }),
  ];
}

const letterTable = (group, answer) => table(answer.letters,
  [t`Given up`, letterLink],
  [t`Topic`, letter => letter.originTopic, 'name'],
  [t`Keys`, keys, 'name'],
  [t`Why it failed`, letter => letter.failure || dim(t`The consumer gave no reason`), 'prose'],
  [t`Body`, preview, 'wide'],
  [t`Replay`, letter => replay(group, letter), 'number']);

function replay(group, letter) {
  if (letter.redriven) return badge(t`Redriven`, 'good');
  if (letter.deadCopy) return h('span', {title: t`This message died more than once. Another dead letter stands for this one.`}, badge(t`Duplicate`));
  return h('button.small', {'aria-label': t`Redrive ${placeOf(letter)}`, onclick: () => redriveSome(group, [letter])}, t`Redrive`);
}

const tally = answer => h('footer',
  h('span', answer.missing.length > 0 ? t`At least ${letters(answer.deadLetters)} to redrive.` : t`${letters(answer.deadLetters)} to redrive.`,
    answer.more && [' ', t`The newest ${count(answer.letters.length)} are shown.`]),
  answer.more && !here().query.all && h('a.button.small', {href: varied({all: 1})}, t`Show up to 1,000`));

// redriveSome takes the dead letters of one message.
export function redriveSome(group, some) {
  const name = some[0].keys.join(' ') || some[0].uniqueId || some[0].offsetId;
  redrive(t`Redrive this dead letter?`, {group, ids: some.map(placeOf)},
    h('p', t`The group ${h('strong', group)} gets ${h('strong', name)} again, with a fresh count of retries. No other group does.`));
}

// redriveAll stops at the newest that was shown, and so leaves those that die again meanwhile.
function redriveAll(group, shown) {
  const toMs = shown.letters[0].storedMs;
  redrive(t`Redrive all dead letters?`, {group, toMs}, [
    missing(shown.missing),
    h('p', t`The group ${h('strong', group)} gets ${h('strong', letters(shown.deadLetters))} again, with a fresh count of retries. No other group does.`),
    h('p', shown.missing.length > 0 ? t`That is for the brokers that answer. If another returns first, its dead letters up to ${stamp(toMs)} are redriven too.`
      : t`Those are all that it gave up on by ${stamp(toMs)}.`),
  ]);
}

function redrive(title, request, question) {
  const progress = h('p.dim', {role: 'status'}, t`Fix the cause first, or the consumer will fail again.`);
  // The counts outlast a failure, so that a second try adds to them.
  let redriven = 0, copies = 0;
  dialog({
    title,
    action: t`Redrive`,
    content: [question, progress],
    async submit() {
      let answer;
      do {
        answer = await ask('Redrive', request);
        redriven += +answer.letters;
        copies += +answer.copies;
        fill(progress, t`Redrove ${letters(redriven)} so far.`);
      } while (answer.more && (answer.letters > 0 || !answer.missing.length));
      if (answer.missing.length > 0) throw new Error(t`Some may be left: ${answer.missing.map(told).join('; ')}`);
      toast([
        t`Redrove ${letters(redriven)} to ${request.group}.`,
        !redriven && request.ids && [' ', t`It had been redriven before.`],
        copies > 0 && [' ', t`Duplicates that needed no redrive: ${count(copies)}.`],
        answer.left > 0 && [' ', t`Still waiting: ${count(answer.left)}.`],
      ]);
      return true;
    },
  });
}
