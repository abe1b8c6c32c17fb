package sim_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/cmd/internal/sim"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/frame"
)

// changeToVoters returns the index of an entry in a message that makes a membership with so many voters, or 0.
func changeToVoters(msg *raftpb.Message, voters int) uint64 {
	for _, entry := range msg.GetEntries() {
		change := new(raftpb.ConfChange)
		if entry.GetType() != raftpb.EntryConfChange || proto.Unmarshal(entry.Data, change) != nil {
			continue
		}
		count := 0
		for _, member := range frame.MembershipOf(change.Context).Members {
			if member.Voter {
				count++
			}
		}
		if count == voters {
			return entry.GetIndex()
		}
	}
	return 0
}

// waysToThreeVoters each set a group on its way to three voters. n0 leads it, and n2 is the last to vote.
var waysToThreeVoters = map[string]func(s *scenario) (begin func()){
	"founding": func(s *scenario) func() {
		sim.Vote(s.Add(), s.Add(), s.Add())
		return func() { s.ok(s.StartAll()) }
	},
	"from a lone broker": func(s *scenario) func() {
		lone := s.Add()
		s.ok(lone.Start())
		s.untilAcknowledged(s.Nodes())
		s.ok(lone.Stop())
		sim.Vote(lone, s.Add(), s.Add())
		return func() { s.ok(s.StartAll()) }
	},
	"adding a member": func(s *scenario) func() {
		s.ok(s.StartGroup(2))
		s.ok(s.AwaitInSync())
		added := s.Add()
		sim.Vote(s.Nodes()...)
		return func() {
			ask[*messages.Done](s, s.leader(), &messages.AddMember{Name: added.Name, Address: added.Settings.ReplicaAddress})
			s.ok(added.Start())
		}
	},
	"a replaced disk": func(s *scenario) func() {
		s.ok(s.StartGroup(3))
		s.ok(s.AwaitInSync())
		s.Nodes()[2].Wipe()
		return func() { s.ok(s.StartAll()) }
	},
}

func (s *scenario) awaitClosed(signal <-chan struct{}) {
	s.Helper()
	select {
	case <-signal:
	case <-time.After(20 * time.Second):
		s.Fatal("the change of members has not come about")
	}
}

func TestANewGroupSurvivesTheLossOfAnyMemberFromItsFirstSend(t *testing.T) {
	for _, way := range []string{"founding", "from a lone broker"} {
		for lost := range 2 {
			t.Run(way, func(t *testing.T) {
				simulate(t, 1, func(s *scenario) {
					begin := waysToThreeVoters[way](s)
					leader := s.Nodes()[0]
					s.holdBack(s.Nodes()[2])
					begin()
					if !sim.Await(3*time.Second, func() bool { return whyRefused(leader) == "" }) {
						require.Contains(s, s.replicas(leader).Problem, "n2 is catching up")
						s.Network.Heal()
						s.untilAcknowledged([]*sim.Node{leader})
					}
					s.Network.Heal()
					s.Isolate(s.Nodes()[lost])
					s.untilAcknowledged(s.others(s.Nodes()[lost]))
				})
			})
		}
	}
}

// cutOffAtThirdVote cuts n0 off as it commits the change that gives n2 its vote, before the others
// hear that it has. The channel is closed then.
func (s *scenario) cutOffAtThirdVote(learnerLacksIt bool) <-chan struct{} {
	leader, learner := s.Nodes()[0].Settings.ReplicaAddress, s.Nodes()[2].Settings.ReplicaAddress
	var toTwo, toThree uint64
	cutOff, isCutOff := make(chan struct{}), false
	s.Network.Lose(func(from, to string, msg proto.Message) bool {
		if isCutOff {
			return from == leader || to == leader
		}
		carried := raftMessage(msg)
		toTwo, toThree = max(toTwo, changeToVoters(carried, 2)), max(toThree, changeToVoters(carried, 3))
		switch {
		case toTwo == 0: // so that n2 is the last to vote
			return to == learner && len(carried.GetEntries()) > 0
		case toThree < toTwo:
			return false
		case carried.GetCommit() >= toThree:
			isCutOff = true
			close(cutOff)
			return true
		}
		return learnerLacksIt && to == learner
	})
	return cutOff
}

// n1 is left knowing of two voters, of which one is gone, and n2 takes itself for a learner.
func TestAGroupElectsALeaderThoughOnlyTheLastOneKnewOfTheThirdVote(t *testing.T) {
	for _, c := range []struct {
		way                     string
		learnerLacksIt, restart bool
	}{
		{"founding", false, false}, {"founding", true, true}, {"from a lone broker", true, false},
		{"adding a member", false, true}, {"a replaced disk", true, false},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			simulate(t, 1, func(s *scenario) {
				begin := waysToThreeVoters[c.way](s)
				cutOff, others := s.cutOffAtThirdVote(c.learnerLacksIt), s.Nodes()[1:]
				begin()
				s.awaitClosed(cutOff)
				if c.restart {
					others[0].Kill()
					others[1].Kill()
					s.ok(s.StartAll())
				}
				require.Less(s, s.untilAcknowledged(others), 6*time.Second)
				s.Network.Heal()
				s.ok(s.AwaitInSync())
			})
		})
	}
}

// n1 cannot be elected, since n2 has more of the log, and n2 must find out that it has a vote.
func TestALearnerWithTheLongestLogFindsOutThatItVotes(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		begin := waysToThreeVoters["adding a member"](s)
		leader, voter, learner := s.Nodes()[0], s.Nodes()[1], s.Nodes()[2]
		s.startLoad(sim.Mix{Pause: 100 * time.Millisecond})
		sent, isSent := make(chan struct{}), false
		s.Network.Lose(func(from, to string, msg proto.Message) bool {
			if isSent {
				return from == voter.Settings.ReplicaAddress || to == voter.Settings.ReplicaAddress
			}
			if to == voter.Settings.ReplicaAddress && changeToVoters(raftMessage(msg), 3) > 0 {
				isSent = true
				close(sent)
			}
			return false
		})
		begin()
		s.awaitClosed(sent)
		time.Sleep(300 * time.Millisecond)
		require.Greater(s, s.replicas(learner).LogEnd, s.replicas(voter).LogEnd)
		leader.Kill()
		s.Network.Heal()
		s.untilAcknowledged([]*sim.Node{learner})
		s.ok(leader.Start())
		s.requireCleanAudit(strict)
	})
}

// Of four voters one is dead, and the leader is lost as it commits that one's removal.
func TestAGroupElectsALeaderThoughOnlyTheLastOneKnewOfARemoval(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		s.ok(s.StartGroup(4))
		s.ok(s.AwaitInSync())
		leader, dead := s.leader(), s.Nodes()[3]
		dead.Kill()
		var change uint64
		isCutOff := false
		s.Network.Lose(func(from, to string, msg proto.Message) bool {
			change = max(change, changeToVoters(raftMessage(msg), 3))
			isCutOff = isCutOff || change > 0 && raftMessage(msg).GetCommit() >= change
			return isCutOff && (from == leader.Settings.ReplicaAddress || to == leader.Settings.ReplicaAddress)
		})
		ask[*messages.Done](s, leader, &messages.RemoveMember{Name: dead.Name})
		s.untilAcknowledged(s.others(leader))
	})
}

func TestAGroupSaysWhenItCannotSurviveTheLossOfAMember(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		begin := waysToThreeVoters["adding a member"](s)
		leader := s.leader()
		requireRisk := func(risk string) {
			s.Helper()
			require.True(s, sim.Await(5*time.Second, func() bool { return s.replicas(leader).Risk == risk }), s.replicas(leader).Risk)
			time.Sleep(1100 * time.Millisecond)
			require.Contains(s, s.log.String(), risk)
		}
		requireRisk("it has only 2 voters")
		s.holdBack(s.Nodes()[2])
		begin()
		requireRisk("n2 is catching up")
		s.Network.Heal()
		requireRisk("")
		require.Contains(s, s.log.String(), "the voting group would survive the loss of a member again")
		s.Nodes()[1].Kill()
		requireRisk("n1 is out of touch")
	})
}

func TestOnlyAMemberOfANewGroupIsReadyWhileItWaitsForTheOthers(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		first, second, last := s.Add(), s.Add(), s.Add()
		sim.Vote(first, second, last)
		requireAwaits := func(n *sim.Node, want bool, why string) {
			s.Helper()
			time.Sleep(4 * time.Second)
			require.Equal(s, want, s.replicas(n).AwaitsMembers, why)
		}
		s.Network.CutFromNameServer(first)
		s.ok(first.Start())
		requireAwaits(first, false, "no name server answers")
		s.Network.Heal()
		requireAwaits(first, true, "it is alone")
		second.Settings.Name = "broker-b"
		s.ok(second.Start())
		requireAwaits(first, false, "another answers under a wrong name")
		second.Kill()
		second.Settings.Name = first.Settings.Name
		s.ok(second.Start())
		requireAwaits(second, true, "one is missing")
		s.ok(last.Start())
		requireAwaits(first, false, "the group works")

		last.Wipe()
		s.Isolate(last)
		s.ok(last.Start())
		requireAwaits(last, false, "it has a new disk, and cannot reach its group")
		for _, n := range s.Nodes() {
			n.Kill()
		}
		s.ok(first.Start())
		requireAwaits(first, false, "its group has formed")
	})
}
