package storage

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/inspect"
	"github.com/troupemq/troupe/storage/ledger"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

// readOnly ends the rig's process, and fails the test if the disk is changed before the next one starts.
func (r *rig) readOnly() {
	r.fs = r.fs.Kill()
	r.fs.SetHook(func(op memfs.Op, path string) error {
		require.True(r.t, !op.Changes() || op == memfs.Lock, "%s %s", op, path)
		return nil
	})
}

func (r *rig) verify() *inspect.Verdict {
	r.t.Helper()
	r.readOnly()
	before := r.files("/")
	verdict, err := inspect.Verify(context.Background(), r.fs, testDir)
	r.ok(err)
	require.Equal(r.t, before, r.files("/"))
	r.fs.SetHook(nil)
	return verdict
}

func (r *rig) stop() { r.t.Helper(); r.ok(r.checkpointTimers()); r.ok(r.folder.Release(true)) }

func (r *rig) half(body string) (handle int64) {
	r.ok(r.write(func(e *ledger.Entry) {
		handle = e.AddHalf(r.ledger.Generation(1), 1, messages.AppendRecord(nil, &messages.Fields{Topic: "orders", Body: []byte(body)}), nil)
	}))
	return handle
}

func TestAnIntactStoreIsVerifiedWithoutARemark(t *testing.T) {
	r := newRig(t)
	r.ok(r.change(&messages.Change{QueueEnds: []*messages.QueueOffset{orders.At(500)}})) // as a seed does
	r.send(20)
	require.Equal(t, []string{testDir + "/checkpoint is missing or damaged, and will be rebuilt from the log"}, r.verify().Notes[1:])
	r.kill()
	segments := r.store.Log.Segments(0)
	r.ok(r.retain(segments[1].Start))
	r.stop()
	kept := 0
	for _, m := range r.sent {
		if m.logOffset >= segments[1].Start {
			kept++
		}
	}
	require.Equal(t, &inspect.Verdict{Start: segments[1].Start, End: r.store.Log.End(), Segments: len(r.store.Log.Segments(0)), Messages: int64(kept)}, r.verify())
}

func TestVerifyNamesTheSegmentByteTopicQueueAndOffset(t *testing.T) {
	r := newRig(t)
	r.send(20)
	timer, half := r.storeTimers(5)[0], r.half("half")
	r.stop()
	m := r.sent[31]
	for _, logOffset := range []int64{m.logOffset, timer.Handle, half} {
		r.editAt(logOffset+20, flip)
	}
	path, at := r.place(m.logOffset)
	verdict := r.verify()
	require.Len(t, verdict.Damage, 3)
	require.Equal(t, fmt.Sprintf("segment %s, byte %d: %d bytes are damaged, from log offset %d", path, at, m.end-m.logOffset, m.logOffset), verdict.Damage[0])
	require.Equal(t, []string{"topic orders, queue 1: offset 10",
		fmt.Sprint("topic orders: the message of the undecided transaction at log offset ", half),
		fmt.Sprint("the delayed message at log offset ", timer.Handle)}, verdict.Lost)
}

func TestVerifyListsExactlyTheOffsetsThatTheBrokerLacks(t *testing.T) {
	for seed := range uint64(150) {
		r, rng := newRig(t), rand.New(rand.NewPCG(seed, 0))
		r.send(20)
		if seed%2 == 0 {
			r.ok(r.retain(r.store.Log.Segments(0)[1].Start))
		}
		r.send(5)
		r.stop()
		segments, start := r.segments(), r.store.Log.Start()
		path := segments[rng.IntN(len(segments))].Path
		data, said := r.get(path), "damaged"
		switch at := commitlog.SegmentHeaderBytes + rng.IntN(len(data)-commitlog.SegmentHeaderBytes); rng.IntN(4) {
		case 0:
			r.ok(r.fs.RemoveAll(path))
			said = path + " is missing"
		case 1:
			r.put(path, data[:at])
			said = "cut short"
		case 2:
			copy(data[at:], strings.Repeat("?", 1+rng.IntN(600)))
			r.put(path, data)
		case 3:
			flip(data[at:])
			r.put(path, data)
		}
		verdict := r.verify()
		require.Contains(t, strings.Join(verdict.Damage, "\n"), said, "seed %d", seed)

		listed, lacking := map[[2]int64]bool{}, map[[2]int64]bool{}
		for _, line := range verdict.Lost {
			var queue, from, last int64
			if _, err := fmt.Sscanf(line, "topic orders, queue %d: offsets %d to %d", &queue, &from, &last); err != nil {
				_, err = fmt.Sscanf(line, "topic orders, queue %d: offset %d", &queue, &from)
				r.ok(err)
			}
			for offset := from; offset <= max(from, last); offset++ {
				listed[[2]int64{queue, offset}] = true
			}
		}
		r.kill()
		served := []map[int64]string{r.consume(orders), r.consume(messages.QueueID{Generation: 1, Queue: 1})}
		for _, m := range r.sent {
			if m.logOffset >= start && served[m.id.Queue][m.offset] == "" {
				lacking[[2]int64{int64(m.id.Queue), m.offset}] = true
			}
		}
		require.Equal(t, lacking, listed, "seed %d", seed)
	}
}

func TestAFillerFromAnotherReplicaIsDamageToo(t *testing.T) {
	r := newRig(t)
	r.send(2)
	r.stop()
	m := r.sent[0]
	r.editAt(m.logOffset, func(data []byte) {
		filler := frame.Begin(data[:0], frame.KindFiller)[:m.end-m.logOffset]
		frame.Frame(filler).Seal(r.store.Log.ID(), m.logOffset)
	})
	verdict := r.verify()
	require.Contains(t, verdict.Damage[0], "were already lost on the broker")
	require.Equal(t, []string{"topic orders, queue 0: offset 0"}, verdict.Lost)
	require.Equal(t, []string{"filler"}, r.dump(testDir, m.logOffset, m.end))
}

func TestATornTailAndDerivedFilesAreOnlyNoted(t *testing.T) {
	r := newKeyRig(t)
	for range 15 {
		r.sendKeys(1, "a b")
	}
	r.storeTimers(5, 6)
	r.store.Timers.Flush()
	r.ok(r.checkpointTimers())
	_, err := r.keyIndex().Extend()
	r.ok(err)
	_, err = r.keyIndex().Save()
	r.ok(err)
	require.Equal(t, []string{"the broker did not stop cleanly"}, r.verify().Notes)
	r.kill()
	end := r.store.Log.End()
	r.send(1)
	r.tearLastByte()
	damaged := []string{r.runFiles()[0], r.store.Queues.Files.Path(orders, 0)}
	for path := range r.files(testKeyDir) {
		damaged = append(damaged, path)
	}
	for _, path := range damaged {
		data := r.get(path)
		flip(data[len(data)-1:])
		r.put(path, data)
	}
	foreign := testDir + "/commitlog/" + commitlog.OffsetName(1<<40)
	r.put(foreign, []byte("junk"))

	verdict := r.verify()
	require.Empty(t, verdict.Damage)
	require.Empty(t, verdict.Lost)
	require.Equal(t, end, verdict.End)
	require.Len(t, verdict.Notes, 6)
	for _, want := range append(damaged, foreign, "a write did not finish") {
		require.Contains(t, strings.Join(verdict.Notes, "\n"), want)
	}
}

func TestVerifyAndDumpRefuseWhatIsNotAStoppedStore(t *testing.T) {
	r := newRig(t)
	r.put("/other/notes.txt", []byte("hello"))
	for dir, reason := range map[string]string{testDir: "is in use", "/other": "is not a data folder", "/nowhere": "cannot read"} {
		_, err := inspect.Verify(t.Context(), r.fs, dir)
		require.ErrorContains(t, err, reason)
		require.ErrorContains(t, inspect.Dump(t.Context(), r.fs, dir, 0, math.MaxInt64, nil), reason)
	}
	require.ErrorContains(t, inspect.Dump(t.Context(), r.fs, "/other/notes.txt", 0, math.MaxInt64, nil), "is not a segment")
}

// dump describes each item by its kind and topics.
func (r *rig) dump(path string, from, to int64) (items []string) {
	r.ok(inspect.Dump(context.Background(), r.fs, path, from, to, func(item *inspect.Item) error {
		items = append(items, strings.Join(append([]string{item.Kind}, item.Topics...), " "))
		return nil
	}))
	return items
}

func TestDumpShowsEveryKindOfRecordAndKeepsToItsRange(t *testing.T) {
	r := newRig(t)
	r.send(1)
	r.ok(r.change(commit(orders, 1)))
	r.deliver(r.storeTimers(5))
	half := r.half("half")
	r.ok(r.write(func(e *ledger.Entry) {
		e.Commit(r.ledger.Generation(1), half, r.readPending(ledger.Timer{Handle: half, LogOffset: half}).Record)
	}))
	r.ok(r.mark())
	r.send(1)
	r.tearLastByte()
	r.editAt(r.sent[1].logOffset, flip)
	r.readOnly()
	require.Equal(t, []string{"entry", "change orders", "entry", "message orders", "damage", "message orders", "ends orders", "entry", "change orders",
		"entry", "timer orders", "entry", "delivered orders", "ends orders", "entry", "half orders", "entry", "committed orders", "ends orders", "torn"},
		r.dump(testDir, 0, math.MaxInt64))
	require.Equal(t, []string{"damage", "message orders"}, r.dump(testDir, r.sent[0].logOffset+1, r.sent[2].end))
}

func TestDumpReadsASideFile(t *testing.T) {
	r := newRig(t)
	r.send(3)
	end := r.store.Log.End()
	r.send(1)
	sideFile, err := r.store.Cut(end)
	r.ok(err)
	require.Equal(t, []string{"entry", "message orders", "message orders", "message orders", "ends orders"}, r.dump(sideFile, 0, math.MaxInt64))
}
