package sim_test

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/audit"
	"github.com/troupemq/troupe/cmd/internal/sim"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/vfs"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

func (s *scenario) replicas(n *sim.Node) *messages.Replicas {
	s.Helper()
	return ask[*messages.Replicas](s, n, &messages.GetReplicas{})
}

// keepsItsLeader requires that there is no election for a while.
func (s *scenario) keepsItsLeader() {
	s.Helper()
	leader := s.leader()
	term := s.replicas(leader).Term
	time.Sleep(12 * time.Second)
	require.Equal(s, term, s.replicas(leader).Term, "the lead is passed round")
}

func TestADeafLeaderStepsDownWithinOneElectionTimeout(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		s.ok(s.StartGroup(3))
		for round := range 5 {
			s.ok(s.AwaitInSync())
			old := s.leader()
			time.Sleep(time.Second + time.Duration(round)*150*time.Millisecond)
			for _, other := range s.others(old) {
				s.Network.Cut(other, old)
			}
			time.Sleep(800 * time.Millisecond)
			require.NotEqual(s, messages.Replica_LEADER, s.role(old))
			s.untilAcknowledged(s.others(old))
			s.Network.Heal()
		}
	})
}

func TestALeaderWithAFullDiskHandsOverOnce(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		s.group(3)
		old := s.leader()
		s.leaveFree(old, 4<<20)
		time.Sleep(time.Second)
		require.Less(s, s.untilAcknowledged(s.others(old)), time.Second)
		require.Zero(s, s.requireCleanAudit(strict).Uncertain)
		s.keepsItsLeader()

		for _, n := range s.others(old) {
			s.leaveFree(n, 4<<20)
		}
		time.Sleep(2 * time.Second)
		require.Contains(s, whyRefused(s.leader()), "is full")
		s.keepsItsLeader()
	})
}

// A majority with no byte left could not even commit the entry that lets it delete.
func TestSendsDoNotUseUpTheReserveOfAMajority(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		s.ok(s.StartGroup(3))
		s.ok(s.AwaitInSync())
		s.startLoad(sim.Mix{BodyBytes: 6000})
		for _, n := range s.others(s.leader()) {
			s.leaveFree(n, 4<<20)
		}
		time.Sleep(5 * time.Second)
		require.False(s, strings.Contains(s.log.String(), syscall.ENOSPC.Error()), "a disk has run out")
		require.Contains(s, whyRefused(s.leader()), "is full")
		for _, n := range s.Nodes() {
			n.Disk.SetSpace(100<<20, 0)
		}
		s.requireSendsFlow()
		s.requireCleanAudit(strict)
	})
}

func TestAFollowerWhoseDiskFilledComesBackAfterRetention(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		s.ok(s.StartGroup(3))
		s.ok(s.AwaitInSync())
		s.startLoad(sim.Mix{BodyBytes: 2000})
		time.Sleep(time.Second)
		full := s.others(s.leader())[0]
		s.leaveFree(full, 0)
		time.Sleep(2 * time.Second)
		s.requireSendsFlow()
		s.load.Stop()
		s.leaveFree(full, 0)
		s.expire()
		require.Equal(s, 3, s.requireCleanAudit(audit.Allowance{Expired: true}).Replicas)
	})
}

func TestALeaderThatWaitsForARepairHoldsUpNoSend(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		leader, follower, down := s.filledGroup()
		down.Kill()
		s.corrupt(leader, victim)
		s.corrupt(follower, victim)
		_, refusal := pullProbe(leader, victim)
		require.NotNil(s, refusal)
		s.keepsItsLeader()
		require.Contains(s, s.replicas(leader).Problem, "being repaired")
		require.Empty(s, whyRefused(leader))
		s.ok(down.Start())
		require.Empty(s, s.lacks(leader))
	})
}

func TestALeaderThatCannotWriteARepairHandsOver(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		old, _, _ := s.filledGroup()
		damaged, _ := s.find(old, victim)
		s.corrupt(old, victim)
		onDisk(old, memfs.Write, func(path string) error {
			if path == damaged {
				return syscall.EIO
			}
			return nil
		})
		_, refusal := pullProbe(old, victim)
		require.NotNil(s, refusal)
		s.untilAcknowledged(s.others(old))
		require.Empty(s, s.lacks(s.leader()))
	})
}

func TestASlaveThatHasJustStartedIsPromotedWithAllOfARunningMaster(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		master, slave := s.pair(false)
		s.ok(slave.Start())
		s.startLoad(sim.Mix{})
		s.Network.Degrade(0, 20*time.Millisecond)
		for range 3 {
			slave.Kill()
			time.Sleep(time.Second)
			s.ok(slave.Start())
			ask[*messages.Done](s, slave, &messages.Promote{})
			time.Sleep(time.Second)
			master, slave = slave, master
		}
		require.Equal(s, master, s.leader())
		s.requireCleanAudit(strict)
	})
}

func TestAPromotionRightAfterTheStartIsNotRefused(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		for range 10 {
			slave := s.Add()
			slave.Settings.Name, slave.Settings.Role, slave.Settings.ID = slave.Name, commitlog.Slave, 1
			s.ok(slave.Start())
			ask[*messages.Done](s, slave, &messages.Promote{})
		}
	})
}

func TestASlaveOfAnotherGroupDeposesNoMaster(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		master, outsider := s.pair(false)
		outsider.Settings.Name, outsider.Settings.MasterAddress = "broker-b", master.Settings.ReplicaAddress
		for _, role := range []commitlog.Role{commitlog.Slave, commitlog.Master, commitlog.Slave} { // the last fetches in a later epoch
			outsider.Kill()
			outsider.Settings.Role = role
			s.ok(outsider.Start())
			time.Sleep(time.Second)
			require.Empty(s, whyRefused(master))
		}
		ask[*messages.Done](s, outsider, &messages.Promote{})
		time.Sleep(time.Second)
		require.Empty(s, whyRefused(master))
	})
}

// copyFolder copies a stopped node's files to another disk.
func (s *scenario) copyFolder(from, to *memfs.FS, dir string) {
	s.ok(to.MkdirAll(dir))
	entries, err := from.List(dir)
	s.ok(err)
	for _, entry := range entries {
		path := dir + "/" + entry.Name
		if data, err := vfs.ReadFile(from, path); err == nil {
			s.ok(vfs.Replace(to, path, data))
		} else {
			s.copyFolder(from, to, path)
		}
	}
}

func TestARestoredMasterGetsBackWhatItsSlaveHasKept(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		master, slave := s.pair(true)
		s.ok(slave.Start())
		s.shortfall(master)
		s.ok(s.AwaitInSync())
		s.ok(master.Stop())
		backup := memfs.New()
		s.copyFolder(master.Disk, backup, sim.DataDir)
		s.ok(master.Start())
		time.Sleep(time.Second)
		s.startLoad(sim.Mix{})
		s.load.Stop()
		s.ok(s.AwaitInSync())

		slave.Kill()
		master.Kill()
		master.Disk = backup
		s.ok(master.Start())
		s.requireNoLeader(time.Minute, master)
		s.ok(slave.Start())
		require.Equal(s, master, s.leader())
		require.Equal(s, 2, s.requireCleanAudit(strict).Replicas)
	})
}
