package replica

import (
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/replica/raftstorage"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/commitlog"
)

// A leader whose disk takes longer than this over a sync gives way.
const longestSync = 3 * time.Second

// leaderState is what a member has once Raft has elected it.
type leaderState struct {
	// proposeTerm is the one in which the writer may propose, or 0. writerTerm is the same from
	// the moment the writer is told, and lastLedTerm is the last in which it was.
	proposeTerm, writerTerm, lastLedTerm uint64
	ledSince                             time.Time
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
			m.ledSince = m.ctx.Now()
			m.proposeTerm, m.nextHandOverAt = term, m.ctx.Now().Add(newLeaderPause)
			m.caughtUp, m.nextRetireAt = true, time.Time{}
			for _, p := range m.peers {
				p.heardInsteadTicks = 0
			}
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
	m.retire()
	if m.proposeTerm == 0 || m.transfer != nil {
		return
	}
	if len(m.syncs) > 0 && m.ctx.Since(m.syncs[0].since) > longestSync && m.successor() != nil {
		m.Log.Warn("the disk has stalled; handing the leadership over")
		m.transferLeadership(nil, handOverStep, func(proto.Message) {})
		return
	}
	m.watchRisk()
	m.compareListings()
	m.handOverToBetterLeader()
	m.promoteLearners()
	m.considerFormat()
}

// considerFormat raises the log's format once every member has said that it understands the present one.
func (m *member) considerFormat() {
	for _, one := range m.membership().GetMembers() {
		if !m.readsFormat(one) {
			return
		}
	}
	m.raiseFormat()
}

// readsFormat reports whether a member is known to understand the present format.
func (m *member) readsFormat(one *messages.Member) bool {
	p := m.peers[one.Id]
	return one.Id == m.id || p != nil && p.format >= commitlog.Format
}
