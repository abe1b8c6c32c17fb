package storage

import (
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/consumequeue"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/ledger"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

// tagged claims that every hash matches, as when hashes collide, unless byHash is set.
type tagged struct {
	tag    string
	byHash bool
}

func (f tagged) MayMatch(hash int32) bool {
	return !f.byHash || hash == messages.TagHash([]byte(f.tag))
}
func (f tagged) Matches(r messages.Record) bool {
	return string(r.Properties().Get(messages.PropertyTags)) == f.tag
}

func TestAReadKeepsToItsLimitsAndItsFilter(t *testing.T) {
	r := newRig(t)
	r.send(3)
	r.ok(r.queue(orders).Flush())
	r.send(2)
	host := netip.MustParseAddrPort("127.0.0.1:10911")
	for name, c := range map[string]struct {
		consumequeue.Selection
		count, next int
	}{
		"all":              {consumequeue.Selection{MaxMessages: 32, MaxBytes: 1 << 20}, 10, 10},
		"by count":         {consumequeue.Selection{MaxMessages: 7, MaxBytes: 1 << 20}, 7, 7},
		"one, however big": {consumequeue.Selection{MaxMessages: 32, MaxBytes: 1}, 1, 1},
		"by hash":          {consumequeue.Selection{MaxMessages: 32, MaxBytes: 1 << 20, Filter: tagged{"a", true}}, 5, 10},
		"colliding hashes": {consumequeue.Selection{MaxMessages: 2, MaxBytes: 1 << 20, Filter: tagged{"a", false}}, 2, 3},
	} {
		c.Host = host
		records, count, next, err := r.queue(orders).Read(c.Selection)
		r.ok(err)
		require.Equal(t, []int{c.count, c.next}, []int{count, int(next)}, name)
		first, _, err := messages.CutRecord(records.Bytes)
		r.ok(err)
		require.Equal(t, r.sent[0].logOffset, first.LogOffset())
		require.Equal(t, host, first.StoreHost())
	}
}

func TestAQueueCrossesFilesAndPrunesThoseBehindIt(t *testing.T) {
	const boundary = 1_000_000_000 * consumequeue.EntriesPerFile
	r := newRig(t)
	r.ok(r.change(&messages.Change{QueueEnds: []*messages.QueueOffset{orders.At(boundary - 5)}}))
	r.send(20)
	r.ok(r.checkpoint())
	early, late := r.store.Queues.Files.Path(orders, boundary-1), r.store.Queues.Files.Path(orders, boundary)
	r.ok(r.fs.RemoveAll(early))
	r.kill()
	require.EqualValues(t, boundary-5, r.queue(orders).Start())
	r.requireAll()
	r.ok(r.queue(orders).Prune())
	require.Contains(t, r.files(testDir), early)

	start := r.store.Log.Segments(0)[3].Start
	r.ok(r.retain(start))
	r.ok(r.checkpoint())
	r.ok(r.queue(orders).Prune())
	require.NotContains(t, r.files(testDir), early)
	require.Contains(t, r.files(testDir), late)
	r.kill()
	r.requireAllBut(0, start)
	require.Len(t, r.consume(orders), int(r.queue(orders).End()-r.queue(orders).Start()))
}

func TestRebuildWritesTheSameEntriesAgain(t *testing.T) {
	for _, run := range [][2]int{{0, 1}, {0, 2400}, {990, 2100}, {2399, 2400}} {
		r := newRig(t)
		r.store.Log.SegmentBytes = 1 << 17
		r.send(1200)
		r.ok(r.checkpoint())
		path := r.store.Queues.Files.Path(orders, 0)
		entries, damaged := r.get(path), r.get(path)
		clear(damaged[run[0]*consumequeue.EntryBytes : run[1]*consumequeue.EntryBytes])
		r.put(path, damaged)
		r.kill()
		r.send(1)
		_, err := r.queue(orders).BytesBehind(int64(run[0]))
		require.Equal(t, consumequeue.BadEntryError{Offset: int64(run[0])}, err)
		r.ok(r.queue(orders).Rebuild(consumequeue.BadEntryError{Offset: int64(run[1] - 1)}))
		require.Equal(t, entries, r.get(path))
	}
}

func TestTrimRebuildsTheEntriesItNeeds(t *testing.T) {
	r := newRig(t)
	r.send(20)
	r.ok(r.checkpoint())
	r.put(r.store.Queues.Files.Path(orders, 0), make([]byte, 40*consumequeue.EntryBytes))
	r.kill()
	r.ok(r.queue(orders).Trim(r.sent[30].logOffset))
	require.Equal(t, r.sent[30].offset, r.queue(orders).Start())
}

func TestCatchUpFindsTheEntriesThatAQueueMissed(t *testing.T) {
	r := newRig(t)
	r.send(3)
	r.ok(r.checkpoint())
	r.send(3)
	behind := *r.queue(orders)
	r.send(9)
	r.queues[orders] = &behind
	for range 2 {
		r.ok(behind.CatchUp())
		r.requireAll()
	}
}

func TestAScanThatRetentionOvertakesGoesOn(t *testing.T) {
	r := newRig(t)
	r.send(20)
	r.ok(r.checkpoint())
	start, last := r.store.Log.Segments(0)[3].Start, int64(-1)
	r.ok(r.store.Log.Scan(0, r.store.Log.End(), func(f frame.Frame, _ int64) error {
		id, record, ok := f.Message()
		if !ok || id != orders {
			return nil
		}
		last = record.QueueOffset()
		return r.store.DropBefore(start)
	}, r.store.Log.NoteDamage))
	require.EqualValues(t, 39, last)
	r.requireNoDamage()
}

func TestEntriesThatCannotBeWrittenStayReadable(t *testing.T) {
	r := newRig(t)
	r.fs.SetHook(failing(memfs.Write, "consumequeue", syscall.ENOSPC))
	r.send(600)
	require.ErrorIs(t, r.checkpoint(), syscall.ENOSPC)
	r.requireAll()
}

func TestSearchPassesOverHolesAndSurvivesAClockThatGoesBack(t *testing.T) {
	r := newRig(t)
	for _, nowMS := range []int64{100, 200, 300, 50, 400} {
		r.nowMS = nowMS - 10
		r.ok(r.write(func(e *ledger.Entry) { r.add(e, orders, strings.Repeat("x", 900)) }))
	}
	r.ok(r.mark())
	var ages []int64
	for _, s := range r.store.Log.Segments(400) {
		ages = append(ages, s.LastMessageMS)
	}
	require.Equal(t, []int64{100, 200, 300, 300, 400}, ages)
	r.editAt(r.sent[1].end-20, flip)
	r.kill()
	r.requireAllBut(r.sent[1].logOffset, r.sent[1].end)
	for timeMS, want := range map[int64]int64{0: 0, 100: 0, 101: 2, 300: 2, 301: 4, 400: 4, 401: 5} {
		offset, err := r.queue(orders).OffsetAt(timeMS)
		r.ok(err)
		require.Equal(t, want, offset, timeMS)
	}
	before, err := r.queue(orders).StoreTime(1, -1)
	r.ok(err)
	require.EqualValues(t, 100, before)
}
