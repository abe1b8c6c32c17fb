package sim_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/sim"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/vfs"
)

const (
	logDir = sim.DataDir + "/commitlog/"
	// The stock fills three segments. The victim is in the second.
	stockSize, victim = 30, 15
	lossReport        = "the messages there are lost"
)

func item(number int) []byte {
	return append(fmt.Appendf(nil, "item-%04d", number), make([]byte, 20<<10)...)
}

// fill sends numbered messages to one queue, and waits until every running broker has a checkpoint past them.
func (s *scenario) fill(bodies ...[]byte) {
	leader := s.leader()
	ask[*messages.Done](s, leader, &messages.PutTopic{Topic: &messages.Topic{Name: "probes", ReadQueues: 1, WriteQueues: 1, Perm: messages.PermRead | messages.PermWrite}})
	for number := len(bodies); number < stockSize; number++ {
		bodies = append(bodies, item(number))
	}
	for _, body := range bodies {
		_, refusal := probe(leader, body)
		require.Nil(s, refusal)
	}
	s.ok(s.AwaitInSync())
	time.Sleep(6 * time.Second)
}

// find gives the segment that has a message of the stock, and where in it.
func (s *scenario) find(n *sim.Node, number int) (path string, at int64) {
	files, err := n.Disk.List(logDir)
	s.ok(err)
	for _, file := range files {
		data, err := vfs.ReadFile(n.Disk, logDir+file.Name)
		s.ok(err)
		if i := bytes.Index(data, item(number)[:9]); i >= 0 {
			return logDir + file.Name, int64(i)
		}
	}
	require.FailNow(s, "the message is in no segment")
	return "", 0
}

func (s *scenario) corrupt(n *sim.Node, number int) {
	path, at := s.find(n, number)
	file, err := n.Disk.Open(path, false)
	s.ok(err)
	_, err = file.WriteAt([]byte("scratch"), at)
	s.ok(err)
	s.ok(file.Sync())
	s.ok(file.Close())
}

// restartCorrupted has recovery meet damage.
func (s *scenario) restartCorrupted(n *sim.Node) {
	n.Kill()
	s.corrupt(n, victim)
	s.ok(n.Disk.RemoveAll(sim.DataDir + "/checkpoint"))
	s.ok(n.Start())
}

func pullProbe(n *sim.Node, offset int64) (*messages.Pulled, *messages.Error) {
	return sim.Ask[*messages.Pulled](n, &messages.Pull{Group: "auditors", Topic: "probes", Offset: offset, MaxMessages: 1,
		Subscription: &messages.Subscription{Topic: "probes", Expression: "*"}})
}

// lacks reads the stock as a consumer does, who tries again when refused, and returns the numbers that are passed over.
func (s *scenario) lacks(n *sim.Node) (numbers []int) {
	s.Helper()
	for number := range stockSize {
		var pulled *messages.Pulled
		require.True(s, sim.Await(30*time.Second, func() bool {
			pulled, _ = pullProbe(n, int64(number))
			return pulled.GetNextOffset() > int64(number)
		}), "%s does not get past message %d", n.Name, number)
		if !bytes.Contains(pulled.Records, item(number)) {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

// reported counts the brokers that have logged a loss.
func (s *scenario) reported() (count int) {
	require.NotContains(s, s.log.String(), "panicked")
	for _, n := range s.Nodes() {
		for line := range strings.Lines(s.log.String()) {
			if strings.Contains(line, lossReport) && strings.Contains(line, "node="+n.Name) {
				count++
				break
			}
		}
	}
	return count
}

func (s *scenario) filledGroup() (leader, follower, other *sim.Node) {
	s.ok(s.StartGroup(3))
	s.ok(s.AwaitInSync())
	s.fill()
	leader = s.leader()
	return leader, s.others(leader)[0], s.others(leader)[1]
}

func (s *scenario) filledPair(bodies ...[]byte) (master, slave *sim.Node) {
	master, slave = s.pair(false)
	s.ok(slave.Start())
	s.fill(bodies...)
	return master, slave
}

func TestADamagedRecordIsRefusedUntilAPeerHasRepairedIt(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		leader, follower, _ := s.filledGroup()
		s.Isolate(follower)
		s.corrupt(follower, victim)
		s.corrupt(leader, victim)
		for _, wait := range []time.Duration{0, 20 * time.Second} { // a voter outlasts a master's patience
			time.Sleep(wait)
			_, refusal := pullProbe(follower, victim)
			require.Equal(s, messages.Error_UNAVAILABLE, refusal.GetCode())
		}
		s.Network.Heal()
		require.Empty(s, s.lacks(follower))
		require.Empty(s, s.lacks(leader))
		s.find(follower, victim)
		require.Zero(s, s.reported())
	})
}

func TestAVoterWhoseRecoveryMetDamageTakesNoPartUntilItIsRepaired(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		leader, follower, other := s.filledGroup()
		leader.Kill()
		s.corrupt(other, victim)
		s.restartCorrupted(follower)
		time.Sleep(5 * time.Second)
		for _, n := range []*sim.Node{follower, other} {
			_, refusal := probe(n, []byte("probe"))
			require.NotNil(s, refusal, "the damaged member has voted")
		}
		require.Contains(s, ask[*messages.Replicas](s, follower, &messages.GetReplicas{}).Problem, "being repaired")
		_, err := vfs.ReadFile(follower.Disk, sim.DataDir+"/checkpoint")
		require.Error(s, err)

		s.ok(leader.Start())
		s.ok(s.AwaitInSync())
		leader.Kill()
		s.untilAcknowledged(s.others(leader))
		require.Empty(s, s.lacks(follower))
		require.Empty(s, s.lacks(other))
		require.Zero(s, s.reported())
	})
}

func TestDamagedVotersRepairEachOther(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		s.filledGroup()
		for i, n := range s.Nodes() {
			n.Kill()
			path, _ := s.find(n, 2+13*i)
			s.ok(n.Disk.RemoveAll(path))
			s.ok(n.Disk.RemoveAll(sim.DataDir + "/checkpoint"))
		}
		s.ok(s.StartAll())
		s.untilAcknowledged(s.Nodes())
		s.ok(s.AwaitInSync())
		for _, n := range s.Nodes() {
			require.Empty(s, s.lacks(n))
		}
		require.Zero(s, s.reported())
	})
}

func TestALeaderRepairsWhatItMeetsWhileFeedingANewMember(t *testing.T) {
	for name, everywhere := range map[string]bool{"a follower has it": false, "nobody has it": true} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(s *scenario) {
				s.filledGroup()
				for _, n := range s.Nodes() { // the leader has the end of its log in memory
					n.Kill()
				}
				s.ok(s.StartAll())
				leader := s.leader()
				wiped := s.others(leader)[0]
				time.Sleep(2 * time.Second)
				s.corrupt(leader, victim)
				if everywhere {
					s.corrupt(s.others(leader)[1], victim)
				}
				wiped.Wipe()
				s.ok(wiped.Start())
				s.ok(s.AwaitInSync())
				if everywhere {
					require.Equal(s, []int{victim}, s.lacks(wiped))
					require.Equal(s, 2, s.reported())
				} else {
					require.Empty(s, s.lacks(wiped))
					require.Zero(s, s.reported())
				}
			})
		})
	}
}

func TestAMasterAndItsSlaveRepairEachOther(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		// The first record is larger than one answer.
		master, slave := s.filledPair(append(item(0), make([]byte, 9<<20)...))
		s.corrupt(master, 0)
		require.Empty(s, s.lacks(master))
		s.restartCorrupted(slave)
		require.Empty(s, s.lacks(slave))

		slave.Kill()
		s.restartCorrupted(master)
		_, refusal := probe(master, []byte("probe"))
		require.Contains(s, refusal.GetText(), "being repaired")
		s.ok(slave.Start())
		s.untilAcknowledged([]*sim.Node{master})
		require.Empty(s, s.lacks(master))
		s.ok(s.AwaitInSync())
		require.Zero(s, s.reported())
	})
}

func TestAMasterOrASlaveGoesOnWhenThePeerIsGone(t *testing.T) {
	for survivor, name := range []string{"master", "slave"} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(s *scenario) {
				s.filledPair()
				n := s.Nodes()[survivor]
				s.Nodes()[1-survivor].Kill()
				s.restartCorrupted(n)
				began := time.Now()
				require.Equal(s, []int{victim}, s.lacks(n))
				require.InDelta(s, 16, time.Since(began).Seconds(), 2)
				require.Equal(s, 1, s.reported())

				n.Kill()
				s.ok(n.Disk.RemoveAll(sim.DataDir + "/checkpoint"))
				if name == "slave" {
					s.ok(s.StartAll())
					require.Empty(s, s.lacks(n), "a restart asks again")
					return
				}
				s.ok(n.Start())
				require.Zero(s, s.untilAcknowledged(s.Nodes()[:1]), "it has waited again for a slave that is gone")
			})
		})
	}
}

func TestALoneBrokersDamageDoesNotStopItsNewReplicas(t *testing.T) {
	for _, group := range []bool{true, false} {
		simulate(t, 1, func(s *scenario) {
			lone, slave := s.pair(false)
			s.fill()
			s.ok(lone.Stop())
			s.corrupt(lone, 2)
			path, _ := s.find(lone, victim)
			s.ok(lone.Disk.RemoveAll(path))
			s.ok(lone.Start())
			began := time.Now()
			lost := s.lacks(lone)
			require.Zero(s, time.Since(began), "a lone broker has waited")
			require.Subset(s, lost, []int{2, victim})
			require.Less(s, len(lost), stockSize/2)

			if group {
				s.ok(lone.Stop())
				slave.Settings.ID = 0
				sim.Vote(lone, slave, s.Add())
			}
			s.ok(s.StartAll())
			s.untilAcknowledged(s.Nodes())
			s.ok(s.AwaitInSync())
			for _, n := range s.Nodes() {
				require.Equal(s, lost, s.lacks(n))
			}
			require.Equal(s, len(s.Nodes()), s.reported())
		})
	}
}
