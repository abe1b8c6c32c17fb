package replica

import (
	"slices"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/replica/raftstorage"
	"github.com/troupemq/troupe/actors/internal/replica/roster"
	"github.com/troupemq/troupe/messages"
)

func (m *member) membership() *messages.Membership { return m.raftStorage.Membership }

func (m *member) voters() []uint64 { return raftstorage.ConfState(m.membership()).Voters }

func (m *member) memberWith(id uint64) *messages.Member { return roster.WithID(m.membership(), id) }

// running reports whether a member is this one, or in touch with it.
func (m *member) running(id uint64) bool { return id == m.id || m.inTouch(m.peers[id]) }

// applyMembership tells Raft of a committed membership, unless a snapshot has brought a later one.
func (m *member) applyMembership(next *messages.Membership) {
	if next.GetVersion() <= m.membership().GetVersion() {
		return
	}
	before, after := raftstorage.ConfState(m.membership()), raftstorage.ConfState(next)
	m.raftStorage.Membership = next
	tell := func(change raftpb.ConfChangeType, ids []uint64, except ...[]uint64) {
		for _, id := range ids {
			if !slices.Contains(slices.Concat(except...), id) {
				m.node.ApplyConfChange(&raftpb.ConfChange{Type: &change, NodeId: &id})
			}
		}
	}
	tell(raftpb.ConfChangeAddNode, after.Voters, before.Voters)
	tell(raftpb.ConfChangeAddLearnerNode, after.Learners, before.Learners)
	tell(raftpb.ConfChangeRemoveNode, slices.Concat(before.Voters, before.Learners), after.Voters, after.Learners)
	for _, one := range next.Members {
		if p := m.peers[one.Id]; p != nil {
			m.setAddress(p, one.Address)
		}
	}
}

// pendingChange returns the first change of members in the log that is not known to be committed, or nil.
func (m *member) pendingChange() *roster.Change {
	if m.node == nil {
		return nil
	}
	index := m.raftStorage.ChangeAfter(m.node.BasicStatus().GetCommit())
	if index == 0 {
		return nil
	}
	end, err := m.replicationLog.Locate(index + 1)
	if err != nil { // the log is being repaired there
		return nil
	}
	return &roster.Change{LogID: m.commitLog.ID(), Index: index, Term: m.replicationLog.Term(index), LogEnd: end}
}

// commitProvenChange commits a change of members that a lost leader did not live to confirm, if the greetings prove it.
func (m *member) commitProvenChange(greetings []greetingFrom) {
	change := m.pendingChange()
	// The proof counts the voters of the membership before the change, so all that is committed must be applied.
	if change == nil || m.leader() != nil || m.raftStorage.ChangeAfter(m.appliedIndex) != change.Index {
		return
	}
	if !change.IsCommitted(m.membership(), withoutAddresses(greetings)) {
		return
	}
	others := slices.DeleteFunc(m.voters(), func(id uint64) bool { return id == m.id })
	if len(others) == 0 {
		return
	}
	// Raft takes a commit only from a leader's message, so it is given the heartbeat that was lost.
	// Whose it seems to be does not matter, since that leader is forgotten at once.
	m.Log.Info("the last change of members was committed before its leader was lost")
	m.ctx.FailOn(m.node.Step(&raftpb.Message{Type: raftpb.MsgHeartbeat.Enum(), From: &others[0], To: &m.id,
		Term: new(m.node.BasicStatus().GetTerm()), Commit: &change.Index}))
	m.ctx.FailOn(m.node.ForgetLeader())
	m.processReady()
}

// proposeMembership commits another membership. Raft is safe only if there is one change at a
// time, of one voter at most, by a leader that has committed an entry of its term.
func (m *member) proposeMembership(next *messages.Membership, answer func(proto.Message)) {
	next.Forming = next.Forming && !roster.Formed(next)
	m.changing = true
	m.ask(m.Writer, next, 0, func(outcome proto.Message) {
		m.changing = false
		answer(outcome)
	})
}

// promoteLearners makes a voter of one learner that has caught up.
func (m *member) promoteLearners() {
	if m.changing || len(raftstorage.ConfState(m.membership()).Learners) == 0 {
		return
	}
	status, next := m.node.Status(), proto.CloneOf(m.membership())
	target := max(m.caughtUpAt, next.Version)
	m.caughtUpAt = status.GetCommit()
	for _, one := range next.Members {
		if !one.Voter && status.Progress[one.Id].Match >= target && m.inTouch(m.peers[one.Id]) {
			m.Log.Info("a member has caught up, and now votes", "member", one.Name)
			one.Voter = true
			m.proposeMembership(next, func(proto.Message) {})
			return
		}
	}
}

// onLeaderRequest takes the requests that only a leader can.
func (m *member) onLeaderRequest(request proto.Message) {
	answer := m.pending.Defer(m.ctx)
	_, admits := request.(*messages.Admit)
	// A new leader has heard only from those who elected it, and would take the others to be down.
	if wait := firstAnswersTime - m.ctx.Since(m.ledSince); wait > 0 && !admits {
		m.after(wait, func() {
			m.serveAsLeader(request, answer)
			m.scheduleReady()
		})
		return
	}
	m.serveAsLeader(request, answer)
}

func (m *member) serveAsLeader(request proto.Message, answer func(proto.Message)) {
	if m.proposeTerm == 0 || m.transfer != nil {
		answer(m.View.Leadership().Refusal())
		return
	}
	if m.changing {
		answer(messages.Errorf(messages.Error_UNAVAILABLE, "another change of members is under way"))
		return
	}
	next := proto.CloneOf(m.membership())
	var refusal *messages.Error
	switch msg := request.(type) {
	case *messages.TransferLeader:
		m.onTransferLeader(msg.Name, answer)
		return
	case *messages.AddMember:
		refusal = roster.Add(next, msg.Name, msg.Address)
	case *messages.Admit:
		refusal = roster.Admit(next, msg.Member, m.id, m.running)
		if refusal == nil && m.memberWith(msg.Member.Id) == nil {
			m.Log.Info("a member joins the voting group", "member", msg.Member.Name, "replaces", roster.Named(m.membership(), msg.Member.Name).Id != 0)
		}
	case *messages.RemoveMember:
		if msg.Name == m.settings.Member && m.successor() != nil {
			m.handOver(nil, func(proto.Message) {
				answer(messages.Errorf(messages.Error_UNAVAILABLE, "%s was the leader; ask the next one", msg.Name))
			})
			return
		}
		refusal = roster.Remove(next, msg.Name, m.id, m.running)
	}
	switch {
	case refusal != nil:
		answer(refusal)
	case proto.Equal(next, m.membership()):
		answer(&messages.Done{})
	default:
		m.proposeMembership(next, answer)
	}
}
