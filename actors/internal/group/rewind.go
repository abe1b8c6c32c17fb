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
		g.offsets.committed[id], g.offsets.unsaved[id] = min(offset, ends[id]), struct{}{}
	}
	g.scheduleSave()
}

func (g *group) rewinding() bool {
	if g.rewind != nil && time.Now().After(g.rewind.until) {
		g.rewind = nil
		g.Live.Watchful.Store(false)
	}
	return g.rewind != nil
}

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

// checkPull stands between the router and the queue while the group is watchful.
func (g *group) checkPull(msg *messages.Pull) {
	id, refusal := g.View.Locate(msg.Topic, msg.QueueId)
	if refusal != nil {
		g.ctx.Respond(refusal)
		return
	}
	if msg.CommitOffset != nil {
		g.commit(&messages.CommitOffset{Topic: msg.Topic, QueueId: msg.QueueId, Offset: *msg.CommitOffset})
	}
	end := g.limit(id, msg.Offset)
	// A push consumer repeats its pull until a heartbeat has said who it is.
	if msg.Subscription == nil && g.members[view.SessionOf(g.ctx.Sender())] == nil && end < msg.Offset {
		g.ctx.Respond(messages.Errorf(messages.Error_NO_SUBSCRIPTION, "no heartbeat has announced this client in group %s", g.Name))
		return
	}
	g.settle(id)
	if end < msg.Offset {
		g.Log.Warn("sending a consumer back to where the queue ended after the log lost its tail",
			"group", g.Name, "topic", msg.Topic, "queue", msg.QueueId, "from", msg.Offset, "to", end)
		g.ctx.Respond(&messages.Pulled{Status: messages.Pulled_OFFSET_RESET, NextOffset: end, MaxOffset: end})
		return
	}
	g.ctx.Forward(g.View.Queue(id))
}
