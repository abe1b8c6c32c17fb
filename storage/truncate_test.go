package storage

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

// interrupt runs an action on copies of a rig, with a fault at each of its changes to the
// disk in turn and at last with none. check gets the store as it is opened afterwards.
func interrupt(t *testing.T, original *rig, action func(*rig) error, check func(r *rig, done bool)) {
	disk := original.fs.Crash(nil)
	for round, fault := range []string{"power loss", "kill", "error"} {
		luck := rand.New(rand.NewPCG(1, uint64(round)))
		for n, more := 0, true; more; n++ {
			r := &rig{t: t, fs: disk.Kill(), segmentBytes: original.segmentBytes, role: original.role}
			r.ok(r.start())
			left := n
			more = false
			r.fs.SetHook(func(op memfs.Op, _ string) error {
				if op.Changes() {
					if left--; left == -1 || left < 0 && fault != "error" {
						more = true
						return syscall.EIO
					}
				}
				return nil
			})
			err := action(r)
			r.fs.SetHook(nil)
			t.Run(fmt.Sprint(fault, " at change ", n), func(t *testing.T) {
				r.t = t
				switch fault {
				case "power loss":
					r.losePower(luck)
				case "kill":
					r.kill()
				default:
					r.store.Close()
					r.ok(r.open(nil))
				}
				r.requireNoDamage()
				require.False(t, r.store.Log.Repairing())
				require.EqualValues(t, -1, r.store.Log.Replication.DamagedAt)
				check(r, err == nil)
				end := r.store.Log.End()
				r.ok(r.mark())
				r.losePower(luck)
				require.Equal(t, end, r.store.Log.End())
				r.requireNoDamage()
				require.False(t, r.store.Log.Repairing())
			})
		}
	}
}

func size(entries [][]byte) int64 { return int64(len(bytes.Join(entries, nil))) }

// requirePrefix checks that the log is the first of some entries, at least count of them.
func (r *rig) requirePrefix(entries [][]byte, count int) {
	r.t.Helper()
	have := r.entries(0)
	require.GreaterOrEqual(r.t, len(have), count)
	require.Equal(r.t, entries[:len(have)], have)
}

// diverge returns a master that has the first entries of another, and then its own.
func diverge(source *rig, common int) *rig {
	other := source.replica(commitlog.Slave)
	other.copy(source.entries(0)[:common], common)
	other.ok(other.store.Log.SetReplicaState(commitlog.ReplicaState{Role: commitlog.Master, Term: messages.NextEpoch(source.store.Log.ReplicaState().Term)}))
	other.kill()
	other.send(8)
	return other
}

func TestTruncateSurvivesAFaultAtAnyStep(t *testing.T) {
	source := history(t)
	all := source.entries(0)
	for _, keep := range []int{17, 19} { // at a segment's start, and inside one
		r, other := source.replica(commitlog.Voter), diverge(source, keep).entries(0)
		r.copy(all, 3)
		require.ErrorContains(t, r.store.Log.Replication.Truncate(3), "is applied")
		interrupt(t, r, func(r *rig) error { return r.store.Log.Replication.Truncate(uint64(keep + 1)) }, func(r *rig, done bool) {
			r.requirePrefix(all, keep)
			require.Equal(r.t, size(all[:3]), r.store.Log.Applied())
			if r.store.Log.End() > size(all[:keep]) {
				require.False(r.t, done)
				r.ok(r.store.Log.Replication.Truncate(uint64(keep + 1)))
			}
			r.copy(other[keep:], 0)
			if done {
				r.requireReplicationLog(other)
			}
			r.requirePrefix(other, len(other))
		})
	}
}

func TestCutKeepsWhatItRemovesInASideFile(t *testing.T) {
	const keep = 19
	source := history(t)
	r, all, master := source.replica(commitlog.Slave), source.entries(0), diverge(source, keep)
	r.catchUp(source)
	r.ok(r.checkpoint())
	end := size(all[:keep])
	r.kill()
	path := fmt.Sprintf("%s/cut/%020d-term-%d", testDir, end, r.store.Log.ReplicaState().Term)
	interrupt(t, r, func(r *rig) error {
		sideFile, err := r.store.Cut(end)
		require.True(t, err != nil || sideFile == path, sideFile)
		return err
	}, func(r *rig, done bool) {
		r.requirePrefix(all, keep)
		require.True(r.t, !done || r.store.Log.End() == end)
		r.lineUp(master)
		require.Equal(r.t, bytes.Join(all[keep:], nil), r.get(path)[commitlog.SegmentHeaderBytes:])
		r.catchUp(master)
		require.Equal(r.t, master.consume(orders), r.consume(orders))
		require.Equal(r.t, describe(master.ledger), describe(r.ledger))
	})
}

func TestResetSurvivesAFaultAtAnyStep(t *testing.T) {
	for _, sameLog := range []bool{true, false} {
		source := history(t)
		r := source.replica(commitlog.Voter)
		r.catchUp(source)
		r.ok(r.checkpoint())
		end, replica := r.store.Log.End(), r.store.Log.ReplicaState()
		if !sameLog {
			source = history(t)
		}
		source.send(3)
		source.ok(source.retain(source.roll()))
		source.send(3)
		shape := source.shape()
		replica.Term = max(replica.Term, shape.StartTerm) // another log's terms may be ahead
		interrupt(t, r, func(r *rig) error {
			return r.store.Reset(shape)
		}, func(r *rig, done bool) {
			untouched := r.store.Log.Start() == 0 && r.store.Log.End() == end
			if now := r.store.Log.ReplicaState(); done {
				require.Equal(r.t, replica, now)
			} else if now.MemberID == replica.MemberID {
				require.True(r.t, untouched || r.shape().StartIndex == shape.StartIndex, "it has lost entries, and kept its identity")
			} else {
				require.Equal(r.t, commitlog.Joiner, now.Role)
			}
			if plan := commitlog.LineUp(r.shape(), shape); plan != nil {
				require.False(r.t, done)
				r.ok(r.reshape(plan))
			}
			require.Equal(r.t, []uint64{shape.StartIndex, shape.StartTerm}, []uint64{r.shape().StartIndex, r.shape().StartTerm})
			r.catchUp(source)
			require.Equal(r.t, source.consume(orders), r.consume(orders))
		})
	}
}

func TestFoundingHappensWhollyOrNotAtAll(t *testing.T) {
	r := history(t)
	r.role = commitlog.Voter
	r.kill()
	end, before, members := r.store.Log.End(), r.store.Log.ReplicaState(), r.members(3)
	interrupt(t, r, func(r *rig) error { return r.store.Log.Replication.FoundGroup(members) }, func(r *rig, done bool) {
		require.Empty(r.t, r.store.Log.Replication.Unapplied)
		require.Equal(r.t, r.store.Log.End(), r.store.Log.Applied())
		replica := r.store.Log.ReplicaState()
		if replica.Role == commitlog.Joiner {
			require.False(r.t, done)
			require.Equal(r.t, before, replica)
			require.Equal(r.t, end, r.store.Log.End())
			require.Nil(r.t, r.ledger.Membership())
			return
		}
		index, term := r.store.Log.Replication.Last()
		require.Equal(r.t, commitlog.ReplicaState{Role: commitlog.Voter, MemberID: before.MemberID, Term: messages.NextEpoch(before.Term)}, replica)
		require.Equal(r.t, []uint64{index, replica.Term}, []uint64{r.ledger.Membership().GetVersion(), term})
	})
}
