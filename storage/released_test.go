package storage

import (
	"archive/zip"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/consumequeue"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/keyindex"
	"github.com/troupemq/troupe/storage/ledger"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

var freeze = flag.Bool("freeze", false, "write the sample store, if there is none")

const (
	samplePath         = "testdata/format1.zip"
	sampleSegmentBytes = 4096

	sampleCatalog = `
		topics {name: "orders" read_queues: 2 write_queues: 1 perm: 6 sys_flag: 1 ordered: true multi_tag: true
			attributes {key: "retention" value: "90m"} generation: 1 stored_queues: 2}
		groups {name: "billing" consume_enabled: true consume_from_min_enabled: true broadcast_enabled: true retry_queues: 3
			max_retries: 5 broker_id: 4 slow_broker_id: 6 notify_members: true ordered: true}
		topics_version {timestamp_ms: 1700000000000 counter: 3} groups_version {timestamp_ms: 1700000000001 counter: 4}`
	sampleProgress = `
		offsets {group: "billing" offsets {generation: 1 offset: 2} offsets {generation: 1 queue_id: 1 offset: 1}}
		leases {group: "billing" leases {generation: 1 queue_id: 1 client_id: "till-1" length_ms: 60000}}`
	sampleHeld = `
		last_generation: 2 log_start: 802 pending_timers: 3 timer_marks {due_ms: 1700000000001 handle: 2010 horizon: 2375}
		transactions {handle: 601 log_offset: 1254 time_ms: 1700000000040 producer_group: "shop" topic: "orders" unique_id: "carried half"
			immunity_ms: 60000}
		transactions {handle: 3126 log_offset: 3126 time_ms: 1700000000160 producer_group: "shop" topic: "orders" unique_id: "abandoned"
			immunity_ms: 60000 checks: 15 abandoned: true}`
	sampleMembership = `membership {version: 25 forming: true
		members {name: "n0" address: "192.0.2.1:40911" id: 7 voter: true broker_id: 1} members {name: "n1" address: "192.0.2.2:40911" broker_id: 2}}`
)

func parseChange(t testing.TB, text string) *messages.Change {
	change := new(messages.Change)
	require.NoError(t, prototext.Unmarshal([]byte(text), change))
	return change
}

// unpack copies one data folder of an archive to a disk in memory, and opens nothing.
func unpack(t *testing.T, path, folder string) *rig {
	if *freeze {
		writeSample(t, samplePath)
	}
	archive, err := zip.OpenReader(path)
	require.NoError(t, err)
	defer archive.Close()
	r := &rig{t: t, fs: memfs.New(), segmentBytes: sampleSegmentBytes}
	for _, file := range archive.File {
		if name, inside := strings.CutPrefix(file.Name, folder+"/"); inside && !file.FileInfo().IsDir() {
			data, err := fs.ReadFile(archive, file.Name)
			r.ok(err)
			r.put(testDir+"/"+name, data)
		}
	}
	return r
}

// eachOpening opens a sample as it is, when nothing may be rebuilt, and then from its log and state alone.
func eachOpening(t *testing.T, folder string, role commitlog.Role, check func(r *rig)) {
	for name, lost := range map[string][]string{"whole": nil, "without derived files": {"checkpoint", "consumequeue", "timers", "index", "config"}} {
		t.Run(name, func(t *testing.T) {
			r := unpack(t, samplePath, folder)
			for _, name := range append(lost, "abort") { // its boot id could be that of this disk, or not
				r.ok(r.fs.RemoveAll(testDir + "/" + name))
			}
			r.role = role
			r.ok(r.start())
			check(r)
			if lost == nil {
				assert.Empty(t, r.logged.String())
			}
		})
	}
}

// records reads a queue with no repair of its files.
func (r *rig) records(id messages.QueueID) (all []messages.Record) {
	q := r.queue(id)
	read, _, _, err := q.Read(consumequeue.Selection{Offset: q.Start(), MaxMessages: 100, MaxBytes: 1 << 20})
	rest := read.Bytes
	for r.ok(err); len(rest) > 0; r.ok(err) {
		all = append(all, nil)
		all[len(all)-1], rest, err = messages.CutRecord(rest)
	}
	return all
}

func (r *rig) requireQueue(id messages.QueueID, want ...string) {
	r.t.Helper()
	var have []string
	for _, m := range r.records(id) {
		have = append(have, fmt.Sprintf("%d at %d, stored %d: %s", m.QueueOffset(), m.LogOffset(), m.StoreTimeMS(), m.Body()))
	}
	assert.Equal(r.t, want, have)
}

// requireSample checks what the master and the voter have in common, and that the ledger has so much more.
func (r *rig) requireSample(more string) {
	assert.EqualValues(r.t, 0x0102030405060708, r.store.Log.ID())
	want, have := parseChange(r.t, sampleCatalog+sampleProgress+sampleHeld+more), r.ledger.Snapshot()[0]
	assert.True(r.t, proto.Equal(want, have), "the ledger has\n%s", prototext.Format(have))

	r.requireQueue(orders, "1 at 1553, stored 1700000000090: first", "2 at 2416, stored 1700000000130: delivered",
		"3 at 3362, stored 1700000000170: committed", "4 at 4189, stored 1700000000220: past the checkpoint")
	assert.Equal(r.t, "paid", string(r.records(orders)[0].Properties().Get("TAGS")))
	fields := sampleFields
	fields.SysFlag |= 0x10 // born on an IPv6 host
	assert.Equal(r.t, fields, r.records(messages.QueueID{Generation: 1, Queue: 1})[0].Fields())

	var held []string
	timers := r.nextTimers(10, math.MaxInt64)
	for _, half := range r.ledger.Transactions(0) {
		timers = append(timers, ledger.Timer{Handle: half.Handle, LogOffset: half.LogOffset})
	}
	for _, timer := range timers {
		held = append(held, fmt.Sprintf("%d, due %d: %s", timer.Handle, timer.DueMS, messages.Record(r.readPending(timer).Record).Body()))
	}
	assert.Equal(r.t, []string{"2208, due 1800000000001: timer in a run", "3987, due 1800000000002: fresh timer",
		"395, due 1800000000003: carried timer", "601, due 0: carried half", "3126, due 0: abandoned"}, held)

	keys := &keyRig{rig: r, limits: keyindex.DefaultLimits}
	assert.Equal(r.t, []int64{1553, 1780, 4189}, keys.find(anyTime(1, "shared")))
	assert.Equal(r.t, []int64{3362}, keys.find(anyTime(1, "committed")))
	assert.Empty(r.t, keys.find(anyTime(1, "rolled back")))
}

func TestAReleasedMastersStoreOpens(t *testing.T) {
	eachOpening(t, "master", commitlog.Master, func(r *rig) {
		r.requireSample(`queue_ends {generation: 1 offset: 5} queue_ends {generation: 1 queue_id: 1 offset: 1}`)
		r.requireQueue(messages.QueueID{Generation: 1, Queue: 1}, "0 at 1780, stored 1700000000100: every field")
		assert.True(r.t, r.store.TailLost(), "it has the file rewinds")
		replica := r.store.Log.ReplicaState()
		assert.Greater(r.t, replica.Term, uint64(5000))
		assert.Equal(r.t, commitlog.ReplicaState{Role: commitlog.Master, MemberID: 9, Term: replica.Term, BrokerID: 2}, replica)
		assert.True(r.t, r.store.Log.HasPeers())

		offset := r.ledger.Topic("orders").End(0)
		r.sendSample(0, sampleRecord("new"))
		r.kill()
		assert.Equal(r.t, "new", r.consume(orders)[offset])
	})
}

func TestAReleasedVotersStoreOpens(t *testing.T) {
	eachOpening(t, "voter", commitlog.Voter, func(r *rig) {
		r.requireSample(`queue_ends {generation: 1 offset: 5} queue_ends {generation: 1 queue_id: 1 offset: 3}` + sampleMembership)
		r.requireQueue(messages.QueueID{Generation: 1, Queue: 1}, "0 at 1780, stored 1700000000100: every field", "2 at 4637, stored 1700000000240: after the hole")
		assert.Equal(r.t, commitlog.ReplicaState{Role: commitlog.Voter, MemberID: 7, Term: 1<<40 + 2, Vote: 8}, r.store.Log.ReplicaState())
		index, term := r.store.Log.Replication.Last()
		assert.Equal(r.t, []uint64{25, 1<<40 + 1, 5000, 1}, []uint64{index, term, r.store.Log.Replication.Term(index - 1), r.store.Log.Replication.Term(10)})
		assert.Equal(r.t, []string{"entry", "message orders", "ends orders"}, r.dump(testDir+"/cut/00000000000000004816-term-5000", 0, math.MaxInt64))
	})
}

func TestAReleasedUnfinishedImportIsRefused(t *testing.T) {
	require.ErrorContains(t, unpack(t, samplePath, "importing").start(), "an import that has not finished")
}

func TestTheReleasedFilesHaveFormat1(t *testing.T) {
	magics := map[string]bool{}
	for path, data := range unpack(t, samplePath, "master").files(testDir) {
		if strings.HasPrefix(data, "TROUP") {
			magics[data[:8]] = true
			assert.Equal(t, "\x00\x00\x00\x01", data[8:12], path)
		}
	}
	assert.Equal(t, []string{"TROUPCHK", "TROUPKEY", "TROUPLOG", "TROUPREW", "TROUPSTA"}, slices.Sorted(maps.Keys(magics)))
}

// A part that is added needs a higher Format than any released archive has, and at a release an archive of its own.
func TestSomeReleasedStoreHasEachPartOfTheFormat(t *testing.T) {
	archives, err := filepath.Glob("testdata/format*.zip")
	require.NoError(t, err)
	sampled := map[string]bool{}
	for _, path := range archives {
		for _, folder := range []string{"master", "voter", "importing"} {
			unpack(t, path, folder).listParts(sampled)
		}
	}
	unreleased := !*freeze && !slices.Contains(archives, filepath.Join("testdata", fmt.Sprintf("format%d.zip", commitlog.Format)))
	for _, part := range formatParts(t) {
		assert.True(t, sampled[part] || unreleased, "no sample has %s", part)
	}
}

// listParts notes the files, frames, entries and protobuf fields that a folder has.
func (r *rig) listParts(parts map[string]bool) {
	noteFields := func(m proto.Message) {
		r.ok(protorange.Range(m.ProtoReflect(), func(v protopath.Values) error {
			if step := v.Index(-1).Step; step.Kind() == protopath.FieldAccessStep {
				parts["the field "+string(step.FieldDescriptor().FullName())] = true
			}
			return nil
		}))
	}
	for path, data := range r.files(testDir) {
		for name := range strings.SplitSeq(path, "/") {
			parts["the file "+name] = true
		}
		if strings.HasPrefix(data, checkpointMagic) {
			checkpoint := new(messages.Checkpoint)
			r.ok(proto.Unmarshal([]byte(data[checkpointHeaderBytes:]), checkpoint))
			noteFields(checkpoint)
		} else if strings.HasPrefix(data, "TROUPLOG") {
			for f := frame.Frame(data[commitlog.SegmentHeaderBytes:]); len(f) > 0; f = f[frame.Length(f):] {
				parts[fmt.Sprintf("a frame of kind %d, version %d", f.Kind(), f[9])] = true
				if f.Kind() == frame.KindEntry {
					parts[fmt.Sprint("an entry of type ", f.EntryHeader().Role)] = true
				} else if change := new(messages.Change); f.Kind() == frame.KindChange || f.Kind() == frame.KindChange2 {
					r.ok(proto.Unmarshal(f[frame.HeaderBytes:frame.Length(f)], change))
					noteFields(change)
				}
			}
		}
	}
}

// formatParts finds what the format has in the code, so that no list can fall behind.
func formatParts(t *testing.T) (parts []string) {
	for number := range 256 {
		f := frame.Frame(append(frame.Begin(nil, frame.Kind(number)), make([]byte, 256)...))
		known := f.Kind().String() != "unknown" || f.Kind().RecordAt() > 0
		for end := frame.HeaderBytes; end < len(f) && !known; end++ {
			known = f[:end].WellFormed()
		}
		if known {
			parts = append(parts, fmt.Sprintf("a frame of kind %d, version %d", number, frame.Version))
		}
		f = frame.Begin(f[:0], frame.KindEntry)[:frame.EntryHeaderBytes]
		if (frame.EntryHeader{Role: frame.EntryRole(number)}).Seal(f, 0, 0); f.WellFormed() {
			parts = append(parts, fmt.Sprint("an entry of type ", number))
		}
	}
	sources, err := filepath.Glob("*.go")
	require.NoError(t, err)
	below, err := filepath.Glob("*/*.go")
	require.NoError(t, err)
	sources = append(sources, below...)
	fileName := regexp.MustCompile(`\w(?:File|Dir) += "([\w.]+)"`)
	for _, path := range slices.DeleteFunc(sources, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
		source, err := os.ReadFile(path)
		require.NoError(t, err)
		for _, match := range fileName.FindAllStringSubmatch(string(source), -1) {
			parts = append(parts, "the file "+match[1])
		}
	}
	require.Contains(t, parts, "the file commitlog")
	return append(parts, fieldsWithin(new(messages.Checkpoint).ProtoReflect().Descriptor())...)
}

func fieldsWithin(message protoreflect.MessageDescriptor) (parts []string) {
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		if parts = append(parts, "the field "+string(field.FullName())); field.Message() != nil && !field.IsMap() {
			parts = append(parts, fieldsWithin(field.Message())...)
		}
	}
	return parts
}
