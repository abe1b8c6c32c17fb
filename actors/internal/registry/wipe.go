package registry

import (
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
)

// wipe is an operator's wipeWritePerm. As in RocketMQ's RouteInfoManager, it ends when a master
// registers anew. There any change of a topic ends it too, which a client can bring about; not here.
type wipe struct {
	// master is the session of the master that it was made for, until that is no longer the master.
	master *actorkit.Session
}

func (r *routes) wiped(name string) bool {
	_, wiped := r.wipes[name]
	return wiped
}

// setWritable makes or ends a wipe, and counts the group's topics.
func (r *routes) setWritable(msg *messages.SetWritable) int {
	if msg.Writable {
		delete(r.wipes, msg.BrokerName) // also of a group that has yet to return after a rebuild
	}
	group := r.groups[msg.BrokerName]
	if group == nil {
		return 0
	}
	if !msg.Writable {
		var made wipe
		if master := group.members[0]; master != nil {
			made.master = new(master.session)
		}
		r.wipes[group.name] = made
	}
	r.markChanged(group)
	return len(group.topics)
}

// noteMasterGone lets whichever master comes next end a group's wipe.
func (r *routes) noteMasterGone(group *brokerGroup) {
	if r.wiped(group.name) {
		r.wipes[group.name] = wipe{}
	}
}

// endWipeFor ends a group's wipe, unless the master that registers is the one that it was made for.
func (r *routes) endWipeFor(group *brokerGroup, master actorkit.Session) {
	made, wiped := r.wipes[group.name]
	if wiped && (made.master == nil || *made.master != master) {
		delete(r.wipes, group.name)
		r.markChanged(group)
	}
}
