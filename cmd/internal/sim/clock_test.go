package sim_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/sim"
	"github.com/troupemq/troupe/messages"
)

func eachJump(t *testing.T, test func(s *scenario, jump time.Duration)) {
	for name, jump := range map[string]time.Duration{"ahead": 48 * time.Hour, "back": -48 * time.Hour} {
		t.Run(name, func(t *testing.T) { simulate(t, 1, func(s *scenario) { test(s, jump) }) })
	}
}

func (s *scenario) setClocks(by time.Duration) {
	for _, n := range s.Nodes() {
		n.SetClock(by)
	}
}

func TestAClockJumpOfTheWholeGroupMovesNoLeaderLeaseOrRoute(t *testing.T) {
	eachJump(t, func(s *scenario, jump time.Duration) {
		s.ok(s.StartGroup(3))
		s.ok(s.AwaitInSync())
		s.startLoad(sim.Mix{Pause: 200 * time.Millisecond})
		leader := s.leader()
		term := ask[*messages.Replicas](s, leader, &messages.GetReplicas{}).Term
		locks := func(client string) bool {
			lock := &messages.LockQueues{Group: sim.Group, ClientId: client, LeaseMs: 10_000, Queues: []*messages.QueueName{{Topic: sim.Topic}}}
			return len(ask[*messages.Locked](s, leader, lock).Queues) > 0
		}
		require.True(s, locks("first"))
		s.setClocks(jump)
		time.Sleep(9 * time.Second)
		require.False(s, locks("second"), "the lease has ended early")
		time.Sleep(2 * time.Second)
		require.True(s, locks("second"), "the lease has not ended")

		require.Equal(s, term, ask[*messages.Replicas](s, s.leader(), &messages.GetReplicas{}).Term)
		route, _ := s.Route(sim.Topic)
		require.Len(s, route.GetBrokers()[0].Addresses, 3)
		s.requireSendsFlow()
		s.setClocks(max(0, -jump)) // for the timers from before the jump
		s.requireCleanAudit(strict)
	})
}

func TestSearchByTimeWorksAcrossAClockJump(t *testing.T) {
	eachJump(t, func(s *scenario, jump time.Duration) {
		n := s.loneBroker(false, sim.Mix{})
		for _, by := range []time.Duration{jump, -jump} {
			n.SetClock(by)
			time.Sleep(time.Second)
		}
		s.load.Stop()
		n.SetClock(49 * time.Hour)
		s.requireCleanAudit(strict)
		var latestMS int64
		for _, m := range s.contents(n).Messages {
			if m.Queue != 0 || m.StoreTimeMS == latestMS {
				continue
			}
			require.Greater(s, m.StoreTimeMS, latestMS, "store times have gone back")
			latestMS = m.StoreTimeMS
			require.Equal(s, m.Offset, ask[*messages.Offset](s, n, &messages.SearchOffset{Topic: sim.Topic, TimeMs: latestMS}).Offset)
		}
		require.Positive(s, latestMS)
	})
}

const month = 30 * 24 * time.Hour

// startQuietGroup starts three members, with a message in "probes" and a timer for "later" that is due in a day.
func (s *scenario) startQuietGroup() {
	s.Helper()
	s.ok(s.StartGroup(3))
	s.sendTo(s.leader(), "probes", 1, messages.PropertyTags, "first")
	s.sendTo(s.leader(), "later", 1, messages.PropertyDelaySeconds, fmt.Sprint(24*3600))
	time.Sleep(time.Second)
}

func (s *scenario) queueOf(n *sim.Node, topic string) *messages.QueueState {
	s.Helper()
	return ask[*messages.QueueState](s, n, &messages.GetQueue{Topic: topic, WithTimes: true})
}

// requireTrueTime requires that a leader stamps a message with the stage's time, and has fired and deleted nothing.
func (s *scenario) requireTrueTime(leader *sim.Node) {
	s.Helper()
	s.sendTo(leader, "probes", 1, messages.PropertyTags, "next")
	probes := s.queueOf(leader, "probes")
	require.WithinDuration(s, time.Now(), time.UnixMilli(probes.LastTimeMs), time.Second)
	require.Zero(s, probes.MinOffset)
	require.Zero(s, s.queueOf(leader, "later").MaxOffset, "the timer has fired")
}

func (s *scenario) clockProblemOf(n *sim.Node) string {
	s.Helper()
	return ask[*messages.Replicas](s, n, &messages.GetReplicas{}).ClockProblem
}

func TestALeaderWhoseClockJumpsYieldsAndStampsNothingByIt(t *testing.T) {
	eachJump(t, func(s *scenario, jump time.Duration) {
		s.startQuietGroup()
		wrong := s.leader()
		wrong.SetClock(jump)
		s.requireTrueTime(wrong)
		time.Sleep(3 * time.Second)
		require.NotEqual(s, wrong, s.leader())
		require.Regexp(s, `its clock is 48h0m0s (ahead of|behind) the majority's`, s.clockProblemOf(wrong))
		require.Empty(s, s.clockProblemOf(s.leader()))
		s.requireTrueTime(s.leader())

		wrong.SetClock(-jump + 29*time.Second)
		ask[*messages.Done](s, s.leader(), &messages.TransferLeader{Name: wrong.Name})
		time.Sleep(10 * time.Second)
		require.Equal(s, wrong, s.leader())
		require.Empty(s, s.clockProblemOf(wrong))
	})
}

func TestAMemberThatIsElectedWithAWrongClockFiresNoTimer(t *testing.T) {
	for name, elect := range map[string]func(s *scenario, wrong *sim.Node){
		"by a transfer": func(s *scenario, wrong *sim.Node) {
			ask[*messages.Done](s, s.leader(), &messages.TransferLeader{Name: wrong.Name})
		},
		"after all have stopped": func(s *scenario, wrong *sim.Node) {
			ask[*messages.Done](s, s.leader(), &messages.TransferLeader{Name: wrong.Name})
			require.Equal(s, wrong, s.leader())
			others := s.others(wrong)
			for _, n := range others {
				n.Kill()
			}
			_, _ = probe(wrong, []byte("makes its log the longest, so that no other of two is elected"))
			wrong.Kill()
			s.ok(wrong.Start())
			s.ok(others[0].Start())
			require.True(s, sim.Await(10*time.Second, func() bool {
				return ask[*messages.Replicas](s, wrong, &messages.GetReplicas{}).Self.Role == messages.Replica_LEADER
			}))
			time.Sleep(300 * time.Millisecond)
			s.ok(others[1].Start())
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(s *scenario) {
				s.startQuietGroup()
				wrong := s.others(s.leader())[0]
				wrong.SetClock(month)
				elect(s, wrong)
				time.Sleep(5 * time.Second)
				require.NotEqual(s, wrong, s.leader())
				s.requireTrueTime(s.leader())
			})
		})
	}
}

func TestWithNoBetterPlacedMemberALeaderStaysAndSaysSo(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		s.startQuietGroup()
		leader := s.leader()
		down, other := s.others(leader)[0], s.others(leader)[1]
		down.Kill()
		leader.SetClock(month)
		other.SetClock(-month)
		time.Sleep(10 * time.Second)
		require.Equal(s, leader, s.leader())
		require.Contains(s, s.clockProblemOf(leader), "720h0m0s ahead of the majority's")
		require.Regexp(s, "level=WARN.*clock differs.*leads=true", s.log.String())
		s.requireTrueTime(leader)

		// After a restart, two members cannot tell which of them is right.
		leader.Kill()
		other.Kill()
		s.ok(leader.Start())
		s.ok(other.Start())
		leader = s.leader()
		time.Sleep(10 * time.Second)
		require.Equal(s, leader, s.leader())
		require.Contains(s, s.clockProblemOf(leader), "no majority agrees on the time")
		require.Zero(s, s.queueOf(leader, "probes").MinOffset)
	})
}

func TestEveryMemberKnowsAMessagesAgeAfterAJumpOfAllClocks(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		s.startQuietGroup()
		s.setClocks(month)
		time.Sleep(time.Second)
		for _, n := range s.Nodes() {
			n.PassTime(71 * time.Hour)
		}
		s.sendTo(s.leader(), "probes", 1, messages.PropertyTags, "second")

		fresh := s.others(s.leader())[0]
		fresh.Wipe()
		s.ok(fresh.Start())
		require.True(s, sim.Await(20*time.Second, func() bool {
			_, refusal := sim.Ask[*messages.Done](s.leader(), &messages.TransferLeader{Name: fresh.Name})
			return refusal == nil
		}))
		ask[*messages.Done](s, s.leader(), &messages.PutTopic{Topic: &messages.Topic{Name: "probes", ReadQueues: 1, WriteQueues: 1,
			Perm: messages.PermRead, Attributes: map[string]string{messages.RetentionAttribute: "72h"}}})
		require.Equal(s, fresh, s.leader())
		require.Zero(s, s.queueOf(fresh, "probes").MinOffset)
		for _, n := range s.Nodes() {
			n.PassTime(2 * time.Hour)
		}
		require.EqualValues(s, 1, s.queueOf(fresh, "probes").MinOffset)
	})
}
