package sim_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/sim"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

// pairWithTail leaves a master and a slave that both have the tail.
func (s *scenario) pairWithTail(sync bool) (master, slave *sim.Node, tail []string) {
	master, slave = s.pair(sync)
	s.ok(slave.Start())
	s.makeProbes()
	tail = s.sendTail(master)
	s.ok(s.AwaitInSync())
	return master, slave, tail
}

// requireNewOffset requires that a broker stores a send, and not at an offset of the tail.
func (s *scenario) requireNewOffset(n *sim.Node) {
	s.Helper()
	require.Equal(s, n, s.leader())
	sent, refusal := probe(n, []byte("next"))
	require.Nil(s, refusal)
	require.Empty(s, sent.Refusals)
	require.GreaterOrEqual(s, sent.QueueOffsets[0], int64(tailSize))
}

func TestAMasterOnAnEmptyDiskCopiesItsSlaveBeforeItTakesSends(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		master, slave, tail := s.pairWithTail(false)
		slave.Kill()
		master.Wipe()
		s.ok(master.Start())
		s.requireNoLeader(time.Minute, master)
		require.Contains(s, s.replicas(master).Problem, "may have the only copy")

		s.Network.Cut(master, slave)
		s.ok(slave.Start())
		s.requireNoLeader(time.Minute, master)
		route, _ := s.Route("probes")
		require.Equal(s, map[int64]string{1: slave.Settings.Host().String()}, route.Brokers[0].Addresses, "consumers cannot reach the slave")

		s.Network.Heal()
		s.requireNewOffset(master)
		s.requireEverywhere(append(tail, "next"))
	})
}

func TestAMasterThatIsStoppedWhileItCopiesDoesNotGoOnWithAPart(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		master, slave, tail := s.pairWithTail(false)
		logged := len(s.log.String())
		s.Network.Degrade(0, 200*time.Millisecond)
		master.Wipe()
		onDisk(master, memfs.Remove, func(path string) error {
			if path == sim.DataDir+"/commitlog" { // it is taking the slave's log for its own
				s.Network.Cut(master, slave)
			}
			return nil
		})
		s.ok(master.Start())
		time.Sleep(3 * time.Second)
		require.Contains(s, s.log.String()[logged:], "copying from its slave")
		s.ok(master.Stop())
		master.Disk.SetHook(nil)
		s.ok(master.Start())
		s.requireNoLeader(time.Minute, master)
		s.Network.Heal()
		s.requireEverywhere(tail)
	})
}

func TestAMasterOnAnEmptyDiskFollowsItsPromotedSlave(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		master, slave, tail := s.pairWithTail(false)
		master.Wipe()
		s.Isolate(master)
		s.ok(master.Start())
		ask[*messages.Done](s, slave, &messages.Promote{})
		s.Network.Heal()
		s.requireEverywhere(tail)
		require.Equal(s, messages.Replica_SLAVE, s.role(master))
	})
}

func TestAMasterWhoseLogIsNowhereGoesOnPastItsOffsets(t *testing.T) {
	t.Run("alone", func(t *testing.T) {
		simulate(t, 1, func(s *scenario) {
			lone, _ := s.pair(false)
			s.makeProbes()
			s.sendTail(lone)
			lone.Wipe()
			s.ok(lone.Start())
			s.requireNewOffset(lone)
		})
	})
	t.Run("with a slave that has lost its disk too", func(t *testing.T) {
		simulate(t, 1, func(s *scenario) {
			master, slave, _ := s.pairWithTail(false)
			master.Wipe()
			slave.Wipe()
			s.ok(s.StartAll())
			s.requireNewOffset(master)
			s.requireEverywhere([]string{"next"})
		})
	})
}

// The name server has not heard of this master's name, so only the slave can tell it.
func TestAMasterOnAnEmptyDiskHearsItsSlaveBeforeItsFirstSend(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		master, slave, tail := s.pairWithTail(true)
		slave.Kill()
		master.Wipe()
		master.Settings.Name, slave.Settings.Name = "broker-b", "broker-b"
		s.ok(master.Start())
		early := make(chan *messages.Error)
		go func() {
			_, refusal := probe(master, []byte("early"))
			early <- refusal
		}()
		time.Sleep(200 * time.Millisecond)
		s.ok(slave.Start())
		if <-early == nil {
			tail = append(tail, "early")
		}
		s.requireEverywhere(tail)
	})
}

func TestAMasterAndASlaveThatHaveGoneApartBothKeepTheirMessages(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		master, slave, tail := s.pairWithTail(false)
		slave.Kill()
		master.Wipe()
		master.Settings.Name, slave.Settings.Name = "broker-b", "broker-b"
		s.ok(master.Start())
		s.makeProbes()
		s.shortfall(master)
		s.ok(slave.Start())
		time.Sleep(3 * time.Second)
		require.Contains(s, s.replicas(slave).StrandedAdvice, "Keep its data folder")
		require.NotContains(s, s.log.String(), "empty")
		require.Equal(s, tail, s.probes(slave))
		s.requireNewOffset(master)
		require.Equal(s, []string{"probe", "next"}, s.probes(master))
	})
}

func TestASyncMasterConfirmsNoHandOverThatItsSlaveLacks(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		master, slave, _ := s.pairWithTail(true)
		store := func(topic string, properties messages.Properties) *messages.Sent {
			record := messages.AppendRecord(nil, &messages.Fields{Topic: topic, Body: []byte("body"), Properties: properties})
			return ask[*messages.Sent](s, master, &messages.Send{Records: record, Batches: []uint32{1}})
		}
		failing, givenUp := store("probes", nil).LogOffsets[0], store("probes", nil).LogOffsets[0]
		ask[*messages.Done](s, master, &messages.SendBack{Group: "billing", LogOffset: givenUp, DelayLevel: -1})
		dead := ask[*messages.Pulled](s, master, &messages.Pull{Group: "auditors", Topic: "%DLQ%billing", MaxMessages: 1,
			Subscription: &messages.Subscription{Topic: "%DLQ%billing", Expression: "*"}})
		half := store("probes", messages.Properties(nil).Append(messages.PropertyTransactional, "true").Append(messages.PropertyProducerGroup, "shop"))
		retry := &messages.Send{Records: messages.AppendRecord(nil, &messages.Fields{Topic: "%RETRY%billing", Body: []byte("body")}), Batches: []uint32{1}}
		outcomes := func() (codes []messages.Error_Code) {
			answers := make(chan *messages.Error)
			for _, request := range []*messages.SendBack{
				{Group: "billing", LogOffset: failing},
				{Group: "billing", LogOffset: failing, DelayLevel: -1},
				{Group: "billing", LogOffset: messages.Record(dead.Records).LogOffset(), Redrive: true},
			} {
				go func() {
					_, refusal := sim.Ask[*messages.Done](master, request)
					answers <- refusal
				}()
			}
			sent := ask[*messages.Sent](s, master, retry) // as RocketMQ's clients do when a send-back fails
			require.Len(s, sent.Refusals, 1)
			for _, refusal := range []*messages.Error{sent.Refusals[0].Error, <-answers, <-answers, <-answers} {
				require.Contains(s, refusal.GetText(), "no slave")
				codes = append(codes, refusal.Code)
			}
			return codes
		}

		s.Isolate(slave)
		require.Subset(s, []messages.Error_Code{messages.Error_UNCERTAIN}, outcomes())
		time.Sleep(3 * time.Second)
		_, refusal := sim.Ask[*messages.Done](master, &messages.EndTransaction{Handle: half.LogOffsets[0], Stamp: half.QueueOffsets[0],
			ProducerGroup: "shop", Outcome: messages.EndTransaction_COMMIT})
		require.Contains(s, refusal.GetText(), "no slave has confirmed")
		end := s.replicas(master).LogEnd
		require.Subset(s, []messages.Error_Code{messages.Error_UNAVAILABLE}, outcomes())
		require.Equal(s, end, s.replicas(master).LogEnd, "each attempt of the consumer stores another copy")

		s.Network.Heal()
		s.ok(s.AwaitInSync())
		s.Network.Degrade(0, 50*time.Millisecond)
		ask[*messages.Done](s, master, &messages.SendBack{Group: "billing", LogOffset: failing})
		require.Equal(s, s.replicas(master).LogEnd, s.replicas(slave).LogApplied)
	})
}
