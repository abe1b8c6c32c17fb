package group

import (
	"maps"
	"net/netip"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

// listMembers lists those with which the asker divides its queues.
func (g *group) listMembers(session actorkit.Session, address string) proto.Message {
	if len(g.members) == 0 {
		return catalog.Offline(g.Name)
	}
	asker := g.members[session]
	if asker == nil {
		asker = g.members.onHostOf(address)
	}
	return &messages.Members{ClientIds: g.members.sharingWith(asker)}
}

// join takes a member's heartbeat.
func (g *group) join(msg *local.Join) {
	session := actorkit.Session{Address: msg.SessionAddress, ID: msg.SessionId}
	before := g.members[session]
	if before == nil {
		g.ctx.Watch(session.PID())
		delete(g.departed, session)
	}
	change := g.members.join(session, msg.Client, msg.Consumer, g.ctx.Now().Add(memberLease))
	after := g.members[session]
	if change != replaced {
		g.assignTracksOf(after) // a topic may have been made since
		if change == renewed {
			g.publish()
		}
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
	m := g.members[session]
	if m == nil {
		return
	}
	g.assignTracksOf(m) // so that its filters are known on the topics made since its last heartbeat
	for _, ts := range g.topics {
		for _, table := range ts.turns {
			table.Leave(session)
		}
	}
	delete(g.members, session)
	if !g.members.has(m.client.Id) {
		g.leases.Abandon(m.client.Id)
	}
	m.expires = g.ctx.Now().Add(memberSweepInterval)
	g.departed[session] = m
	g.ctx.Unwatch(session.PID())
	g.membersChanged(m)
	g.notify()
}

// membersChanged brings the tracks and the view up to date after some members have come or gone.
func (g *group) membersChanged(changed ...*member) {
	g.membersVersion++
	connections := map[identity]int{}
	for _, m := range g.members {
		connections[m.identity()]++
	}
	for _, m := range g.members {
		m.duplicateID = connections[m.identity()] > 1
	}
	for _, m := range changed {
		g.assignTracksOf(m)
	}
	g.publish()
}

// sender returns the member that a request comes from, even if it has just left, or nil.
func (g *group) sender(session actorkit.Session) *member {
	if m := g.members.behind(session); m != nil {
		return m
	}
	return g.departed.behind(session)
}

// publish shows the members' subscriptions to the queues, and keeps the sweep going while there are any.
func (g *group) publish() {
	g.Live.SetSubscriptions(new(g.members.subscriptions()))
	if len(g.members)+len(g.departed)+len(g.popping) > 0 && !g.memberSweep.Pending() {
		g.memberSweep = g.ctx.After(memberSweepInterval, g.sweepMembers)
	}
}

// sweepMembers drops the silent members, the lapsed leases, and what is left of deleted topics.
func (g *group) sweepMembers() {
	now := g.ctx.Now()
	for _, m := range g.members.sorted() {
		if now.After(m.expires) {
			g.leave(m.session, false)
		}
	}
	maps.DeleteFunc(g.departed, func(_ actorkit.Session, m *member) bool { return now.After(m.expires) })
	g.sweepPopping(now)
	g.assignAllTracks()
	g.leasesChanged()
	g.offsets.forget(func(id messages.QueueID) bool { return g.View.Queue(id) == nil })
	g.publish()
}

// notify makes the members rebalance, and logs each conflict among them once.
func (g *group) notify() {
	g.membersChangedAt = g.ctx.Now()
	g.promptRebalance()
	current := map[string]bool{}
	for _, conflict := range g.members.conflicts() {
		current[conflict] = true
		if !g.reported[conflict] {
			g.Log.Warn("the members of a consumer group conflict", "group", g.Name, "conflict", conflict)
		}
	}
	g.reported = current
}

func (g *group) promptRebalance() {
	if group := g.View.Group(g.Name); group == nil || group.Config.NotifyMembers {
		for _, m := range g.members.sorted() {
			g.ctx.Send(m.session.PID(), &messages.MembersChanged{Group: g.Name})
		}
	}
}

// A Java client with vipChannelEnabled asks for the member list and for locks on a second
// connection, which carries no heartbeat. onHostOf and locker find the member behind such a request.

// onHostOf returns the member at an address, or else one of those on its host if they are all listed together, or else nil.
func (ms members) onHostOf(address string) *member {
	host := hostOf(address)
	for _, m := range ms {
		if host.IsValid() && m.client.Address == address {
			return m
		}
	}
	var found *member
	for _, m := range ms {
		if !host.IsValid() || hostOf(m.client.Address) != host {
			continue
		}
		if found != nil && found.list != m.list {
			return nil
		}
		found = m
	}
	return found
}

// hostOf is not valid for what is no IP address with a port.
func hostOf(address string) netip.Addr {
	parsed, _ := netip.ParseAddrPort(address)
	return parsed.Addr()
}

// locker returns the member that the current request locks or unlocks for, or nil if that is not clear.
func (g *group) locker(client string) *member {
	if m := g.sender(actorkit.SessionOf(g.ctx.Sender())); m != nil {
		return m
	}
	for _, m := range g.members {
		if m.client.Id == client && !m.duplicateID {
			return m
		}
	}
	return nil
}
