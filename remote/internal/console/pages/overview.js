// Is it healthy, and who is behind?

import {ask} from './api.js';
import {chart} from './chart.js';
import {h} from './dom.js';
import {bytes, capital, count, duration, plural, rate, sum} from './format.js';
import {groupTable} from './groups.js';
import {live} from './live.js';
import {badge, card, dim, empty, figures, heading, link, meter, none, perSecond, table, toned} from './parts.js';
import {href} from './place.js';

export const overview = () => [
  heading('Overview'),
  live(signal => ask('Diagnose', {}, signal), verdict, 10000),
  live(signal => ask('GetOverview', {}, signal), cluster),
  live(signal => ask('ListGroups', {page: {count: 5}}, signal), behind),
];

function verdict({findings, omitted, missing, brokers, groups}) {
  const urgent = findings.filter(finding => finding.urgent).length;
  const [tone, text] = urgent ? ['bad', `${plural(urgent, 'problem')} to fix now`]
    : findings.length ? ['warn', `Working, with ${plural(findings.length, 'warning')}`]
    : missing.length ? ['warn', 'Not everything could be checked']
    : ['good', 'Healthy'];
  return h(`section.card.verdict.${tone}`, {'aria-label': 'Health'},
    h('header', h('h2', text), dim(`Checked ${plural(brokers, 'broker')} and ${plural(groups, 'group')}`), omitted > 0 && dim(`· ${count(omitted)} more findings are not listed`)),
    h('ul', findings.map(finding => h('li',
      finding.urgent ? badge('Urgent', 'bad') : badge('Warning', 'warn'),
      h('div', h('p', h('strong', subject(finding)), ' · ', finding.problem), h('p.dim', commands(finding.fix)))))));
}

// The doctor puts commands between backticks.
const commands = text => text.split('`').map((part, i) => (i % 2 ? h('code', part) : part));

function subject({kind, subject}) {
  const [, group] = subject.match(/^group (.+)$/) ?? [];
  return group ? link(kind === 'DEAD_LETTERS' ? 'dead-letters' : 'groups', group, capital(subject)) : capital(subject);
}

function cluster({brokers, history, missing}) {
  if (!brokers.length) {
    return card('Brokers', empty('No broker has registered', 'One appears here within seconds of its start.'));
  }
  const now = history.at(-1), up = brokers.filter(broker => broker.runtime), masters = up.filter(broker => +broker.id === 0);
  return [
    figures(
      ['Brokers answering', count(up.length), `of ${brokers.length}${missing.length ? ' in the routes' : ''}`, (up.length < brokers.length || missing.length > 0) && 'bad'],
      ['Stored', rate(now.inRate), '/s'],
      ['Delivered', rate(now.outRate), '/s'],
      ['Lag', count(now.lag), 'messages'],
      ['Delayed', count(sum(masters, broker => broker.runtime.timersPending)), 'messages']),
    h('div.pair',
      chart('Messages a second', history, ['Stored', 'inRate', 'accent'], ['Delivered', 'outRate', 'second']),
      chart('Lag of all groups', history, ['Messages', 'lag', 'accent'])),
    card('Brokers', table(brokers,
      ['Broker', broker => h('a', {href: href('actors', '', {node: `${broker.name}@${broker.address}`}), title: `Cluster ${broker.cluster}, id ${broker.id}`}, broker.name), 'name'],
      ['Role', role],
      ['Address', broker => dim(broker.address)],
      ['State', state, 'prose'],
      ['Replica lag', broker => replicaLag(broker, masters)],
      ['Disk', disk],
      ['Stored/s', ({runtime}) => (runtime ? perSecond(runtime.stored?.traffic?.tenSeconds?.rate) : none()), 'number'],
      ['Up for', ({runtime}) => (runtime ? duration(runtime.nowMs - runtime.startedMs) : none()), 'number'])),
  ];
}

function role({id, replicas}) {
  const name = replicas?.self?.role ?? (+id === 0 ? 'MASTER' : 'REPLICA');
  return badge(capital(name.toLowerCase()), +id === 0 ? 'accent' : '');
}

function state({error, runtime, replicas}) {
  const problem = error || runtime?.fault || replicas?.problem || (runtime?.damage.length > 0 && 'its log is damaged');
  return problem ? toned(capital(problem), 'bad') : toned('Serving', 'good');
}

// replicaLag is a replica's own, which only its master knows. For a master it sums its replicas up.
function replicaLag(broker, masters) {
  const others = masters.find(master => master.name === broker.name)?.replicas?.others ?? [];
  if (+broker.id === 0) {
    const silent = others.filter(other => !other.inTouch).length;
    if (silent) return toned(`${plural(silent, 'replica')} silent`, 'warn');
    return broker.replicas ? dim(others.length ? plural(others.length, 'replica') : 'No replicas') : none();
  }
  const self = others.find(other => other.brokerId === broker.id);
  if (!self || self.lagBytes < 0) return dim('Not known');
  if (!self.inTouch) return toned('Out of touch', 'warn');
  return +self.lagBytes ? `${bytes(self.lagBytes)} behind` : 'In step';
}

function disk({runtime}) {
  if (!(runtime?.diskBytes > 0)) return none();
  const used = 1 - runtime.diskFreeBytes / runtime.diskBytes;
  return [meter(used, used >= 0.9 ? 'bad' : used >= 0.8 ? 'warn' : ''), `${Math.round(100 * used)}% `, dim(`· ${bytes(runtime.diskFreeBytes)} free`)];
}

function behind({groups, total}) {
  if (!total) return card('Furthest behind', empty('No consumer groups yet', 'A group appears when its first consumer connects.', h('a.button', {href: href('topics')}, 'Go to the topics')));
  return card('Furthest behind', groupTable(groups), h('a', {href: href('groups')}, `All ${plural(total, 'group')}`));
}
