package group

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

// listMembers lists those with which the asker divides its queues.
func (g *group) listMembers(session actorkit.Session, address string) proto.Message {
	if len(g.members.bySession) == 0 {
		return catalog.Offline(g.Name)
	}
	if asker := g.members.bySession[session]; asker != nil {
		return &messages.Members{ClientIds: g.members.lists.named(asker.list)}
	}
	return &messages.Members{ClientIds: g.members.lists.forAddress(address)}
}

// join takes a member's heartbeat.
func (g *group) join(msg *local.Join) {
	session := actorkit.Session{Address: msg.SessionAddress, ID: msg.SessionId}
	before := g.members.bySession[session]
	if before == nil {
		g.ctx.Watch(session.PID())
		delete(g.departed, session)
	}
	change := g.members.join(session, msg.Client, msg.Consumer, g.ctx.Now().Add(memberLease))
	after := g.members.bySession[session]
	if change != unchanged {
		g.Live.PutMember(session, after.topics)
	}
	if change != replaced {
		g.assignTracksOf(after) // a topic may have been made since
		return
	}
	if before == nil {
		g.membersChanged(after)
	} else {
		known := g.knownFilters()
		g.membersChanged(before, after)
		g.switchFilters(before, after, known)
	}
	g.notify()
}

// leave removes a member that has said goodbye, or else has lost its connection or fallen silent.
func (g *group) leave(session actorkit.Session, goodbye bool) {
	g.tellPops(&local.MemberLeft{SessionAddress: session.Address, SessionId: session.ID, Goodbye: goodbye})
	m := g.members.bySession[session]
	if m == nil {
		return
	}
	g.assignTracksOf(m) // so that its filters are known on the topics made since its last heartbeat
	for _, ts := range g.topics {
		for _, table := range ts.turns {
			table.Leave(session)
		}
	}
	g.members.remove(m)
	g.Live.DeleteMember(session)
	if !g.members.has(m.client.Id) {
		g.leases.Abandon(m.client.Id)
	}
	m.expires = g.ctx.Now().Add(memberSweepInterval)
	g.departed[session] = m
	g.ctx.Unwatch(session.PID())
	g.membersChanged(m)
	g.notify()
}

// membersChanged brings the tracks up to date after some members have come or gone.
func (g *group) membersChanged(changed ...*member) {
	g.membersVersion++
	for _, m := range changed {
		g.assignTracksOf(m)
	}
	g.scheduleMemberSweep()
}

// sender returns the member that a request comes from, even if it has just left, or nil.
func (g *group) sender(session actorkit.Session) *member {
	if m := g.members.bySession.behind(session); m != nil {
		return m
	}
	return g.departed.behind(session)
}

// scheduleMemberSweep keeps the sweep going while there is anything for it to drop.
func (g *group) scheduleMemberSweep() {
	if len(g.members.bySession)+len(g.departed)+len(g.popping) > 0 && !g.memberSweep.Pending() {
		g.memberSweep = g.ctx.After(memberSweepInterval, g.sweepMembers)
	}
}

// sweepMembers drops the silent members and the lapsed leases.
func (g *group) sweepMembers() {
	now := g.ctx.Now()
	silent := slices.DeleteFunc(slices.Collect(maps.Values(g.members.bySession)), func(m *member) bool { return !now.After(m.expires) })
	slices.SortFunc(silent, compareMembers)
	for _, m := range silent {
		g.leave(m.session, false)
	}
	maps.DeleteFunc(g.departed, func(_ actorkit.Session, m *member) bool { return now.After(m.expires) })
	g.sweepPopping(now)
	g.forgetDeletedTopics()
	g.leasesChanged()
	g.scheduleMemberSweep()
}

// forgetDeletedTopics drops the group's tracks, offsets and meters on the topics that are gone.
func (g *group) forgetDeletedTopics() {
	gone := func(id messages.QueueID) bool { return g.View.Queue(id) == nil }
	g.assignAllTracks()
	g.offsets.forget(gone)
	g.leases.Forget(gone)
	g.Meters.Pullers.Forget(gone)
	g.Meters.Pulled.Forget(func(topic string) bool { return g.View.Topics.Get(topic) == nil })
	maps.DeleteFunc(g.resets, func(id messages.QueueID, _ time.Time) bool { return gone(id) })
}

// locker returns the member that the current request locks or unlocks for, or nil if that is not clear.
// A Java client with vipChannelEnabled locks on a second connection, which carries no heartbeat.
func (g *group) locker(client string) *member {
	if m := g.sender(actorkit.SessionOf(g.ctx.Sender())); m != nil {
		return m
	}
	return g.members.named(client)
}
