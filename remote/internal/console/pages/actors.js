// The tree of actors in one process.

import {ask} from './api.js';
import {fill, h} from './dom.js';
import {count, sum} from './format.js';
import {live, refine} from './live.js';
import {badge, dim, empty, figures, heading, none, number, since, table, toggle} from './parts.js';
import {here} from './place.js';
import {t} from './words.js';

// A mailbox deeper than this is marked.
const deepMailbox = 100;

// A node is NAME@ADDRESS, since two brokers may give one address, or only ADDRESS.
function nodeOf(text = '') {
  const at = text.lastIndexOf('@');
  return {brokerName: text.slice(0, Math.max(at, 0)), address: text.slice(at + 1)};
}

function nodeName({name, member, id, address}) {
  if (member) return t`${name} (${member}) at ${address}`;
  return +id ? t`${name} #${id} at ${address}` : t`${name} at ${address}`;
}

export function actors() {
  const nodes = h('select.filter', {'aria-label': t`Node`, onchange: () => refine({node: nodes.value})});
  function offer(brokers) {
    const {node = ''} = here().query;
    const names = new Map([['', t`This name server’s process`], ...brokers.map(broker => [`${broker.name}@${broker.address}`, nodeName(broker)])]);
    if (!names.has(node)) names.set(node, node);
    fill(nodes, [...names].map(([value, text]) => h('option', {value}, text)));
    nodes.value = node;
  }
  offer([]);
  ask('GetOverview').then(({brokers}) => offer(brokers), () => {}); // the tree reports a failure
  return [
    heading(t`Actors`),
    h('div.row', nodes, toggle(t`Only those with mail or restarts`, 'busy')),
    live(signal => ask('ShowActors', nodeOf(here().query.node), signal), tree, 2000),
  ];
}

function tree({rows}) {
  // One of many that has a row of its own is in its shared row too, and must not count twice.
  const total = field => sum(rows.filter(row => !row.includedIn), row => row[field]);
  const busy = rows.filter(row => row.mailbox > 0 || row.restarts > 0);
  const shown = here().query.busy ? rows.filter(row => busy.some(({path}) => `${path}/`.startsWith(`${row.path}/`))) : rows;
  return [
    figures(
      [t`Actors`, count(total('actors'))],
      [t`In mailboxes`, count(total('mailbox')), t`messages`],
      [t`Restarts`, count(total('restarts')), '', total('restarts') > 0 && 'warn']),
    h('div.card.tree', shown.length ? table(shown,
      [t`Actor`, name],
      [t`Mailbox`, row => (row.mailbox > deepMailbox ? badge(count(row.mailbox), 'warn') : number(row.mailbox)), 'number'],
      [t`Restarts`, row => (row.restarts > 0 ? badge(count(row.restarts), 'warn') : number(0)), 'number'],
      [t`Last failure`, row => (row.lastFailure ? h('span', {title: row.lastFailure}, dim(since(row.lastFailureMs)), ' ', row.lastFailure) : none()), 'wide'])
      : empty(t`All is quiet`, t`No actor has mail waiting, and none has restarted.`)),
  ];
}

function name({path, depth, kind, actors, includedIn, label}) {
  const indent = Array.from({length: depth}, () => h('span.indent'));
  if (includedIn) return [indent, h('span', {title: label || path}, label ? t`of which ${clipped(label)}` : t`of which one`)];
  return [indent, h(depth ? 'span' : 'strong', {title: path}, kind), path.endsWith('*') && [' ', badge(`× ${count(actors)}`)]];
}

// clipped shortens a label in the middle, since it ends in the queue's number.
const clipped = label => (label.length > 60 ? `${label.slice(0, 40)}…${label.slice(-19)}` : label);
