package storage

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/consumequeue"
	"github.com/troupemq/troupe/storage/datadir"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/ledger"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

func TestATornTailIsCutAtAnyByte(t *testing.T) {
	for keep := int64(1); keep < 480; keep += 7 {
		r := newRig(t)
		r.send(5)
		r.ok(r.mark())
		r.send(1)
		end := r.store.Log.End()
		r.send(1)
		path, at := r.place(end)
		r.put(path, r.get(path)[:at+keep])
		r.sent = r.sent[:18]
		r.kill()
		require.Equal(t, end, r.store.Log.End())
		require.True(t, r.store.TailLost())
		require.NotContains(t, r.files(testDir), testDir+"/cut/")
		r.send(2)
		r.kill()
		r.requireAll()
		r.requireNoDamage()
	}
}

func TestOnlyALostCacheOrACutCountsAsALostTail(t *testing.T) {
	r := newRig(t)
	require.False(t, r.store.TailLost(), "new")
	r.send(9)
	r.kill()
	require.False(t, r.store.TailLost(), "killed")
	r.requireAll()

	r.fs = r.fs.Crash(nil)
	folder, err := datadir.Claim(r.fs, testDir)
	r.ok(err)
	r.ok(folder.Release(true))
	r.kill()
	require.True(t, r.store.TailLost(), "a power loss, then a start that never opened the store")
	r.kill()
	require.True(t, r.store.TailLost(), "killed before the offsets have jumped")
	r.ok(r.write(func(e *ledger.Entry) { r.ok(e.JumpOffsets(r.nowMS, rand.Int64N)) }))
	require.False(t, r.store.TailLost(), "they have jumped")
	r.ok(r.mark())
	r.ok(r.open(r.store))
	require.False(t, r.store.TailLost(), "opened again")
	r.kill()
	require.False(t, r.store.TailLost(), "killed after that")

	r.store.Close()
	r.ok(r.folder.Release(true))
	r.losePower(nil)
	require.False(t, r.store.TailLost(), "stopped cleanly")

	path, at := r.place(r.store.Log.End())
	r.store.Log.SegmentBytes = 1 << 20
	r.send(1)
	r.put(path, r.get(path)[:at])
	r.ok(r.open(r.store))
	require.True(t, r.store.TailLost(), "shorter than the store it replaces")
}

func TestDamageBeforeTheMarkCostsOnlyTheDamagedRecords(t *testing.T) {
	bytesAt := func(at func(r *rig) int64, length int64) func(*rig) (int64, int64) {
		return func(r *rig) (int64, int64) {
			from := at(r)
			r.editAt(from, func(data []byte) {
				if flip(data); length > 1 {
					clear(data[:length])
				}
			})
			return from, from + length
		}
	}
	missing := func(index int) func(*rig) (int64, int64) {
		return func(r *rig) (int64, int64) {
			s := r.store.Log.Segments(0)[index]
			path, _ := r.place(s.Start)
			r.ok(r.fs.RemoveAll(path))
			return s.Start, s.End
		}
	}
	for name, damage := range map[string]func(*rig) (from, to int64){
		"body":              bytesAt(func(r *rig) int64 { return r.sent[16].end - 20 }, 1),
		"properties":        bytesAt(func(r *rig) int64 { return r.sent[16].end - 2 }, 1),
		"length field":      bytesAt(func(r *rig) int64 { return r.sent[16].logOffset + 6 }, 1),
		"entry header":      bytesAt(func(r *rig) int64 { return r.sent[15].logOffset - frame.EntryHeaderBytes + 14 }, 1),
		"topic's record":    bytesAt(func(*rig) int64 { return frame.EntryHeaderBytes + 16 }, 1),
		"last message":      bytesAt(func(r *rig) int64 { return r.sent[len(r.sent)-1].end - 20 }, 1),
		"zeroed block":      bytesAt(func(r *rig) int64 { return r.store.Log.Segments(0)[1].Start + 200 }, 512),
		"no first segment":  missing(0),
		"no middle segment": missing(2),
		"a segment of zeros": func(r *rig) (int64, int64) {
			s := r.store.Log.Segments(0)[2]
			path, _ := r.place(s.Start)
			r.put(path, make([]byte, len(r.get(path))))
			return s.Start, s.End
		},
	} {
		for _, derived := range []string{"kept", "deleted"} {
			t.Run(name+", derived files "+derived, func(t *testing.T) {
				r := newRig(t)
				r.send(20)
				r.ok(r.checkpoint())
				end := r.store.Log.End()
				from, to := damage(r)
				if derived == "deleted" {
					r.removeDerived()
				}
				r.kill()
				require.Equal(t, end, r.store.Log.End())
				// With no checkpoint, nothing may tell which offsets the damaged entries gave out.
				require.False(t, r.store.TailLost() && derived == "kept")
				r.requireAllBut(from, to)
				if derived == "deleted" || name != "entry header" && name != "topic's record" { // nothing else reads those
					require.Regexp(t, `level=ERROR.*segment /data/commitlog/\d{20}(, byte \d+| is missing)`, r.logged.String())
				}
				r.send(2)
				r.ok(r.checkpoint())
				r.losePower(nil)
				r.requireAllBut(from, to)
			})
		}
	}
}

func TestDamageThatAReaderHasMetIsNotCutAsATornWrite(t *testing.T) {
	for _, peers := range []bool{false, true} {
		r := newRig(t)
		r.ok(r.store.Log.SetHasSlaves(peers))
		r.send(10)
		r.ok(r.store.Log.Sync())
		m, end := r.sent[15], r.store.Log.End()
		r.flipInPlace(m.end - 20)
		_, _, _, err := r.queue(orders).Read(consumequeue.Selection{Offset: m.offset, MaxMessages: 1, MaxBytes: 1 << 20})
		require.Equal(t, peers, errors.Is(err, commitlog.ErrRepairing))
		r.losePower(nil)
		require.Equal(t, end, r.store.Log.End())
		if peers { // the slave is given up, so that nothing waits for its copy
			r.ok(r.store.Log.SetHasSlaves(false))
			r.kill()
		}
		r.requireAllBut(m.logOffset, m.end)
	}
}

func TestAReaderOfAReplacedStoreLeavesTheStateFileAlone(t *testing.T) {
	r := newRig(t)
	r.send(10)
	r.ok(r.store.Log.Sync())
	r.fs.SetHook(failing(memfs.Write, commitlog.StateFile, syscall.EIO))
	require.Error(t, r.open(r.store))
	r.fs.SetHook(nil)
	before := r.get(testDir + "/state")
	r.flipInPlace(r.sent[15].end - 20)
	require.Len(t, r.consume(orders), 19)
	require.Equal(t, before, r.get(testDir+"/state"))
}

// Nothing tells such damage from writes that reached the disk out of order.
func TestIntactRecordsAfterALostWritePastTheMarkAreKeptInASideFile(t *testing.T) {
	for name, room := range map[string]bool{"with room": true, "on a full disk": false} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.send(5)
			r.ok(r.mark())
			end := r.store.Log.End()
			r.send(10)
			r.ok(r.store.Log.Sync())
			r.editAt(end, func(data []byte) { clear(data[:frame.EntryHeaderBytes]) })
			if r.fs = r.fs.Crash(nil); !room {
				r.fs.SetSpace(1<<30, 1<<30-1<<20)
			}
			r.ok(r.start())
			require.Equal(t, end, r.store.Log.End())
			require.Contains(t, r.logged.String(), "may have been acknowledged")
			if !room {
				require.Contains(t, r.logged.String(), `notCopied="the disk is full"`)
				require.NotContains(t, r.files(testDir), testDir+"/cut/")
				return
			}
			sideFiles := r.files(testDir + "/cut")
			require.Len(t, sideFiles, 1)
			for path, kept := range sideFiles {
				require.Contains(t, r.logged.String(), path)
				for i, m := range r.sent {
					require.Equal(t, i >= 15, strings.Contains(kept, m.body), m.body)
				}
			}
		})
	}
}

func TestEachCutAtOneOffsetKeepsItsOwnSideFile(t *testing.T) {
	r := newRig(t)
	r.ok(r.mark())
	end := r.store.Log.End()
	r.send(2)
	_, err := r.store.Cut(end)
	r.ok(err)
	r.kill()
	for range 2 {
		r.send(2)
		r.editAt(end, func(data []byte) { clear(data[:frame.EntryHeaderBytes]) })
		r.kill()
		require.Equal(t, end, r.store.Log.End())
	}
	require.Len(t, r.files(testDir+"/cut"), 3)
}

func TestDamageIsReportedOnceWithItsSegmentAndByte(t *testing.T) {
	r := newRig(t)
	r.send(10)
	r.ok(r.mark())
	m := r.sent[16]
	path, at := r.place(m.logOffset)
	r.editAt(m.end-20, flip)
	r.kill()
	r.requireAllBut(m.logOffset, m.end)
	require.Contains(t, r.logged.String(), fmt.Sprintf("segment %s, byte %d: %d bytes", path, at, m.end-m.logOffset))
	require.Equal(t, 1, strings.Count(r.logged.String(), "level=ERROR"))
}

func TestAMissingLastSegmentIsReportedAndKeepsItsOffsets(t *testing.T) {
	r := newRig(t)
	r.send(20)
	r.ok(r.checkpoint())
	last, end := r.lastSegment(), r.store.Log.End()
	r.ok(r.fs.RemoveAll(last.Path))
	r.kill()
	require.Contains(t, r.logged.String(), fmt.Sprintf("segment %s is missing, and %d bytes with it", last.Path, end-last.Base))
	require.True(t, r.store.TailLost())
	require.Equal(t, end, r.store.Log.End())
	r.send(2)
	r.ok(r.mark())
	r.removeDerived()
	r.kill()
	r.requireAllBut(last.Base, end)
}

func TestAFrameForgedInABodyIsNotTakenForOne(t *testing.T) {
	r := newRig(t)
	r.send(1)
	path, at := r.place(r.sent[0].logOffset)
	copied := r.get(path)[at:] // real frames, sound where they came from
	r.ok(r.write(func(e *ledger.Entry) { r.add(e, orders, "x"+string(copied)) }))
	r.send(1)
	r.ok(r.mark())
	r.editAt(r.sent[3].logOffset+6, flip)
	r.kill()
	r.requireAllBut(r.sent[3].logOffset, r.sent[3].end)
	require.Contains(t, r.logged.String(), fmt.Sprintf(": %d bytes", r.sent[3].end-r.sent[3].logOffset))
}

func TestAnEntryLargerThanASegmentGetsItsOwn(t *testing.T) {
	r := newRig(t)
	r.ok(r.write(func(e *ledger.Entry) { r.add(e, orders, strings.Repeat("x", 2*commitlog.ScanWindowBytes)) }))
	r.send(1)
	require.Len(t, r.store.Log.Segments(0), 3)
	r.kill()
	r.requireAll()
}

func TestAnyOneFileButASegmentMayBeDestroyed(t *testing.T) {
	for _, name := range []string{"state", "checkpoint", "abort", "consumequeue/1/0-" + commitlog.OffsetName(0), "config/topics.json"} {
		for how, destroy := range map[string]func([]byte) []byte{
			"deleted":            nil,
			"emptied":            func([]byte) []byte { return nil },
			"truncated":          func(data []byte) []byte { return data[:len(data)/2] },
			"zeroed":             func(data []byte) []byte { clear(data); return data },
			"flipped":            func(data []byte) []byte { flip(data[min(30, len(data)-1):]); return data },
			"flipped at the end": func(data []byte) []byte { flip(data[len(data)-1:]); return data },
		} {
			t.Run(name+" "+how, func(t *testing.T) {
				r := newRig(t)
				r.send(20)
				r.ok(r.change(commit(orders, 7)))
				start := r.store.Log.Segments(0)[1].Start
				r.ok(r.retain(start))
				if path := testDir + "/" + name; destroy == nil {
					r.ok(r.fs.RemoveAll(path))
				} else {
					r.put(path, destroy(r.get(path)))
				}
				for range 2 {
					r.kill()
					require.Equal(t, start, r.store.Log.Start())
					require.EqualValues(t, 7, maps.Collect(r.ledger.Commits())["billing"][orders])
					r.send(1)
					r.requireAllBut(0, start)
					r.ok(r.checkpoint())
				}
				r.requireNoDamage()
			})
		}
	}
}

func TestADamagedSegmentHeaderCostsNoMessage(t *testing.T) {
	r := newRig(t)
	r.send(20)
	r.ok(r.mark())
	for _, s := range r.segments()[1:] {
		data := r.get(s.Path)
		clear(data[:commitlog.SegmentHeaderBytes])
		r.put(s.Path, data)
	}
	r.ok(r.fs.RemoveAll(testDir + "/state"))
	r.kill()
	r.requireAll()
}

func TestForeignFilesHideNothingAndAreKept(t *testing.T) {
	for _, stateLost := range []bool{false, true} {
		r := newRig(t)
		r.send(20)
		r.ok(r.checkpoint())
		end, log := r.store.Log.End(), testDir+"/commitlog/"
		strays := map[string]string{
			log + "notes.txt":                   "hello",
			log + commitlog.OffsetName(100):     strings.Repeat("junk", 900),
			log + commitlog.OffsetName(300):     "",
			log + commitlog.OffsetName(end-50):  "short",
			log + commitlog.OffsetName(end+700): string(r.get(log + commitlog.OffsetName(0))),
			log + commitlog.OffsetName(1<<40):   "",
			log + commitlog.OffsetName(1<<41):   "far",
			testDir + "/consumequeue/1/0-":      "x",
			testDir + "/consumequeue/77":        "x",
		}
		for path, data := range strays {
			r.put(path, []byte(data))
		}
		r.put(log+commitlog.OffsetName(end), []byte("in the way"))
		if stateLost {
			r.ok(r.fs.RemoveAll(testDir + "/state"))
		}
		r.kill()
		require.Equal(t, end, r.store.Log.End())
		require.False(t, r.store.TailLost())
		r.roll()
		r.send(10)
		r.kill()
		r.requireAll()
		r.requireNoDamage()
		r.ok(r.retain(r.lastSegment().Base))
		strays[log+commitlog.OffsetName(end)+".stray1"] = "in the way"
		require.Subset(t, r.files(testDir), strays)
	}
}

func TestWhatAFailedSyncDroppedIsWrittenAgain(t *testing.T) {
	r := newRig(t)
	r.send(2)
	r.ok(r.mark())
	r.send(10)
	r.fs.SetHook(failing(memfs.Sync, "commitlog", syscall.EIO))
	require.ErrorIs(t, r.store.Log.Sync(), syscall.EIO)
	require.ErrorIs(t, r.open(r.store), syscall.EIO)
	r.requireAll()
	r.fs.SetHook(nil)
	require.ErrorIs(t, r.store.Log.Sync(), syscall.EIO, "a second sync proves nothing")
	previous := r.store
	r.ok(r.open(previous))
	require.False(t, r.store.TailLost())
	entry := previous.NewEntry(ledger.Restore(r.ledger.Checkpoint()), nil, r.nowMS)
	entry.OpenSegment()
	_, err := previous.Append(entry)
	require.ErrorIs(t, err, commitlog.ErrClosed)
	r.losePower(nil)
	r.requireAll()
	r.requireNoDamage()
}

func TestQueueEntriesOfALostTailNeverComeBack(t *testing.T) {
	r := newRig(t)
	r.send(2)
	r.ok(r.checkpoint())
	r.send(2)
	r.ok(r.queue(orders).Flush())
	r.ok(r.store.Queues.Files.Sync())
	r.losePower(nil)
	r.sent = r.sent[:6]
	r.ok(r.change(commit(orders, 1))) // so that the new messages lie elsewhere
	r.send(2)
	r.fs.SetHook(failing(memfs.Sync, "consumequeue/1/0-", syscall.EIO))
	require.Error(t, r.checkpoint())
	r.fs.SetHook(nil)
	r.ok(r.checkpoint())
	r.losePower(nil)
	r.requireAll()
}

func TestAStoreOpensOnAFullDisk(t *testing.T) {
	for _, roll := range []bool{false, true} {
		r := newRig(t)
		r.send(2)
		r.fs.SetSpace(1, 1)
		if roll {
			require.ErrorIs(t, r.write((*ledger.Entry).OpenSegment), syscall.ENOSPC)
		} else {
			require.ErrorIs(t, r.change(commit(orders, 1)), syscall.ENOSPC)
		}
		r.ok(r.open(r.store))
		r.kill()
		r.requireAll()
	}
}

func TestAnUnknownRecordStopsTheStartUnlessSkippable(t *testing.T) {
	for name, c := range map[string]struct {
		kind    frame.Kind
		version byte
		opens   bool
	}{"kind": {99, 1, false}, "version": {frame.KindChange, 2, false}, "layout": {frame.KindMessage, 1, false}, "skippable": {9 | frame.KindSkippable, 3, true}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			entry := r.store.NewEntry(r.ledger, nil, 0)
			at := entry.End()
			r.ok(entry.AddChange(&messages.Change{DeletedGroups: []string{"x"}})) // a frame with a payload of three bytes
			r.add(entry, orders, "after")
			written := entry.Finish()
			unknown := append(frame.Begin(nil, c.kind), "new"...)
			unknown[9] = c.version
			frame.Frame(unknown).Seal(r.store.Log.ID(), at)
			copy(written[frame.EntryHeaderBytes:], unknown)
			r.ok(r.store.Log.Append(written, entry.EarlierMessageMS))
			log := r.files(testDir + "/commitlog")
			r.fs = r.fs.Kill()
			if err := r.start(); c.opens {
				r.ok(err)
				r.requireAll()
			} else {
				require.ErrorContains(t, err, "needs a newer Troupe")
			}
			require.Equal(t, log, r.files(testDir+"/commitlog"))
		})
	}
}

func TestASnapshotStandsInForTheDeletedLog(t *testing.T) {
	for _, all := range []bool{false, true} {
		r := newRig(t)
		r.ok(r.change(newTopic("idle", 2), newTopic("gone", 3), commit(orders, 3), &messages.Change{Groups: []*messages.Group{messages.DefaultGroup("billing")}}))
		r.ok(r.write(func(e *ledger.Entry) { r.add(e, messages.QueueID{Generation: 2, Queue: 1}, "only") }))
		r.send(20)
		r.ok(r.write(func(e *ledger.Entry) { r.add(e, messages.QueueID{Generation: 3, Queue: 0}, "deleted") }))
		r.ok(r.checkpoint())
		r.ok(r.change(&messages.Change{DeletedTopics: []uint32{3}}))
		start := r.store.Log.Segments(0)[2].Start
		require.Error(t, r.store.DropBefore(r.store.Log.End()), "past the checkpoint")
		if all {
			start = r.roll()
		}
		r.ok(r.retain(start))
		require.NotContains(t, r.files(testDir), testDir+"/consumequeue/3/")
		want, first := fmt.Sprint(r.ledger.Snapshot()), r.queue(orders).Start()
		r.removeDerived()
		r.kill()
		require.Equal(t, want, fmt.Sprint(r.ledger.Snapshot()))
		require.Equal(t, first, r.queue(orders).Start())
		require.Equal(t, start, r.store.Log.Segments(0)[0].Start)
		r.requireAllBut(0, start)
		r.requireNoDamage()
	}
}
