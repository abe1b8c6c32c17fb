// How do I replay it?

import {ask} from './api.js';
import {preview} from './body.js';
import {dialog, toast} from './dialog.js';
import {fill, h} from './dom.js';
import {count, plural} from './format.js';
import {live} from './live.js';
import {badge, dim, empty, heading, link, stamp, table, toggle} from './parts.js';
import {here, href} from './place.js';
import {keys, letterLink, more, wanted} from './search.js';

const explanation = 'A message that fails all its retries is kept here, until it expires or you redrive it to its group.';

export const deadLetters = () => [
  heading('Dead letters'),
  live(signal => ask('ListGroups', {}, signal), ({groups}) => {
    const rows = groups.filter(row => row.deadLetters > 0).sort((a, b) => b.deadLetters - a.deadLetters);
    return h('div.card', rows.length ? [table(rows,
      ['Group', row => link('dead-letters', row.name), 'name'],
      ['Topics', row => dim(row.topics.join(', ')), 'name'],
      ['Members', row => row.members || badge('Offline'), 'number'],
      ['Dead letters', row => badge(count(row.deadLetters), 'bad'), 'number']), h('footer', explanation)] : empty('No dead letters', explanation));
  }),
];

export function deadLettersOf(group) {
  let newestMs;
  const all = h('button.primary', {disabled: true, onclick: () => redriveAll(group, newestMs)}, 'Redrive all');
  return [
    heading(`Dead letters of ${group}`, {parent: ['dead-letters', 'Dead letters'], actions: [
      toggle('Also those redriven', 'redriven'), h('a.button', {href: href('groups', group)}, 'Show the group'), all,
    ]}),
    live(signal => ask('ListDeadLetters', {group, withRedriven: !!here().query.redriven, maxLetters: wanted()}, signal), answer => {
      newestMs = answer.letters[0]?.storedMs;
      all.disabled = !newestMs || (!answer.more && answer.letters.every(letter => letter.redriven));
      return h('div.card', answer.letters.length ? [table(answer.letters,
        ['Given up', letterLink],
        ['Topic', letter => letter.originTopic, 'name'],
        ['Keys', keys, 'name'],
        ['Why it failed', letter => letter.failure || dim('The consumer gave no reason'), 'prose'],
        ['Body', preview, 'wide'],
        ['Replay', letter => (letter.redriven ? badge('Redriven', 'good') : h('button.small', {onclick: () => redriveSome(group, [letter])}, 'Redrive')), 'number']),
      more(answer, 'dead letter', '“Redrive all” takes the older ones too.')] : empty('No dead letters are waiting', explanation));
    }),
  ];
}

// redriveSome takes the dead letters of one message.
export const redriveSome = (group, letters) => redrive('Redrive this dead letter?',
  h('strong', letters[0].keys.join(' ') || letters[0].uniqueId || letters[0].offsetId), {group, ids: letters.map(letter => `${letter.brokerName}:${letter.offsetId}`)});

// redriveAll stops at the newest that was shown, and so leaves those that die again meanwhile.
const redriveAll = (group, toMs) => redrive('Redrive all dead letters?', ['all that it gave up on by ', stamp(toMs)], {group, toMs});

function redrive(title, what, request) {
  const progress = h('p.dim', 'Fix the cause first, or the consumer will fail again.');
  dialog({
    title,
    action: 'Redrive',
    content: [h('p', 'The group ', h('strong', request.group), ' gets ', what, ' again, with a fresh count of retries. No other group does.'), progress],
    async submit() {
      let answer, total = 0;
      do {
        answer = await ask('Redrive', request);
        total += +answer.letters;
        fill(progress, `Redrove ${plural(total, 'dead letter')} so far.`);
      } while (answer.more && (answer.letters > 0 || !answer.missing.length));
      if (answer.missing.length) throw new Error(`Some may be left: ${answer.missing.join('; ')}`);
      toast(`Redrove ${plural(total, 'dead letter')} to ${request.group}.`);
      return true;
    },
  });
}
