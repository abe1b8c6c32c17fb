// Package leases keeps a consumer group's locks on queues: who holds each, until when, and
// what the log knows of it. It is plain code, which the group's actor drives.
package leases

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/troupemq/troupe/messages"
)

const (
	longestLease = time.Minute
	// contested owns a queue that the log may give to either of two clients, so both wait.
	contested = "(contested)"
)

// Table keeps apart a group's readers of one queue that have the same filter.
// Leases lapse so that a dead client cannot stall a queue.
type Table struct {
	held map[Key]Lease
	// unsaved has the queues whose owner may be another in the log.
	unsaved map[Key]bool
	// logged has the owners that the log names, or may name if a save is in doubt.
	// A follower has the ordered leases only here, where they do not lapse.
	logged map[Key]owner
}

// Key names a queue's first lease, with no filter, or a further one for a member whose filter is not the first holder's.
type Key struct {
	messages.QueueID
	Filter string
}

func (k Key) compare(other Key) int {
	return cmp.Or(cmp.Compare(k.Generation, other.Generation), cmp.Compare(k.Queue, other.Queue), cmp.Compare(k.Filter, other.Filter))
}

// Lease is one client's lock. A hand-over lease only makes the next reader wait for a commit; any other promises order.
type Lease struct {
	Client string
	// Filter is the holder's. While it is unknown, and so empty, the lease keeps out all others.
	Filter   string
	Length   time.Duration
	Handover bool
	expires  time.Time
}

// owner is what the log knows of a queue's lease. A hand-over lease leaves it empty.
type owner struct {
	client   string
	lengthMS int64
}

func (l Lease) owner() owner {
	if l.Handover {
		return owner{}
	}
	return owner{l.Client, l.Length.Milliseconds()}
}

// Length is how long a lease lasts that was asked for with so many milliseconds.
func Length(ms int64) time.Duration {
	if ms <= 0 || ms > longestLease.Milliseconds() {
		return longestLease
	}
	return time.Duration(ms) * time.Millisecond
}

func keyOfStored(stored *messages.FilterLease) Key {
	return Key{messages.QueueID{Generation: stored.Generation, Queue: stored.QueueId}, stored.Filter}
}

// In lists the changes of owner in a change, which may be nil.
func In(change *messages.Change) []*messages.FilterLease {
	var list []*messages.FilterLease
	for _, changed := range change.GetLeases() {
		for _, l := range changed.Leases {
			list = append(list, &messages.FilterLease{Generation: l.Generation, QueueId: l.QueueId, ClientId: l.ClientId, LengthMs: l.LengthMs})
		}
	}
	for _, changed := range change.GetFilters() {
		list = append(list, changed.Leases...)
	}
	return list
}

// AsChange is the reverse of In.
func AsChange(group string, list []*messages.FilterLease) *messages.Change {
	first, further := &messages.GroupLeases{Group: group}, &messages.GroupFilters{Group: group}
	for _, l := range list {
		if l.Filter == "" {
			first.Leases = append(first.Leases, &messages.GroupLeases_Lease{Generation: l.Generation, QueueId: l.QueueId, ClientId: l.ClientId, LengthMs: l.LengthMs})
		} else {
			further.Leases = append(further.Leases, l)
		}
	}
	change := &messages.Change{Leases: []*messages.GroupLeases{first}}
	if len(further.Leases) > 0 {
		change.Filters = append(change.Filters, further)
	}
	return change
}

func New() *Table {
	return &Table{map[Key]Lease{}, map[Key]bool{}, map[Key]owner{}}
}

// Follow takes changes of owner that are in the log.
func (ls *Table) Follow(stored []*messages.FilterLease) {
	for _, l := range stored {
		id := keyOfStored(l)
		ls.logged[id] = owner{l.ClientId, l.LengthMs}
		if l.ClientId == "" {
			delete(ls.logged, id)
		}
		delete(ls.unsaved, id)
	}
}

// noteMayBeLogged notes that the log may name an owner instead of the one that it did.
func (ls *Table) noteMayBeLogged(id Key, o owner) {
	switch known, ok := ls.logged[id]; {
	case o.client == "":
	case !ok || known.client == o.client:
		ls.logged[id] = owner{o.client, max(o.lengthMS, known.lengthMS)}
	default:
		ls.logged[id] = owner{contested, longestLease.Milliseconds()}
	}
}

// ForgetLog drops what is known of the log, which has dropped the group's leases.
func (ls *Table) ForgetLog() {
	clear(ls.logged)
	clear(ls.unsaved)
}

// Forget drops the leases of queues that are gone, as the log has.
func (ls *Table) Forget(gone func(messages.QueueID) bool) {
	maps.DeleteFunc(ls.held, func(id Key, _ Lease) bool { return gone(id.QueueID) })
	maps.DeleteFunc(ls.logged, func(id Key, _ owner) bool { return gone(id.QueueID) })
}

// StepDown drops the leases that were granted here, as the broker stops leading.
func (ls *Table) StepDown() { clear(ls.held) }

// TakeOver gives each lease in the log its full length, since the log has no renewals.
func (ls *Table) TakeOver(now time.Time) {
	for id, o := range ls.logged {
		length := Length(o.lengthMS)
		ls.held[id] = Lease{Client: o.client, Length: length, expires: now.Add(length)}
	}
}

// Contest keeps everybody out of each queue that an earlier table had given out on other terms
// than this one has. Such a lease may stand without the log, and so must run out. Nobody gains
// a lease by the earlier table, which need not be sound.
func (ls *Table) Contest(earlier *Table, now time.Time) {
	for key, l := range earlier.held {
		if !l.Handover && now.Before(l.expires) && ls.held[key].owner() != l.owner() {
			ls.held[key] = Lease{Client: contested, Length: longestLease, expires: now.Add(longestLease)}
		}
	}
}

// KeyFor is the lease of a queue that a member with some filter must hold.
func (ls *Table) KeyFor(queue messages.QueueID, filter string, now time.Time) Key {
	first, own := Key{QueueID: queue}, Key{queue, filter}
	holder := ls.held[first]
	firstIsForOthers := now.Before(holder.expires) && holder.Filter != "" && holder.Filter != filter
	if firstIsForOthers || now.Before(ls.held[own].expires) {
		return own
	}
	return first
}

// KeyForUnknownFilter is KeyFor for a client whose filter is unknown: the lease
// that it holds, or else one that keeps it out, if there is any.
func (ls *Table) KeyForUnknownFilter(queue messages.QueueID, client string, now time.Time) Key {
	found := Key{QueueID: queue}
	for key, l := range ls.held {
		if key.QueueID != queue || !now.Before(l.expires) {
			continue
		}
		if l.Client == client {
			return key
		}
		found = key
	}
	return found
}

// IsOrderedFor reports whether a queue's ordered lease for some filter is held under a client id.
func (ls *Table) IsOrderedFor(queue messages.QueueID, client, filter string, now time.Time) bool {
	l := ls.held[ls.KeyFor(queue, filter, now)]
	return l.Client == client && !l.Handover && now.Before(l.expires)
}

// Acquire grants or renews a lease.
func (ls *Table) Acquire(id Key, wanted Lease, now time.Time) bool {
	held := ls.held[id]
	if held.Client != wanted.Client && now.Before(held.expires) {
		return false
	}
	// A leader that was frozen for the length of a lease may have been deposed, which the log will show.
	if held.owner() != wanted.owner() || !wanted.Handover && !now.Before(held.expires) {
		ls.unsaved[id] = true
	}
	if wanted.Filter == "" && held.Client == wanted.Client {
		wanted.Filter = held.Filter
	}
	wanted.expires = now.Add(wanted.Length)
	ls.held[id] = wanted
	return true
}

func (ls *Table) end(id Key) {
	if ls.held[id].owner() != (owner{}) {
		ls.unsaved[id] = true
	}
	delete(ls.held, id)
}

// Release ends a lease, if the client holds it.
func (ls *Table) Release(id Key, client string) {
	if ls.held[id].Client == client {
		ls.end(id)
	}
}

// Abandon ends the hand-over leases of a client that has left. Its ordered leases
// run on, because it may still be handling a message.
func (ls *Table) Abandon(client string) {
	for id, l := range ls.held {
		if l.Handover && l.Client == client {
			ls.end(id)
		}
	}
}

// Expire drops the leases that have lapsed, among them those of deleted topics.
func (ls *Table) Expire(now time.Time) {
	for id, l := range ls.held {
		if !now.Before(l.expires) {
			ls.end(id)
		}
	}
}

// Holders has the client that holds each queue, where there is one.
func (ls *Table) Holders(now time.Time) map[messages.QueueID]string {
	holders := map[messages.QueueID]string{}
	for key, l := range ls.held {
		if now.Before(l.expires) && l.Client != contested {
			holders[key.QueueID] = l.Client
		}
	}
	return holders
}

// Ordered returns when the first and the last ordered lease lapse, or zero times.
func (ls *Table) Ordered() (first, last time.Time) {
	for _, l := range ls.held {
		if l.Handover {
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

// MarkAllUnsaved makes every ordered lease unsaved.
func (ls *Table) MarkAllUnsaved() {
	for id, l := range ls.held {
		if !l.Handover {
			ls.unsaved[id] = true
		}
	}
}

// Len counts the leases that are held, or on a follower logged.
func (ls *Table) Len() int { return max(len(ls.held), len(ls.logged)) }

// Has reports whether a lease is in the table, though it may have lapsed.
func (ls *Table) Has(id Key) bool {
	_, held := ls.held[id]
	return held
}

// HasUnsaved reports whether ToSave has anything to list.
func (ls *Table) HasUnsaved() bool { return len(ls.unsaved) > 0 }

// IsUnsaved reports whether the log may name another owner.
func (ls *Table) IsUnsaved(id Key) bool { return ls.unsaved[id] }

// ToSave lists the changes of owner that the log may lack.
func (ls *Table) ToSave() []*messages.FilterLease {
	var list []*messages.FilterLease
	for _, id := range slices.SortedFunc(maps.Keys(ls.unsaved), Key.compare) {
		o := ls.held[id].owner()
		ls.noteMayBeLogged(id, o)
		list = append(list, &messages.FilterLease{Generation: id.Generation, QueueId: id.Queue, Filter: id.Filter, ClientId: o.client, LengthMs: o.lengthMS})
	}
	return list
}

// Saved notes that the log has a list from ToSave. What has changed hands since stays unsaved.
func (ls *Table) Saved(list []*messages.FilterLease) {
	ls.Follow(list)
	for _, stored := range list {
		if id := keyOfStored(stored); ls.held[id].owner() != (owner{stored.ClientId, stored.LengthMs}) {
			ls.unsaved[id] = true
			ls.noteMayBeLogged(id, ls.held[id].owner())
		}
	}
}
