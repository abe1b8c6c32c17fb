package storage

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/consumequeue"
	"github.com/troupemq/troupe/storage/datadir"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/ledger"
	"github.com/troupemq/troupe/storage/vfs"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

const testDir = "/data"

// What docs/internals/storage.md says of the files.
const (
	sectorBytes           = 512
	pageBytes             = 4096
	stateSlotBytes        = 128
	stateSlotStride       = 4096
	checkpointMagic       = "TROUPCHK"
	checkpointHeaderBytes = 16
)

var be = binary.BigEndian

var orders = messages.QueueID{Generation: 1, Queue: 0}

// sent is a message as its producer knows it.
type sent struct {
	id                     messages.QueueID
	offset, logOffset, end int64
	body                   string
}

// rig plays all of a broker's parts over one store.
type rig struct {
	t            testing.TB
	fs           *memfs.FS
	segmentBytes int64
	role         commitlog.Role
	logged       bytes.Buffer
	folder       *datadir.Dir
	store        *Store
	// The appender's ledger, and the one that follows it.
	ledger, followed *ledger.Ledger
	queues           map[messages.QueueID]*consumequeue.Queue
	nowMS            int64
	sent             []sent
}

// newRig opens a new store that has the topic "orders", with two queues.
func newRig(t testing.TB) *rig {
	r := &rig{t: t, fs: memfs.New(), segmentBytes: 2048}
	r.ok(r.start())
	r.ok(r.change(newTopic("orders", 1)))
	return r
}

func newTopic(name string, generation uint32) *messages.Change {
	return &messages.Change{Topics: []*messages.Topic{{Name: name, Generation: generation, ReadQueues: 2, WriteQueues: 2, StoredQueues: 2, Perm: 6}}}
}

func commit(id messages.QueueID, offset int64) *messages.Change {
	return &messages.Change{Offsets: []*messages.GroupOffsets{{Group: "billing", Offsets: []*messages.QueueOffset{id.At(offset)}}}}
}

func (r *rig) ok(err error) { r.t.Helper(); require.NoError(r.t, err) }

func (r *rig) start() (err error) {
	if r.folder, err = datadir.Claim(r.fs, testDir); err != nil {
		return err
	}
	return r.open(nil)
}

func (r *rig) open(previous *Store) error {
	store, state, err := Open(r.folder, Options{SegmentBytes: r.segmentBytes, Random: rand.Uint64, Role: r.role, Log: slog.New(slog.NewTextHandler(&r.logged, nil))}, previous)
	if err == nil {
		r.store, r.ledger, r.followed, r.queues = store, state, ledger.Restore(state.Checkpoint()), map[messages.QueueID]*consumequeue.Queue{}
	}
	return err
}

func (r *rig) kill()                    { r.t.Helper(); r.fs = r.fs.Kill(); r.ok(r.start()) }
func (r *rig) losePower(rng *rand.Rand) { r.t.Helper(); r.fs = r.fs.Crash(rng); r.ok(r.start()) }

func (r *rig) queue(id messages.QueueID) *consumequeue.Queue {
	if r.queues[id] == nil {
		r.queues[id] = r.store.Queues.Take(id)
	}
	return r.queues[id]
}

func (r *rig) Queued(id messages.QueueID, offset int64, f frame.Frame, logOffset int64) {
	r.queue(id).AppendFrame(offset, f, logOffset)
}

func (r *rig) TimerStored(timer ledger.Timer) { r.store.Timers.Add(timer) }

func (r *rig) Changed(change *messages.Change) {
	for _, end := range change.QueueEnds {
		r.queue(messages.QueueOf(end)).Append(end.Offset, nil)
	}
}

func (r *rig) write(fill func(*ledger.Entry)) error {
	r.nowMS += 10
	entry := r.store.NewEntry(r.ledger, nil, r.nowMS)
	fill(entry)
	written, err := r.store.Append(entry)
	if err != nil {
		return err
	}
	return r.store.Apply(r.followed, written, r)
}

func (r *rig) change(changes ...*messages.Change) error {
	return r.write(func(e *ledger.Entry) {
		for _, change := range changes {
			r.ok(e.AddChange(change))
		}
	})
}

// add tags a message with the first byte of its body.
func (r *rig) add(e *ledger.Entry, id messages.QueueID, body string) {
	topic := r.ledger.Generation(id.Generation)
	record := messages.AppendRecord(nil, &messages.Fields{Topic: topic.Config.Name, Body: []byte(body),
		Properties: messages.Properties(nil).Append(messages.PropertyTags, body[:1])})
	offset, logOffset := e.AddMessage(topic, id.Queue, record, nil)
	r.sent = append(r.sent, sent{id, offset, logOffset, e.End(), body})
}

// send writes entries of three messages: two to orders, and one to its other queue between them.
func (r *rig) send(entries int) {
	for range entries {
		r.ok(r.write(func(e *ledger.Entry) {
			for i := range 3 {
				r.add(e, messages.QueueID{Generation: 1, Queue: int32(i % 2)}, fmt.Sprintf("%c-message-%04d", 'a'+i, len(r.sent)))
			}
		}))
	}
}

// roll writes an empty entry that opens a segment, and returns where that starts.
func (r *rig) roll() int64 {
	start := r.store.Log.End()
	r.ok(r.write((*ledger.Entry).OpenSegment))
	return start
}

func (r *rig) mark() error {
	if err := r.store.Log.Sync(); err != nil {
		return err
	}
	return r.store.Mark()
}

func (r *rig) allQueues() (all []*consumequeue.Queue) {
	for generation := range r.followed.NextGeneration() {
		if topic := r.followed.Generation(generation); topic != nil {
			for id := range topic.Ends() {
				all = append(all, r.queue(id))
			}
		}
	}
	return all
}

func (r *rig) checkpoint() error {
	checkpoint := r.followed.Checkpoint()
	for _, q := range r.allQueues() {
		if err := q.Flush(); err != nil {
			return err
		}
		consumequeue.AddToCheckpoint(checkpoint, q.ID(), q.State())
	}
	return r.store.WriteCheckpoint(checkpoint)
}

// retain deletes the log before start as a broker does.
func (r *rig) retain(start int64) error {
	err := r.change(r.ledger.Snapshot()...)
	if err == nil {
		err = r.checkpoint()
	}
	if err == nil {
		err = r.store.DropBefore(start)
	}
	for _, q := range r.allQueues() {
		if err == nil {
			err = q.Trim(start)
		}
	}
	return err
}

// consume reads a whole queue, repairing it as its owner does, and returns the bodies by offset.
func (r *rig) consume(id messages.QueueID) map[int64]string {
	q, bodies := r.queue(id), map[int64]string{}
	repaired := map[error]bool{}
	for at := q.Start(); at < q.End(); {
		read, _, next, err := q.Read(consumequeue.Selection{Offset: at, MaxMessages: 7, MaxBytes: 1 << 20})
		if bad, ok := err.(consumequeue.BadEntryError); ok && !repaired[err] { //nolint:errorlint // it is never wrapped
			repaired[err] = true
			r.ok(q.Rebuild(bad))
			continue
		}
		r.ok(err)
		at = next
		for records := read.Bytes; len(records) > 0; {
			var record messages.Record
			record, records, err = messages.CutRecord(records)
			r.ok(err)
			bodies[record.QueueOffset()] = string(record.Body())
		}
	}
	return bodies
}

// requireAllBut checks that every message that does not touch a stretch of the log is
// at its offset, that no other is delivered, and that no offset would be given out again.
func (r *rig) requireAllBut(from, to int64) {
	r.t.Helper()
	for _, q := range r.allQueues() {
		want, end := map[int64]string{}, int64(0)
		for _, m := range r.sent {
			if m.id == q.ID() {
				if end = m.offset + 1; m.end <= from || m.logOffset >= to {
					want[m.offset] = m.body
				}
			}
		}
		require.Equal(r.t, want, r.consume(q.ID()))
		require.Equal(r.t, end, q.End())
		require.Equal(r.t, end, r.ledger.QueueEnd(q.ID()))
	}
}

func (r *rig) requireAll() { r.t.Helper(); r.requireAllBut(0, 0) }

func (r *rig) requireNoDamage() {
	r.t.Helper()
	require.NotContains(r.t, r.logged.String(), "level=ERROR")
}

func (r *rig) put(path string, data []byte) {
	r.ok(r.fs.MkdirAll(filepath.Dir(path)))
	r.ok(vfs.Replace(r.fs, path, data))
}

func (r *rig) get(path string) []byte {
	data, err := vfs.ReadFile(r.fs, path)
	r.ok(err)
	return data
}

// putFixedState writes the state file of a new log, with fixed ids in place of random ones.
func (r *rig) putFixedState() {
	const sequence, logID, memberID = 0, 0x0102030405060708, 9
	slot := be.AppendUint32([]byte("TROUPSTA"), commitlog.Format)
	slot = be.AppendUint64(be.AppendUint64(be.AppendUint64(slot, sequence), logID), memberID)
	slot = append(slot, make([]byte, stateSlotBytes-4-len(slot))...)
	slot = be.AppendUint32(slot, frame.Checksum(slot))
	r.put(testDir+"/state", slices.Concat(slot, make([]byte, stateSlotStride-stateSlotBytes), slot))
}

type segment struct {
	Path string
	Base int64
}

func (r *rig) segments() (all []segment) {
	for _, s := range r.store.Log.Segments(0) {
		path, _ := r.place(s.Start)
		all = append(all, segment{path, s.Start})
	}
	return all
}

func (r *rig) lastSegment() segment {
	all := r.segments()
	return all[len(all)-1]
}

// place gives the file and the position of a log offset.
func (r *rig) place(logOffset int64) (string, int64) {
	d := r.store.Log.Place(logOffset, 0)
	return d.Segment, d.Byte
}

// editAt edits the file that holds a log offset, from that byte on.
func (r *rig) editAt(logOffset int64, edit func([]byte)) {
	path, at := r.place(logOffset)
	data := r.get(path)
	edit(data[at:])
	r.put(path, data)
}

// flipInPlace is seen through files that are already open, unlike editAt.
func (r *rig) flipInPlace(logOffset int64) {
	path, at := r.place(logOffset)
	data := r.get(path)[at : at+1]
	flip(data)
	file, err := r.fs.Open(path, false)
	r.ok(err)
	_, err = file.WriteAt(data, at)
	r.ok(errors.Join(err, file.Sync(), file.Close()))
}

func flip(data []byte) { data[0] ^= 0x10 }

func (r *rig) removeDerived() {
	r.ok(r.fs.RemoveAll(testDir + "/checkpoint"))
	r.ok(r.fs.RemoveAll(testDir + "/consumequeue"))
}

// files returns the contents of everything under dir.
func (r *rig) files(dir string) map[string]string {
	entries, err := r.fs.List(dir)
	r.ok(err)
	all := map[string]string{}
	for _, e := range entries {
		if path := strings.TrimSuffix(dir, "/") + "/" + e.Name; e.IsDir {
			all[path+"/"] = ""
			maps.Copy(all, r.files(path))
		} else {
			all[path] = string(r.get(path))
		}
	}
	return all
}

// failing makes every operation of one kind fail on the paths that contain part.
func failing(op memfs.Op, part string, err error) func(memfs.Op, string) error {
	return func(have memfs.Op, path string) error {
		if have == op && strings.Contains(path, part) {
			return err
		}
		return nil
	}
}
