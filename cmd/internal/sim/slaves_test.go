package sim_test

import (
	"cmp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/cmd/internal/audit"
	"github.com/troupemq/troupe/cmd/internal/sim"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
)

// pair makes a master and a slave, and starts the master.
func (s *scenario) pair(sync bool) (master, slave *sim.Node) {
	master, slave = s.Add(), s.Add()
	master.Settings.SyncMaster = sync
	slave.Settings.Role, slave.Settings.ID = commitlog.Slave, 1
	s.ok(master.Start())
	return master, slave
}

func (s *scenario) shortfall(master *sim.Node) messages.Sent_Shortfall {
	s.Helper()
	sent, refusal := probe(master, []byte("probe"))
	require.Nil(s, refusal)
	return sent.Shortfall
}

func (s *scenario) role(n *sim.Node) messages.Replica_Role {
	state, _ := sim.Ask[*messages.Replicas](n, &messages.GetReplicas{})
	if state == nil {
		return messages.Replica_JOINING
	}
	return state.Self.Role
}

func TestASyncMasterSaysWhetherASlaveHasTheMessage(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		master, slave := s.pair(true)
		require.Equal(s, messages.Sent_NO_SLAVE, s.shortfall(master))
		s.ok(slave.Start())
		s.ok(s.AwaitInSync())
		s.Network.Degrade(0, 5*time.Millisecond)
		sent, refusal := probe(master, []byte("probe"))
		require.Nil(s, refusal)
		require.Equal(s, messages.Sent_NONE, sent.Shortfall)
		require.EqualValues(s, sent.QueueOffsets[0]+1, ask[*messages.QueueState](s, slave, &messages.GetQueue{Topic: "probes", QueueId: sent.QueueIds[0]}).MaxOffset)

		_, refusal = probe(slave, []byte("probe"))
		require.Contains(s, refusal.GetText(), "it is a slave")
		s.Isolate(slave)
		require.Equal(s, messages.Sent_SLAVE_TIMEOUT, s.shortfall(master))
		time.Sleep(2 * time.Second)
		require.Equal(s, messages.Sent_NO_SLAVE, s.shortfall(master))
	})
}

func TestASyncMasterWaitsForAsManyCopiesAsItIsTold(t *testing.T) {
	const refused = "in-sync replicas not enough"
	for name, c := range map[string]struct {
		inSync brokerconfig.InSync
		// want is the outcome with two slaves; with one of them just cut off; with one; and with none.
		want [4]string
	}{
		"one":                {brokerconfig.InSync{Replicas: 1}, [4]string{"NONE", "NONE", "NONE", "NONE"}},
		"two":                {brokerconfig.InSync{Replicas: 2}, [4]string{"NONE", "NONE", "NONE", "NO_SLAVE"}},
		"three":              {brokerconfig.InSync{Replicas: 3}, [4]string{"NONE", "SLAVE_TIMEOUT", "NO_SLAVE", "NO_SLAVE"}},
		"three, or else two": {brokerconfig.InSync{Replicas: 3, MinReplicas: 2, Auto: true}, [4]string{"NONE", "SLAVE_TIMEOUT", "NONE", refused}},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(s *scenario) {
				master, first, second := s.Add(), s.Add(), s.Add()
				master.Settings.SyncMaster, master.Settings.InSync, master.Settings.SlaveTimeout = true, c.inSync, time.Second
				first.Settings.Role, first.Settings.ID = commitlog.Slave, 1
				second.Settings.Role, second.Settings.ID = commitlog.Slave, 2
				s.ok(s.StartAll())
				s.ok(s.AwaitInSync())
				outcome := func() string {
					before := s.replicas(master).LogEnd
					sent, refusal := probe(master, []byte("probe"))
					require.Equal(s, refusal == nil, s.replicas(master).LogEnd > before, "what is refused is not stored")
					reason, _, _ := strings.Cut(refusal.GetText(), ":")
					return cmp.Or(reason, sent.GetShortfall().String())
				}
				var got [4]string
				got[0] = outcome()
				s.Isolate(first)
				got[1] = outcome()
				time.Sleep(5 * time.Second)
				got[2] = outcome()
				second.Kill()
				time.Sleep(10 * time.Millisecond)
				got[3] = outcome()
				require.Equal(s, c.want, got)
			})
		})
	}
}

func TestASlaveHasAllThatASyncMasterAcknowledged(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		master, slave := s.pair(true)
		s.ok(slave.Start())
		s.Network.Degrade(0, 5*time.Millisecond)
		s.startLoad(sim.Mix{})
		time.Sleep(2 * time.Second)
		master.Wipe()
		slave.LosePower()
		s.ok(slave.Start())
		ask[*messages.Done](s, slave, &messages.Promote{})
		s.requireSendsFlow()
		s.ok(master.Start())
		// What the master alone had, a consumer may have seen.
		report := s.audit(audit.Allowance{Unacknowledged: true})
		require.True(s, report.Clean(), report.String())
		require.Equal(s, messages.Replica_SLAVE, s.role(master))
	})
}

func TestASlaveCatchesUpAfterRetention(t *testing.T) {
	for name, present := range map[string]bool{"empty": false, "long absent": true} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(s *scenario) {
				_, slave := s.pair(false)
				if present {
					s.ok(slave.Start())
				}
				s.startLoad(sim.Mix{BodyBytes: 2000})
				slave.Kill()
				time.Sleep(2 * time.Second)
				s.expire()
				s.ok(slave.Start())
				time.Sleep(time.Second)
				require.Equal(s, 2, s.requireCleanAudit(audit.Allowance{Expired: true}).Replicas)
			})
		})
	}
}

func TestPromotionWhileTheMasterRunsLosesNothing(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		master, slave := s.pair(false)
		s.ok(slave.Start())
		s.startLoad(sim.Mix{})
		for _, next := range []*sim.Node{slave, master, slave} {
			ask[*messages.Done](s, next, &messages.Promote{})
			s.requireSendsFlow()
			time.Sleep(time.Second)
			require.Equal(s, next, s.leader())
		}
		s.ok(slave.Stop())
		s.ok(master.Stop())
		s.ok(s.StartAll())
		require.Equal(s, slave, s.leader(), "a promotion outlasts a restart")
		s.requireCleanAudit(strict)
		route, _ := s.Route(sim.Topic)
		require.Equal(s, map[int64]string{0: slave.Settings.Host().String(), 1: master.Settings.Host().String()}, route.Brokers[0].Addresses)
	})
}

func TestAnOldMasterKeepsWhatItCutInASideFile(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		master, slave := s.pair(false)
		s.ok(slave.Start())
		s.shortfall(master)
		s.ok(s.AwaitInSync())
		slave.Kill()
		_, refusal := probe(master, []byte("only the old master has this"))
		require.Nil(s, refusal)
		s.ok(master.Stop())

		s.ok(slave.Start())
		ask[*messages.Done](s, slave, &messages.Promote{})
		s.startLoad(sim.Mix{})
		s.ok(master.Start())
		_, refusal = probe(master, []byte("late"))
		require.NotNil(s, refusal, "the old master took a send")
		require.Equal(s, 2, s.requireCleanAudit(strict).Replicas)

		kept, err := master.Disk.List(sim.DataDir + "/cut")
		s.ok(err)
		require.Len(s, kept, 1)
		require.Contains(s, s.log.String(), kept[0].Name)
	})
}
