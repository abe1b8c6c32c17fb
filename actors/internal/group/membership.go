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
func (g *group) join(msg *local.Join) proto.Message {
	beat := newHeartbeat(actorkit.Session{Address: msg.SessionAddress, ID: msg.SessionId}, msg.Client, msg.Consumer)
	before, expires := g.members.bySession[beat.session], g.ctx.Now().Add(memberLease)
	if before.isRepeatedBy(beat) {
		if newVersions := before.renew(beat, expires); newVersions {
			g.Live.PutMember(beat.session, before.topics)
		}
		g.assignTracksOf(before) // a topic may have been made since
		return &messages.Done{}
	}
	refusal := msg.NoRoom
	if refusal == nil {
		refusal = g.admit(beat)
	}
	if refusal != nil {
		if before.isExtendedBy(beat) { // it goes on with what it has
			before.expires = expires
		}
		return refusal
	}
	g.replaceMember(before, g.members.put(beat, expires))
	return &messages.Done{}
}

// replaceMember deals with a member that wants something else, or is new. Then before is nil.
func (g *group) replaceMember(before, after *member) {
	g.Live.PutMember(after.session, after.topics)
	if before == nil {
		g.ctx.Watch(after.session.PID())
		g.forgetDeparted(after.session)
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
	m.bytes = g.members.remove(m) // it keeps that much until it is forgotten
	g.Live.DeleteMember(session)
	if !g.members.has(m.client.Id) {
		g.leases.Abandon(m.client.Id)
	}
	m.expires = g.ctx.Now().Add(memberSweepInterval)
	g.departed[session] = m
	g.departedBytes += m.bytes
	g.ctx.Unwatch(session.PID())
	g.membersChanged(m)
	g.notify()
}

func (g *group) forgetDeparted(session actorkit.Session) {
	if m := g.departed[session]; m != nil {
		g.departedBytes -= m.bytes
		delete(g.departed, session)
	}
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
	for session, m := range g.departed {
		if now.After(m.expires) {
			g.forgetDeparted(session)
		}
	}
	g.sweepPopping(now)
	g.forgetDeletedTopics()
	g.leasesChanged()
	g.scheduleMemberSweep()
}

// forgetDeletedTopics drops the group's tracks, offsets and meters on the topics that are gone.
func (g *group) forgetDeletedTopics() {
	gone := func(id messages.QueueID) bool { return g.View.Queue(id) == nil }
	g.offsets.forget(gone)
	g.leases.Forget(gone)
	g.assignAllTracks()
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
