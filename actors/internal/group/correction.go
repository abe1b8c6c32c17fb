package group

import (
	"maps"
	"slices"
	"time"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
)

const (
	// A correction waits this long for its readers, counted from the last sign of one that is stale.
	correctionTimeout = 10 * time.Minute
	// It lasts this long after they have followed, for the commits of a queue's earlier reader.
	correctionGrace = 30 * time.Second
	// A reader that stays where it was after this many OFFSET_RESETs keeps its own offsets, and is let be.
	maxResetsSent = 3

	correctionSweepInterval = 5 * time.Second
)

// correction makes a reset of one queue stick while the group is online. A nil correction is none.
//
// A reader is stale until it pulls from where it was sent, and until then its
// commits are ignored. Answering one pull is not enough: RocketMQ's Java 4.9 and Go
// clients go on committing the old offset for 10 s after OFFSET_RESET, and then ask
// the broker where to start.
type correction struct {
	to int64
	audience
	progress map[reader]*readerProgress
	until    time.Time
	// retained has, by client, the tracks for which a recalled member's old position still holds.
	retained map[string][]*track
}

// audience is who may have been reading a topic when it was reset.
type audience struct {
	clients map[string]bool
	// remaining counts the positions in one queue that have yet to follow: one for
	// each client that broadcasts, and one for all the others.
	remaining int
}

// reader is a member, whatever its connection unless two have its client id, or else a session, such as a Reader's.
type reader struct {
	client    string
	broadcast bool
	session   actorkit.Session
}

type readerProgress struct {
	// from is where it was sent and, once it has followed, the lowest offset it has pulled.
	from       int64
	resetsSent int
	followed   bool
}

func (ms *members) audience(topic string) audience {
	a, shared := audience{clients: map[string]bool{}}, 0
	for _, m := range ms.bySession {
		// An application that pulls by itself need not announce its topics.
		reads := m.topics[topic] != nil || m.consumer.Pulls || len(m.ownTopics()) == 0
		if !reads || m.consumer.Pops || a.clients[m.client.Id] {
			continue
		}
		a.clients[m.client.Id] = true
		if m.consumer.Broadcast {
			a.remaining++
		} else {
			shared = 1
		}
	}
	a.remaining += shared
	return a
}

// recall has one client sent to its filter's offset, and returns the correction, which it makes if there is none.
// Until it has followed, its commits count only for the tracks retained.
func (c *correction) recall(client string, retained []*track, now time.Time) *correction {
	if c == nil {
		c = &correction{progress: map[reader]*readerProgress{}, retained: map[string][]*track{}}
	}
	if c.clients[client] { // its position may be from before an earlier change too
		retained = slices.DeleteFunc(slices.Clone(retained), func(t *track) bool { return !slices.Contains(c.retained[client], t) })
	}
	if c.retained != nil { // otherwise the correction is a reset, which leaves nothing
		c.retained[client] = retained
	}
	clients := map[string]bool{client: true}
	maps.Copy(clients, c.clients) // the queues of one reset share their audience
	c.clients = clients
	maps.DeleteFunc(c.progress, func(who reader, _ *readerProgress) bool { return who.client == client })
	c.extend(now.Add(2 * correctionGrace))
	return c
}

// retainedBy lists the tracks that a commit still counts for, although the correction does not admit it.
func (c *correction) retainedBy(who reader) []*track {
	if !c.stale(who) {
		return nil
	}
	return c.retained[who.client]
}

func (c *correction) extend(until time.Time) {
	if until.After(c.until) {
		c.until = until
	}
}

// stale reports whether a reader's position may date from before the reset.
func (c *correction) stale(who reader) bool {
	if c == nil {
		return false
	}
	if p := c.progress[who]; p != nil {
		return !p.followed
	}
	return c.clients[who.client] || !who.broadcast && c.remaining > 0
}

// admits reports whether a commit counts. One from before all that a reader has
// pulled since is for messages that it still had in hand.
func (c *correction) admits(who reader, offset int64, now time.Time) bool {
	if c == nil {
		return true
	}
	if c.stale(who) {
		if c.remaining > 0 {
			c.until = now.Add(correctionTimeout)
		}
		c.extend(now.Add(correctionGrace))
		return false
	}
	return c.progress[who] == nil || offset >= c.progress[who].from
}

// located notes that a reader has asked for the group's offset.
func (c *correction) located(who reader, offset int64) {
	if c.stale(who) && !who.broadcast {
		c.send(who, offset)
	}
}

// send notes the offset that a reader has been sent to.
func (c *correction) send(who reader, offset int64) *readerProgress {
	if c.progress[who] == nil {
		c.progress[who] = new(readerProgress)
	}
	c.progress[who].from = offset
	return c.progress[who]
}

// pull takes a stale reader's pull. It returns the offset to serve it from, or else to send it to.
func (c *correction) pull(who reader, offset, committed int64, now time.Time) (_ int64, serve bool) {
	switch p := c.progress[who]; {
	case p != nil && who.broadcast:
		// Java's broadcasting consumers come back with the offset in their own file,
		// which may still be the old one. They do go on from where a reply ends.
		offset = p.from
	case p != nil && (offset == p.from || p.resetsSent >= maxResetsSent):
	default:
		if who.broadcast || c.remaining > 0 { // otherwise another reader has gone on from there
			committed = c.to
		}
		c.send(who, committed).resetsSent++
		return committed, false
	}
	c.send(who, offset).followed = true
	c.remaining--
	if c.remaining == 0 {
		c.until = now.Add(correctionGrace)
	}
	return offset, true
}

// pulled notes the pull of a reader that is not stale, which may have gone back by itself.
func (c *correction) pulled(who reader, offset int64) {
	if c != nil && c.progress[who] != nil {
		c.progress[who].from = min(c.progress[who].from, offset)
	}
}

// sweepCorrections drops the corrections that are over, and guides all pulls while there are others.
func (g *group) sweepCorrections() {
	now := g.ctx.Now()
	maps.DeleteFunc(g.corrections, func(id messages.QueueID, c *correction) bool { return now.After(c.until) || g.View.Queue(id) == nil })
	maps.DeleteFunc(g.resets, func(_ messages.QueueID, until time.Time) bool { return now.After(until) })
	correcting := len(g.corrections) > 0
	g.Live.GuideAll(correcting)
	if correcting && !g.correctionSweep.Pending() {
		g.correctionSweep = g.ctx.After(correctionSweepInterval, g.sweepCorrections)
	}
}

// readerOf is a session as corrections know it.
func (g *group) readerOf(session actorkit.Session) reader {
	m := g.sender(session)
	if m == nil {
		return reader{session: session}
	}
	who := reader{client: m.client.Id, broadcast: m.consumer.Broadcast}
	if m.duplicateID {
		who.session = m.session
	}
	return who
}
