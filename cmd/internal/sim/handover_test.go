package sim_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/cmd/internal/sim"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

// idleGroup starts a voting group of three with no load, and returns its leader and the others.
func (s *scenario) idleGroup() (leader *sim.Node, followers []*sim.Node) {
	s.Helper()
	s.ok(s.StartGroup(3))
	s.ok(s.AwaitInSync())
	s.untilAcknowledged(s.Nodes())
	time.Sleep(time.Second)
	return s.leader(), s.others(s.leader())
}

func (s *scenario) awaitLeader(want *sim.Node, within time.Duration) {
	s.Helper()
	require.True(s, sim.Await(within, func() bool { return s.role(want) == messages.Replica_LEADER }), "%s does not lead", want.Name)
}

// requireLeadStays requires that there is no election while something happens.
func (s *scenario) requireLeadStays(during func()) {
	s.Helper()
	leader := s.leader()
	term := s.replicas(leader).Term
	during()
	require.Equal(s, leader.Name, s.leader().Name)
	require.Equal(s, term, s.replicas(leader).Term)
}

// raftMessage returns what a message carries for Raft, or nil.
func raftMessage(msg proto.Message) *raftpb.Message {
	envelope, ok := msg.(*messages.Raft)
	carried := new(raftpb.Message)
	if !ok || proto.Unmarshal(envelope.Part, carried) != nil {
		return nil
	}
	return carried
}

// holdBack keeps a member from copying the log.
func (s *scenario) holdBack(n *sim.Node) {
	s.Network.Lose(func(_, to string, msg proto.Message) bool {
		return to == n.Settings.ReplicaAddress && len(raftMessage(msg).GetEntries()) > 0
	})
}

func refusedTransfer(through, to *sim.Node) *messages.Error {
	_, refusal := sim.Ask[*messages.Done](through, &messages.TransferLeader{Name: to.Name})
	return refusal
}

func TestAMemberThatIsBeingStoppedIsNotChosenToLead(t *testing.T) {
	for retiring := range 2 {
		simulate(t, 1, func(s *scenario) {
			leader, followers := s.idleGroup()
			stays := followers[1-retiring]
			require.Nil(s, followers[retiring].Retire())
			time.Sleep(time.Millisecond) // far less than a heartbeat
			require.Contains(s, refusedTransfer(leader, followers[retiring]).GetText(), "it is being stopped")

			require.Nil(s, leader.Retire())
			require.Equal(s, messages.Replica_LEADER, s.role(stays), "it was answered before another led")
			s.untilAcknowledged([]*sim.Node{stays})
			s.requireLeadStays(func() {
				require.Contains(s, stays.Retire().GetText(), "no other voter can lead")
				time.Sleep(6 * time.Second)
			})

			s.ok(leader.Stop())
			s.ok(leader.Start())
			s.awaitLeader(leader, time.Second)
		})
	}
}

func TestAMemberThatIsBeingStoppedHandsOverIfItIsElected(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		leader, followers := s.idleGroup()
		retiring, behind := followers[0], followers[1]
		require.Nil(s, retiring.Retire())
		failed := false
		retiring.Disk.SetHook(func(op memfs.Op, path string) error { // so that it opens its store again
			if op != memfs.Sync || !strings.Contains(path, "commitlog") || failed {
				return nil
			}
			failed = true
			return messages.Errorf(messages.Error_INTERNAL, "the disk has failed")
		})
		s.Isolate(behind)
		s.untilAcknowledged([]*sim.Node{leader})
		s.untilAcknowledged([]*sim.Node{leader})
		leader.Kill()
		s.Network.Heal()
		s.awaitLeader(behind, 5*time.Second)
		require.Contains(s, s.log.String(), "hands its leadership over\" node="+retiring.Name)
	})
}

func TestAHandOverGoesToAMemberThatCanServe(t *testing.T) {
	for name, spoil := range map[string]func(s *scenario, n *sim.Node){
		"unheard":     func(s *scenario, n *sim.Node) { s.Network.CutFromNameServer(n); time.Sleep(3 * time.Second) },
		"just killed": func(_ *scenario, n *sim.Node) { n.Kill() },
	} {
		for spoilt := range 2 {
			t.Run(name, func(t *testing.T) {
				simulate(t, 1, func(s *scenario) {
					leader, followers := s.idleGroup()
					spoil(s, followers[spoilt])
					began := time.Now()
					require.Nil(s, leader.Retire())
					require.Equal(s, messages.Replica_LEADER, s.role(followers[1-spoilt]))
					require.Less(s, time.Since(began), 500*time.Millisecond)
				})
			})
		}
	}
}

func TestAHandOverWaitsForSendsOnSlowDisks(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		leader, followers := s.idleGroup()
		until := time.Now().Add(2 * time.Second)
		for _, n := range followers {
			n.Disk.SetHook(func(op memfs.Op, path string) error {
				if op == memfs.Sync && strings.Contains(path, "commitlog") {
					time.Sleep(time.Until(until))
				}
				return nil
			})
		}
		refused := make(chan string, 1)
		go func() { refused <- whyRefused(leader) }()
		time.Sleep(10 * time.Millisecond)
		require.Nil(s, leader.Retire())
		require.Empty(s, <-refused)
	})
}

func TestARollingRestartInAnyOrderLeavesNoSendUncertain(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		s.group(3)
		s.Network.Degrade(0, 2*time.Millisecond)
		for _, i := range []int{0, 1, 2, 2, 1, 0, 2, 0, 1} {
			n := s.Nodes()[i]
			require.Nil(s, n.Retire())
			require.Less(s, s.untilAcknowledged(s.others(n)), 100*time.Millisecond)
			s.ok(n.Stop())
			s.ok(n.Start())
			require.True(s, sim.Await(5*time.Second, func() bool { // the next goes as soon as this one is ready
				report, refusal := sim.Ask[*messages.Replicas](n, &messages.GetReplicas{})
				return refusal == nil && !report.CatchingUp && !report.NeverListed
			}))
		}
		require.Zero(s, s.requireCleanAudit(strict).Uncertain)
	})
}

func TestARestartedMemberSaysThatItIsCatchingUp(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		leader, followers := s.idleGroup()
		late := followers[0]
		late.Kill()
		s.untilAcknowledged([]*sim.Node{leader})
		s.holdBack(late)
		s.ok(late.Start())
		time.Sleep(time.Second)
		require.True(s, s.replicas(late).CatchingUp)
		s.Network.Heal()
		require.True(s, sim.Await(time.Second, func() bool { return !s.replicas(late).CatchingUp }))
	})
}

func TestALeaderThatNoNameServerHearsYieldsToAMemberThatOneDoes(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		leader, followers := s.idleGroup()
		heard := followers[1]
		s.Network.CutFromNameServer(leader)
		s.Network.CutFromNameServer(followers[0])
		s.awaitLeader(heard, 8*time.Second)
		require.True(s, sim.Await(time.Second, func() bool {
			route, _ := s.Route("probes")
			return route.Brokers[0].Addresses[0] == heard.Settings.Address()
		}))
		require.Contains(s, refusedTransfer(heard, leader).GetText(), "no name server hears it")
		s.requireLeadStays(func() {
			time.Sleep(6 * time.Second)
			s.Network.Heal()
			time.Sleep(6 * time.Second)
		})
	})
}

func TestTheLeadStaysWhileNameServersComeAndGo(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		leader, followers := s.idleGroup()
		s.requireLeadStays(func() {
			for _, downFor := range []time.Duration{0, 1500 * time.Millisecond, 7 * time.Second} {
				s.RestartNameServer(downFor)
				time.Sleep(1300 * time.Millisecond)
			}
			s.Network.CutFromNameServer(leader) // the others find out later
			time.Sleep(3 * time.Second)
			s.Network.CutFromNameServer(followers[0])
			s.Network.CutFromNameServer(followers[1])
			time.Sleep(7 * time.Second)
		})
	})
}

func TestMembersThatSayNothingOfTheirStandingLeadOnlyWhenAsked(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		leader, followers := s.idleGroup()
		s.Network.Lose(func(from, _ string, msg proto.Message) bool {
			if envelope, ok := msg.(*messages.Raft); ok && from != leader.Settings.ReplicaAddress {
				envelope.Standing = nil // as in release 1
			}
			return false
		})
		s.Network.CutFromNameServer(leader)
		s.requireLeadStays(func() { time.Sleep(9 * time.Second) })
		require.Nil(s, refusedTransfer(leader, followers[0]))
		s.awaitLeader(followers[0], time.Second)
	})
}

func TestAFollowerPassesAnOperatorsRequestsToItsLeader(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		leader, followers := s.idleGroup()
		report := func() *messages.Replicas {
			return ask[*messages.Replicas](s, followers[0], &messages.GetReplicas{OfLeader: true})
		}
		require.Equal(s, leader.Name, report().Self.Name)
		ask[*messages.Done](s, followers[0], &messages.AddMember{Name: "n9", Address: "n9:40911"})
		require.Len(s, report().Others, 3)
		ask[*messages.Done](s, followers[0], &messages.RemoveMember{Name: "n9"})
		require.Len(s, report().Others, 2)
		require.Nil(s, refusedTransfer(followers[0], followers[1]))
		require.Equal(s, followers[1].Name, s.leader().Name)
	})
}
