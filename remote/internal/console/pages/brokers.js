// The overview's table of brokers: those in the routes, and those that should be.

import {h} from './dom.js';
import {bytes, capital, duration, plural} from './format.js';
import {moveLeaderButton} from './leader.js';
import {badge, dim, meter, none, perSecond, table, toned, unknown} from './parts.js';
import {href} from './place.js';
import {t, told} from './words.js';

const readBit = 4, writeBit = 2;

// brokerTable keeps each member in its place, whoever leads. Each row has its group's master, and the members that are absent from it.
export function brokerTable(listed, absent) {
  const rows = [...listed, ...absent.map(member => ({...member, isAbsent: true}))].map(broker => ({
    ...broker,
    master: listed.find(other => other.name === broker.name && +other.id === 0),
    absentees: absent.filter(other => other.name === broker.name),
  }));
  rows.sort((a, b) => a.name.localeCompare(b.name) || a.member.localeCompare(b.member, 'en', {numeric: true}) || a.id - b.id);
  const address = broker => broker.address || broker.replicaAddress;
  return table(rows,
    [t`Broker`, name, 'name'],
    rows.some(broker => broker.member) && [t`Member`, broker => broker.member || none(), wrapIfOver(8, rows.map(broker => broker.member))],
    [t`Role`, broker => [role(broker), ' ', moveLeaderButton(broker)]],
    [t`Address`, broker => dim(address(broker)), wrapIfOver(21, rows.map(address))],
    [t`State`, broker => [state(broker), uptime(broker)], 'prose'],
    [t`Replica lag`, replicaLag, 'name'],
    [t`Disk`, disk],
    [t`Stored/s`, stored, 'number']);
}

// wrapIfOver gives a column's class. Short texts stay on one line, and long ones must not push other columns out of view.
const wrapIfOver = (length, texts) => (texts.some(text => text.length > length) ? 'name' : '');

const uptime = ({runtime}) => runtime && h('div.dim', t`Up for ${duration(runtime.nowMs - runtime.startedMs)}`);

const isMaster = broker => !broker.isAbsent && +broker.id === 0;

function name(broker) {
  if (broker.isAbsent) return broker.name;
  return h('a', {href: href('actors', '', {node: `${broker.name}@${broker.address}`}), title: t`Cluster ${broker.cluster}, id ${broker.id}`}, broker.name);
}

function role(broker) {
  const names = {MASTER: t`Master`, SLAVE: t`Slave`, LEADER: t`Leader`, FOLLOWER: t`Follower`, LEARNER: t`Learner`, JOINING: t`Joining`};
  if (broker.isAbsent && broker.member && !broker.replica?.inTouch) return none(); // a voter has a role only while it runs
  const [first, other] = broker.member ? ['LEADER', 'FOLLOWER'] : ['MASTER', 'SLAVE'];
  const reported = (broker.replicas?.self ?? broker.replica)?.role;
  return badge(names[reported ?? (+broker.id === 0 ? first : other)], isMaster(broker) ? 'accent' : '');
}

function state(broker) {
  if (broker.isAbsent) return absence(broker);
  const {error, runtime, replicas} = broker;
  if (error) return toned(t`Does not answer: ${told(error)}`, 'bad');
  const problem = runtime.fault || replicas?.problem;
  if (problem) return toned(capital(told(problem)), 'bad');
  if (runtime.damage.length > 0) return toned(t`Its log is damaged`, 'bad');
  return restriction(broker) ?? toned(t`Serving`, 'good');
}

function absence({replica, agoMs}) {
  if (replica?.inTouch) return toned(replica.role === 'LEARNER' ? t`Copying the log` : t`Not in the routes`, 'warn');
  if (replica?.role === 'JOINING') return toned(t`Has not come yet`, 'bad');
  return toned(agoMs == null ? t`Down` : t`Down for ${duration(agoMs)}`, 'bad');
}

// restriction says what a broker that runs well does not do for clients, if there is anything.
function restriction({runtime, replicas, draining, wiped, master}) {
  const permission = runtime.brokerPermission ?? readBit | writeBit, slaves = replicas?.syncSlaves;
  if (!(permission & readBit)) return toned(permission & writeBit ? t`Write-only` : t`Closed to clients`, 'bad');
  if (!master) return toned(t`Has no master`, 'bad');
  if (!(permission & writeBit) || wiped) return toned(t`Read-only`, 'warn');
  if (draining) return toned(t`Draining`, 'warn');
  if (slaves && slaves.inStep < slaves.needed) return toned(t`Too few slaves in step`, 'bad');
}

// replicaLag is a replica's own, which only its master knows. For a master it sums its replicas up.
function replicaLag(broker) {
  if (isMaster(broker)) return replicaSummary(broker);
  const isThis = other => (broker.member ? other.name === broker.member : other.brokerId === broker.id);
  const seen = broker.master?.replicas?.others.find(isThis);
  if (broker.isAbsent && !seen?.inTouch) return none();
  if (!seen || seen.lagBytes < 0) return unknown();
  if (!seen.inTouch) return toned(t`Out of touch`, 'warn');
  return +seen.lagBytes ? t`${bytes(seen.lagBytes)} behind` : t`In step`;
}

function replicaSummary({replicas, absentees}) {
  if (!replicas) return none();
  const neverHeard = absentees.filter(member => !member.replica).length;
  const silent = replicas.others.filter(other => !other.inTouch).length + neverHeard;
  if (silent) return toned(t`${plural(silent, 'replica')} silent`, 'warn');
  return dim(replicas.others.length ? plural(replicas.others.length, 'replica') : t`No replicas`);
}

function disk({runtime}) {
  if (!(runtime?.diskBytes > 0)) return none();
  const used = 1 - runtime.diskFreeBytes / runtime.diskBytes;
  return [meter(used, used >= 0.9 ? 'bad' : used >= 0.8 ? 'warn' : ''), `${Math.round(100 * used)}%`, h('div.dim', t`${bytes(runtime.diskFreeBytes)} free`)];
}

// Only a master takes messages. What the others copy is no traffic.
function stored(broker) {
  if (!isMaster(broker)) return none();
  const traffic = broker.runtime?.stored?.traffic;
  return traffic && !traffic.justBegun ? perSecond(traffic.tenSeconds.rate) : unknown();
}
