package replica

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

const (
	// A new leader listens to the others for this long before it looks for a better one.
	newLeaderPause = time.Second
	// firstAnswersTime is for every running member to answer a new leader's heartbeat.
	firstAnswersTime = 2 * heartbeatTicks * tick
	// A successor must apply the whole log before it takes a send, so it may lack no more than this of what is committed.
	nearBytes = 16 << 20
	// A member that answers every heartbeat is heard more often than this.
	responsiveTicks = 2*heartbeatTicks + 1
	// unheardTicks is how long name servers must hear another member, and not the leader, before the leader yields.
	// Members find out within 4 s of each other that a name server has gone or is back, and the lease in the routes is 10 s.
	unheardTicks = int64(5 * time.Second / tick)
)

// standing is what this member tells the others of itself.
func (m *member) standing() *messages.Standing {
	return &messages.Standing{Retiring: m.retiring, Heard: m.View.Listing().Heard, Applied: m.applied,
		CatchingUp: !m.caughtUp || m.mayHaveLost() || m.commitLog.Repairing()}
}

// unheard reports whether a peer has said that no name server hears it. One of release 1 says neither.
func (p *peer) unheard() bool { return p != nil && p.standing != nil && !p.standing.Heard }

func (m *member) diskFull() bool { return m.View.Disk().NoRoom != "" }

// groupFull reports whether no majority has room on its disks.
func (m *member) groupFull() bool {
	return !m.majority(!m.diskFull(), func(p *peer) bool { return m.inTouch(p) && !p.diskFull })
}

// mayLead reports whether a peer is running, and will go on.
func (m *member) mayLead(p *peer) bool { return m.heardRecently(p) && !p.standing.GetRetiring() }

func (m *member) responsive(p *peer) bool {
	return m.heardRecently(p) && m.ticks-p.heardTick <= responsiveTicks
}

// isNear reports whether a peer could take over in a moment.
func (m *member) isNear(p *peer) bool {
	if p.standing != nil {
		return m.committed-p.standing.Applied <= nearBytes
	}
	uncommitted := m.commitLog.End() - m.committed
	return m.lag(p.id)-uncommitted <= nearBytes
}

func (m *member) clockIsRight(p *peer) bool {
	return p.clock.Known && m.clockAgrees(m.View.ReadClock(p.clock))
}

// successor is the other voter that is best placed to lead, or nil if none may.
func (m *member) successor() *messages.Member { return m.bestOf(func(*peer) bool { return true }) }

// bestOf is successor among the peers that qualify. Of two that are as fit to serve, it takes
// the one with more of the log, and then the one heard last.
func (m *member) bestOf(qualifies func(*peer) bool) *messages.Member {
	var candidates []*peer
	for _, id := range m.voters() {
		if p := m.peers[id]; id != m.id && p != nil && m.mayLead(p) && qualifies(p) {
			candidates = append(candidates, p)
		}
	}
	if len(candidates) == 0 {
		return nil
	}
	progress, groupFull := m.node.Status().Progress, m.groupFull()
	merits := func(p *peer) []bool { // the weightiest first
		return []bool{m.responsive(p), m.isNear(p), !p.unheard(), p.diskFull == groupFull, !p.standing.GetCatchingUp(), m.clockIsRight(p), p.standing.GetHeard()}
	}
	best := slices.MaxFunc(candidates, func(a, b *peer) int {
		return cmp.Or(slices.CompareFunc(merits(a), merits(b), compareMerit), cmp.Compare(progress[a.id].Match, progress[b.id].Match), a.heard.Compare(b.heard))
	})
	return m.memberWith(best.id)
}

func compareMerit(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// refuseAsLeader says why an operator cannot have a member lead, or is nil. What may pass in a moment is UNAVAILABLE.
func (m *member) refuseAsLeader(one *messages.Member) *messages.Error {
	p, code := m.peers[one.Id], messages.Error_UNAVAILABLE
	var reason string
	switch {
	case !one.Voter || !m.inTouch(p):
		code, reason = messages.Error_BAD_REQUEST, "it is not in touch, or has not caught up"
	case !m.heardRecently(p):
		reason = "it does not answer"
	case p.standing.GetRetiring():
		code, reason = messages.Error_BAD_REQUEST, "it is being stopped"
	case !m.isNear(p):
		reason = "it has not caught up"
	case p.unheard() && m.View.Listing().Heard:
		reason = "no name server hears it, so clients would not find it"
	default:
		return nil
	}
	return messages.Errorf(code, "%s cannot lead: %s", one.Name, reason)
}

// compareListings counts, for each peer, the ticks on end for which name servers have heard it and not this leader.
func (m *member) compareListings() {
	heard := m.View.Listing().Heard
	for _, p := range m.peers {
		if !heard && m.heardRecently(p) && p.standing.GetHeard() {
			p.heardInsteadTicks++
		} else {
			p.heardInsteadTicks = 0
		}
	}
}

// handOverToBetterLeader hands over if another member would serve better.
func (m *member) handOverToBetterLeader() {
	if m.ctx.Now().Before(m.nextHandOverAt) {
		return
	}
	to, reason := m.betterLeader()
	if to == nil {
		return
	}
	m.Log.Warn("this member is handing its leadership over", "reason", reason, "to", to.Name)
	m.nextHandOverAt = m.ctx.Now().Add(handOverPause)
	m.handOver(to, func(outcome proto.Message) {
		if _, done := outcome.(*messages.Done); done {
			m.leftForRepair = m.repair.failure != ""
		}
	})
}

// betterLeader returns a member that would serve better than this one, and why, or nil. No
// reason moves the lead to a member that an earlier reason would take it from, so it then stays.
//
// First, the leader is one that name servers hear, or clients find none. Next, its disk is like that
// of the group, since it decides about sends and retention. While most voters have room, one of them
// leads. Otherwise a full one does, and refuses sends before they take the reserve that the group
// needs to agree on deleting. Last, its clock is the majority's.
func (m *member) betterLeader() (to *messages.Member, reason string) {
	if heard := m.bestOf(func(p *peer) bool { return p.heardInsteadTicks >= unheardTicks && m.isNear(p) }); heard != nil {
		return heard, "no name server hears it, and some hear another member"
	}
	groupFull, unheard := m.groupFull(), !m.View.Listing().Heard
	likeDisk := func(p *peer) bool { return p.diskFull == groupFull && m.isNear(p) && (unheard || !p.unheard()) }
	switch {
	case m.diskFull() && !groupFull:
		return m.bestOf(likeDisk), "its disk is full, and most members have room"
	case !m.diskFull() && groupFull:
		return m.bestOf(likeDisk), "no majority has room on its disks"
	case m.repair.failure != "" && m.commitLog.Repairing() && !m.leftForRepair:
		return m.bestOf(likeDisk), "it cannot repair its commit log"
	case m.clockIsOff() && !m.clockAgrees(m.View.Wall().UnixMilli()):
		return m.bestOf(func(p *peer) bool { return likeDisk(p) && m.clockIsRight(p) }), m.clockProblem()
	}
	return nil, ""
}
