// How do I replay it?

import {ask} from './api.js';
import {preview} from './body.js';
import {dialog, toast} from './dialog.js';
import {h} from './dom.js';
import {count, plural} from './format.js';
import {live} from './live.js';
import {badge, dim, empty, heading, link, table, toggle} from './parts.js';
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
  const all = h('button.primary', {disabled: true, onclick: () => redrive(group, [])}, 'Redrive all');
  return [
    heading(`Dead letters of ${group}`, {parent: ['dead-letters', 'Dead letters'], actions: [
      toggle('Also those redriven', 'redriven'), h('a.button', {href: href('groups', group)}, 'Show the group'), all,
    ]}),
    live(signal => ask('ListDeadLetters', {group, withRedriven: !!here().query.redriven, maxLetters: wanted()}, signal), answer => {
      all.disabled = !answer.more && answer.letters.every(letter => letter.redriven);
      return h('div.card', answer.letters.length ? [table(answer.letters,
        ['Given up', letterLink],
        ['Topic', letter => letter.originTopic, 'name'],
        ['Keys', keys, 'name'],
        ['Why it failed', letter => letter.failure || dim('The consumer gave no reason'), 'prose'],
        ['Body', preview, 'wide'],
        ['Replay', letter => (letter.redriven ? badge('Redriven', 'good') : h('button.small', {onclick: () => redrive(group, [letter])}, 'Redrive')), 'number']),
      more(answer, 'dead letter', '“Redrive all” takes the older ones too.')] : empty('No dead letters are waiting', explanation));
    }),
  ];
}

// redrive asks, and then redrives the letters given, or all if none are.
export function redrive(group, letters) {
  const what = letters.length ? h('strong', letters[0].keys.join(' ') || letters[0].uniqueId || letters[0].offsetId) : 'each of them';
  dialog({
    title: letters.length ? 'Redrive this dead letter?' : `Redrive all dead letters of ${group}?`,
    action: 'Redrive',
    content: [
      h('p', 'The group ', h('strong', group), ' gets ', what, ' again, with a fresh count of retries. No other group does.'),
      h('p.dim', 'Fix the cause first, or it will fail again.'),
    ],
    async submit() {
      const answer = await ask('Redrive', {group, ids: letters.map(letter => letter.offsetId)});
      const done = `Redrove ${plural(answer.letters, 'dead letter')} to ${group}.`;
      if (answer.missing.length) throw new Error(`${done} Some may be left: ${answer.missing.join('; ')}`);
      if (answer.more) throw new Error(`${done} More are left: redrive again for those.`);
      toast(done);
      return true;
    },
  });
}
