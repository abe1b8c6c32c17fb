// Handing a voting group's leadership to another member.

import {ask} from './api.js';
import {dialog, toast} from './dialog.js';
import {h} from './dom.js';
import {field, select} from './parts.js';
import {t} from './words.js';

// moveLeaderButton takes a broker of the overview. It gives nothing unless that leads other members.
export const moveLeaderButton = ({name, replicas}) => replicas?.self?.role === 'LEADER' && replicas.others.length > 0
  && h('button.small', {'aria-label': t`Hand over the lead of ${name}`, onclick: () => move(name, replicas)}, t`Hand over`);

function move(brokerName, {self, others}) {
  const followers = others.filter(other => other.role === 'FOLLOWER' && other.inTouch).map(({name}) => [name, name]);
  dialog({
    title: t`Hand over the lead of ${brokerName}?`,
    action: t`Hand over`,
    content: [
      h('p', t`${h('strong', self.name)} finishes the writes that are under way, and hands over. Sends pause for a moment, and no message is lost.`),
      field(t`New leader`, select({name: 'member'}, '', [['', t`The member that is best placed`], ...followers]),
        t`A member that is being stopped, is far behind, or that no name server hears is refused.`),
    ],
    async submit({member}) {
      await ask('MoveLeader', {brokerName, member});
      toast(member ? t`${member} now leads ${brokerName}.` : t`${brokerName} has a new leader.`);
      return true;
    },
  });
}
