package registry

import (
	"maps"
	"slices"
	"time"

	"github.com/troupemq/troupe/actors/internal/idhosts"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
	"github.com/troupemq/troupe/messages/local"
)

// roster is what the cluster admin needs to know of the groups.
func (r *routes) roster(now time.Time) *local.Roster {
	roster := &local.Roster{Absent: r.absent(now)}
	for name, group := range collect.ByKey(r.groups) {
		roster.Groups = append(roster.Groups, &local.Roster_Group{Cluster: group.cluster, Name: name, GroupAddress: group.groupAddress(),
			Members: collect.Map(collect.ValuesByKey(group.members), (*member).describe), IdHosts: r.idHostsOf(name),
			Wiped: r.wiped(name), Empty: group.empty})
	}
	for name, gone := range collect.ByKey(r.departures.missed) {
		roster.Departed = append(roster.Departed, &local.Roster_Departed{Node: gone.node, AgoMs: now.Sub(gone.left).Milliseconds(),
			IdHosts: r.idHostsOf(name), Empty: gone.empty})
	}
	roster.LongGone = r.longGone()
	return roster
}

// longGone lists the last master of each group that has left, is missed no longer, and is not back under another name.
func (r *routes) longGone() (masters []*messages.BrokerNode) {
	running := map[uint64]bool{}
	for _, group := range r.groups {
		running[group.first().node.LogId] = true
	}
	for name, past := range collect.ByKey(r.histories.byName) {
		_, missed := r.departures.missed[name]
		renamed := past.logID != 0 && running[past.logID]
		if past.master != nil && r.groups[name] == nil && !missed && !renamed {
			masters = append(masters, past.master)
		}
	}
	return masters
}

func (m *member) describe() *local.Roster_Member {
	described := &local.Roster_Member{Node: m.node, Guarded: m.guarded}
	if m.takesRequests {
		described.SessionAddress, described.SessionId = m.session.Address, m.session.ID
	}
	return described
}

// exchangeIDHosts adds a member's addresses in offset ids to its group's, and returns those unless it has had them.
func (r *routes) exchangeIDHosts(m *member, told *messages.IdHosts, now time.Time) *messages.IdHosts {
	past := r.histories.byName[m.node.Name]
	if past == nil || past.logID != m.node.LogId {
		return nil
	}
	past.idHosts = idhosts.Merge(past.idHosts, told)
	if !idhosts.Has(past.idHosts, m.node.Address) && m.idHosts == nil { // a broker of release 1 tells none, and uses that
		past.idHosts = idhosts.Merge(past.idHosts, idhosts.One(m.node.Address, now.UnixMilli()))
	}
	if told == nil && m.idHosts == past.idHosts {
		return nil
	}
	m.idHosts = past.idHosts
	return past.idHosts
}

func (r *routes) idHostsOf(name string) []string {
	past := r.histories.byName[name]
	if past == nil {
		return nil
	}
	return slices.Sorted(maps.Keys(past.idHosts.GetTakenMs()))
}

// noteContents keeps track of whether a draining group is known to be empty. Its master tells
// of each look at it, and its registrations, up to its very last, tell whether that still holds.
func (g *brokerGroup) noteContents(node *messages.BrokerNode) {
	var before *messages.BrokerNode
	for _, m := range g.members {
		if m.node.Address == node.Address {
			before = m.node
		}
	}
	switch wasMaster := before != nil && before.Id == 0; {
	case node.Id != 0 && !wasMaster:
	case node.Look != nil && node.Look.Id != before.GetLook().GetId():
		g.empty = node.Look.Empty && node.Look.StoredMessages == node.StoredMessages
	case !node.Draining || node.StoredMessages != before.GetStoredMessages():
		g.empty = false
	}
}
