package sim_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/sim"
	"github.com/troupemq/troupe/messages"
)

// startGroupWithBacklog starts three members with 4 MiB in "probes", and returns how many messages that is.
func (s *scenario) startGroupWithBacklog(forcible bool) int64 {
	s.Helper()
	for range 3 {
		s.Add().Settings.CleanForcibly = forcible
	}
	sim.Vote(s.Nodes()...)
	s.ok(s.StartAll())
	const count = 32
	for leader, i := s.leader(), 0; i < count; i++ {
		_, refusal := probe(leader, make([]byte, 128<<10))
		require.Nil(s, refusal)
	}
	s.ok(s.AwaitInSync())
	return count
}

func TestALeaderWithANearlyFullDiskHandsOverAndNoMemberLosesUnreadMessages(t *testing.T) {
	for _, forcible := range []bool{false, true} {
		t.Run(fmt.Sprint("cleanFileForciblyEnable=", forcible), func(t *testing.T) {
			simulate(t, 1, func(s *scenario) {
				count := s.startGroupWithBacklog(forcible)
				nearlyFull := s.leader()
				for _, freeBytes := range []int64{9 << 20, 4 << 20} {
					s.leaveFree(nearlyFull, freeBytes)
					time.Sleep(5 * time.Second)
				}
				require.NotEqual(s, nearlyFull, s.leader())
				for _, n := range s.Nodes() {
					require.Zero(s, s.queueOf(n, "probes").MinOffset)
				}

				// Once they are read, the new leader frees what the full member needs.
				ask[*messages.Done](s, s.leader(), &messages.CommitOffset{Group: sim.Group, Topic: "probes", Offset: count})
				require.True(s, sim.Await(time.Minute, func() bool { return ask[*messages.Runtime](s, nearlyFull, &messages.GetRuntime{}).Fault == "" }))
				require.Less(s, s.queueOf(s.leader(), "probes").MinOffset, count/2)
				require.Empty(s, whyRefused(s.leader()))
			})
		})
	}
}

func TestANewLeaderKnowsWhoLostWhatByForce(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		s.startGroupWithBacklog(true)
		for _, n := range s.Nodes() {
			s.leaveFree(n, 14<<20)
		}
		time.Sleep(10 * time.Second)
		s.leader().Kill()
		losses := ask[*messages.Runtime](s, s.leader(), &messages.GetRuntime{}).ForcedLosses
		require.Len(s, losses, 1)
		require.Equal(s, s.queueOf(s.leader(), "probes").MinOffset, losses[0].Messages)
	})
}

// No send fits the last bytes before the reserve exactly.
func TestALeaderThatSendsFillHandsOver(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		s.startGroupWithBacklog(false)
		filling := s.leader()
		s.leaveFree(filling, 6<<20)
		time.Sleep(2 * time.Second)
		for range 30 {
			_, _ = probe(filling, make([]byte, 100<<10)) // the last are refused
			time.Sleep(200 * time.Millisecond)
		}
		require.NotEmpty(s, ask[*messages.Runtime](s, filling, &messages.GetRuntime{}).Fault)
		require.NotEqual(s, filling, s.leader())
	})
}
