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
)

func (r *rig) removeSegment(index int) extent {
	s := r.store.Segments(0)[index]
	path, _ := r.place(s.Start)
	r.ok(r.fs.RemoveAll(path))
	return extent{s.Start, s.End}
}

func (r *rig) zero(from, length int64) extent {
	r.spoil(from, func(data []byte) {
		length = min(length, int64(len(data)))
		clear(data[:length])
	})
	return extent{from, from + length}
}

// harms are ways to damage a history. Each returns the bytes that it has changed.
var harms = map[string]func(*rig) extent{
	"a body":            func(r *rig) extent { return r.zero(r.sent[16].end-20, 3) },
	"a header":          func(r *rig) extent { return r.zero(r.sent[16].logOffset-entryHeaderBytes, 12) },
	"the first header":  func(r *rig) extent { return r.zero(r.store.Start(), 12) },
	"a term's header":   func(r *rig) extent { return r.zero(r.shape().Terms[1].LogOffset, 12) },
	"the last header":   func(r *rig) extent { return r.zero(r.sent[len(r.sent)-3].logOffset-entryHeaderBytes, 12) },
	"a block":           func(r *rig) extent { return r.zero(r.store.Segments(0)[3].Start+200, 1200) },
	"no first segment":  func(r *rig) extent { return r.removeSegment(0) },
	"no middle segment": func(r *rig) extent { return r.removeSegment(3) },
	"no last segment":   func(r *rig) extent { return r.removeSegment(len(r.store.log.list()) - 1) },
	"no three segments": func(r *rig) extent {
		r.removeSegment(4)
		return extent{r.removeSegment(3).from, r.removeSegment(5).to}
	},
	"a short segment": func(r *rig) extent {
		s := r.store.Segments(0)[3]
		path, at := r.place(s.Start + 100)
		r.put(path, r.get(path)[:at])
		return extent{s.Start + 100, s.End}
	},
}

// repair asks the peers in turn, in small pieces, and gives up what none has.
func (r *rig) repair(peers ...*rig) {
	r.t.Helper()
	for {
		request, err := r.store.spine.Wanted(0)
		if r.ok(err); request == nil {
			break
		}
		if !slices.ContainsFunc(peers, func(peer *rig) bool {
			lent, err := peer.store.spine.Lend(request, 700)
			if r.ok(err); len(lent.Frames) > 0 {
				r.ok(r.store.spine.Mend(request, lent.LogOffset, lent.Frames))
			}
			return len(lent.Frames) > 0
		}) {
			r.store.spine.GiveUp(request)
		}
	}
	if r.store.Post().Spoilt {
		r.ok(r.open(r.store))
	}
}

// meetAll reads the whole log, as the key index does.
func (r *rig) meetAll(peers ...*rig) {
	for r.repair(peers...); r.store.log.traverse(0, r.store.End(), func(frame, int64) error { return nil }, r.store.meet) != nil; {
		require.True(r.t, r.store.Repairing())
		r.repair(peers...)
	}
}

// pair returns a master and a slave that has all of its log.
func pair(t *testing.T) (master, slave *rig) {
	master = history(t)
	slave = master.replica(Slave)
	slave.catchUp(master)
	master.ok(master.store.SetHasSlaves(true))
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
				if require.Equal(t, lost != "nothing", r.store.Post().Spoilt); lost != "nothing" {
					require.ErrorIs(t, r.checkpoint(), ErrRepairing)
					_, _, _, err := r.queue(orders).Read(Selection{MaxMessages: 1})
					require.ErrorIs(t, err, ErrRepairing)
					r.kill()
				}
				r.meetAll(peer)
				r.requireAll()
				r.losePower(nil)
				require.False(t, r.store.Repairing())
				r.requireAll()
				r.requireSpine(all)
				r.requireNoDamage()
			})
		}
	}
}

func TestReadersWaitForARepairAndPassOverALoss(t *testing.T) {
	for _, repaired := range []bool{true, false} {
		r, peer := pair(t)
		var handle int64
		r.ok(r.write(func(e *Entry) {
			handle = e.AddTimer(r.ledger.generations[1], 0, messages.AppendRecord(nil, &messages.Fields{Topic: "orders", Body: []byte("later")}), nil, 99)
		}))
		peer.catchUp(r)
		r.ok(r.checkpoint())
		m := r.sent[16]
		r.spoil(m.end-20, flip)
		r.spoil(handle+50, flip)
		r.kill()
		notices := 0
		r.store.OnDamage(func() { notices++ })
		for range 2 {
			_, _, _, err := r.queue(m.id).Read(Selection{Offset: m.offset, MaxMessages: 1})
			require.ErrorIs(t, err, ErrRepairing)
			_, err = r.store.Held(handle, handle)
			require.ErrorIs(t, err, ErrRepairing)
			_, err = r.store.KeyIndex().Extend()
			require.ErrorIs(t, err, ErrRepairing)
			_, err = r.store.Entries(handle-entryHeaderBytes, r.store.End(), 1)
			require.ErrorIs(t, err, ErrRepairing)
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
		held, err := r.store.Held(handle, handle)
		r.ok(err)
		require.Equal(t, repaired, len(held.Record) > 0)
	}
}

func TestOnlyAPeerWithTheSameLogLends(t *testing.T) {
	r, peer := pair(t)
	all, diverged := r.entries(0), diverge(r, 11)
	diverged.ok(diverged.mark())
	r.ok(r.checkpoint())
	for _, at := range []int64{size(all[:12]) + entryHeaderBytes, size(all[:11])} { // a record, then the header of a term
		r.zero(at, 12)
		r.removeDerived()
		r.kill()
		request, err := r.store.spine.Wanted(0)
		r.ok(err)
		for _, stranger := range []*rig{diverged, history(t)} {
			lent, err := stranger.store.spine.Lend(request, 1<<20)
			r.ok(err)
			require.Empty(t, lent.Frames)
		}
		lent, err := peer.store.spine.Lend(request, 1<<20)
		r.ok(err)
		flipped := bytes.Clone(lent.Frames)
		flip(flipped[20:])
		for _, bad := range [][]byte{nil, flipped, lent.Frames[:len(lent.Frames)-1], bytes.Join(all, nil)[at:]} {
			require.ErrorIs(t, r.store.spine.Mend(request, at, bad), ErrBadCopy)
		}
		r.repair(diverged, peer)
		r.requireAll()
	}
}

func TestTwoDamagedPeersMakeOneWholeCopy(t *testing.T) {
	r, peer := pair(t)
	other := r.replica(Slave)
	other.catchUp(r)
	gone := r.removeSegment(3)
	peer.zero(gone.from, 300)
	other.zero(gone.to-300, 300)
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
		for request, _ := r.store.spine.Wanted(0); request != nil; request, _ = r.store.spine.Wanted(0) {
			if lent, _ := peer.store.spine.Lend(request, 700); r.store.spine.Mend(request, lent.LogOffset, lent.Frames) != nil {
				break
			}
		}
		r.losePower(rand.New(rand.NewPCG(1, uint64(n))))
		r.repair(peer)
		r.requireAll()
		require.NotContains(t, r.logged.String(), "are lost")
	}
}

// requireSalvaged copies a damaged log, and checks the copy against the entries that the log had.
func (r *rig) requireSalvaged(original [][]byte, exact bool) {
	r.t.Helper()
	salvaged := r.entries(r.store.Start())
	require.Equal(r.t, size(original), size(salvaged))
	if exact {
		require.Len(r.t, salvaged, len(original))
		for i := range original {
			was, is := infoOf(r.t, original[i]), infoOf(r.t, salvaged[i])
			require.Equal(r.t, []uint64{was.Index, was.Term}, []uint64{is.Index, is.Term})
		}
	}
	copied := r.replica(Voter)
	copied.copy(salvaged, len(salvaged))
	onlyHeaders := slices.EqualFunc(original, salvaged, func(a, b []byte) bool { return bytes.Equal(a[entryHeaderBytes:], b[entryHeaderBytes:]) })
	require.Equal(r.t, !onlyHeaders, strings.Contains(copied.logged.String(), "the messages there are lost"))
	for range 2 {
		for _, id := range []QueueID{orders, {1, 1}} {
			require.True(r.t, maps.Equal(r.consume(id), copied.consume(id)))
		}
		copied.kill()
		require.False(r.t, copied.store.Repairing())
	}
	r.kill()
	r.requireSpine(salvaged)
}

func TestDamageThatNobodyCanRepairIsCopiedAsSoundEntries(t *testing.T) {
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
				r.requireSalvaged(original, checkpoint == "kept")
				if checkpoint == "kept" {
					r.requireAllBut(bad.from, bad.to)
				}
			})
		}
	}
}

func TestRandomDamageIsSalvaged(t *testing.T) {
	for seed := range uint64(15) {
		r, rng := history(t), rand.New(rand.NewPCG(seed, 9))
		for range 20 {
			r.ok(r.write(func(*Entry) {}))
		}
		if r.send(2); seed%2 == 1 {
			r.ok(r.retain(r.store.Segments(0)[2].Start))
		}
		r.ok(r.checkpoint())
		start := r.store.Start()
		original := r.entries(start)
		for range 1 + rng.IntN(6) {
			r.zero(start+rng.Int64N(r.store.End()-start-20), 20+rng.Int64N(1<<rng.IntN(12)))
		}
		r.zero(r.sent[len(r.sent)-1].logOffset, 12)
		r.kill()
		r.send(1)
		t.Log("seed", seed)
		r.requireSalvaged(append(original, r.entries(start+size(original))...), start == 0)
	}
}

func TestARebuiltHeaderStillChangesTheMembers(t *testing.T) {
	r := history(t)
	at := r.store.End()
	r.ok(r.write(func(e *Entry) { r.ok(e.SetMembership(r.members(1))) }))
	r.ok(r.checkpoint())
	r.zero(at, 12)
	r.kill()
	require.True(t, infoOf(t, r.entries(at)[0]).Membership)
}

func TestALargeLossIsFilledInPieces(t *testing.T) {
	r := newRig(t)
	r.ok(r.write(func(e *Entry) { r.add(e, orders, strings.Repeat("x", 3*fillerBytes)) }))
	r.send(1)
	r.ok(r.checkpoint())
	original := r.entries(0)
	r.spoil(r.sent[0].end-50, flip)
	r.kill()
	r.requireSalvaged(original, true)
}

func TestASlaveThatGaveUpItsLastEntriesGoesOnCopying(t *testing.T) {
	master, r := pair(t)
	r.removeSegment(len(r.store.log.list()) - 1)
	r.kill()
	r.repair()
	master.send(1)
	r.lineUp(master)
	r.catchUp(master)
	require.Equal(t, describe(master.ledger), describe(r.ledger))
}

func TestTheFirstIndexIsAGuessUntilTheFirstSegmentIsRepaired(t *testing.T) {
	r, peer := pair(t)
	r.ok(r.retain(r.store.Segments(0)[3].Start))
	want := r.shape().StartIndex
	r.removeSegment(0)
	r.kill()
	require.True(t, r.store.spine.StartUnsure())
	require.Greater(t, r.shape().StartIndex, want)
	r.repair(peer)
	require.False(t, r.store.spine.StartUnsure())
	require.Equal(t, want, r.shape().StartIndex)
}
