package replica

import (
	"cmp"
	"io"
	"log"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/replica/raftstorage"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/frame"
)

const (
	messageBytes  = 1 << 20
	inflightBytes = 8 << 20
	// Raft hands over no more than this until reput has applied some of it.
	applyingBytes = 16 << 20

	formingReason = "its voting group is forming"
)

// member is a broker in a voting group. It is the only one that appends to the log:
// the writer's entries come to it as proposals, and reput gets those that are committed.
type member struct {
	*roleSession
	id          uint64
	raftStorage *raftstorage.Storage
	// node is nil for a joiner, which takes no part in Raft yet.
	node *raft.RawNode
	// peers are the members that this one has heard of, by id.
	peers map[uint64]*peer
	// ticks is the member's clock.
	ticks int64
	electionTimer

	// syncs and applies hold what Raft may hear once the log is synced, or applied, up to an offset.
	syncs, applies     []delayedResponses
	committed, applied int64
	scheduled          bool

	leaderState
	retirement
	catchUp
	riskWatch
	loss possibleLoss
	clockWatch
	newGroupWait
	discovering bool
	leaderSeen  time.Time
}

// delayedResponses are Raft's answers to an append or an apply that is under way.
type delayedResponses struct {
	logEnd    int64
	since     time.Time
	responses []*raftpb.Message
}

// catchUp is a member's progress, since its store was opened, towards the log that its leader had when it first heard it.
type catchUp struct {
	// catchUpTerm is that leader's, or 0 before any is heard. catchUpEnd is where its log ended.
	catchUpTerm uint64
	catchUpEnd  int64
	caughtUp    bool
}

// noteLeaderEnd takes the end of the leader's log from its first message in a term.
func (m *member) noteLeaderEnd(envelope *messages.Raft) {
	if m.caughtUp {
		return
	}
	if status := m.node.BasicStatus(); envelope.From == status.Lead && status.GetTerm() != m.catchUpTerm {
		m.catchUpTerm, m.catchUpEnd = status.GetTerm(), envelope.LogEnd
		m.checkCaughtUp()
	}
}

func (m *member) checkCaughtUp() {
	m.caughtUp = m.caughtUp || m.catchUpTerm > 0 && m.applied >= m.catchUpEnd
}

func newMember(s *roleSession, membership *messages.Membership, applied *messages.Checkpoint) *member {
	m := &member{roleSession: s, id: s.state().MemberID, committed: applied.LogOffset, applied: applied.LogOffset, peers: map[uint64]*peer{}, leaderSeen: s.ctx.Now(),
		raftStorage: raftstorage.New(s.commitLog, membership, applied.Index, s.ctx.FailOn)}
	m.appliedIndex, m.loss.PossibleLoss = applied.Index, s.commitLog.PossibleLoss()
	return m
}

func (m *member) start() {
	last, _ := m.replicationLog.Last()
	damagedAt, voter := m.replicationLog.DamagedAt, m.opened.Role == commitlog.Voter
	switch {
	case damagedAt >= 0 && voter:
		m.cutDamagedTail(damagedAt)
		return
	case damagedAt >= 0:
		m.rejoin(&local.Reopen{CutAt: &damagedAt}, "the end of its log is damaged")
		return
	case voter && last == 0 && m.commitLog.End() > 0:
		m.rejoin(new(local.Reopen), "it has lost its place in the log")
		return
	case voter:
		m.startRaft()
	}
	m.publishLeadership()
	m.every(discoverPause, m.discover)
	m.discover()
}

func (m *member) startRaft() {
	var err error
	m.node, err = raft.NewRawNode(&raft.Config{ID: m.id, ElectionTick: electionTicks, HeartbeatTick: heartbeatTicks, Storage: m.raftStorage, Applied: m.appliedIndex,
		AsyncStorageWrites: true, CheckQuorum: true, PreVote: true, StepDownOnRemoval: true, DisableProposalForwarding: true,
		DisableConfChangeValidation: true, // Raft would swap a refused change for an entry of another length; see proposeMembership
		MaxSizePerMsg:               messageBytes, MaxInflightMsgs: 1024, MaxInflightBytes: inflightBytes, MaxCommittedSizePerReady: applyingBytes,
		Logger: &raft.DefaultLogger{Logger: log.New(io.Discard, "", 0)}})
	m.ctx.FailOn(err)
	if slices.Equal(m.voters(), []uint64{m.id}) && !m.mayHaveLost() {
		m.ctx.FailOn(m.node.Campaign())
	}
	m.resetElectionTimer()
	m.every(tick, func() {
		m.tickRaft()
		m.clearLossIfCaughtUp()
		m.checkQuorum()
		m.onSynced()
		m.watchClocks()
		m.leaderTick()
		m.processReady()
	})
	m.processReady()
}

func (m *member) receive(msg any) bool {
	switch msg := msg.(type) {
	case *messages.Raft:
		m.onRaft(msg)
	case *local.Propose:
		m.onPropose(msg)
	case *local.Synced:
		m.onSynced()
	case *local.Applied:
		if msg.Opening == m.opened.Number {
			m.applied = msg.LogOffset
			m.applies = m.sendDelayed(m.applies, m.applied)
			m.checkCaughtUp()
		}
	case *actor.Terminated:
		m.onLinkLost(msg.Who)
	case *messages.Hello:
		m.ctx.Respond(m.greeting())
	case *local.HandOver:
		m.onHandOver()
	case *messages.Admit, *messages.AddMember, *messages.RemoveMember, *messages.TransferLeader:
		m.onLeaderRequest(msg.(proto.Message))
	case *messages.ForLeader:
		m.onForLeader(msg)
	case *messages.MasterSeen:
	default:
		return false
	}
	m.scheduleReady()
	return true
}

// scheduleReady lets Raft take all that is in the mailbox before it says what to do.
func (m *member) scheduleReady() {
	if m.node == nil || m.scheduled {
		return
	}
	m.scheduled = true
	m.ctx.Later(func() {
		m.scheduled = false
		m.processReady()
	})
}

// processReady does what Raft has asked for: it saves, appends, applies and sends.
func (m *member) processReady() {
	for !m.ended && m.node.HasReady() {
		ready := m.node.Ready()
		m.checkStillLeader() // before any entry of another leader is applied
		// The term and vote are saved before any message tells of them.
		if hard := ready.HardState; !raft.IsEmptyHardState(hard) {
			state := m.state()
			state.Term, state.Vote = hard.GetTerm(), hard.GetVote()
			m.saveState(state)
		}
		// A leader syncs a change of members before it sends it, which roster.Change.IsCommitted counts on.
		if i := slices.IndexFunc(ready.Messages, storesChange); i >= 0 && m.elected() {
			m.append(ready.Messages[i])
			m.syncLog()
			ready.Messages = slices.Delete(slices.Clone(ready.Messages), i, i+1)
		}
		for _, msg := range ready.Messages {
			switch {
			case m.ended:
			case msg.GetTo() == raft.LocalAppendThread:
				m.append(msg)
			case msg.GetTo() == raft.LocalApplyThread:
				m.apply(msg)
			default:
				m.send(msg)
			}
		}
	}
	if !m.ended {
		m.checkHandedOver()
		m.startWriter()
		m.publishLeadership()
	}
}

// storesChange reports whether a message of Raft's has this member append a change of members.
func storesChange(msg *raftpb.Message) bool {
	return msg.GetTo() == raft.LocalAppendThread && slices.ContainsFunc(msg.Entries, raftstorage.IsChange)
}

func (m *member) append(msg *raftpb.Message) {
	if !raft.IsEmptySnap(msg.Snapshot) {
		shape := new(messages.LogShape)
		m.ctx.FailOn(proto.Unmarshal(msg.Snapshot.Data, shape))
		m.Log.Warn("the leader has deleted what this member lacks; copying its log anew", "logStart", shape.Start)
		m.reopen(&local.Reopen{ResetTo: shape}, "it is copying the leader's log")
		return
	}
	if len(msg.Entries) > 0 {
		if last, _ := m.replicationLog.Last(); msg.Entries[0].GetIndex() <= last { // the offsets that others wait for are about to lose their meaning
			m.syncLog()
			m.onSynced()
		}
		m.ctx.FailOn(m.raftStorage.Append(msg.Entries))
		m.ctx.Send(m.Flush, &local.Unsynced{})
	}
	m.syncs = append(m.syncs, delayedResponses{m.commitLog.End(), m.ctx.Now(), msg.Responses})
	m.onSynced()
}

func (m *member) onSynced() { m.syncs = m.sendDelayed(m.syncs, m.commitLog.Synced()) }

// sendDelayed sends the responses that waited for a log offset, and returns those that still wait.
func (m *member) sendDelayed(queue []delayedResponses, reached int64) []delayedResponses {
	done := 0
	for ; done < len(queue) && queue[done].logEnd <= reached; done++ {
		for _, response := range queue[done].responses {
			if response.GetTo() == m.id {
				_ = m.node.Step(response) // it fails only for a member that has been removed
			} else {
				m.send(response)
			}
		}
	}
	return slices.Delete(queue, 0, done)
}

func (m *member) apply(msg *raftpb.Message) {
	for _, entry := range msg.Entries {
		data, err := raftstorage.FromRaft(entry)
		m.ctx.FailOn(err)
		if len(data) == 0 { // Raft still has its own, empty form of the entry
			stored, err := m.raftStorage.Entries(entry.GetIndex(), entry.GetIndex()+1, 0)
			m.ctx.FailOn(err)
			data = stored[0].Data
		}
		m.committed, m.appliedIndex = m.committed+int64(len(data)), entry.GetIndex()
		if raftstorage.IsChange(entry) {
			// Members that forgot their last change would wait for a majority of the voters before it.
			m.ctx.FailOn(m.store.MarkCommitted(m.committed))
			m.applyMembership(frame.MembershipOf(data))
		}
		m.ctx.Send(m.Reput, &local.Written{Opening: m.opened.Number, Entry: data, Foreign: entry.GetTerm() != m.lastLedTerm})
	}
	if !m.timedAt.IsZero() && m.appliedIndex >= m.timedIndex {
		m.View.Meters.ReplicationTime.Add(m.ctx.Since(m.timedAt))
		m.timedAt = time.Time{}
	}
	m.ctx.Send(m.Reput, &local.Committed{Opening: m.opened.Number, LogOffset: m.committed})
	m.applies = append(m.applies, delayedResponses{logEnd: m.committed, responses: msg.Responses})
}

// publishLeadership tells the view whether this member takes writes, and if not why.
func (m *member) publishLeadership() {
	self, leader := m.memberWith(m.id), m.leader()
	leadership := view.Leadership{Voting: true, Term: m.term(), BrokerID: self.GetBrokerId(),
		Listed: self.GetVoter() && !m.membership().Forming, Why: "its voting group has no leader that it can reach"}
	switch {
	case m.node == nil || self == nil:
		leadership.Why = "it has not joined its voting group"
	case m.membership().Forming:
		leadership.Why = formingReason
	case m.proposeTerm > 0 && m.transfer == nil:
		leadership.Leader, leadership.Why, leadership.BrokerID = true, "", 0
	case m.proposeTerm > 0:
		leadership.Why, leadership.BrokerID = "it is handing its leadership over", 0
		leadership.Electing = true
	case leader != nil && leader != self:
		leadership.Why, leadership.Master = "it follows "+leader.Name, m.peer(leader.Id).pid
		leadership.LeaderAddress = m.peer(leader.Id).address
	default:
		leadership.Electing = leader != nil || m.expectsLeader()
	}
	if m.proposeTerm > 0 {
		leadership.Membership = m.membership()
	}
	if leader != nil {
		m.leaderSeen = m.ctx.Now()
		if p := m.peer(leader.Id); leader.Id != m.id && !p.watched { // for onLinkLost
			p.watched = true
			m.ctx.Watch(p.pid)
		}
	}
	if leader != nil && self != nil && (!m.membership().Forming || leader != self) { // a forming group's leader says what it waits for
		m.reportProblem("")
	}
	beginsToLead := leadership.Leader && !m.View.Leadership().Leader
	m.publish(leadership)
	if beginsToLead { // so that a new group's first sends already have the present format
		m.considerFormat()
	}
}

// leader returns the member that Raft takes for the leader, or nil.
func (m *member) leader() *messages.Member {
	if m.node == nil {
		return nil
	}
	return m.memberWith(m.node.BasicStatus().Lead)
}

func (m *member) describe(report *messages.Replicas) {
	report.Self.Role, report.Self.LagBytes = messages.Replica_JOINING, -1
	report.ClockProblem, report.CatchingUp = m.clockProblem(), !m.caughtUp
	report.AwaitsMembers = m.awaitsMembers && m.nameServerSeesNone
	if m.membership().GetForming() {
		report.Problem = cmp.Or(report.Problem, formingReason)
	} else if m.elected() {
		report.Risk = m.risk()
	}
	leader := m.leader()
	for _, one := range m.membership().GetMembers() {
		described := &messages.Replica{Name: one.Name, BrokerId: one.BrokerId, Address: one.Address, Role: messages.Replica_JOINING, LagBytes: -1}
		switch {
		case one == leader:
			described.Role, described.LagBytes = messages.Replica_LEADER, 0
		case one.Voter:
			described.Role = messages.Replica_FOLLOWER
		case one.Id != 0:
			described.Role = messages.Replica_LEARNER
		}
		if one.Id == m.id {
			described.Retiring, described.Unheard = report.Self.Retiring, report.Self.Unheard
			report.Self, described.InTouch = described, true
			continue
		}
		described.InTouch = m.inTouch(m.peers[one.Id])
		if leader.GetId() == m.id && one.Id != 0 && (described.InTouch || m.hasConfirmed(one.Id)) {
			described.LagBytes = m.lag(one.Id)
		}
		if p := m.peers[one.Id]; leader.GetId() == m.id && described.InTouch {
			described.Retiring, described.Unheard = p.standing.GetRetiring(), p.unheard()
		}
		described.HoldsFormatBack = leader.GetId() == m.id && !m.store.HasFormat2() && !m.readsFormat(one)
		report.Others = append(report.Others, described)
	}
}

// hasConfirmed reports whether a follower has told this leader how much it has. Until then Raft counts it as empty.
func (m *member) hasConfirmed(id uint64) bool { return m.node.Status().Progress[id].Match > 0 }

// lag is how many bytes of the log a follower lacks, or -1 if that is not known.
func (m *member) lag(id uint64) int64 {
	match := m.node.Status().Progress[id].Match
	if first, start, _ := m.replicationLog.First(); match+1 < first {
		return m.commitLog.End() - start
	}
	at, err := m.replicationLog.Locate(match + 1)
	if err != nil {
		return -1
	}
	return m.commitLog.End() - at
}
