package replica

import (
	"io"
	"log"
	"log/slog"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/runtime"
)

// contextLender hands its context to a test that uses only its chance.
type contextLender chan *actorkit.Context

func (c contextLender) Receive(ctx *actorkit.Context) {
	if _, started := ctx.Message().(*actor.Started); started {
		c <- ctx
	}
}

// newFollower makes member 1 of three voters.
func newFollower(t *testing.T, seed uint64) *member {
	rt, lender := runtime.Real(), make(contextLender, 1)
	rt.Random = runtime.Seeded(seed)
	system := actorkit.NewSystem(rt)
	pid := system.Root.Spawn(actorkit.Props(slog.New(slog.DiscardHandler), func() actorkit.Actor { return lender }))
	t.Cleanup(func() { system.Root.Stop(pid) })

	storage := raft.NewMemoryStorage()
	require.NoError(t, storage.ApplySnapshot(&raftpb.Snapshot{Metadata: &raftpb.SnapshotMetadata{
		Index: new(uint64(1)), Term: new(uint64(1)), ConfState: &raftpb.ConfState{Voters: []uint64{1, 2, 3}}}}))
	node, err := raft.NewRawNode(&raft.Config{ID: 1, ElectionTick: electionTicks, HeartbeatTick: heartbeatTicks, Storage: storage, Applied: 1,
		CheckQuorum: true, PreVote: true, MaxInflightMsgs: 1, Logger: &raft.DefaultLogger{Logger: log.New(io.Discard, "", 0)}})
	require.NoError(t, err)
	m := &member{roleSession: &roleSession{ctx: <-lender}, id: 1, node: node}
	m.resetElectionTimer()
	return m
}

func (m *member) hear(t *testing.T, kind raftpb.MessageType, from, term uint64) {
	msg := &raftpb.Message{Type: &kind, From: &from, To: &m.id, Term: &term, LogTerm: new(uint64(1)), Index: new(uint64(1))}
	require.NoError(t, m.node.Step(msg))
	m.noteLeaderContact(msg, m.node.BasicStatus().GetTerm())
}

func (m *member) follows() bool { return m.node.BasicStatus().RaftState == raft.StateFollower }

func TestTheElectionTimeoutDependsOnlyOnTheSeed(t *testing.T) {
	timeout := func(seed uint64) int64 {
		m := newFollower(t, seed)
		for m.follows() {
			m.tickRaft()
		}
		return m.ticks
	}
	timeouts := map[int64]bool{}
	for seed := range uint64(30) {
		ticks := timeout(seed)
		require.Equal(t, ticks, timeout(seed))
		require.True(t, ticks >= electionTicks && ticks < 2*electionTicks, ticks)
		timeouts[ticks] = true
	}
	require.Greater(t, len(timeouts), electionTicks/2, "members must seldom stand together")
}

func TestOnlyThePresentLeaderPutsAnElectionOff(t *testing.T) {
	m := newFollower(t, 1)
	for range 10 * electionTicks {
		m.hear(t, raftpb.MsgHeartbeat, 2, 5)
		m.tickRaft()
		require.True(t, m.follows())
	}
	for range 2 * electionTicks {
		m.hear(t, raftpb.MsgHeartbeat, 3, 4)
		m.tickRaft()
	}
	require.False(t, m.follows())
}

func TestAFollowerVotesOnceItsLeadersLeaseHasRunOut(t *testing.T) {
	m := newFollower(t, 1)
	m.hear(t, raftpb.MsgHeartbeat, 2, 5)
	m.resetElectionTimer()
	m.electionTick = 2*electionTicks - 1
	for range electionTicks {
		m.hear(t, raftpb.MsgVote, 3, 6)
		require.Zero(t, m.node.BasicStatus().GetVote())
		m.tickRaft()
	}
	m.hear(t, raftpb.MsgVote, 3, 6)
	require.EqualValues(t, 3, m.node.BasicStatus().GetVote())
}

func TestAVotePutsAnElectionOffFromTheNextTick(t *testing.T) {
	m := newFollower(t, 1)
	m.electionTick = 1
	m.hear(t, raftpb.MsgVote, 3, 6)
	for range electionTicks - 1 {
		m.tickRaft()
		require.True(t, m.follows())
	}
}

func TestLosingTheLeadersLinkDoesNotPutAnElectionOff(t *testing.T) {
	m := newFollower(t, 1)
	m.hear(t, raftpb.MsgHeartbeat, 2, 5)
	m.tickRaft()
	due := m.electionTick
	require.NoError(t, m.node.ForgetLeader())
	for m.follows() {
		m.tickRaft()
	}
	require.Equal(t, due, m.ticks)
	require.Equal(t, raft.StatePreCandidate, m.node.BasicStatus().RaftState)
	require.EqualValues(t, 5, m.node.BasicStatus().GetTerm())
}
