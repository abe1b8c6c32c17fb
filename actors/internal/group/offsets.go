package group

import (
	"cmp"
	"maps"
	"slices"

	"github.com/troupemq/troupe/messages"
)

const noOffset = -1

// offsets are a group's committed offsets. Those of a deleted topic can never be
// looked up again, because its generation is not reused.
type offsets struct {
	committed map[messages.QueueID]int64
	// unsaved has the log's offset, or noOffset, for each queue where that may be another.
	unsaved map[messages.QueueID]int64
	// forwarded has, on a follower, the unsaved offsets that the master has been given.
	forwarded map[messages.QueueID]bool
}

func newOffsets() *offsets {
	return &offsets{map[messages.QueueID]int64{}, map[messages.QueueID]int64{}, map[messages.QueueID]bool{}}
}

func (o *offsets) get(id messages.QueueID) int64 {
	if offset, ok := o.committed[id]; ok {
		return offset
	}
	return noOffset
}

func (o *offsets) ahead(id messages.QueueID, offset int64) bool { return offset > o.get(id) }

// commit may move an offset back, as RocketMQ allows.
func (o *offsets) commit(id messages.QueueID, offset int64) {
	if o.get(id) != offset {
		o.markUnsaved(id)
		o.committed[id] = offset
		delete(o.forwarded, id)
	}
}

// markUnsaved has a queue's offset saved again.
func (o *offsets) markUnsaved(id messages.QueueID) {
	if _, unsaved := o.unsaved[id]; !unsaved {
		o.unsaved[id] = o.get(id)
	}
}

// take makes an offset that the log has the committed one.
func (o *offsets) take(id messages.QueueID, logged int64) {
	o.committed[id] = logged
	if logged == noOffset {
		delete(o.committed, id)
	}
	delete(o.unsaved, id)
	delete(o.forwarded, id)
}

// follow takes another broker's offset, unless one committed here is ahead and has yet
// to reach it. An offset that goes back in the log is a reset, and always counts.
func (o *offsets) follow(id messages.QueueID, logged int64) {
	before, unsaved := o.unsaved[id]
	stillAhead := before <= logged && logged < o.committed[id]
	if unsaved && !o.forwarded[id] && stillAhead {
		o.unsaved[id] = logged
	} else {
		o.take(id, logged)
	}
}

// revert goes back to the log for the unsaved offsets that are chosen.
func (o *offsets) revert(chosen func(id messages.QueueID, logged int64) bool) {
	for id, logged := range o.unsaved {
		if chosen(id, logged) {
			o.take(id, logged)
		}
	}
}

// restore brings back, where there is nothing newer, the offsets from before a deletion
// that failed. A broker that still leads saves them again; another keeps the log's.
func (o *offsets) restore(before *offsets, leads bool) {
	for id, offset := range before.committed {
		if _, newer := o.committed[id]; newer {
			continue
		}
		logged, unsaved := before.unsaved[id]
		if !unsaved {
			logged = offset
		}
		o.take(id, logged)
		if leads {
			o.markUnsaved(id)
			o.commit(id, offset)
		}
	}
}

// forget drops the offsets of the queues that are gone.
func (o *offsets) forget(gone func(messages.QueueID) bool) {
	maps.DeleteFunc(o.committed, func(id messages.QueueID, _ int64) bool { return gone(id) })
	maps.DeleteFunc(o.unsaved, func(id messages.QueueID, _ int64) bool { return gone(id) })
	maps.DeleteFunc(o.forwarded, func(id messages.QueueID, _ bool) bool { return gone(id) })
}

// due reports whether some offset has yet to be saved or forwarded.
func (o *offsets) due() bool { return len(o.unsaved) > len(o.forwarded) }

func (o *offsets) toSave() []*messages.QueueOffset { return o.toForward(len(o.unsaved)) }

func (o *offsets) toForward(limit int) []*messages.QueueOffset {
	var list []*messages.QueueOffset
	for id := range o.unsaved {
		if !o.forwarded[id] && len(list) < limit {
			list = append(list, id.At(o.committed[id]))
		}
	}
	slices.SortFunc(list, func(a, b *messages.QueueOffset) int {
		return cmp.Or(cmp.Compare(a.Generation, b.Generation), cmp.Compare(a.QueueId, b.QueueId))
	})
	return list
}

// saved leaves unsaved what has moved again since toSave.
func (o *offsets) saved(list []*messages.QueueOffset) {
	for _, stored := range list {
		id := messages.QueueOf(stored)
		if offset, ok := o.committed[id]; ok && offset != stored.Offset {
			o.unsaved[id] = stored.Offset
		} else {
			delete(o.unsaved, id)
		}
	}
}

// markForwarded notes what the master has been given, unless it has moved since toForward.
func (o *offsets) markForwarded(list []*messages.QueueOffset) {
	for _, given := range list {
		id := messages.QueueOf(given)
		if _, unsaved := o.unsaved[id]; unsaved && o.committed[id] == given.Offset {
			o.forwarded[id] = true
		}
	}
}

// dropForwarded goes back to the log for those that the master was given and has not taken.
func (o *offsets) dropForwarded(list []*messages.QueueOffset) {
	for _, given := range list {
		id := messages.QueueOf(given)
		if o.forwarded[id] && o.committed[id] == given.Offset {
			o.take(id, o.unsaved[id])
		}
	}
}
