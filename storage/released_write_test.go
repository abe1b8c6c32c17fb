package storage

import (
	"archive/zip"
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/datadir"
	"github.com/troupemq/troupe/storage/keyindex"
	"github.com/troupemq/troupe/storage/ledger"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

// writeSample makes the archive of data folders that released_test.go reads. One that
// exists stays as it is: it stands for the disks of those who run that release.
func writeSample(t *testing.T, path string) {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return
	}
	master, importing := sampleMaster(t), &rig{t: t, fs: memfs.New()}
	_, err := datadir.ClaimForImport(importing.fs, testDir)
	require.NoError(t, err)
	folders := map[string]map[string]string{"master": master.files(testDir), "importing": importing.files(testDir)}
	folders["voter"] = sampleVoter(master).files(testDir)

	var data bytes.Buffer
	archive := zip.NewWriter(&data)
	for _, folder := range slices.Sorted(maps.Keys(folders)) {
		for _, name := range slices.Sorted(maps.Keys(folders[folder])) {
			file, err := archive.Create(folder + strings.TrimPrefix(name, testDir))
			require.NoError(t, err)
			_, err = file.Write([]byte(folders[folder][name]))
			require.NoError(t, err)
		}
	}
	require.NoError(t, archive.Close())
	require.NoError(t, os.WriteFile(path, data.Bytes(), 0o644))
}

// sampleRecord has its body as its unique id too. More properties are names and values in turn.
func sampleRecord(body string, more ...string) messages.Record {
	properties := messages.Properties(nil).Append(messages.PropertyUniqueID, body)
	for pair := range slices.Chunk(more, 2) {
		properties = properties.Append(pair[0], pair[1])
	}
	return messages.AppendRecord(nil, &messages.Fields{Topic: "orders", Body: []byte(body), Properties: properties})
}

func (r *rig) sendSample(queueID int32, record messages.Record) (logOffset int64) {
	r.ok(r.write(func(e *ledger.Entry) { _, logOffset = e.AddMessage(r.ledger.Topic("orders"), queueID, record, nil) }))
	return logOffset
}

func (r *rig) holdSample(body string, dueMS int64) (timer ledger.Timer) {
	r.ok(r.write(func(e *ledger.Entry) {
		handle := e.AddTimer(r.ledger.Topic("orders"), 0, sampleRecord(body), nil, dueMS)
		timer = ledger.Timer{DueMS: dueMS, Handle: handle, LogOffset: handle}
	}))
	return timer
}

func (r *rig) prepareSample(body string) *local.PendingMessage {
	var handle int64
	record := sampleRecord(body, messages.PropertyProducerGroup, "shop", messages.PropertyImmunitySeconds, "60")
	r.ok(r.write(func(e *ledger.Entry) { handle = e.AddHalf(r.ledger.Topic("orders"), 0, record, nil) }))
	return r.readPending(ledger.Timer{Handle: handle, LogOffset: handle})
}

// sampleMaster has been through retention and a power loss, and is killed with entries past its checkpoint.
func sampleMaster(t *testing.T) *rig {
	r := &rig{t: t, fs: memfs.New(), segmentBytes: sampleSegmentBytes, nowMS: 1_700_000_000_000}
	r.ok(r.fs.MkdirAll(testDir))
	r.putFixedState()
	r.ok(r.start())
	r.ok(r.change(parseChange(t, sampleCatalog)))
	r.sendSample(0, sampleRecord("expired"))
	timer, half := r.holdSample("carried timer", 1_800_000_000_003), r.prepareSample("carried half")
	r.store.Timers.Flush()

	start, topic := r.roll(), r.ledger.Topic("orders")
	r.ok(r.change(r.ledger.Snapshot()...))
	r.ok(r.write(func(e *ledger.Entry) { e.Carry(topic, r.readPending(timer)); e.Carry(topic, half) }))
	r.ok(r.change(&messages.Change{LogStart: start}))
	r.ok(r.checkpointTimers())
	r.ok(r.store.DropBefore(start))
	r.ok(r.queue(orders).Trim(start))

	r.sendSample(0, sampleRecord("first", messages.PropertyTags, "paid", messages.PropertyKeys, "k1 shared"))
	r.sendSample(1, messages.AppendRecord(nil, &sampleFields))
	due := r.holdSample("delivered", 1_700_000_000_001)
	r.holdSample("timer in a run", 1_800_000_000_001)
	r.store.Timers.Flush()
	r.deliver([]ledger.Timer{due})

	committed, rolledBack, abandoned := r.prepareSample("committed"), r.prepareSample("rolled back"), r.prepareSample("abandoned")
	checked := proto.CloneOf(r.ledger.Transaction(abandoned.Handle))
	checked.Checks, checked.Abandoned = 15, true
	r.ok(r.write(func(e *ledger.Entry) {
		e.Commit(topic, committed.Handle, committed.Record)
		r.ok(e.AddChange(&messages.Change{EndedTransactions: []int64{rolledBack.Handle}, Transactions: []*messages.Transaction{checked}}))
	}))
	r.ok(r.change(newTopic("scratch", 2), &messages.Change{Groups: []*messages.Group{messages.DefaultGroup("gone")},
		Offsets: []*messages.GroupOffsets{{Group: "gone", Offsets: []*messages.QueueOffset{orders.At(1)}}}}))
	r.ok(r.change(&messages.Change{DeletedTopics: []uint32{2}, DeletedGroups: []string{"gone"}, ClearedOffsets: []string{"gone"}}))
	r.ok(r.change(parseChange(t, sampleProgress)))
	r.ok(r.checkpointTimers())

	keys := &keyRig{rig: r, limits: keyindex.Limits{Postings: 1, LogBytes: 1 << 20, Merge: 3}}
	keys.catchUp()
	r.losePower(nil)
	r.ok(r.store.Log.SetReplicaState(commitlog.ReplicaState{Role: commitlog.Master, MemberID: 9, Term: 5000, BrokerID: 2}))
	keys.catchUp()
	r.holdSample("fresh timer", 1_800_000_000_002)
	r.ok(r.checkpointTimers())
	r.sendSample(0, sampleRecord("past the checkpoint", messages.PropertyKeys, "shared"))
	r.ok(r.mark())
	r.ok(r.store.Folder.SetBallast(16, rand.Uint64))
	r.ok(r.store.Log.SetHasSlaves(true))
	return r
}

// sampleVoter copies the master's log with a damaged message, cuts its last entry, and founds a group.
func sampleVoter(master *rig) *rig {
	master.ok(master.store.Log.SetHasSlaves(false))
	path, at := master.place(master.sendSample(1, sampleRecord("damaged")))
	segment, err := master.fs.Open(path, false)
	master.ok(err)
	_, err = segment.WriteAt([]byte("junk"), at)
	master.ok(errors.Join(err, segment.Close()))
	master.sendSample(1, sampleRecord("after the hole"))
	cutAt := master.store.Log.End()
	master.sendSample(1, sampleRecord("cut"))
	master.ok(master.mark())

	r := master.replica(commitlog.Slave)
	r.catchUp(master)
	r.ok(r.store.Log.SetReplicaState(commitlog.ReplicaState{Role: commitlog.Slave, MemberID: 7, Term: 5000}))
	r.ok(r.reshape(&local.Reopen{CutAt: &cutAt}))
	r.role = commitlog.Voter
	r.kill()
	r.ok(r.store.Log.Replication.FoundGroup(parseChange(r.t, sampleMembership).Membership))
	r.kill()
	r.ok(r.store.Log.SetReplicaState(commitlog.ReplicaState{Role: commitlog.Voter, MemberID: 7, Term: r.store.Log.ReplicaState().Term + 1, Vote: 8}))
	r.ok(r.checkpointTimers())
	r.ok(r.folder.Release(true))
	return r
}

// sampleFields has every part of a record that a sender chooses.
var sampleFields = messages.Fields{Topic: "orders", QueueID: 1, UserFlag: 7, SysFlag: messages.FlagCommitted, BornTimeMS: 1_699_999_999_999,
	BornHost: netip.MustParseAddrPort("[2001:db8::1]:4321"), Retries: 2, PreparedOffset: 99, Body: []byte("every field"),
	Properties: messages.Properties("KEYS\x01shared\x02colour\x01grün\x02")}
