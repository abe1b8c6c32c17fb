package storage

import (
	"archive/zip"
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

// writeSample makes the archive of data folders that released_test.go reads. One that
// exists stays as it is: it stands for the disks of those who run that release.
func writeSample(t *testing.T, path string) {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return
	}
	master, importing := sampleMaster(t), &rig{t: t, fs: memfs.New()}
	_, err := ClaimForImport(importing.fs, testDir)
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
	r.ok(r.write(func(e *Entry) { _, logOffset = e.AddMessage(r.ledger.Topic("orders"), queueID, record, nil) }))
	return logOffset
}

func (r *rig) holdSample(body string, dueMS int64) (timer Timer) {
	r.ok(r.write(func(e *Entry) {
		handle := e.AddTimer(r.ledger.Topic("orders"), 0, sampleRecord(body), nil, dueMS)
		timer = Timer{dueMS, handle, handle}
	}))
	return timer
}

func (r *rig) prepareSample(body string) *messages.Held {
	var handle int64
	record := sampleRecord(body, messages.PropertyProducerGroup, "shop", messages.PropertyImmunitySeconds, "60")
	r.ok(r.write(func(e *Entry) { handle = e.AddHalf(r.ledger.Topic("orders"), 0, record, nil) }))
	return r.held(Timer{Handle: handle, LogOffset: handle})
}

// sampleMaster has been through retention and a power loss, and is killed with entries past its checkpoint.
func sampleMaster(t *testing.T) *rig {
	r := &rig{t: t, fs: memfs.New(), segmentBytes: sampleSegmentBytes, nowMS: 1_700_000_000_000}
	r.ok(r.fs.MkdirAll(testDir))
	r.ok((&state{logID: 0x0102030405060708, memberID: 9}).create(r.fs, testDir+"/state"))
	r.ok(r.start())
	r.ok(r.change(parseChange(t, sampleCatalog)))
	r.sendSample(0, sampleRecord("expired"))
	timer, half := r.holdSample("carried timer", 1_800_000_000_003), r.prepareSample("carried half")
	r.store.timers.spill()

	start, topic := r.roll(), r.ledger.Topic("orders")
	r.ok(r.change(r.ledger.Snapshot()...))
	r.ok(r.write(func(e *Entry) { e.Carry(topic, r.held(timer)); e.Carry(topic, half) }))
	r.ok(r.change(&messages.Change{LogStart: start}))
	r.ok(r.checkpointTimers())
	r.ok(r.store.DropBefore(start))
	r.ok(r.queue(orders).Trim(start))

	r.sendSample(0, sampleRecord("first", messages.PropertyTags, "paid", messages.PropertyKeys, "k1 shared"))
	r.sendSample(1, messages.AppendRecord(nil, &sampleFields))
	due := r.holdSample("delivered", 1_700_000_000_001)
	r.holdSample("timer in a run", 1_800_000_000_001)
	r.store.timers.spill()
	r.deliver([]Timer{due})

	committed, rolledBack, abandoned := r.prepareSample("committed"), r.prepareSample("rolled back"), r.prepareSample("abandoned")
	checked := transactionOf(abandoned.Record, abandoned.Handle)
	checked.Checks, checked.Abandoned = 15, true
	r.ok(r.write(func(e *Entry) {
		e.Commit(topic, committed.Handle, committed.Record)
		r.ok(e.AddChange(&messages.Change{EndedTransactions: []int64{rolledBack.Handle}, Transactions: []*messages.Transaction{checked}}))
	}))
	r.ok(r.change(newTopic("scratch", 2), &messages.Change{Groups: []*messages.Group{messages.DefaultGroup("gone")},
		Offsets: []*messages.GroupOffsets{{Group: "gone", Offsets: []*messages.QueueOffset{orders.At(1)}}}}))
	r.ok(r.change(&messages.Change{DeletedTopics: []uint32{2}, DeletedGroups: []string{"gone"}, ClearedOffsets: []string{"gone"}}))
	r.ok(r.change(parseChange(t, sampleProgress)))
	r.ok(r.checkpointTimers())

	keys := &keyRig{rig: r, limits: keyLimits{postings: 1, logBytes: 1 << 20, merge: 3}}
	keys.catchUp()
	r.losePower(nil)
	r.ok(r.store.SetPost(Post{Role: Master, MemberID: 9, Term: 5000, BrokerID: 2}))
	keys.catchUp()
	r.holdSample("fresh timer", 1_800_000_000_002)
	r.ok(r.checkpointTimers())
	r.sendSample(0, sampleRecord("past the checkpoint", messages.PropertyKeys, "shared"))
	r.ok(r.mark())
	r.ok(r.store.SetBallast(16))
	r.ok(r.store.SetHasSlaves(true))
	return r
}

// sampleVoter copies the master's log with a damaged message, cuts its last entry, and founds a group.
func sampleVoter(master *rig) *rig {
	master.ok(master.store.SetHasSlaves(false))
	path, at := master.place(master.sendSample(1, sampleRecord("damaged")))
	segment, err := master.fs.Open(path, false)
	master.ok(err)
	_, err = segment.WriteAt([]byte("junk"), at)
	master.ok(errors.Join(err, segment.Close()))
	master.sendSample(1, sampleRecord("after the hole"))
	cutAt := master.store.End()
	master.sendSample(1, sampleRecord("cut"))
	master.ok(master.mark())

	r := master.replica(Slave)
	r.catchUp(master)
	r.ok(r.store.SetPost(Post{Role: Slave, MemberID: 7, Term: 5000}))
	r.ok(r.reshape(&messages.Reopen{CutAt: &cutAt}))
	r.role = Voter
	r.kill()
	r.ok(r.store.spine.Found(parseChange(r.t, sampleMembership).Membership))
	r.kill()
	r.ok(r.store.SetPost(Post{Role: Voter, MemberID: 7, Term: r.store.Post().Term + 1, Vote: 8}))
	r.ok(r.checkpointTimers())
	r.ok(r.folder.Release(true))
	return r
}

// sampleFields has every part of a record that a sender chooses.
var sampleFields = messages.Fields{Topic: "orders", QueueID: 1, UserFlag: 7, SysFlag: messages.FlagCommitted, BornTimeMS: 1_699_999_999_999,
	BornHost: netip.MustParseAddrPort("[2001:db8::1]:4321"), Retries: 2, PreparedOffset: 99, Body: []byte("every field"),
	Properties: messages.Properties("KEYS\x01shared\x02colour\x01grün\x02")}
