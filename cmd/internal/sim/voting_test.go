package sim_test

import (
	"bytes"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/audit"
	"github.com/troupemq/troupe/cmd/internal/sim"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

var strict = audit.Allowance{}

// The bubble's time is simulated, so the bounds below are those of the protocol, not of the machine.
func TestAnotherMemberTakesOver(t *testing.T) {
	for name, c := range map[string]struct {
		within time.Duration
		fault  func(s *scenario, leader *sim.Node)
	}{
		"killed":  {500 * time.Millisecond, func(_ *scenario, leader *sim.Node) { leader.Kill() }},
		"cut off": {3 * time.Second, func(s *scenario, leader *sim.Node) { s.Isolate(leader) }},
		"deaf": {3 * time.Second, func(s *scenario, leader *sim.Node) {
			for _, other := range s.others(leader) {
				s.Network.Cut(other, leader)
			}
		}},
		"mute": {3 * time.Second, func(s *scenario, leader *sim.Node) {
			for _, other := range s.others(leader) {
				s.Network.Cut(leader, other)
			}
		}},
		"disk fails": {3 * time.Second, func(_ *scenario, leader *sim.Node) {
			leader.Disk.SetHook(func(op memfs.Op, _ string) error {
				if op == memfs.Sync {
					return syscall.EIO
				}
				return nil
			})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(s *scenario) {
				s.group(3)
				old := s.leader()
				c.fault(s, old)
				require.LessOrEqual(s, s.untilAcknowledged(s.others(old)), c.within)
				_, refusal := probe(old, []byte("late"))
				require.NotNil(s, refusal, "the deposed leader acknowledged a send")
				s.requireSendsFlow()
				old.Disk.SetHook(nil)
				s.Network.Heal()
				s.ok(s.StartAll())
				require.Equal(s, 3, s.requireCleanAudit(strict).Replicas)
			})
		})
	}
}

func TestALeaderWhoseDiskStallsGivesWay(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		s.group(3)
		old, until := s.leader(), time.Now().Add(10*time.Second)
		old.Disk.SetHook(func(op memfs.Op, path string) error {
			if op == memfs.Sync && strings.Contains(path, "commitlog") {
				time.Sleep(time.Until(until))
			}
			return nil
		})
		require.Less(s, s.untilAcknowledged(s.others(old)), 6*time.Second)
		s.requireCleanAudit(strict)
	})
}

func TestAMemberReportsAsAppliedOnlyWhatConsumersCanRead(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		s.ok(s.StartGroup(3))
		s.ok(s.AwaitInSync())
		follower := s.others(s.leader())[0]
		before, resume := s.replicas(follower).LogApplied, pauseActor[*local.CatalogChanged](follower, "broker")
		defer resume()
		require.Empty(s, whyRefused(s.leader())) // which makes the topic
		time.Sleep(100 * time.Millisecond)
		require.Equal(s, before, s.replicas(follower).LogApplied)
		resume()
		s.ok(s.AwaitInSync())
		require.EqualValues(s, 1, ask[*messages.QueueState](s, follower, &messages.GetQueue{Topic: "probes"}).MaxOffset)
	})
}

func TestAGroupSurvivesThePowerLossOfAll(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		s.group(3)
		for range 3 {
			for _, n := range s.Nodes() {
				n.LosePower()
			}
			s.ok(s.StartAll())
			s.requireSendsFlow()
			time.Sleep(time.Second)
		}
		s.requireCleanAudit(strict)
	})
}

func TestAMinorityAcknowledgesNothing(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		s.group(5)
		others := s.others(s.leader())
		others[0].Kill()
		others[1].Kill()
		s.requireSendsFlow()
		others[2].Kill()
		time.Sleep(10 * time.Millisecond)
		since := time.Now()
		time.Sleep(5 * time.Second)
		require.Zero(s, s.load.History.Count(audit.Acknowledged, since))
		s.ok(s.StartAll())
		s.requireSendsFlow()
		s.requireCleanAudit(strict)
	})
}

func TestARollingRestartLeavesNoSendUncertain(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		s.group(3)
		s.Network.Degrade(0, 2*time.Millisecond)
		for range 4 {
			leader := s.leader()
			s.ok(leader.Stop())
			require.Less(s, s.untilAcknowledged(s.others(leader)), 100*time.Millisecond)
			s.ok(leader.Start())
			time.Sleep(time.Second)
		}
		require.Zero(s, s.requireCleanAudit(strict).Uncertain)
	})
}

func TestAMemberCrashesAtEachStepOfTruncating(t *testing.T) {
	for step, reached := int32(1), true; reached; step++ {
		simulate(t, uint64(step), func(s *scenario) {
			s.group(3)
			old := s.leader()
			s.Isolate(old)
			go probe(old, bytes.Repeat([]byte("x"), 300<<10)) //nolint:errcheck // it cannot be acknowledged, and takes a new segment
			s.untilAcknowledged(s.others(old))
			time.Sleep(time.Second)

			// The new term is saved first, and the truncation ends with its sync.
			var steps atomic.Int32
			var truncated, finished atomic.Bool
			old.Disk.SetHook(func(op memfs.Op, path string) error {
				if !op.Changes() || finished.Load() || !strings.Contains(path, "commitlog") && !strings.Contains(path, "state") {
					return nil
				}
				if steps.Add(1) >= step {
					return syscall.EIO
				}
				finished.Store(truncated.Swap(op == memfs.Truncate))
				return nil
			})
			s.Network.Heal()
			require.True(s, sim.Await(10*time.Second, func() bool { return steps.Load() >= step || finished.Load() }))
			reached = !finished.Load()
			old.LosePower()
			s.ok(old.Start())
			s.requireCleanAudit(strict)
		})
	}
}

// expire has retention delete all but the last moments.
func (s *scenario) expire() {
	s.Helper()
	for _, n := range s.Nodes() {
		n.PassTime(73 * time.Hour)
	}
	require.True(s, sim.Await(20*time.Second, func() bool { return ask[*messages.Replicas](s, s.leader(), &messages.GetReplicas{}).LogStart > 0 }))
}

func TestMembersCatchUpAfterRetention(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		s.ok(s.StartGroup(3))
		s.startLoad(sim.Mix{BodyBytes: 2000})
		absent := s.others(s.leader())[0]
		absent.Kill()
		time.Sleep(3 * time.Second)
		s.expire()

		added := s.Add()
		added.PassTime(73 * time.Hour)
		sim.Vote(s.Nodes()...)
		s.ok(s.StartAll())
		require.True(s, sim.Await(10*time.Second, func() bool { return strings.Contains(s.log.String(), "troupe cluster add broker-a n3-n3:40911") }))
		ask[*messages.Done](s, s.leader(), &messages.AddMember{Name: added.Name, Address: added.Settings.ReplicaAddress})
		for _, next := range []*sim.Node{added, absent} {
			require.True(s, sim.Await(20*time.Second, func() bool {
				_, refusal := sim.Ask[*messages.Done](s.leader(), &messages.TransferLeader{Name: next.Name})
				return refusal == nil
			}))
			require.Equal(s, next, s.leader())
			s.requireSendsFlow()
		}
		require.Equal(s, 4, s.requireCleanAudit(audit.Allowance{Expired: true}).Replicas)
		for _, n := range s.Nodes() {
			require.Positive(s, ask[*messages.Replicas](s, n, &messages.GetReplicas{}).LogStart, n.Name)
		}
	})
}

func TestAMemberThatLostItsDiskOrStateIsReplaced(t *testing.T) {
	for name, lose := range map[string]func(*sim.Node) error{
		"disk":  func(n *sim.Node) error { n.Wipe(); return nil },
		"state": func(n *sim.Node) error { n.Kill(); return n.Disk.RemoveAll(sim.DataDir + "/state") },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(s *scenario) {
				s.group(3)
				for _, n := range s.Nodes() {
					s.ok(lose(n))
					s.ok(n.Start())
					require.True(s, sim.Await(20*time.Second, func() bool {
						state, _ := sim.Ask[*messages.Replicas](n, &messages.GetReplicas{})
						return state.GetSelf().GetRole() == messages.Replica_FOLLOWER
					}))
					s.requireSendsFlow()
				}
				s.requireCleanAudit(strict)
			})
		})
	}
}

func TestWipedMembersDoNotFoundAnotherGroup(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		s.group(3)
		s.Nodes()[2].Kill()
		s.Nodes()[0].Wipe()
		s.Nodes()[1].Wipe()
		s.ok(s.Nodes()[0].Start())
		s.ok(s.Nodes()[1].Start())
		require.Nil(s, s.Leader())
		s.ok(s.Nodes()[2].Start())
		require.Nil(s, s.Leader(), "one of three is no majority")
	})
}

func TestALoneBrokerGrowsIntoAGroup(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		s.Add()
		lone := s.Add()
		s.ok(lone.Start())
		s.startLoad(sim.Mix{})
		s.ok(lone.Stop())
		s.Add()
		sim.Vote(s.Nodes()...)
		s.ok(s.StartAll())
		s.requireSendsFlow()
		time.Sleep(time.Second)
		lone.Kill()
		s.requireSendsFlow()
		require.Equal(s, 2, s.requireCleanAudit(strict).Replicas)
	})
}

func TestMembersAreRemovedOnline(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		s.group(3)
		old := s.leader()
		down := s.others(old)[0]
		down.Kill()
		time.Sleep(4 * time.Second)
		_, refusal := sim.Ask[*messages.Done](old, &messages.RemoveMember{Name: s.others(old)[1].Name})
		require.Contains(s, refusal.GetText(), "no majority")
		s.ok(down.Start())
		time.Sleep(time.Second)

		_, refusal = sim.Ask[*messages.Done](old, &messages.RemoveMember{Name: old.Name})
		require.Equal(s, messages.Error_UNAVAILABLE, refusal.GetCode())
		ask[*messages.Done](s, s.leader(), &messages.RemoveMember{Name: old.Name})
		require.Len(s, ask[*messages.Replicas](s, s.leader(), &messages.GetReplicas{}).Others, 1)
		require.True(s, sim.Await(10*time.Second, func() bool {
			route, _ := s.Route(sim.Topic)
			return len(route.Brokers[0].Addresses) == 2
		}), "the removed member is still in the routes")
		old.Kill()
		s.requireSendsFlow()
		s.requireCleanAudit(strict)
	})
}

func TestAnEntryLargerThanTheLinksLimitIsReplicated(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		s.group(3)
		sent, refusal := probe(s.leader(), make([]byte, 9<<20))
		require.Nil(s, refusal)
		s.requireCleanAudit(strict)
		for _, n := range s.Nodes() {
			require.Greater(s, len(ask[*messages.Found](s, n, &messages.GetMessage{LogOffset: sent.LogOffsets[0]}).Records), 9<<20)
		}
	})
}
