package replica

import (
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/troupemq/troupe/actors/internal/actorkit"
)

// A follower stands for election after 0.7 to 1.4 s of silence, and a leader that
// hears no majority steps down after 0.7 s.
const (
	tick           = 50 * time.Millisecond
	heartbeatTicks = 2
	electionTicks  = 14

	// When the leader's link drops, the others stand for election in turn, this far apart.
	campaignStagger = 100 * time.Millisecond
	campaignRounds  = 3
	// firstVotesTime is ample for the first of them to ask for votes, and to be answered.
	firstVotesTime = 500 * time.Millisecond
)

// electionTimer stands in for Raft's own, which draws its timeout from crypto/rand, so that no simulation
// can repeat it. It starts again with a word from the leader, a new term or a vote, and while the member leads.
type electionTimer struct {
	// electionTick is when the member stands. seenTerm and seenVote are Raft's at the last tick.
	electionTick       int64
	seenTerm, seenVote uint64
	leaderHeard        bool
}

// tickRaft advances Raft's clock. On a follower that only lets the leader's lease run down: Campaign
// then does what Raft's own timeout would, pre-vote included. TickQuiesced is deprecated; without
// it, a follower would have to end the lease itself, with ForgetLeader.
func (m *member) tickRaft() {
	status := m.node.BasicStatus()
	leads := status.RaftState == raft.StateLeader
	if leads || m.leaderHeard || status.GetTerm() != m.seenTerm || status.GetVote() != m.seenVote {
		m.resetElectionTimer()
	}
	m.ticks++
	if leads {
		m.node.Tick()
		return
	}
	m.node.TickQuiesced()
	if m.ticks >= m.electionTick {
		m.resetElectionTimer()
		m.ctx.FailOn(m.node.ForgetLeader()) // a learner does not stand, and would go on counting on it
		m.ctx.FailOn(m.node.Campaign())
	}
}

func (m *member) resetElectionTimer() {
	status, timeout := m.node.BasicStatus(), electionTicks+m.ctx.Rand().Int64N(electionTicks)
	m.electionTimer = electionTimer{electionTick: m.ticks + timeout, seenTerm: status.GetTerm(), seenVote: status.GetVote()}
}

// noteLeaderContact puts the election off if a message is from a leader of the member's term, or a later one.
func (m *member) noteLeaderContact(msg *raftpb.Message, term uint64) {
	switch msg.GetType() {
	case raftpb.MsgApp, raftpb.MsgHeartbeat, raftpb.MsgSnap:
		m.leaderHeard = m.leaderHeard || msg.GetTerm() >= term
	}
}

// onLinkLost stands for election at once when the leader's process has ended.
func (m *member) onLinkLost(who *actor.PID) {
	leaderID, leaderLost := m.leader().GetId(), false
	for id, p := range m.peers {
		if actorkit.SessionOf(p.pid) == actorkit.SessionOf(who) {
			p.watched = false
			leaderLost = leaderLost || id == leaderID
		}
	}
	if !leaderLost {
		return
	}
	m.ctx.FailOn(m.node.ForgetLeader())
	others := slices.DeleteFunc(m.voters(), func(voter uint64) bool { return voter == leaderID })
	turn, term := slices.Index(others, m.id), m.term()
	firstRound := 0
	if m.retiring { // it would only have to hand over
		firstRound = 1
	}
	for round := firstRound; round < campaignRounds && turn >= 0; round++ {
		m.after(campaignStagger/4+campaignStagger*time.Duration(round*len(others)+turn), func() {
			if status := m.node.BasicStatus(); status.Lead == raft.None && status.GetTerm() == term {
				m.ctx.FailOn(m.node.Campaign())
				m.processReady()
			}
		})
	}
}

// expectsLeader reports whether an election is likely to succeed: the leader has only
// just gone, or a majority has spoken since. Followers are silent to each other until then.
func (m *member) expectsLeader() bool {
	spokeSince := func(p *peer) bool { return m.inTouch(p) && p.heard.After(m.leaderSeen) }
	return m.ctx.Since(m.leaderSeen) < firstVotesTime || m.majority(true, spokeSince)
}

// checkQuorum ends a leadership that has heard no majority for one election timeout.
// Raft looks only once in each timeout, and so takes up to two: its clock is put forward.
func (m *member) checkQuorum() {
	if !m.elected() || m.majority(true, m.heardRecently) {
		return
	}
	for ahead := 0; ahead < 2*electionTicks && m.elected(); ahead++ {
		m.node.Tick()
	}
}
