package sim_test

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/sim"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/vfs"
)

const tailSize = 20

func tailBody(number int) string { return fmt.Sprintf("tail-%02d-of-the-log", number) }

func (s *scenario) makeProbes() {
	ask[*messages.Done](s, s.leader(), &messages.PutTopic{Topic: &messages.Topic{Name: "probes", ReadQueues: 1, WriteQueues: 1, Perm: messages.PermRead | messages.PermWrite}})
	s.ok(s.AwaitInSync())
	time.Sleep(time.Second)
}

// sendTail has messages acknowledged in no time, so that no mark is saved after them.
func (s *scenario) sendTail(n *sim.Node) (bodies []string) {
	for number := range tailSize {
		sent, refusal := probe(n, []byte(tailBody(number)))
		require.Nil(s, refusal)
		require.Equal(s, messages.Sent_NONE, sent.Shortfall)
		bodies = append(bodies, tailBody(number))
	}
	return bodies
}

// probes reads the probes' queue from its start, across any holes.
func (s *scenario) probes(n *sim.Node) (bodies []string) {
	s.Helper()
	state := ask[*messages.QueueState](s, n, &messages.GetQueue{Topic: "probes"})
	for offset := state.MinOffset; offset < state.MaxOffset; {
		pulled, refusal := pullProbe(n, offset)
		require.Nil(s, refusal)
		require.Greater(s, pulled.NextOffset, offset)
		offset = pulled.NextOffset
		if len(pulled.Records) > 0 {
			bodies = append(bodies, string(messages.Record(pulled.Records).Body()))
		}
	}
	return bodies
}

// tailDamage changes the last segment, given where in it the entry of a message begins and where its body is.
type tailDamage func(segment []byte, entry, body int) []byte

var tailHarms = map[string]tailDamage{
	"a bit in a message":          func(data []byte, _, body int) []byte { data[body] ^= 1; return data },
	"a bit in an entry's header":  func(data []byte, entry, _ int) []byte { data[entry+6] ^= 1; return data },
	"a zeroed sector":             func(data []byte, entry, _ int) []byte { clear(data[entry:min(len(data), entry+1024)]); return data },
	"truncated within an entry":   func(data []byte, _, body int) []byte { return data[:body] },
	"truncated between two":       func(data []byte, entry, _ int) []byte { return data[:entry] },
	"the last segment is deleted": func([]byte, int, int) []byte { return nil },
}

func (s *scenario) damageTail(n *sim.Node, number int, harm tailDamage) {
	files, err := n.Disk.List(logDir)
	s.ok(err)
	path := logDir + files[len(files)-1].Name
	data, err := vfs.ReadFile(n.Disk, path)
	s.ok(err)
	body := bytes.Index(data, []byte(tailBody(number)))
	require.Positive(s, body)
	entry := bytes.LastIndex(data[:body], []byte("\x01\x01\xF7\x52")) - 8
	data = harm(data, entry, body)
	if data == nil {
		s.ok(n.Disk.RemoveAll(path))
	} else {
		s.ok(vfs.Replace(n.Disk, path, data))
	}
}

// forgetLastSync is the worst that a power loss does to a node that has synced all of its log.
func (s *scenario) forgetLastSync(n *sim.Node) {
	n.Kill()
	n.Disk = n.Disk.Crash(nil)
}

// laggingGroup has the tail acknowledged by two voters of three, and leaves all of them down.
func (s *scenario) laggingGroup(stop func(*sim.Node)) (leader, follower, laggard *sim.Node, tail []string) {
	s.ok(s.StartGroup(3))
	s.makeProbes()
	leader = s.leader()
	follower, laggard = s.others(leader)[0], s.others(leader)[1]
	laggard.Kill()
	tail = s.sendTail(leader)
	stop(leader)
	stop(follower)
	return leader, follower, laggard, tail
}

func (s *scenario) requireNoLeader(wait time.Duration, nodes ...*sim.Node) {
	s.Helper()
	time.Sleep(wait)
	for _, n := range nodes {
		require.NotEmpty(s, whyRefused(n), "%s was elected", n.Name)
	}
}

func (s *scenario) requireEverywhere(bodies []string) {
	s.Helper()
	s.ok(s.AwaitInSync())
	for _, n := range s.Nodes() {
		if n.Running() {
			require.Equal(s, bodies, s.probes(n), n.Name)
		}
	}
	require.NotContains(s, s.log.String(), "panicked")
}

func TestAVoterThatHasLostWhatItAcknowledgedElectsNoShorterLog(t *testing.T) {
	try := func(name string, stop func(*scenario, *sim.Node), harm func(*scenario, *sim.Node)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			simulate(t, 1, func(s *scenario) {
				leader, follower, laggard, tail := s.laggingGroup(func(n *sim.Node) { stop(s, n) })
				harm(s, follower)
				s.ok(laggard.Start())
				s.ok(follower.Start())
				s.requireNoLeader(3*time.Second, follower, laggard)
				s.forgetLastSync(follower)
				s.ok(follower.Start())
				s.requireNoLeader(18*time.Second, follower, laggard)
				s.ok(leader.Start())
				s.requireEverywhere(tail)

				leader.Kill()
				s.untilAcknowledged(s.others(leader))
			})
		})
	}
	killed := func(_ *scenario, n *sim.Node) { n.Kill() }
	for name, harm := range tailHarms {
		try(name, killed, func(s *scenario, n *sim.Node) { s.damageTail(n, 0, harm) })
	}
	flip := tailHarms["a bit in a message"]
	try("in the last entry", killed, func(s *scenario, n *sim.Node) { s.damageTail(n, tailSize-1, flip) })
	try("after a power loss", (*scenario).forgetLastSync, func(s *scenario, n *sim.Node) { s.damageTail(n, 0, flip) })
	for _, slot := range []int{0, 4096} {
		try(fmt.Sprint("with the state's slot at ", slot), killed, func(s *scenario, n *sim.Node) {
			s.damageTail(n, 0, tailHarms["truncated between two"])
			state, err := vfs.ReadFile(n.Disk, sim.DataDir+"/state")
			s.ok(err)
			state[slot+30] ^= 1
			s.ok(vfs.Replace(n.Disk, sim.DataDir+"/state", state))
		})
	}
}

func TestAVoterWithALostTailElectsALogThatHasIt(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		leader, follower, _, tail := s.laggingGroup((*sim.Node).Kill)
		s.damageTail(follower, 0, tailHarms["a bit in a message"])
		s.ok(follower.Start())
		s.ok(leader.Start())
		s.requireEverywhere(tail)

		// The leader now has no majority without the follower, and so cannot admit it anew.
		if s.leader() == follower {
			leader, follower = follower, leader
		}
		tail = append(tail, s.sendTail(leader)...)
		follower.Kill()
		s.damageTail(follower, 0, tailHarms["truncated between two"])
		s.ok(follower.Start())
		time.Sleep(time.Second)
		s.requireEverywhere(tail)
	})
}

// After a power loss, nothing tells these tails from writes that were never synced.
func TestVotersWithTornTailsRecoverByThemselves(t *testing.T) {
	for name, all := range map[string]bool{"all come back": true, "one stays away": false} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(s *scenario) {
				leader, follower, laggard, tail := s.laggingGroup(s.forgetLastSync)
				s.damageTail(leader, 10, tailHarms["truncated within an entry"])
				s.damageTail(follower, 5, tailHarms["truncated between two"])
				s.ok(laggard.Start())
				s.ok(follower.Start())
				s.requireNoLeader(10*time.Second, follower, laggard)
				if all {
					s.ok(leader.Start())
					s.requireEverywhere(tail[:10])
				} else {
					s.requireEverywhere(tail[:5])
				}
			})
		})
	}
}

func TestOffsetsThatEveryVoterHasLostAreNotGivenOutAgain(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		leader, follower, _, _ := s.laggingGroup((*sim.Node).Kill)
		for _, n := range []*sim.Node{leader, follower} {
			s.damageTail(n, 0, tailHarms["truncated between two"])
		}
		s.ok(s.StartAll())
		sent, refusal := probe(s.leader(), []byte("next"))
		require.Nil(s, refusal)
		require.GreaterOrEqual(s, sent.QueueOffsets[0], int64(tailSize))
		require.Contains(s, s.log.String(), "no member has all")
	})
}

func TestASyncMasterGetsItsTailBackFromItsSlave(t *testing.T) {
	for name, harm := range tailHarms {
		for _, powerLoss := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", power loss ", powerLoss), func(t *testing.T) {
				t.Parallel()
				simulate(t, 1, func(s *scenario) {
					master, slave := s.pair(true)
					s.ok(slave.Start())
					s.makeProbes()
					tail := s.sendTail(master)
					slave.Kill()
					master.Kill()
					if powerLoss {
						s.forgetLastSync(master)
					}
					s.damageTail(master, 0, harm)
					s.ok(master.Start())
					s.requireNoLeader(5*time.Second, master)
					s.ok(slave.Start())
					s.requireEverywhere(tail)
					require.Zero(s, s.reported())
					time.Sleep(time.Second)
					require.Equal(s, messages.Sent_NONE, s.shortfall(master))
				})
			})
		}
	}
}

func TestABitInTheTailOfAPromotedSlaveCostsOneMessage(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		master, slave := s.pair(true)
		s.ok(slave.Start())
		s.makeProbes()
		tail := s.sendTail(master)
		master.Wipe()
		s.forgetLastSync(slave)
		s.damageTail(slave, 0, tailHarms["a bit in a message"])
		s.ok(slave.Start())
		require.True(s, sim.Await(time.Minute, func() bool {
			_, refusal := sim.Ask[*messages.Done](slave, &messages.Promote{})
			return refusal == nil
		}))
		s.requireEverywhere(tail[1:])
	})
}

func TestTheScrubRepairsTwoCopiesThatNobodyReads(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		master, slave := s.filledPair()
		s.corrupt(master, 2)
		s.corrupt(slave, victim)
		time.Sleep(time.Minute)
		for _, n := range s.Nodes() {
			s.find(n, 2)
			s.find(n, victim)
			scrub := s.replicas(n).Scrub
			require.EqualValues(s, 1, scrub.Repairs)
			require.Positive(s, scrub.Passes)
		}
		require.Zero(s, s.reported())

		// What is given up while the other copy is away is asked for again.
		master.Kill()
		s.corrupt(slave, 3)
		time.Sleep(time.Minute)
		require.Equal(s, 1, s.reported())
		s.ok(master.Start())
		time.Sleep(time.Minute)
		s.find(slave, 3)
	})
}

func TestTheScrubKeepsToItsRate(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		lone, _ := s.pair(false)
		for range 40 {
			_, refusal := probe(lone, make([]byte, 200<<10))
			require.Nil(s, refusal)
		}
		require.True(s, sim.Await(time.Minute, func() bool { return s.replicas(lone).Scrub.CheckedBytes > 0 }))
		time.Sleep(time.Second)
		require.InDelta(s, 4<<20, s.replicas(lone).Scrub.CheckedBytes, 1<<20)
	})
}
