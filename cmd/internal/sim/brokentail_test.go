package sim_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/sim"
	"github.com/troupemq/troupe/messages"
)

func without(bodies []string, number int) []string {
	return slices.Delete(slices.Clone(bodies), number, number+1)
}

func TestABitInTheTailOfTheOnlyVoterCostsAtMostOneMessage(t *testing.T) {
	for name, c := range map[string]struct {
		number int
		harm   string
		lost   bool
	}{
		"a message":        {3, "a bit in a message", true},
		"the last message": {tailSize - 1, "a bit in a message", true},
		"a header":         {3, "a bit in an entry's header", false},
		"the last header":  {tailSize - 1, "a bit in an entry's header", false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			simulate(t, 1, func(s *scenario) {
				s.ok(s.StartGroup(1))
				s.makeProbes()
				voter := s.leader()
				kept := s.sendTail(voter)
				s.forgetLastSync(voter)
				s.damageTail(voter, c.number, tailHarms[c.harm])
				if c.lost {
					kept = without(kept, c.number)
				}
				s.ok(voter.Start())
				s.requireNewOffset(voter)
				s.requireEverywhere(append(kept, "next"))
				voter.Kill()
				s.ok(voter.Start())
				s.requireEverywhere(append(kept, "next"))
			})
		})
	}
}

func TestTwoVotersWithDamagedTailsLoseOnlyWhatBothHaveLost(t *testing.T) {
	const inLeader = 7
	for name, inFollower := range map[string]int{"different records": 2, "the same record": inLeader} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			simulate(t, 1, func(s *scenario) {
				leader, follower, _, kept := s.laggingGroup((*sim.Node).Kill)
				s.damageTail(leader, inLeader, tailHarms["a bit in a message"])
				s.damageTail(follower, inFollower, tailHarms["a bit in a message"])
				if inFollower == inLeader {
					kept = without(kept, inLeader)
				}
				s.ok(s.StartAll())
				s.requireEverywhere(kept)
				require.Equal(s, inFollower == inLeader, s.reported() > 0)
			})
		})
	}
}

func TestAVoterWaitsForNoRepairOfATailThatWasReplaced(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		s.ok(s.StartGroup(3))
		s.makeProbes()
		deposed := s.leader()
		s.Isolate(deposed)
		_, refusal := probe(deposed, []byte(tailBody(0)))
		require.NotNil(s, refusal)
		deposed.Kill()
		s.Network.Heal()
		time.Sleep(5 * time.Second)
		successor := s.leader()
		ask[*messages.Done](s, successor, &messages.PutTopic{Topic: &messages.Topic{Name: "more", ReadQueues: 1, WriteQueues: 1}})
		successor.Kill()
		time.Sleep(3 * time.Second)

		s.damageTail(deposed, 0, tailHarms["a bit in a message"])
		s.ok(deposed.Start())
		s.untilAcknowledged(s.others(successor))
		s.requireEverywhere([]string{"probe"})
		require.Zero(s, s.reported())
	})
}
