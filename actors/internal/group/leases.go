package group

import (
	"time"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage"
)

const (
	longestLease = time.Minute
	// contested owns a queue that the log may give to either of two clients, so both wait.
	contested = "(contested)"
)

// leases keep a group's readers of one queue apart. They lapse so that a dead client cannot stall a queue.
type leases struct {
	held map[storage.QueueID]lease
	// unsaved has the queues whose owner may be another in the log.
	unsaved map[storage.QueueID]struct{}
	// logged has the owners that the log names, or may name if a save is in doubt.
	// A follower has the ordered leases only here, where they do not lapse.
	logged map[storage.QueueID]owner
}

type lease struct {
	client   string
	length   time.Duration
	handover bool
	expires  time.Time
}

// owner is what the log knows of a queue's lease. A hand-over lease leaves it empty.
type owner struct {
	client   string
	lengthMS int64
}

func (l lease) owner() owner {
	if l.handover {
		return owner{}
	}
	return owner{l.client, l.length.Milliseconds()}
}

func leaseLength(ms int64) time.Duration {
	if ms <= 0 || ms > longestLease.Milliseconds() {
		return longestLease
	}
	return time.Duration(ms) * time.Millisecond
}

func queueOf(stored *messages.GroupLeases_Lease) storage.QueueID {
	return storage.QueueID{Generation: stored.Generation, Queue: stored.QueueId}
}

func newLeases() *leases {
	return &leases{map[storage.QueueID]lease{}, map[storage.QueueID]struct{}{}, map[storage.QueueID]owner{}}
}

// follow takes changes of owner that are in the log.
func (ls *leases) follow(stored []*messages.GroupLeases_Lease) {
	for _, l := range stored {
		id := queueOf(l)
		if ls.logged[id] = (owner{l.ClientId, l.LengthMs}); l.ClientId == "" {
			delete(ls.logged, id)
		}
		delete(ls.unsaved, id)
	}
}

// doubt notes that the log may name an owner instead of the one that it did.
func (ls *leases) doubt(id storage.QueueID, o owner) {
	switch known, ok := ls.logged[id]; {
	case o.client == "":
	case !ok || known.client == o.client:
		ls.logged[id] = owner{o.client, max(o.lengthMS, known.lengthMS)}
	default:
		ls.logged[id] = owner{contested, longestLease.Milliseconds()}
	}
}

func (ls *leases) forgetLog() {
	clear(ls.logged)
	clear(ls.unsaved)
}

func (ls *leases) stepDown() { clear(ls.held) }

// takeOver gives each lease in the log its full length, since the log has no renewals.
func (ls *leases) takeOver(now time.Time) {
	for id, o := range ls.logged {
		length := leaseLength(o.lengthMS)
		ls.held[id] = lease{client: o.client, length: length, expires: now.Add(length)}
	}
}

// acquire grants or renews a lease.
func (ls *leases) acquire(id storage.QueueID, wanted lease, now time.Time) bool {
	held := ls.held[id]
	if held.client != wanted.client && now.Before(held.expires) {
		return false
	}
	// A leader that was frozen for the length of a lease may have been deposed, which the log will show.
	if held.owner() != wanted.owner() || !wanted.handover && !now.Before(held.expires) {
		ls.unsaved[id] = struct{}{}
	}
	wanted.expires = now.Add(wanted.length)
	ls.held[id] = wanted
	return true
}

func (ls *leases) end(id storage.QueueID) {
	if ls.held[id].owner() != (owner{}) {
		ls.unsaved[id] = struct{}{}
	}
	delete(ls.held, id)
}

func (ls *leases) release(id storage.QueueID, client string) {
	if ls.held[id].client == client {
		ls.end(id)
	}
}

// abandon ends the hand-over leases of a client that has left. Its ordered leases
// run on, because it may still be handling a message.
func (ls *leases) abandon(client string) {
	for id, l := range ls.held {
		if l.handover && l.client == client {
			ls.end(id)
		}
	}
}

// forget drops the leases that have lapsed, among them those of deleted topics.
func (ls *leases) forget(now time.Time) {
	for id, l := range ls.held {
		if !now.Before(l.expires) {
			ls.end(id)
		}
	}
}

// ordered returns when the first and the last ordered lease lapse, or zero times.
func (ls *leases) ordered() (first, last time.Time) {
	for _, l := range ls.held {
		if l.handover {
			continue
		}
		if first.IsZero() || l.expires.Before(first) {
			first = l.expires
		}
		if l.expires.After(last) {
			last = l.expires
		}
	}
	return first, last
}

// distrustLog makes every ordered lease unsaved.
func (ls *leases) distrustLog() {
	for id, l := range ls.held {
		if !l.handover {
			ls.unsaved[id] = struct{}{}
		}
	}
}

func (ls *leases) isUnsaved(id storage.QueueID) bool {
	_, unsaved := ls.unsaved[id]
	return unsaved
}

func (ls *leases) toSave() []*messages.GroupLeases_Lease {
	var list []*messages.GroupLeases_Lease
	for id := range ls.unsaved {
		o := ls.held[id].owner()
		ls.doubt(id, o)
		list = append(list, &messages.GroupLeases_Lease{Generation: id.Generation, QueueId: id.Queue, ClientId: o.client, LengthMs: o.lengthMS})
	}
	return list
}

// saved leaves unsaved what has changed hands again since toSave.
func (ls *leases) saved(list []*messages.GroupLeases_Lease) {
	ls.follow(list)
	for _, stored := range list {
		if id := queueOf(stored); ls.held[id].owner() != (owner{stored.ClientId, stored.LengthMs}) {
			ls.unsaved[id] = struct{}{}
			ls.doubt(id, ls.held[id].owner())
		}
	}
}
