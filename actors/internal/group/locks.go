package group

import (
	"cmp"
	"maps"
	"time"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage"
)

const longestLease = time.Minute

// leases keep a group's readers of one queue apart. They lapse so that a dead client cannot stall a queue.
type leases map[storage.QueueID]lease

type lease struct {
	client   string
	expires  time.Time
	handover bool
}

// acquire grants or renews a lease.
func (ls leases) acquire(id storage.QueueID, wanted lease, now time.Time) bool {
	if held, ok := ls[id]; ok && held.client != wanted.client && now.Before(held.expires) {
		return false
	}
	ls[id] = wanted
	return true
}

func (ls leases) release(id storage.QueueID, client string) {
	if ls[id].client == client {
		delete(ls, id)
	}
}

// abandon ends the hand-over leases of a client that has left. Its ordered leases
// run on, because it may still be handling a message.
func (ls leases) abandon(client string) {
	maps.DeleteFunc(ls, func(_ storage.QueueID, l lease) bool { return l.handover && l.client == client })
}

// forget drops the leases that have lapsed, among them those of deleted topics.
func (ls leases) forget(now time.Time) {
	maps.DeleteFunc(ls, func(_ storage.QueueID, l lease) bool { return !now.Before(l.expires) })
}

func (g *group) lock(msg *messages.LockQueues) *messages.Locked {
	now, granted := time.Now(), new(messages.Locked)
	length := time.Duration(min(max(msg.LeaseMs, 0), longestLease.Milliseconds())) * time.Millisecond
	wanted := lease{msg.ClientId, now.Add(cmp.Or(length, longestLease)), msg.Handover}
	for _, queue := range msg.Queues {
		if id, unknown := g.View.Locate(queue.Topic, queue.QueueId); unknown == nil && g.leases.acquire(id, wanted, now) {
			granted.Queues = append(granted.Queues, queue)
		}
	}
	return granted
}

func (g *group) unlock(msg *messages.UnlockQueues) {
	for _, queue := range msg.Queues {
		if id, unknown := g.View.Locate(queue.Topic, queue.QueueId); unknown == nil {
			g.leases.release(id, msg.ClientId)
		}
	}
}
