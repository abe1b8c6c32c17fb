package storage

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/consumequeue"
	"github.com/troupemq/troupe/storage/datadir"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/inspect"
	"github.com/troupemq/troupe/storage/ledger"
	"github.com/troupemq/troupe/storage/vfs"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

// tearLastByte leaves the last entry as a write that did not finish.
func (r *rig) tearLastByte() {
	path, at := r.place(r.store.Log.End() - 1)
	r.put(path, r.get(path)[:at])
}

func TestABitPastTheMarkCostsOnlyItsRecord(t *testing.T) {
	for name, place := range map[string]func(*rig) int64{
		"a message":            func(r *rig) int64 { return r.sent[16].end - 20 },
		"a message's length":   func(r *rig) int64 { return r.sent[16].logOffset + 6 },
		"an entry's header":    func(r *rig) int64 { return r.sent[15].logOffset - frame.EntryHeaderBytes + 14 },
		"a message of zeros":   func(r *rig) int64 { return r.sent[45].end - 700 },
		"its checksum":         func(r *rig) int64 { return r.sent[45].logOffset },
		"the last entry":       func(r *rig) int64 { return r.sent[46].end - 20 },
		"the last header":      func(r *rig) int64 { return r.sent[46].logOffset - 3 },
		"the last byte of all": func(r *rig) int64 { return r.store.Log.End() - 1 },
	} {
		for _, powerLoss := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", power loss ", powerLoss), func(t *testing.T) {
				r := newRig(t)
				r.send(5)
				r.ok(r.mark())
				r.send(10)
				r.ok(r.write(func(e *ledger.Entry) { r.add(e, orders, "z"+string(make([]byte, 1500))) }))
				r.send(1)
				r.ok(r.store.Log.Sync())
				end, at := r.store.Log.End(), place(r)
				r.editAt(at, flip)
				if r.fs = r.fs.Kill(); powerLoss {
					r.fs = r.fs.Crash(nil)
				}
				verdict, err := inspect.Verify(t.Context(), r.fs, testDir)
				r.ok(err)
				require.Len(t, verdict.Damage, 1)
				r.ok(r.start())
				require.Equal(t, end, r.store.Log.End())
				r.requireAllBut(at, at+1)
				require.Contains(t, r.logged.String(), "level=ERROR")
			})
		}
	}
}

func TestAfterAKillNothingSyncedIsTakenForTorn(t *testing.T) {
	r := newRig(t)
	r.send(20)
	r.ok(r.store.Log.Sync())
	end, from := r.store.Log.End(), r.store.Log.Segments(0)[1].Start+472
	r.editAt(from, func(data []byte) { clear(data[:sectorBytes]) })
	r.kill()
	require.Equal(t, end, r.store.Log.End())
	r.requireAllBut(from, from+sectorBytes)
}

// pass runs a scrubber to the end of its pass.
func (r *rig) pass(scrubber *commitlog.Scrubber) (total commitlog.ScrubStep) {
	for !total.PassEnded {
		step, err := scrubber.Step()
		r.ok(err)
		total = commitlog.ScrubStep{Bytes: total.Bytes + step.Bytes, Rewritten: total.Rewritten + step.Rewritten, PassEnded: step.PassEnded}
	}
	return total
}

func TestAScrubGoesOnAfterEachRestartAndReportsDamage(t *testing.T) {
	r := newRig(t)
	r.send(20)
	r.store.Log.SegmentBytes = 1 << 30
	for range 5 {
		r.ok(r.write(func(e *ledger.Entry) { r.add(e, orders, strings.Repeat("x", commitlog.ScrubStepBytes/2)) }))
	}
	r.ok(r.checkpoint())
	r.flipInPlace(r.sent[1].end - 20)
	var checked int64
	for step := (commitlog.ScrubStep{}); !step.PassEnded; checked += step.Bytes {
		r.kill()
		require.Empty(t, r.store.Log.Losses(1), "the oldest segment comes last")
		var err error
		step, err = r.store.Log.NewScrubber().Step()
		r.ok(err)
		require.Less(t, step.Bytes, int64(2*commitlog.ScrubStepBytes))
	}
	require.Equal(t, r.store.Log.End(), checked)
	require.Len(t, r.store.Log.Losses(2), 1)
}

func TestAScrubPassEndsWhileTheLogGrowsFasterThanItReads(t *testing.T) {
	r := newRig(t)
	r.send(20)
	scrubber, steps := r.store.Log.NewScrubber(), len(r.store.Log.Segments(0))
	for left := steps; left > 0; left-- {
		r.ok(r.mark())
		step, err := scrubber.Step()
		r.ok(err)
		require.Equal(t, left == 1, step.PassEnded)
		r.send(20)
	}
	r.requireNoDamage()
}

func TestAScrubPassesOverASegmentThatItCannotRead(t *testing.T) {
	r := newRig(t)
	r.send(20)
	r.ok(r.mark())
	r.flipInPlace(r.sent[1].end - 20)
	r.fs.SetHook(failing(memfs.Read, r.lastSegment().Path, syscall.EIO))
	scrubber := r.store.Log.NewScrubber()
	step, err := scrubber.Step()
	r.ok(err)
	require.ErrorIs(t, step.Unreadable[0].Err, syscall.EIO)
	r.pass(scrubber)
	require.Len(t, r.store.Log.Losses(2), 1)
}

func TestAScrubWritesAgainWhatOnlyTheDiskHasLost(t *testing.T) {
	r := newRig(t)
	r.send(20)
	r.ok(r.checkpoint())
	r.requireAll()
	r.editAt(r.sent[1].end-20, flip) // open files do not show these two
	r.ok(r.fs.RemoveAll(r.segments()[1].Path))
	require.Equal(t, 2, r.pass(r.store.Log.NewScrubber()).Rewritten)
	r.losePower(nil)
	r.requireAll()
	r.requireNoDamage()
}

func TestAScrubFindsDamageInRealFiles(t *testing.T) {
	folder, err := datadir.Claim(vfs.OS{}, t.TempDir())
	require.NoError(t, err)
	defer func() { require.NoError(t, folder.Release(true)) }()
	r := &rig{t: t, folder: folder, queues: map[messages.QueueID]*consumequeue.Queue{}}
	r.store, r.ledger, err = Open(folder, Options{SegmentBytes: 1 << 30, Random: rand.Uint64, Log: slog.New(slog.DiscardHandler)}, nil)
	r.ok(err)
	defer r.store.Close()
	r.followed = ledger.Restore(new(messages.Checkpoint))
	r.ok(r.change(newTopic("orders", 1)))
	for range 5 {
		r.ok(r.write(func(e *ledger.Entry) { r.add(e, orders, strings.Repeat("x", 300_001)) }))
	}
	r.ok(r.mark())
	scrubber := r.store.Log.NewScrubber()
	require.Equal(t, commitlog.ScrubStep{Bytes: r.store.Log.End(), PassEnded: true}, r.pass(scrubber))
	require.Empty(t, r.store.Log.Losses(1))

	path, at := r.place(r.sent[4].end - 20)
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	r.ok(err)
	_, err = file.WriteAt([]byte("?"), at)
	r.ok(err)
	r.ok(file.Close())
	r.pass(scrubber)
	require.Len(t, r.store.Log.Losses(2), 1)
}
