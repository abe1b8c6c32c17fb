// The tree of actors in one process.

import {ask} from './api.js';
import {fill, h} from './dom.js';
import {count, sum} from './format.js';
import {live, refine} from './live.js';
import {badge, dim, empty, figures, heading, none, number, since, table, toggle} from './parts.js';
import {here} from './place.js';

// A mailbox deeper than this is marked.
const deepMailbox = 100;

// A node is NAME@ADDRESS, since two brokers may give one address, or only ADDRESS.
function nodeOf(text = '') {
  const at = text.lastIndexOf('@');
  return {brokerName: text.slice(0, Math.max(at, 0)), address: text.slice(at + 1)};
}

export function actors() {
  const nodes = h('select.filter', {'aria-label': 'Node', onchange: () => refine({node: nodes.value})});
  function offer(brokers) {
    const {node = ''} = here().query;
    const names = new Map([['', 'This name server’s process'], ...brokers.map(({name, id, address}) => [`${name}@${address}`, `${name}${+id ? ` #${id}` : ''} at ${address}`])]);
    if (!names.has(node)) names.set(node, node);
    fill(nodes, [...names].map(([value, text]) => h('option', {value}, text)));
    nodes.value = node;
  }
  offer([]);
  ask('GetOverview').then(({brokers}) => offer(brokers), () => {}); // the tree reports a failure
  return [
    heading('Actors'),
    h('div.row', nodes, toggle('Only those with mail or restarts', 'busy')),
    live(signal => ask('ShowActors', nodeOf(here().query.node), signal), tree, 2000),
  ];
}

function tree({rows}) {
  const restarts = sum(rows, row => row.restarts), busy = rows.filter(row => row.mailbox > 0 || row.restarts > 0);
  const shown = here().query.busy ? rows.filter(row => busy.some(({path}) => `${path}/`.startsWith(`${row.path}/`))) : rows;
  return [
    figures(
      ['Actors', count(sum(rows, row => row.actors))],
      ['In mailboxes', count(sum(rows, row => row.mailbox)), 'messages'],
      ['Restarts', count(restarts), '', restarts > 0 && 'warn']),
    h('div.card.tree', shown.length ? table(shown,
      ['Actor', name],
      ['Mailbox', row => (row.mailbox > deepMailbox ? badge(count(row.mailbox), 'warn') : number(row.mailbox)), 'number'],
      ['Restarts', row => (row.restarts > 0 ? badge(count(row.restarts), 'warn') : number(0)), 'number'],
      ['Last failure', row => (row.lastFailure ? h('span', {title: row.lastFailure}, dim(since(row.lastFailureMs)), ' ', row.lastFailure) : none()), 'wide'])
      : empty('All is quiet', 'No actor has mail waiting, and none has restarted.')),
  ];
}

function name({path, depth, kind, actors}) {
  const own = path.split('/').at(-1).replace(/\*$/, '') || kind;
  return [
    Array.from({length: depth}, () => h('span.indent')),
    h(depth ? 'span' : 'strong', {title: path}, own),
    own !== kind && [' ', dim(kind)],
    path.endsWith('*') && [' ', badge(`× ${count(actors)}`)],
  ];
}
