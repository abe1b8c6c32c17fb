// Which transactions wait for a decision?

import {ask} from './api.js';
import {dialog, toast} from './dialog.js';
import {h} from './dom.js';
import {count, plural} from './format.js';
import {live} from './live.js';
import {badge, dim, emptyOr, heading, link, number, since, stamp, table, toggle} from './parts.js';
import {here, href} from './place.js';
import {t} from './words.js';

export const transactions = () => [
  heading(t`Transactions`),
  h('div.row', dim(t`Those that are undecided, the oldest first.`), toggle(t`Only those that are abandoned`, 'abandoned')),
  live(signal => ask('ListUndecided', {abandonedOnly: !!here().query.abandoned}, signal), list),
];

function list({brokers, missing}) {
  // A repeated send leaves two transactions with one id, which only their handles tell apart.
  const rows = brokers.flatMap(({name, transactions}) => transactions.transactions.map(one => ({...one, broker: name, handle: `${name}:${one.handle}`})));
  rows.sort((a, b) => a.timeMs - b.timeMs);
  if (!rows.length) {
    return h('div.card', emptyOr(missing, here().query.abandoned ? t`No transaction is abandoned` : t`No transaction is undecided`,
      t`A broker asks the producer several times. If none answers, the transaction is abandoned, and waits for you.`));
  }
  return h('div.card', table(rows,
    [t`Sent`, row => since(row.timeMs)],
    [t`Topic`, row => link('topics', row.topic), 'name'],
    [t`Id`, row => (row.uniqueId ? h('a', {href: href('messages', row.uniqueId, {topic: row.topic})}, h('code', row.uniqueId)) : h('code', row.handle)), 'name'],
    [t`Producer group`, row => row.producerGroup, 'name'],
    [t`Checks`, row => number(row.checks), 'number'],
    [t`State`, row => (row.abandoned ? badge(t`Abandoned`, 'warn') : badge(t`Waiting`))],
    [t`Decide`, buttons, 'number']),
  h('footer', plural(rows.length, 'transaction'), missing.length > 0 && h('span', t`The brokers that are missing may have more.`)),
  brokers.map(({name, transactions}) => transactions.more
    && h('footer', t`${name} has ${count(transactions.undecided)} undecided in all, and only the oldest ${count(transactions.transactions.length)} are listed.`)));
}

const buttons = row => [
  h('button.small', {'aria-label': t`Commit ${row.handle}`, onclick: () => decide(row, true)}, t`Commit`), ' ',
  h('button.small', {'aria-label': t`Roll back ${row.handle}`, onclick: () => decide(row, false)}, t`Roll back`),
];

function decide({handle, uniqueId, topic, producerGroup, timeMs, abandoned}, commit) {
  const name = uniqueId || handle, [id, producer, target] = [name, producerGroup, topic].map(text => h('strong', text));
  dialog({
    title: commit ? t`Commit this transaction?` : t`Roll this transaction back?`,
    action: commit ? t`Commit` : t`Roll back`,
    content: [
      h('p', commit ? t`This delivers the message ${id}, which ${producer} sent to ${target} at ${stamp(timeMs)}.`
        : t`This drops for good the message ${id}, which ${producer} sent to ${target} at ${stamp(timeMs)}.`),
      !abandoned && h('p.notice.warn', t`The broker is still waiting for its producer, whose decision would then be ignored.`),
      h('p.dim', t`The first decision stands, so look first at what the producer’s own database says.`),
    ],
    async submit() {
      await ask('Settle', {id: handle, commit});
      toast(commit ? t`Committed ${name}.` : t`Rolled back ${name}.`);
      return true;
    },
  });
}
