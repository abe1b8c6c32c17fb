package group

import (
	"time"

	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage"
)

// rewindPeriod is how long consumers get to come back after the log lost its tail.
const rewindPeriod = 10 * time.Minute

// rewind protects a group after a power loss took back offsets that its consumers
// had seen. New messages get those offsets again, so a consumer that went on from
// where it was would skip them. Its first pull is sent back to the recovered end.
type rewind struct {
	ends    map[storage.QueueID]int64
	until   time.Time
	settled map[reader]bool
}

// reader is whoever has one position in a queue: the group, or a client that broadcasts.
type reader struct {
	queue  storage.QueueID
	client string
}

func (g *group) beginRewind(msg *messages.Rewind) {
	ends := map[storage.QueueID]int64{}
	for _, end := range msg.QueueEnds {
		ends[storage.QueueOf(end)] = end.Offset
	}
	g.rewind = &rewind{ends, time.Now().Add(rewindPeriod), map[reader]bool{}}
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

// limit holds an offset to the recovered end, if it may date from before the loss.
func (g *group) limit(id storage.QueueID, offset int64) int64 {
	if g.rewinding() && !g.rewind.settled[g.reader(id)] {
		return min(offset, g.rewind.ends[id])
	}
	return offset
}

// settle notes that the asker's position in a queue dates from after the loss.
func (g *group) settle(id storage.QueueID) {
	if g.rewinding() {
		g.rewind.settled[g.reader(id)] = true
	}
}
