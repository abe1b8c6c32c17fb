package storage

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/consumequeue"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/keyindex"
	"github.com/troupemq/troupe/storage/ledger"
)

func (r *rig) removeSegment(index int) commitlog.Extent {
	s := r.store.Log.Segments(0)[index]
	path, _ := r.place(s.Start)
	r.ok(r.fs.RemoveAll(path))
	return commitlog.Extent{From: s.Start, To: s.End}
}

func (r *rig) zero(from, length int64) commitlog.Extent {
	r.editAt(from, func(data []byte) {
		length = min(length, int64(len(data)))
		clear(data[:length])
	})
	return commitlog.Extent{From: from, To: from + length}
}

// harms are ways to damage a history. Each returns the bytes that it has changed.
var harms = map[string]func(*rig) commitlog.Extent{
	"a body":           func(r *rig) commitlog.Extent { return r.zero(r.sent[16].end-20, 3) },
	"a header":         func(r *rig) commitlog.Extent { return r.zero(r.sent[16].logOffset-frame.EntryHeaderBytes, 12) },
	"the first header": func(r *rig) commitlog.Extent { return r.zero(r.store.Log.Start(), 12) },
	"a term's header":  func(r *rig) commitlog.Extent { return r.zero(r.shape().Terms[1].LogOffset, 12) },
	"the last header": func(r *rig) commitlog.Extent {
		return r.zero(r.sent[len(r.sent)-3].logOffset-frame.EntryHeaderBytes, 12)
	},
	"a block":           func(r *rig) commitlog.Extent { return r.zero(r.store.Log.Segments(0)[3].Start+200, 1200) },
	"no first segment":  func(r *rig) commitlog.Extent { return r.removeSegment(0) },
	"no middle segment": func(r *rig) commitlog.Extent { return r.removeSegment(3) },
	"no last segment":   func(r *rig) commitlog.Extent { return r.removeSegment(len(r.segments()) - 1) },
	"no three segments": func(r *rig) commitlog.Extent {
		r.removeSegment(4)
		return commitlog.Extent{From: r.removeSegment(3).From, To: r.removeSegment(5).To}
	},
	"a short segment": func(r *rig) commitlog.Extent {
		s := r.store.Log.Segments(0)[3]
		path, at := r.place(s.Start + 100)
		r.put(path, r.get(path)[:at])
		return commitlog.Extent{From: s.Start + 100, To: s.End}
	},
}

// repair asks the peers in turn, in small pieces, and gives up what none has.
func (r *rig) repair(peers ...*rig) {
	r.t.Helper()
	for {
		request, err := r.store.Log.Replication.NextRepair(0)
		if r.ok(err); request == nil {
			break
		}
		if !slices.ContainsFunc(peers, func(peer *rig) bool {
			answer, err := peer.store.Log.Replication.ReadForPeer(request, 700)
			if r.ok(err); len(answer.Frames) > 0 {
				r.ok(r.store.Log.Replication.RepairFromPeer(request, answer.LogOffset, answer.Frames))
			}
			return len(answer.Frames) > 0
		}) {
			r.store.Log.Replication.GiveUpRepair(request)
		}
	}
	if r.store.Log.ReplicaState().NeedsRepair {
		r.ok(r.open(r.store))
	}
}

// meetAll reads the whole log, as the key index does.
func (r *rig) meetAll(peers ...*rig) {
	for r.repair(peers...); r.store.Log.Scan(0, r.store.Log.End(), func(frame.Frame, int64) error { return nil }, r.store.Log.NoteDamage) != nil; {
		require.True(r.t, r.store.Log.Repairing())
		r.repair(peers...)
	}
}

// pair returns a master and a slave that has all of its log.
func pair(t *testing.T) (master, slave *rig) {
	master = history(t)
	slave = master.replica(commitlog.Slave)
	slave.catchUp(master)
	master.ok(master.store.Log.SetHasSlaves(true))
	return master, slave
}

func TestDamageIsRepairedFromAPeer(t *testing.T) {
	for name, harm := range harms {
		for _, lost := range []string{"nothing", "checkpoint", "consumequeue"} {
			t.Run(name+", and "+lost+" lost", func(t *testing.T) {
				r, peer := pair(t)
				if lost == "checkpoint" {
					r, peer = peer, r
				}
				all := r.entries(0)
				r.ok(r.checkpoint())
				harm(r)
				r.ok(r.fs.RemoveAll(testDir + "/" + lost))
				r.kill()
				if require.Equal(t, lost != "nothing", r.store.Log.ReplicaState().NeedsRepair); lost != "nothing" {
					require.ErrorIs(t, r.checkpoint(), commitlog.ErrRepairing)
					_, _, _, err := r.queue(orders).Read(consumequeue.Selection{MaxMessages: 1})
					require.ErrorIs(t, err, commitlog.ErrRepairing)
					r.kill()
				}
				r.meetAll(peer)
				r.requireAll()
				r.losePower(nil)
				require.False(t, r.store.Log.Repairing())
				r.requireAll()
				r.requireReplicationLog(all)
				r.requireNoDamage()
			})
		}
	}
}

func TestReadersWaitForARepairAndPassOverALoss(t *testing.T) {
	for _, repaired := range []bool{true, false} {
		r, peer := pair(t)
		var handle int64
		r.ok(r.write(func(e *ledger.Entry) {
			handle = e.AddTimer(r.ledger.Generation(1), 0, messages.AppendRecord(nil, &messages.Fields{Topic: "orders", Body: []byte("later")}), nil, 99)
		}))
		peer.catchUp(r)
		r.ok(r.checkpoint())
		m := r.sent[16]
		r.editAt(m.end-20, flip)
		r.editAt(handle+50, flip)
		r.kill()
		notices := 0
		r.store.Log.OnDamage(func() { notices++ })
		for range 2 {
			_, _, _, err := r.queue(m.id).Read(consumequeue.Selection{Offset: m.offset, MaxMessages: 1})
			require.ErrorIs(t, err, commitlog.ErrRepairing)
			_, err = r.store.Pending(handle, handle)
			require.ErrorIs(t, err, commitlog.ErrRepairing)
			_, err = keyindex.New(r.store.Log, r.store.MessageID).Extend()
			require.ErrorIs(t, err, commitlog.ErrRepairing)
			_, err = r.store.Log.Entries(handle-frame.EntryHeaderBytes, r.store.Log.End(), 1)
			require.ErrorIs(t, err, commitlog.ErrRepairing)
		}
		record, err := r.store.Message(r.sent[3].logOffset + 1)
		require.True(t, record == nil && err == nil, "a wrong offset is no damage")
		require.Equal(t, 2, notices)
		r.requireNoDamage()

		if repaired {
			r.repair(peer)
			r.requireAll()
		} else {
			r.repair()
			r.requireAllBut(m.logOffset, m.end)
			require.Contains(t, r.logged.String(), "level=ERROR")
		}
		held, err := r.store.Pending(handle, handle)
		r.ok(err)
		require.Equal(t, repaired, len(held.Record) > 0)
	}
}

func TestOnlyAPeerWithTheSameLogLends(t *testing.T) {
	r, peer := pair(t)
	all, diverged := r.entries(0), diverge(r, 11)
	diverged.ok(diverged.mark())
	r.ok(r.checkpoint())
	for _, at := range []int64{size(all[:12]) + frame.EntryHeaderBytes, size(all[:11])} { // a record, then the header of a term
		r.zero(at, 12)
		r.removeDerived()
		r.kill()
		request, err := r.store.Log.Replication.NextRepair(0)
		r.ok(err)
		for _, stranger := range []*rig{diverged, history(t)} {
			answer, err := stranger.store.Log.Replication.ReadForPeer(request, 1<<20)
			r.ok(err)
			require.Empty(t, answer.Frames)
		}
		answer, err := peer.store.Log.Replication.ReadForPeer(request, 1<<20)
		r.ok(err)
		flipped := bytes.Clone(answer.Frames)
		flip(flipped[20:])
		for _, bad := range [][]byte{nil, flipped, answer.Frames[:len(answer.Frames)-1], bytes.Join(all, nil)[at:]} {
			require.ErrorIs(t, r.store.Log.Replication.RepairFromPeer(request, at, bad), commitlog.ErrBadCopy)
		}
		r.repair(diverged, peer)
		r.requireAll()
	}
}

func TestTwoDamagedPeersMakeOneWholeCopy(t *testing.T) {
	r, peer := pair(t)
	other := r.replica(commitlog.Slave)
	other.catchUp(r)
	gone := r.removeSegment(3)
	peer.zero(gone.From, 300)
	other.zero(gone.To-300, 300)
	for _, each := range []*rig{r, peer, other} {
		each.kill()
	}
	r.repair(peer, other)
	r.requireAll()
	r.requireNoDamage()
}

func TestARepairSurvivesAFaultAtAnyStep(t *testing.T) {
	for n := range 12 {
		r, peer := pair(t)
		r.removeSegment(3)
		r.kill()
		(&model{rig: r}).failAt(n, true)
		for request, _ := r.store.Log.Replication.NextRepair(0); request != nil; request, _ = r.store.Log.Replication.NextRepair(0) {
			if answer, _ := peer.store.Log.Replication.ReadForPeer(request, 700); r.store.Log.Replication.RepairFromPeer(request, answer.LogOffset, answer.Frames) != nil {
				break
			}
		}
		r.losePower(rand.New(rand.NewPCG(1, uint64(n))))
		r.repair(peer)
		r.requireAll()
		require.NotContains(t, r.logged.String(), "are lost")
	}
}

// requireRebuilt copies a damaged log, and checks the copy against the entries that the log had.
func (r *rig) requireRebuilt(original [][]byte, exact bool) {
	r.t.Helper()
	rebuilt := r.entries(r.store.Log.Start())
	require.Equal(r.t, size(original), size(rebuilt))
	if exact {
		require.Len(r.t, rebuilt, len(original))
		for i := range original {
			was, is := infoOf(r.t, original[i]), infoOf(r.t, rebuilt[i])
			require.Equal(r.t, []uint64{was.Index, was.Term}, []uint64{is.Index, is.Term})
		}
	}
	copied := r.replica(commitlog.Voter)
	copied.copy(rebuilt, len(rebuilt))
	onlyHeaders := slices.EqualFunc(original, rebuilt, func(a, b []byte) bool {
		return bytes.Equal(a[frame.EntryHeaderBytes:], b[frame.EntryHeaderBytes:])
	})
	require.Equal(r.t, !onlyHeaders, strings.Contains(copied.logged.String(), "the messages there are lost"))
	for range 2 {
		for _, id := range []messages.QueueID{orders, {Generation: 1, Queue: 1}} {
			require.True(r.t, maps.Equal(r.consume(id), copied.consume(id)))
		}
		copied.kill()
		require.False(r.t, copied.store.Log.Repairing())
	}
	r.kill()
	r.requireReplicationLog(rebuilt)
}

func TestDamageThatNobodyCanRepairIsCopiedAsIntactEntries(t *testing.T) {
	for name, harm := range harms {
		for _, checkpoint := range []string{"kept", "lost"} {
			t.Run(name+", checkpoint "+checkpoint, func(t *testing.T) {
				r := history(t)
				r.ok(r.checkpoint())
				original, bad := r.entries(0), harm(r)
				if checkpoint == "lost" {
					r.removeDerived()
				}
				r.kill()
				r.send(2)
				original = append(original, r.entries(size(original))...)
				r.requireRebuilt(original, checkpoint == "kept")
				if checkpoint == "kept" {
					r.requireAllBut(bad.From, bad.To)
				}
			})
		}
	}
}

func TestRandomDamageIsRebuilt(t *testing.T) {
	for seed := range uint64(15) {
		r, rng := history(t), rand.New(rand.NewPCG(seed, 9))
		for range 20 {
			r.ok(r.write(func(*ledger.Entry) {}))
		}
		if r.send(2); seed%2 == 1 {
			r.ok(r.retain(r.store.Log.Segments(0)[2].Start))
		}
		r.ok(r.checkpoint())
		start := r.store.Log.Start()
		original := r.entries(start)
		for range 1 + rng.IntN(6) {
			r.zero(start+rng.Int64N(r.store.Log.End()-start-20), 20+rng.Int64N(1<<rng.IntN(12)))
		}
		r.zero(r.sent[len(r.sent)-1].logOffset, 12)
		r.kill()
		r.send(1)
		t.Log("seed", seed)
		r.requireRebuilt(append(original, r.entries(start+size(original))...), start == 0)
	}
}

func TestARebuiltHeaderStillChangesTheMembers(t *testing.T) {
	r := history(t)
	at := r.store.Log.End()
	r.ok(r.write(func(e *ledger.Entry) { r.ok(e.SetMembership(r.members(1))) }))
	r.ok(r.checkpoint())
	r.zero(at, 12)
	r.kill()
	require.Equal(t, frame.EntryMembership, infoOf(t, r.entries(at)[0]).Role)
}

func TestALargeLossIsFilledInPieces(t *testing.T) {
	r := newRig(t)
	r.ok(r.write(func(e *ledger.Entry) { r.add(e, orders, strings.Repeat("x", 3*frame.FillerBytes)) }))
	r.send(1)
	r.ok(r.checkpoint())
	original := r.entries(0)
	r.editAt(r.sent[0].end-50, flip)
	r.kill()
	r.requireRebuilt(original, true)
}

func TestASlaveThatGaveUpItsLastEntriesGoesOnCopying(t *testing.T) {
	master, r := pair(t)
	r.removeSegment(len(r.segments()) - 1)
	r.kill()
	r.repair()
	master.send(1)
	r.lineUp(master)
	r.catchUp(master)
	require.Equal(t, describe(master.ledger), describe(r.ledger))
}

func TestTheFirstIndexIsAGuessUntilTheFirstSegmentIsRepaired(t *testing.T) {
	r, peer := pair(t)
	r.ok(r.retain(r.store.Log.Segments(0)[3].Start))
	want := r.shape().StartIndex
	r.removeSegment(0)
	r.kill()
	require.True(t, r.store.Log.Replication.StartUnsure())
	require.Greater(t, r.shape().StartIndex, want)
	r.repair(peer)
	require.False(t, r.store.Log.Replication.StartUnsure())
	require.Equal(t, want, r.shape().StartIndex)
}
