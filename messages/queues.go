package messages

import (
	"cmp"
	"slices"
)

// QueueID names one of a broker's queues by its topic's generation, which no other topic ever has.
type QueueID struct {
	Generation uint32
	Queue      int32
}

// QueueOf is the queue that a stored offset refers to.
func QueueOf(o *QueueOffset) QueueID { return QueueID{o.Generation, o.QueueId} }

// At is the stored form of an offset in the queue.
func (id QueueID) At(offset int64) *QueueOffset {
	return &QueueOffset{Generation: id.Generation, QueueId: id.Queue, Offset: offset}
}

// Compare orders queues by generation, and then by number.
func (id QueueID) Compare(other QueueID) int {
	return cmp.Or(cmp.Compare(id.Generation, other.Generation), cmp.Compare(id.Queue, other.Queue))
}

// Count is how many messages the queue has from one offset up to another.
// Subtracting the two would count the holes too.
func (s *QueueState) Count(from, to int64) int64 {
	from, to = max(from, s.GetMinOffset()), min(to, s.GetMaxOffset())
	count := max(0, to-from)
	for _, hole := range s.GetHoles() {
		count -= max(0, min(to, hole.To)-max(from, hole.From))
	}
	return count
}

// Messages is how many messages the queue has.
func (s *QueueState) Messages() int64 { return s.Count(s.GetMinOffset(), s.GetMaxOffset()) }

// Before returns the offset from which the queue has count messages up to an offset,
// or the queue's start if it has fewer.
func (s *QueueState) Before(offset, count int64) int64 {
	offset = min(offset, s.GetMaxOffset())
	from := offset - count
	for _, hole := range slices.Backward(s.GetHoles()) {
		if hole.From < offset && hole.To > from {
			from -= min(hole.To, offset) - hole.From
		}
	}
	return max(from, s.GetMinOffset())
}
