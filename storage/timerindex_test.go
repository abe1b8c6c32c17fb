package storage

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/consumequeue"
	"github.com/troupemq/troupe/storage/datadir"
	"github.com/troupemq/troupe/storage/ledger"
	"github.com/troupemq/troupe/storage/timerindex"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

const testTimerDir = testDir + "/" + datadir.TimerDir

// storeTimers stores a timer for each due time. Its body is its handle.
func (r *rig) storeTimers(duesMS ...int64) (timers []ledger.Timer) {
	r.ok(r.write(func(e *ledger.Entry) {
		for _, dueMS := range duesMS {
			record := messages.AppendRecord(nil, &messages.Fields{Topic: "orders", Body: strconv.AppendInt(nil, e.End(), 10)})
			handle := e.AddTimer(r.ledger.Generation(1), 0, record, nil, dueMS)
			timers = append(timers, ledger.Timer{DueMS: dueMS, Handle: handle, LogOffset: handle})
		}
	}))
	return timers
}

func (r *rig) readPending(timer ledger.Timer) *local.PendingMessage {
	pending, err := r.store.Pending(timer.Handle, timer.LogOffset)
	if err != nil || len(pending.Record) == 0 {
		require.FailNow(r.t, "a pending message cannot be read", "%v: %v", timer, err)
	}
	return pending
}

func (r *rig) deliver(timers []ledger.Timer) {
	horizon := r.store.Log.End()
	r.ok(r.write(func(e *ledger.Entry) {
		for _, timer := range timers {
			e.Deliver(r.ledger.Generation(1), r.readPending(timer), horizon)
		}
	}))
	r.followMarks()
}

func (r *rig) followMarks() {
	marks, _ := r.followed.Timers()
	r.store.Timers.Follow(marks)
}

func (r *rig) timerRuns() int      { runs, _ := r.store.Timers.Size(); return runs }
func (r *rig) bufferedTimers() int { _, buffered := r.store.Timers.Size(); return buffered }

func (r *rig) checkpointTimers() error {
	checkpoint := r.followed.Checkpoint()
	checkpoint.Timers = r.store.Timers.Checkpoint()
	for _, q := range r.allQueues() {
		r.ok(q.Flush())
		consumequeue.AddToCheckpoint(checkpoint, q.ID(), q.State())
	}
	return r.store.WriteCheckpoint(checkpoint)
}

func (r *rig) nextTimers(count int, dueMS int64) []ledger.Timer {
	next, err := r.store.Timers.Next(count, dueMS)
	r.ok(err)
	return next
}

// carryAndDrop deletes the log before start as a broker does, and returns the timers' new places.
func (r *rig) carryAndDrop(start int64) (moved []ledger.Timer) {
	r.ok(r.change(r.ledger.Snapshot()...))
	for end := int64(-1); end < start; r.store.Timers.Carried(end) {
		var timers []ledger.Timer
		var err error
		timers, end, err = r.store.Timers.Oldest(start)
		r.ok(err)
		for len(timers) > 0 {
			batch, err := r.store.ScanTimers(timers, 8<<10)
			r.ok(err)
			r.ok(r.write(func(e *ledger.Entry) {
				for _, pending := range batch {
					moved = append(moved, ledger.Timer{DueMS: pending.DueMs, Handle: pending.Handle, LogOffset: e.End()})
					e.Carry(r.ledger.Generation(1), pending)
				}
			}))
			timers = timers[len(batch):]
		}
	}
	r.ok(r.checkpointTimers())
	r.ok(r.store.DropBefore(start))
	return moved
}

func (r *rig) runFiles() []string {
	entries, _ := r.fs.List(testTimerDir)
	var paths []string
	for _, entry := range entries {
		paths = append(paths, testTimerDir+"/"+entry.Name)
	}
	return paths
}

// damageDerived deletes, cuts or flips a run or the checkpoint.
func (r *rig) damageDerived(rng *rand.Rand) {
	r.ok(r.checkpointTimers())
	paths := append(r.runFiles(), testDir+"/checkpoint")
	path := paths[rng.IntN(len(paths))]
	switch data := r.get(path); rng.IntN(4) {
	case 0:
		r.ok(r.fs.RemoveAll(path))
	case 1:
		r.ok(r.fs.RemoveAll(testTimerDir))
	case 2:
		r.put(path, data[:rng.IntN(len(data))])
	case 3:
		flip(data[rng.IntN(len(data)):])
		r.put(path, data)
	}
}

func TestTheTimerIndexAgreesWithAModelThroughCrashesDamageAndRetention(t *testing.T) {
	mostRuns, rebuilt := 0, 0
	for seed := range uint64(6) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			r, rng := &rig{t: t, fs: memfs.New(), segmentBytes: 64 << 10}, rand.New(rand.NewPCG(seed, 0))
			r.ok(r.start())
			r.ok(r.change(newTopic("orders", 1)))
			pending, nowMS := map[int64]ledger.Timer{}, int64(10_000)
			note := func(timers []ledger.Timer) {
				for _, timer := range timers {
					pending[timer.Handle] = timer
				}
			}
			for step := range 80 {
				switch rng.IntN(12) {
				case 0, 1, 2, 3:
					dues := make([]int64, 1+rng.IntN(200))
					for i := range dues {
						dues[i] = nowMS + rng.Int64N(500)
					}
					if note(r.storeTimers(dues...)); rng.IntN(4) > 0 {
						r.store.Timers.Flush()
					}
				case 4, 5, 6:
					nowMS += rng.Int64N(250) - 80
					due := slices.DeleteFunc(r.nextTimers(1+rng.IntN(400), nowMS), func(timer ledger.Timer) bool { return timer.DueMS > nowMS })
					r.deliver(due)
					for _, timer := range due {
						delete(pending, timer.Handle)
					}
				case 7:
					r.ok(r.checkpointTimers())
				case 8:
					segments := r.store.Log.Segments(0)
					note(r.carryAndDrop(segments[rng.IntN(len(segments))].Start))
				case 9:
					r.ok(r.mark())
					r.losePower(rng)
				case 10:
					r.damageDerived(rng)
				case 11:
					r.damageDerived(rng)
					r.kill()
				}
				want := slices.SortedFunc(maps.Values(pending), ledger.Timer.Compare)
				require.True(t, slices.Equal(want, r.nextTimers(math.MaxInt, math.MaxInt64)), "step %d", step)
				_, count := r.ledger.Timers()
				require.EqualValues(t, len(want), count, "step %d", step)
				mostRuns = max(mostRuns, r.timerRuns())
			}
			rebuilt += strings.Count(r.logged.String(), "index is damaged")
			r.requireNoDamage()
			r.deliver(r.nextTimers(math.MaxInt, math.MaxInt64))
			r.ok(r.checkpointTimers())
			require.Empty(t, r.runFiles())
		})
	}
	require.Greater(t, mostRuns, 6)
	require.Positive(t, rebuilt)
}

func TestEveryByteOfARunIsChecked(t *testing.T) {
	r := newRig(t)
	want := r.storeTimers(1, 2, 3)
	const timerBytes = 24
	for at := range len(want)*timerBytes + 4 {
		r.store.Timers.Flush()
		path := slices.Max(r.runFiles())
		data := r.get(path)
		flip(data[at:])
		r.put(path, data)
		require.Equal(t, want, r.nextTimers(10, 10))
		require.Zero(t, r.timerRuns())
	}
}

func TestARunThatCannotBeReadIsRebuilt(t *testing.T) {
	r := newRig(t)
	want := r.storeTimers(1, 2, 3)
	r.store.Timers.Flush()
	r.fs.SetHook(failing(memfs.Read, "", syscall.EIO))
	_, err := r.store.Timers.Next(10, 10)
	require.ErrorIs(t, err, syscall.EIO)
	require.Len(t, r.store.Timers.Checkpoint().Runs, 1)
	r.fs.SetHook(failing(memfs.Read, testTimerDir, syscall.EIO))
	require.Equal(t, want, r.nextTimers(10, 10))
}

func TestTimersLeaveMemoryOnceThereAreEnoughAndTheDiskTakesThem(t *testing.T) {
	r := newRig(t)
	dues := slices.Repeat([]int64{5}, timerindex.MaxBuffered)
	r.fs.SetHook(failing(memfs.Write, testTimerDir, syscall.ENOSPC))
	want := r.storeTimers(dues...)
	require.Equal(t, timerindex.MaxBuffered, r.bufferedTimers())
	r.fs.SetHook(nil)
	want = append(want, r.storeTimers(dues...)...)
	require.Zero(t, r.bufferedTimers())
	r.ok(r.checkpointTimers())
	r.losePower(nil)
	require.True(t, slices.Equal(want, r.nextTimers(math.MaxInt, 5)))
	require.NotContains(t, r.logged.String(), "damaged")
}

func TestACarriedTimerIsListedOnceHoweverOftenItMoves(t *testing.T) {
	r := newRig(t)
	r.storeTimers(5)
	for range 5 {
		require.Len(t, r.carryAndDrop(r.roll()), 1)
		require.Len(t, r.store.Timers.Checkpoint().Fresh, 1)
	}
}

func TestAMarkCoversNoTimerThatWasStoredAfterIt(t *testing.T) {
	r := newRig(t)
	first := r.storeTimers(900, 1000)
	r.deliver(first)
	earlier := r.storeTimers(100, 200)
	require.Equal(t, earlier, r.nextTimers(10, 1000))
	r.deliver(earlier[:1])
	marks, _ := r.ledger.Timers()
	require.Len(t, marks, 2)
	require.True(t, marks.Cover(first[0].DueMS, first[0].Handle))
	require.False(t, marks.Cover(earlier[1].DueMS, earlier[1].Handle))
	r.deliver(append(earlier[1:], r.storeTimers(1001)...))
	marks, _ = r.ledger.Timers()
	require.Len(t, marks, 1)
}

func TestOnlyAWholeFrameOfTheRightKindIsFetched(t *testing.T) {
	r := newRig(t)
	r.send(1)
	timer, message := r.storeTimers(5)[0], r.sent[0].logOffset
	for logOffset := int64(-2); logOffset < r.store.Log.End()+2; logOffset++ {
		queued := slices.ContainsFunc(r.sent, func(m sent) bool { return m.logOffset == logOffset })
		record, err := r.store.Queued(logOffset)
		r.ok(err)
		require.Equal(t, queued, record != nil)
		record, err = r.store.Message(logOffset)
		r.ok(err)
		require.Equal(t, queued || logOffset == timer.Handle, record != nil)
	}
	for _, wrong := range [][2]int64{{message, message}, {timer.Handle + 1, timer.Handle}} {
		pending, err := r.store.Pending(wrong[0], wrong[1])
		r.ok(err)
		require.Empty(t, pending.Record)
	}
}

func TestFindingTheNextTimerTakesUpOnlyTheRunsThatComeFirst(t *testing.T) {
	r := newRig(t)
	const runs = 100
	var want []ledger.Timer
	for i := range int64(runs) {
		want = append(want, r.storeTimers(runs-i, 2*runs+i)...)
		r.store.Timers.Flush()
	}
	slices.SortFunc(want, ledger.Timer.Compare)
	require.Less(t, testing.AllocsPerRun(5, func() { _, _ = r.store.Timers.Next(1, 0) }), float64(runs/10))
	for pair := range slices.Chunk(want, 2) {
		require.Equal(t, pair, r.nextTimers(2, math.MaxInt64))
		r.deliver(pair)
	}
	require.Empty(t, r.nextTimers(1, math.MaxInt64))
	require.Zero(t, r.timerRuns())
}
