package replica

import (
	"time"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/replica/roster"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

const (
	// A hand-over waits this long for the election. A leader whose disk has stalled waits as long for its writer.
	handOverStep = time.Second
	// Any other waits this long for the writer to finish what it has, since what is left then becomes uncertain.
	drainTime = 3 * time.Second
	// A successor that has fallen silent is passed over after this long.
	successorWait = 300 * time.Millisecond
	// A hand-over stops sends for a moment, so one that has failed is not tried again at once.
	handOverPause = 5 * time.Second
	// HandOver waits this long for a successor to catch up.
	retireWait = 5 * time.Second
)

// leaderTransfer is a hand-over under way.
type leaderTransfer struct {
	answers []func(proto.Message)
}

// retirement is a member's progress in giving up the lead for good.
type retirement struct {
	// handOverAnswers are those of the HandOver requests, which wait until handOverDeadline at most.
	handOverAnswers  []func(proto.Message)
	handOverDeadline time.Time
	nextRetireAt     time.Time
}

func noSuccessor() *messages.Error {
	return messages.Errorf(messages.Error_UNAVAILABLE, "no other voter can lead: each is out of touch, or is being stopped")
}

// onHandOver follows the replica's marking itself as retiring.
func (m *member) onHandOver() {
	m.handOverAnswers = append(m.handOverAnswers, m.pending.Defer(m.ctx))
	m.handOverDeadline = m.ctx.Now().Add(retireWait)
	// The leader hears of it now, since the process may have ended by the next heartbeat.
	if leader := m.leader(); leader != nil && leader.Id != m.id {
		m.send(&raftpb.Message{Type: raftpb.MsgHeartbeatResp.Enum(), From: &m.id, To: &leader.Id, Term: new(m.term())})
	}
	m.retire()
}

// retire hands over if this member is retiring and leads. Until another can take over, it leads on.
func (m *member) retire() {
	if !m.retiring || m.transfer != nil {
		return
	}
	if !m.elected() {
		m.answerHandOvers(&messages.Done{})
		return
	}
	switch to, now := m.successor(), m.ctx.Now(); {
	case to == nil:
		m.answerHandOvers(noSuccessor())
	case m.proposeTerm > 0 && m.isNear(m.peers[to.Id]) && !now.Before(m.nextRetireAt):
		m.Log.Info("this member is being stopped, and hands its leadership over")
		m.nextRetireAt = now.Add(handOverPause)
		m.handOver(nil, m.answerHandOvers)
	case now.After(m.handOverDeadline):
		m.answerHandOvers(messages.Errorf(messages.Error_UNAVAILABLE, "no other voter has become ready to lead within %v", retireWait))
	}
}

func (m *member) answerHandOvers(outcome proto.Message) {
	for _, answer := range m.handOverAnswers {
		answer(outcome)
	}
	m.handOverAnswers = nil
}

func (m *member) onTransferLeader(name string, answer func(proto.Message)) {
	switch to := roster.Named(m.membership(), name); {
	case name == "":
		to = m.successor()
		if to == nil {
			answer(noSuccessor())
		} else if refusal := m.refuseAsLeader(to); refusal != nil {
			answer(refusal)
		} else {
			m.handOver(nil, answer)
		}
	case to == nil:
		answer(roster.NoMember(name))
	case to.Id == m.id && m.retiring:
		answer(messages.Errorf(messages.Error_BAD_REQUEST, "%s cannot lead: it is being stopped", name))
	case to.Id == m.id:
		answer(&messages.Done{})
	default:
		if refusal := m.refuseAsLeader(to); refusal != nil {
			answer(refusal)
		} else {
			m.handOver(to, answer)
		}
	}
}

// handOver takes no more writes, lets those under way finish, and then has another
// member elected: the one given, or else the best. No request is left uncertain.
func (m *member) handOver(to *messages.Member, answer func(proto.Message)) {
	// The groups' last offsets go in first.
	m.ask(m.Broker, &local.Drain{}, handOverStep/2, func(proto.Message) { m.transferLeadership(to, drainTime, answer) })
}

// transferLeadership is handOver without the wait for the groups' offsets.
func (m *member) transferLeadership(to *messages.Member, writerTime time.Duration, answer func(proto.Message)) {
	if m.transfer != nil {
		m.transfer.answers = append(m.transfer.answers, answer)
		return
	}
	if !m.elected() {
		answer(m.View.Leadership().Refusal())
		return
	}
	transfer := &leaderTransfer{answers: []func(proto.Message){answer}}
	m.transfer = transfer
	m.publishLeadership()
	m.ask(m.Writer, &local.Drain{}, writerTime, func(outcome proto.Message) {
		if m.transfer != transfer {
			return
		}
		if actorkit.Refusal(outcome) != nil && m.writerTerm > 0 {
			m.stopWriter()
		}
		m.after(handOverStep, func() {
			m.endHandOver(transfer, messages.Errorf(messages.Error_UNAVAILABLE, "no other member has taken over within %v", handOverStep))
		})
		if m.elected() {
			m.callSuccessor(transfer, to)
		}
	})
}

// callSuccessor tells a member to stand for election: the one given, or else the best.
func (m *member) callSuccessor(transfer *leaderTransfer, named *messages.Member) {
	to := named
	if named == nil {
		to = m.successor()
	}
	if to == nil { // the last one has gone since the hand-over began
		m.endHandOver(transfer, noSuccessor())
		return
	}
	if named != nil && !m.mayLead(m.peer(named.Id)) {
		m.endHandOver(transfer, messages.Errorf(messages.Error_UNAVAILABLE, "%s has just fallen silent, or is being stopped", named.Name))
		return
	}
	m.node.TransferLeader(to.Id)
	m.processReady()
	m.after(successorWait, func() {
		if named != nil || m.transfer != transfer || !m.elected() || m.responsive(m.peer(to.Id)) {
			return
		}
		if next := m.bestOf(m.responsive); next != nil {
			m.node.TransferLeader(next.Id)
			m.processReady()
		}
	})
}

// checkHandedOver ends a hand-over once another member has been elected.
func (m *member) checkHandedOver() {
	if m.transfer != nil && m.leader() != nil && !m.elected() {
		m.endHandOver(m.transfer, &messages.Done{})
	}
}

func (m *member) endHandOver(transfer *leaderTransfer, outcome proto.Message) {
	if m.transfer != transfer {
		return
	}
	if m.elected() { // Raft drops proposals until it is told that the transfer is off
		m.node.TransferLeader(m.id)
	}
	m.transfer = nil
	m.publishLeadership()
	for _, answer := range transfer.answers {
		answer(outcome)
	}
}
