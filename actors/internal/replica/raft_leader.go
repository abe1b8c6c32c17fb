package replica

import (
	"cmp"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/replica/raftstorage"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/commitlog"
)

const (
	// A hand-over waits this long for the writer to finish what it has, and as long for the election.
	handOverStep = time.Second
	// A leader whose disk takes longer than this over a sync gives way.
	longestSync = 3 * time.Second
	// A new leader listens to the others for this long before it looks for a better one.
	newLeaderPause = time.Second
	// A hand-over stops sends for a moment, so one that has failed is not tried again at once.
	handOverPause = 5 * time.Second
)

// leaderState is what a member has once Raft has elected it.
type leaderState struct {
	// proposeTerm is the one in which the writer may propose, or 0. writerTerm is the same from
	// the moment the writer is told, and lastLedTerm is the last in which it was.
	proposeTerm, writerTerm, lastLedTerm uint64
	writerStarts                         int
	transfer                             *leaderTransfer
	appliedIndex                         uint64
	// nextHandOverAt is when it may next look for a better leader. A failing repair makes it hand over only once.
	nextHandOverAt time.Time
	leftForRepair  bool
	// changing: a change of members is on its way. caughtUpAt is the index that a learner must have.
	changing   bool
	caughtUpAt uint64
	// One entry at a time is timed, from its proposal to its commit.
	timedIndex uint64
	timedAt    time.Time
}

func (m *member) elected() bool {
	return m.node != nil && m.node.BasicStatus().RaftState == raft.StateLeader
}

// startWriter starts the writer once the whole log, with an entry of this term, is applied.
func (m *member) startWriter() {
	term := m.term()
	_, lastTerm := m.replicationLog.Last()
	allApplied := lastTerm == term && m.applied >= m.commitLog.End()
	if m.writerTerm > 0 || m.transfer != nil || !m.elected() || !allApplied {
		return
	}
	if compared := m.clocksCompared(term); !compared {
		return
	}
	m.writerTerm, m.lastLedTerm, m.writerStarts = term, term, m.writerStarts+1
	start := m.writerStarts
	m.ask(m.Reput, &local.Lead{Opening: m.opened.Number, Term: term}, 0, func(proto.Message) {
		if m.writerTerm > 0 && m.writerStarts == start {
			m.proposeTerm, m.nextHandOverAt = term, m.ctx.Now().Add(newLeaderPause)
			m.Log.Info("this member leads its voting group", "member", m.settings.Member)
			m.publishLeadership()
		}
	})
}

// checkStillLeader stops the writer if Raft has ended the term in which it was started.
func (m *member) checkStillLeader() {
	if m.writerTerm > 0 && (!m.elected() || m.node.BasicStatus().GetTerm() != m.writerTerm) {
		m.Log.Info("this member no longer leads its voting group", "member", m.settings.Member)
		m.stopWriter()
	}
}

func (m *member) stopWriter() {
	m.proposeTerm, m.writerTerm, m.timedAt = 0, 0, time.Time{}
	m.publishLeadership()
	m.ctx.Send(m.Reput, &local.Lead{Opening: m.opened.Number})
}

func (m *member) onPropose(msg *local.Propose) {
	m.checkStillLeader()
	if msg.Opening != m.opened.Number || msg.Term != m.proposeTerm {
		return // the writer will hear that it does not lead
	}
	entry, err := raftstorage.ToRaft(msg.Entry)
	m.ctx.FailOn(err)
	if m.timedAt.IsZero() {
		m.timedIndex, m.timedAt = entry.GetIndex(), m.ctx.Now()
	}
	entry.Index, entry.Term = nil, nil
	if err := m.node.Step(&raftpb.Message{Type: raftpb.MsgProp.Enum(), From: &m.id, Entries: []*raftpb.Entry{entry}}); err != nil {
		m.stopWriter() // the writer's ledger has an entry that the log will not
	}
}

// leaderTick does a leader's periodic work.
func (m *member) leaderTick() {
	if transfer := m.transfer; transfer != nil && m.leader() != nil && !m.elected() {
		m.endHandOver(transfer, &messages.Done{})
	}
	if m.proposeTerm == 0 || m.transfer != nil {
		return
	}
	if len(m.syncs) > 0 && m.ctx.Since(m.syncs[0].since) > longestSync && m.successor() != nil {
		m.Log.Warn("the disk has stalled; handing the leadership over")
		m.transferLeadership(nil, func(proto.Message) {})
		return
	}
	m.handOverToBetterLeader()
	m.promoteLearners()
	m.considerFormat()
}

// considerFormat raises the log's format once every member has said that it understands the present one.
func (m *member) considerFormat() {
	for _, one := range m.membership().GetMembers() {
		if p := m.peers[one.Id]; one.Id != m.id && (p == nil || p.format < commitlog.Format) {
			return
		}
	}
	m.raiseFormat()
}

func (m *member) diskFull() bool { return m.View.Disk().NoRoom != "" }

// handOverToBetterLeader keeps the lead with a member whose disk is like that of the group, since
// the leader's disk decides about sends and retention. While most voters have room,
// one of them leads. Otherwise a full one does, and refuses sends before they take the
// reserve that the group needs to agree on deleting. Either way the lead then stays.
// Among such members, one whose clock is the majority's is better placed.
func (m *member) handOverToBetterLeader() {
	if m.ctx.Now().Before(m.nextHandOverAt) {
		return
	}
	groupFull := !m.majority(!m.diskFull(), func(p *peer) bool { return m.inTouch(p) && !p.diskFull })
	likeDisk := func(p *peer) bool { return m.heardRecently(p) && p.diskFull == groupFull }
	likeDiskAndClock := func(p *peer) bool { return likeDisk(p) && p.clock.Known && m.clockAgrees(m.View.ReadClock(p.clock)) }
	var reason string
	anyClock := true
	switch {
	case m.diskFull() && !groupFull:
		reason = "its disk is full, and most members have room"
	case !m.diskFull() && groupFull:
		reason = "no majority has room on its disks"
	case m.repair.failure != "" && m.commitLog.Repairing() && !m.leftForRepair:
		reason = "it cannot repair its commit log"
	case m.clockIsOff() && !m.clockAgrees(m.View.Wall().UnixMilli()):
		reason, anyClock = m.clockProblem(), false
	default:
		return
	}
	to := m.furthest(likeDiskAndClock)
	if to == nil && anyClock {
		to = m.furthest(likeDisk)
	}
	if to == nil || m.lag(to.Id) > inflightBytes {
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

// leaderTransfer is a hand-over under way.
type leaderTransfer struct {
	answers []func(proto.Message)
}

// successor is the other voter that is furthest ahead, or nil if none is in touch.
func (m *member) successor() *messages.Member { return m.furthest(m.inTouch) }

// furthest returns the other voter with most of the log among those that qualify, or nil.
// Of two that have as much, it takes the one heard last.
func (m *member) furthest(qualifies func(*peer) bool) (best *messages.Member) {
	progress := m.node.Status().Progress
	ahead := func(a, b uint64) bool {
		return cmp.Or(cmp.Compare(progress[a].Match, progress[b].Match), m.peers[a].heard.Compare(m.peers[b].heard)) > 0
	}
	for _, one := range m.membership().Members {
		candidate := one.Voter && one.Id != m.id && m.peers[one.Id] != nil && qualifies(m.peers[one.Id])
		if candidate && (best == nil || ahead(one.Id, best.Id)) {
			best = one
		}
	}
	return best
}

// handOver takes no more writes, lets those under way finish, and then has another
// member elected: the one given, or else the best. No request is left uncertain.
func (m *member) handOver(to *messages.Member, answer func(proto.Message)) {
	switch {
	case !m.elected():
		answer(&messages.Done{})
	case to == nil && m.successor() == nil:
		answer(messages.Errorf(messages.Error_UNAVAILABLE, "no other voter is in touch"))
	default: // the groups' last offsets go in first
		m.ask(m.Broker, &local.Drain{}, handOverStep/2, func(proto.Message) { m.transferLeadership(to, answer) })
	}
}

// transferLeadership is handOver without the wait for the groups' offsets.
func (m *member) transferLeadership(to *messages.Member, answer func(proto.Message)) {
	if m.transfer != nil {
		m.transfer.answers = append(m.transfer.answers, answer)
		return
	}
	transfer := &leaderTransfer{answers: []func(proto.Message){answer}}
	m.transfer = transfer
	m.publishLeadership()
	m.ask(m.Writer, &local.Drain{}, handOverStep, func(outcome proto.Message) {
		if m.transfer != transfer {
			return
		}
		if actorkit.Refusal(outcome) != nil && m.writerTerm > 0 {
			m.stopWriter()
		}
		if to == nil && m.elected() {
			to = m.successor()
		}
		if to != nil {
			m.node.TransferLeader(to.Id)
			m.processReady()
		}
		m.after(handOverStep, func() {
			m.endHandOver(transfer, messages.Errorf(messages.Error_UNAVAILABLE, "no other member has taken over within %v", handOverStep))
		})
	})
}

func (m *member) endHandOver(transfer *leaderTransfer, outcome proto.Message) {
	if m.transfer != transfer {
		return
	}
	m.transfer = nil
	m.publishLeadership()
	for _, answer := range transfer.answers {
		answer(outcome)
	}
}
