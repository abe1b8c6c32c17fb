package registry

import (
	"time"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

// RocketMQ's clients keep a route for 30 s, and cannot send to a group that has no id 0 in it.
// So while a master is expected, they are given a member that will pass their requests on.

// standInTime is how long a master is expected: an election takes under half of it.
const standInTime = 4 * time.Second

// masterGap says since when a group has expected a master. It is zero if none is expected,
// and means nothing while the group has one.
type masterGap struct {
	since time.Time
	// lastMaster is the address of the one that has gone. It is empty if this name server has yet to hear from any.
	lastMaster string
}

// gapAfter is the gap that a master leaves by going. Only a voting group replaces it by itself.
func gapAfter(master *messages.BrokerNode, now time.Time) masterGap {
	if !master.Voting {
		return masterGap{}
	}
	return masterGap{since: now, lastMaster: master.Address}
}

func (g masterGap) open(now time.Time) bool {
	return !g.since.IsZero() && now.Sub(g.since) < standInTime
}

func (g masterGap) betweenMasters(now time.Time) bool { return g.lastMaster != "" && g.open(now) }

// standIn is the address of the member that stands in for an expected master, or empty.
// The last master is best: clients are connected to it, and it stays up for them.
func (g *brokerGroup) standIn(now time.Time) string {
	if g.members[0] != nil || !g.gap.open(now) {
		return ""
	}
	members := collect.ValuesByKey(g.members)
	for _, m := range members {
		if m.node.Address == g.gap.lastMaster {
			return m.node.Address
		}
	}
	for _, m := range members {
		if m.node.KnowsLeader {
			return m.node.Address
		}
	}
	if g.gap.betweenMasters(now) {
		return members[0].node.Address
	}
	return ""
}

// addStandIns completes the groups of an answer.
func (r *routes) addStandIns(described []*messages.BrokerGroup, now time.Time) {
	for _, group := range described {
		group.StandIn = r.groups[group.Name].standIn(now)
	}
}
