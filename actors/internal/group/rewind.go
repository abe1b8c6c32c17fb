package group

import (
	"slices"
	"time"

	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage"
)

// RewindPeriod is how long consumers get to come back after the log lost its tail.
// It begins again with each start of the broker.
const RewindPeriod = 10 * time.Minute

// rewind protects a group after a power loss took back offsets that its consumers
// had seen. New messages get those offsets again, so a consumer that went on from
// where it was would skip them. Its first pull is sent back to the recovered end.
// A nil rewind is none.
type rewind struct {
	// losses are oldest first.
	losses []storage.Rewind
	until  time.Time
	// settled counts the losses that a reader's position is later than.
	settled map[reader]int
}

// reader is whoever has one position in a queue: the group, or a client that broadcasts.
type reader struct {
	queue  storage.QueueID
	client string
}

// recallRewind takes up losses from before the group's actor. A group can only have
// committed an offset past a loss's end once it was settled for that loss.
func recallRewind(losses []storage.Rewind, committed map[storage.QueueID]int64) *rewind {
	if len(losses) == 0 {
		return nil
	}
	r := &rewind{slices.Clip(losses), time.Now().Add(RewindPeriod), map[reader]int{}}
	for id, offset := range committed {
		for i, ends := range losses {
			if offset > ends[id] {
				r.settled[reader{queue: id}] = i + 1
			}
		}
	}
	return r
}

// limit holds an offset to the recovered ends, if it may date from before a loss.
func (r *rewind) limit(who reader, offset int64) int64 {
	if r != nil {
		for _, ends := range r.losses[r.settled[who]:] {
			offset = min(offset, ends[who.queue])
		}
	}
	return offset
}

func (g *group) beginRewind(msg *messages.Rewind) {
	ends := storage.Rewind{}
	for _, end := range msg.QueueEnds {
		ends[storage.QueueOf(end)] = end.Offset
	}
	if g.rewind == nil {
		g.rewind = &rewind{settled: map[reader]int{}}
	}
	g.rewind.losses, g.rewind.until = append(g.rewind.losses, ends), time.Now().Add(RewindPeriod)
	for id, offset := range g.offsets.committed {
		g.offsets.distrustLog(id)
		g.offsets.commit(id, min(offset, ends[id]))
	}
	for id, m := range g.moves {
		m.limit(ends[id])
	}
	g.leases.distrustLog()
	g.keepSavingLeases()
	g.scheduleSave()
	g.watch()
}

func (g *group) rewinding() bool { return g.rewind != nil }

func (g *group) reader(id storage.QueueID) reader {
	if m := g.members[view.SessionOf(g.ctx.Sender())]; m != nil && m.consumer.Broadcast {
		return reader{id, m.client.Id}
	}
	return reader{queue: id}
}

func (g *group) limit(id storage.QueueID, offset int64) int64 {
	return g.rewind.limit(g.reader(id), offset)
}

// limitForwarded is for an offset that was committed on a follower, which may be of any age.
func (g *group) limitForwarded(id storage.QueueID, offset int64) int64 {
	if g.rewinding() {
		for _, ends := range g.rewind.losses {
			offset = min(offset, ends[id])
		}
	}
	return offset
}

// settle notes that the asker's position in a queue dates from after every loss.
func (g *group) settle(id storage.QueueID) {
	if g.rewinding() {
		g.rewind.settled[g.reader(id)] = len(g.rewind.losses)
	}
}
