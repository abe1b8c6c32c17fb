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
	roster := new(local.Roster)
	for name, group := range collect.ByKey(r.groups) {
		roster.Groups = append(roster.Groups, &local.Roster_Group{Cluster: group.cluster, Name: name, GroupAddress: group.groupAddress(),
			Members: collect.Map(collect.ValuesByKey(group.members), (*member).describe), IdHosts: r.idHostsOf(name),
			Wiped: r.wiped(name), Contents: group.contents.state, Empty: group.contents.empty})
	}
	for name, gone := range collect.ByKey(r.departures.missed) {
		roster.Departed = append(roster.Departed, &local.Roster_Departed{Node: gone.node, AgoMs: now.Sub(gone.left).Milliseconds(),
			IdHosts: r.idHostsOf(name), Empty: gone.empty})
	}
	return roster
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

// contents says whether a draining group is known to be empty. The cluster admin finds that
// out, and the master's registrations, up to its very last, tell whether it still holds.
type contents struct {
	// state changes whenever an earlier look goes out of date.
	state uint64
	empty bool
}

func (r *routes) outdateContents(group *brokerGroup) {
	r.looks++
	group.contents = contents{state: r.looks}
}

// noteContents compares what a master says with what that broker said last.
func (r *routes) noteContents(node *messages.BrokerNode) {
	group := r.groups[node.Name]
	if group == nil || node.Id != 0 {
		return
	}
	var before int64
	for _, m := range group.members {
		if m.node.Address == node.Address {
			before = m.node.StoredMessages
		}
	}
	if !node.Draining || node.StoredMessages != before {
		r.outdateContents(group)
	}
}

func (r *routes) noteEmpty(msg *local.NoteEmpty) {
	if group := r.groups[msg.BrokerName]; group != nil && group.contents.state == msg.Contents {
		group.contents.empty = msg.Empty
	}
}
