package group

import (
	"maps"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage"
)

// offsets are a group's committed offsets. Those of a deleted topic can never be
// looked up again, because its generation is not reused.
type offsets struct {
	committed map[storage.QueueID]int64
	unsaved   map[storage.QueueID]struct{}
}

func newOffsets(committed map[storage.QueueID]int64) *offsets {
	if committed == nil {
		committed = map[storage.QueueID]int64{}
	}
	return &offsets{committed, map[storage.QueueID]struct{}{}}
}

// commit may move an offset back, as RocketMQ allows.
func (o *offsets) commit(id storage.QueueID, offset int64) {
	if present, ok := o.committed[id]; !ok || present != offset {
		o.committed[id], o.unsaved[id] = offset, struct{}{}
	}
}

// forget drops the offsets of the queues that are gone.
func (o *offsets) forget(gone func(storage.QueueID) bool) {
	maps.DeleteFunc(o.committed, func(id storage.QueueID, _ int64) bool { return gone(id) })
	maps.DeleteFunc(o.unsaved, func(id storage.QueueID, _ struct{}) bool { return gone(id) })
}

func (o *offsets) toSave() []*messages.QueueOffset {
	var list []*messages.QueueOffset
	for id := range o.unsaved {
		list = append(list, id.At(o.committed[id]))
	}
	return list
}

// saved leaves unsaved what has moved again since toSave.
func (o *offsets) saved(list []*messages.QueueOffset) {
	for _, stored := range list {
		id := storage.QueueOf(stored)
		if offset, ok := o.committed[id]; ok && offset != stored.Offset {
			o.unsaved[id] = struct{}{}
		} else {
			delete(o.unsaved, id)
		}
	}
}
