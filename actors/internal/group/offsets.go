package group

import (
	"maps"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage"
)

const noOffset = -1

// offsets are a group's committed offsets. Those of a deleted topic can never be
// looked up again, because its generation is not reused.
type offsets struct {
	committed map[storage.QueueID]int64
	// unsaved has the log's offset, or noOffset, for each queue where that may be another.
	unsaved map[storage.QueueID]int64
	// handed has, on a follower, the unsaved offsets that the master has been given.
	handed map[storage.QueueID]struct{}
}

func newOffsets(committed map[storage.QueueID]int64) *offsets {
	if committed == nil {
		committed = map[storage.QueueID]int64{}
	}
	return &offsets{committed, map[storage.QueueID]int64{}, map[storage.QueueID]struct{}{}}
}

func (o *offsets) get(id storage.QueueID) int64 {
	if offset, ok := o.committed[id]; ok {
		return offset
	}
	return noOffset
}

func (o *offsets) ahead(id storage.QueueID, offset int64) bool { return offset > o.get(id) }

// commit may move an offset back, as RocketMQ allows.
func (o *offsets) commit(id storage.QueueID, offset int64) {
	if o.get(id) != offset {
		o.distrustLog(id)
		o.committed[id] = offset
		delete(o.handed, id)
	}
}

// distrustLog has a queue's offset saved again.
func (o *offsets) distrustLog(id storage.QueueID) {
	if _, unsaved := o.unsaved[id]; !unsaved {
		o.unsaved[id] = o.get(id)
	}
}

// take makes an offset that the log has the committed one.
func (o *offsets) take(id storage.QueueID, logged int64) {
	if o.committed[id] = logged; logged == noOffset {
		delete(o.committed, id)
	}
	delete(o.unsaved, id)
	delete(o.handed, id)
}

// follow takes another broker's offset, unless one committed here is ahead and has yet
// to reach it. An offset that goes back in the log is a reset, and always counts.
func (o *offsets) follow(id storage.QueueID, logged int64) {
	before, unsaved := o.unsaved[id]
	if _, handed := o.handed[id]; unsaved && !handed && before <= logged && logged < o.committed[id] {
		o.unsaved[id] = logged
	} else {
		o.take(id, logged)
	}
}

// revert goes back to the log for the unsaved offsets that are chosen.
func (o *offsets) revert(chosen func(id storage.QueueID, logged int64) bool) {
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
		if o.take(id, logged); leads {
			o.distrustLog(id)
			o.commit(id, offset)
		}
	}
}

// forget drops the offsets of the queues that are gone.
func (o *offsets) forget(gone func(storage.QueueID) bool) {
	maps.DeleteFunc(o.committed, func(id storage.QueueID, _ int64) bool { return gone(id) })
	maps.DeleteFunc(o.unsaved, func(id storage.QueueID, _ int64) bool { return gone(id) })
	maps.DeleteFunc(o.handed, func(id storage.QueueID, _ struct{}) bool { return gone(id) })
}

// due reports whether some offset has yet to be saved or forwarded.
func (o *offsets) due() bool { return len(o.unsaved) > len(o.handed) }

func (o *offsets) toSave() []*messages.QueueOffset { return o.toForward(len(o.unsaved)) }

func (o *offsets) toForward(limit int) []*messages.QueueOffset {
	var list []*messages.QueueOffset
	for id := range o.unsaved {
		if _, handed := o.handed[id]; !handed && len(list) < limit {
			list = append(list, id.At(o.committed[id]))
		}
	}
	return list
}

// saved leaves unsaved what has moved again since toSave.
func (o *offsets) saved(list []*messages.QueueOffset) {
	for _, stored := range list {
		id := storage.QueueOf(stored)
		if offset, ok := o.committed[id]; ok && offset != stored.Offset {
			o.unsaved[id] = stored.Offset
		} else {
			delete(o.unsaved, id)
		}
	}
}

// hand notes what the master has been given, unless it has moved since toForward.
func (o *offsets) hand(list []*messages.QueueOffset) {
	for _, given := range list {
		id := storage.QueueOf(given)
		if _, unsaved := o.unsaved[id]; unsaved && o.committed[id] == given.Offset {
			o.handed[id] = struct{}{}
		}
	}
}

// disown goes back to the log for those that the master was given and has not taken.
func (o *offsets) disown(list []*messages.QueueOffset) {
	for _, given := range list {
		id := storage.QueueOf(given)
		if _, handed := o.handed[id]; handed && o.committed[id] == given.Offset {
			o.take(id, o.unsaved[id])
		}
	}
}
