package storage

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/ledger"
	"github.com/troupemq/troupe/storage/vfs"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

func blankRig(t testing.TB, role commitlog.Role) *rig {
	r := &rig{t: t, fs: memfs.New(), segmentBytes: 2048, role: role}
	r.ok(r.start())
	return r
}

// replica returns an empty copy of the rig's log.
func (r *rig) replica(role commitlog.Role) *rig {
	copied := blankRig(r.t, role)
	copied.ok(copied.reshape(commitlog.LineUp(copied.shape(), r.shape())))
	if role == commitlog.Voter {
		copied.ok(copied.store.Log.SetReplicaState(commitlog.ReplicaState{Role: commitlog.Voter, MemberID: 7, Term: r.store.Log.ReplicaState().Term}))
	}
	return copied
}

func (r *rig) shape() *messages.LogShape {
	shape, err := r.store.Log.Replication.Shape()
	r.ok(err)
	return shape
}

// reshape carries out a plan as a broker does.
func (r *rig) reshape(plan *local.Reopen) error {
	previous := r.store
	if plan.CutAt != nil {
		if _, err := r.store.Cut(*plan.CutAt); err != nil {
			return err
		}
	}
	if plan.ResetTo != nil {
		if err := r.store.Reset(plan.ResetTo); err != nil {
			return err
		}
		previous = nil
	}
	return r.open(previous)
}

// entries reads the log from a log offset to its end.
func (r *rig) entries(from int64) (all [][]byte) {
	r.t.Helper()
	for from < r.store.Log.End() {
		entries, err := r.store.Log.Entries(from, r.store.Log.End(), 1500)
		r.ok(err)
		all, from = append(all, entries...), from+int64(len(bytes.Join(entries, nil)))
	}
	return all
}

// copy appends entries, and applies the first of them.
func (r *rig) copy(entries [][]byte, applied int) {
	r.t.Helper()
	for i, entry := range entries {
		if r.ok(r.store.Log.Replication.Append(entry)); i < applied {
			r.ok(r.store.Apply(r.followed, entry, r))
		}
	}
	r.ledger = ledger.Restore(r.followed.Checkpoint())
	r.ok(r.mark())
}

func (r *rig) catchUp(with *rig) {
	r.t.Helper()
	entries := with.entries(r.store.Log.End())
	r.copy(entries, len(entries))
	r.sent = slices.Clone(with.sent)
}

// history writes entries of several sizes, in three terms.
func history(t testing.TB) *rig {
	r := newRig(t)
	for term := range 3 {
		r.send(4)
		r.ok(r.change(commit(orders, 1)))
		r.ok(r.write(func(*ledger.Entry) {}))
		r.ok(r.write(func(e *ledger.Entry) { r.add(e, orders, string(bytes.Repeat([]byte("large"), 600))) }))
		if r.send(3); term < 2 {
			r.kill()
		}
	}
	r.ok(r.mark())
	return r
}

func infoOf(t testing.TB, entry []byte) frame.EntryHeader {
	info, err := frame.InspectEntry(entry)
	require.NoError(t, err)
	return info
}

// requireReplicationLog compares the replication log with the entries from the log's start on.
func (r *rig) requireReplicationLog(entries [][]byte) {
	r.t.Helper()
	p := r.store.Log.Replication
	first, start, err := p.First()
	r.ok(err)
	require.Equal(r.t, infoOf(r.t, entries[0]).Index, first)
	require.Equal(r.t, r.store.Log.Start(), start)
	last := infoOf(r.t, entries[len(entries)-1])
	index, term := p.Last()
	require.Equal(r.t, []uint64{last.Index, last.Term}, []uint64{index, term})
	for i, entry := range entries {
		info := infoOf(r.t, entry)
		p.ClearCache()
		at, err := p.Locate(info.Index)
		r.ok(err)
		require.Equal(r.t, start, at, "entry %d", info.Index)
		require.Equal(r.t, info.Term, p.Term(info.Index), "entry %d", info.Index)
		read, err := p.Read(info.Index, 1000)
		r.ok(err)
		require.Equal(r.t, entries[i:i+max(1, len(read))], read)
		require.True(r.t, len(read) == 1 || len(bytes.Join(read, nil)) <= 1000)
		start += int64(len(entry))
	}
	at, err := p.Locate(last.Index + 1)
	r.ok(err)
	require.Equal(r.t, start, at)
	_, err = p.Locate(last.Index + 3)
	require.Error(r.t, err)
}

func TestTheReplicationLogFindsEveryEntry(t *testing.T) {
	source := history(t)
	r, all := source.replica(commitlog.Slave), source.entries(0)
	r.catchUp(source)
	r.requireReplicationLog(all)
	r.kill()
	r.requireReplicationLog(all)

	for _, segment := range []int{3, 4} {
		start := r.store.Log.Segments(0)[segment].Start
		source.ok(source.change(source.ledger.Snapshot()...))
		r.catchUp(source)
		r.ok(r.checkpoint())
		r.ok(r.store.DropBefore(start))
		all = source.entries(0)
		kept := source.entries(start)
		before := infoOf(t, all[len(all)-len(kept)-1])
		for range 2 {
			r.requireReplicationLog(kept)
			require.Equal(t, []uint64{before.Index, before.Term}, []uint64{r.shape().StartIndex, r.shape().StartTerm})
			r.kill()
		}
	}
	r.removeDerived()
	r.kill()
	r.requireReplicationLog(source.entries(r.store.Log.Start()))
	r.requireNoDamage()
}

func TestAMastersShapeCoversWhatItHasWrittenSinceItStarted(t *testing.T) {
	r := history(t)
	start := r.roll()
	index := r.ledger.Position.Index
	r.ok(r.retain(start))
	require.Equal(t, []uint64{index - 1, r.store.Log.ReplicaState().Term}, []uint64{r.shape().StartIndex, r.shape().StartTerm})
}

func TestCopyRefusesAnEntryThatDoesNotFollow(t *testing.T) {
	source := history(t)
	r, all := source.replica(commitlog.Voter), source.entries(0)
	r.copy(all[:15], 15)
	next, end := all[15], r.store.Log.End()
	edited := func(reseal bool, edit func(entry []byte, header *frame.EntryHeader)) []byte {
		entry := slices.Clone(next)
		header := frame.Frame(entry).EntryHeader()
		edit(entry, &header)
		header.Seal(entry, r.store.Log.ID(), end)
		if !reseal {
			copy(entry, next[:4]) // the old checksum
		}
		return entry
	}
	for name, entry := range map[string][]byte{
		"empty":            nil,
		"short":            next[:len(next)-1],
		"long":             append(slices.Clone(next), 0),
		"repeated":         all[14],
		"skipping":         all[16],
		"without a header": next[frame.EntryHeaderBytes:],
		"of another log":   history(t).entries(0)[15],
		"a bad record":     edited(false, func(entry []byte, _ *frame.EntryHeader) { flip(entry[len(entry)-1:]) }),
		"a bad header":     edited(false, func(_ []byte, h *frame.EntryHeader) { h.TimeMS++ }),
		"a wrong index":    edited(true, func(_ []byte, h *frame.EntryHeader) { h.Index++ }),
		"an earlier term":  edited(true, func(_ []byte, h *frame.EntryHeader) { h.Term-- }),
		"an unknown type":  edited(true, func(_ []byte, h *frame.EntryHeader) { h.Role = 9 }),
	} {
		require.ErrorContains(t, r.store.Log.Replication.Append(entry), "is refused", name)
		require.Equal(t, end, r.store.Log.End(), name)
	}
	r.copy(all[15:], len(all))
	r.requireReplicationLog(all)
}

func TestAVoterAppliesOnlyWhatIsCommitted(t *testing.T) {
	source := history(t)
	r, all := source.replica(commitlog.Voter), source.entries(0)
	r.copy(all, 3)
	applied := r.store.Log.Applied()
	r.losePower(nil)
	require.Equal(t, []int64{applied, applied, source.store.Log.End()}, []int64{r.store.Log.Applied(), r.ledger.LogOffset(), r.store.Log.End()})
	require.Len(t, r.consume(orders), 4)
	r.requireReplicationLog(all)

	r.editAt(source.sent[len(source.sent)-1].end-5, flip)
	r.kill()
	require.Equal(t, source.store.Log.End()-int64(len(all[len(all)-1])), r.store.Log.Replication.DamagedAt)
	require.True(t, r.store.Log.ReplicaState().NeedsRepair)

	// A survivor gives up the damaged record, and keeps its entry.
	last, _ := r.store.Log.Replication.Last()
	r.ok(r.store.Log.Replication.FoundGroup(r.members(1)))
	founding, _ := r.store.Log.Replication.Last()
	require.Equal(t, last+1, founding)
	require.EqualValues(t, -1, r.store.Log.Replication.DamagedAt)
}

func TestACheckpointRightAfterFoundingLeavesTheGroupFounded(t *testing.T) {
	r := blankRig(t, commitlog.Voter)
	r.ok(r.store.Log.Replication.FoundGroup(r.members(3)))
	r.ok(r.checkpoint())
	r.ok(r.open(r.store))
	require.Len(t, r.ledger.Membership().GetMembers(), 3)
}

func TestAVoterRepairsTheDamageThatAReaderMetJustBeforeACrash(t *testing.T) {
	source := history(t)
	r, all := source.replica(commitlog.Voter), source.entries(0)
	r.copy(all, 0)
	for _, entry := range all {
		r.ok(r.store.Apply(r.followed, entry, r))
	}
	m := source.sent[len(source.sent)-1]
	r.flipInPlace(m.end - 5)
	_, err := r.store.Message(m.logOffset)
	require.ErrorIs(t, err, commitlog.ErrRepairing)
	r.losePower(nil)
	require.Equal(t, source.store.Log.End(), r.store.Log.Applied())
	require.True(t, r.store.Log.Repairing())
}

func TestARoleChangesOnlyWithTheConfiguration(t *testing.T) {
	r := history(t)
	restart := func(configured commitlog.Role) commitlog.ReplicaState {
		r.role = configured
		r.kill()
		return r.store.Log.ReplicaState()
	}
	first := r.store.Log.ReplicaState()
	replica := restart(commitlog.Master)
	require.True(t, replica.Role == commitlog.Master && replica.Term > first.Term && !messages.LaterEpoch(replica.Term, first.Term), "a start opens a term")
	require.Equal(t, commitlog.ReplicaState{Role: commitlog.Slave, MemberID: first.MemberID, Term: replica.Term}, restart(commitlog.Slave))

	r.ok(r.store.Log.SetReplicaState(commitlog.ReplicaState{Role: commitlog.Master, MemberID: first.MemberID, Term: messages.NextEpoch(replica.Term), BrokerID: 1}))
	promoted := restart(commitlog.Slave)
	require.True(t, promoted.Role == commitlog.Master && promoted.BrokerID == 1, "a promotion outlives a restart")
	require.False(t, messages.LaterEpoch(restart(commitlog.Master).Term, promoted.Term), "the configuration only catches up")
	r.ok(r.store.Log.SetReplicaState(commitlog.ReplicaState{Role: commitlog.Slave, MemberID: first.MemberID, Term: promoted.Term}))
	require.Equal(t, commitlog.Slave, restart(commitlog.Master).Role, "so does a demotion")
	restart(commitlog.Slave)
	replica = restart(commitlog.Master)
	require.True(t, replica.Role == commitlog.Master && messages.LaterEpoch(replica.Term, promoted.Term), "a slave that is configured as the master opens an epoch")

	require.Equal(t, commitlog.Joiner, restart(commitlog.Voter).Role)
	require.Equal(t, commitlog.Joiner, restart(commitlog.Voter).Role)
	require.Equal(t, r.store.Log.End(), r.store.Log.Applied(), "a lone broker's log is all committed")
	r.ok(r.store.Log.Replication.FoundGroup(r.members(2)))
	require.Equal(t, commitlog.Voter, restart(commitlog.Voter).Role)
	r.role, r.fs = commitlog.Master, r.fs.Kill()
	require.ErrorContains(t, r.start(), "member of a voting group")
	require.Equal(t, commitlog.Voter, restart(commitlog.Voter).Role)

	r.ok(r.fs.RemoveAll(testDir + "/state"))
	replica = restart(commitlog.Voter)
	require.True(t, replica.Role == commitlog.Joiner && replica.MemberID != first.MemberID, "a voter that has lost its vote is a new member")
	r.ok(r.store.Log.Replication.FoundGroup(r.members(1)))
	require.Equal(t, commitlog.Master, restart(commitlog.Master).Role)
	r.requireAll()
}

// members are the rig's broker and places for others.
func (r *rig) members(count int) *messages.Membership {
	members := []*messages.Member{{Name: "n0", Id: r.store.Log.ReplicaState().MemberID, Voter: true}}
	for i := 1; i < count; i++ {
		members = append(members, &messages.Member{Name: fmt.Sprint("n", i)})
	}
	return &messages.Membership{Members: members}
}

// lineUp does what a slave does until the master would feed it.
func (r *rig) lineUp(master *rig) {
	r.t.Helper()
	for range 3 {
		own, other, term := r.shape(), master.shape(), uint64(0)
		if own.End > own.Start {
			_, term = r.store.Log.Replication.Last()
		}
		if own.LogId == other.LogId && commitlog.LeadsUpTo(other, own.End, term) {
			return
		}
		plan := commitlog.LineUp(own, other)
		require.NotNil(r.t, plan, "%v neither leads up to %v nor has anything to do", own, other)
		r.ok(r.reshape(plan))
	}
	require.Fail(r.t, "the logs are never lined up")
}

func TestAnyTwoHistoriesEndUpIdentical(t *testing.T) {
	sideFiles, resets := 0, 0
	for seed := range uint64(25) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 5))
			master := newRig(t)
			rigs := []*rig{master, blankRig(t, commitlog.Slave), blankRig(t, commitlog.Slave)}
			follow := func(r *rig, share float64) {
				master.ok(master.mark())
				start := r.store.Log.Start()
				if r.lineUp(master); r.store.Log.Start() != start {
					resets++
				}
				entries := master.entries(r.store.Log.End())
				entries = entries[:int(share*float64(len(entries)))]
				r.copy(entries, len(entries))
				if expired := r.store.ExpiredTo(); expired > r.store.Log.Start() && rng.IntN(2) == 0 {
					r.ok(r.checkpoint())
					r.ok(r.store.DropBefore(expired))
				}
			}
			for range 40 {
				switch r, n := rigs[rng.IntN(3)], rng.IntN(10); {
				case n < 3:
					master.send(1 + rng.IntN(4))
				case n < 7 && r != master:
					follow(r, min(1, 2*rng.Float64()))
				case n == 7 && (r != master || r.store.Log.Synced() > 0):
					r.losePower(rng)
				case n == 8 && r != master && r.store.Log.ID() == master.store.Log.ID() && r.ledger.Generation(orders.Generation) != nil:
					old, replica := master.store.Log.ReplicaState(), r.store.Log.ReplicaState()
					old.Role, replica.Role, replica.Term = commitlog.Slave, commitlog.Master, messages.NextEpoch(old.Term)
					r.ok(r.store.Log.SetReplicaState(replica))
					r.ok(master.store.Log.SetReplicaState(old))
					master.kill()
					r.kill()
					master = r
				case n == 9:
					segments := master.store.Log.Segments(0)
					start := segments[rng.IntN(len(segments))].Start
					master.ok(master.change(append(master.ledger.Snapshot(), &messages.Change{LogStart: start})...))
					master.ok(master.checkpoint())
					master.ok(master.store.DropBefore(start))
				}
			}
			master.send(1)
			for _, r := range rigs {
				if r != master {
					follow(r, 1)
				}
				r.kill()
				start := max(r.store.Log.Start(), master.store.Log.Start())
				require.Equal(t, master.entries(start), r.entries(start))
				require.Equal(t, describe(master.ledger), describe(r.ledger))
				r.requireReplicationLog(r.entries(r.store.Log.Start()))
				r.requireNoDamage()
				cut, _ := r.fs.List(testDir + "/cut")
				sideFiles += len(slices.DeleteFunc(cut, func(e vfs.Entry) bool { return !strings.Contains(e.Name, "-term-") }))
			}
		})
	}
	require.Greater(t, sideFiles, 5)
	require.Greater(t, resets, 3)
}
