package storage

import (
	"encoding/hex"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/ledger"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

var update = flag.Bool("update", false, "write the golden files anew")

// goldenRig writes a small store whose every byte is fixed.
func goldenRig(t testing.TB) *rig {
	r := &rig{t: t, fs: memfs.New(), segmentBytes: 2048}
	r.ok(r.fs.MkdirAll(testDir))
	r.putFixedState()
	r.ok(r.start())
	r.ok(r.change(newTopic("orders", 1)))
	r.send(2)
	r.ok(r.change(commit(orders, 1)))
	r.ok(r.checkpoint())
	return r
}

// goldenHeldRig has a timer and a half message that are let go, two that are carried, and a run.
func goldenHeldRig(t testing.TB) *rig {
	r := &rig{t: t, fs: memfs.New(), segmentBytes: 4096}
	r.ok(r.fs.MkdirAll(testDir))
	r.putFixedState()
	r.ok(r.start())
	r.ok(r.change(newTopic("orders", 1)))
	topic, timers := r.ledger.Generation(1), r.storeTimers(1000, 2000)
	half := messages.AppendRecord(nil, &messages.Fields{Topic: "orders", Body: []byte("half"),
		Properties: messages.Properties(nil).Append(messages.PropertyProducerGroup, "shop")})
	var halves [3]int64
	r.ok(r.write(func(e *ledger.Entry) {
		for i := range halves {
			halves[i] = e.AddHalf(topic, 0, half, nil)
		}
	}))
	r.deliver(timers[:1])
	r.ok(r.write(func(e *ledger.Entry) {
		e.Commit(topic, halves[0], half)
		r.ok(e.AddChange(&messages.Change{EndedTransactions: halves[1:2]}))
		e.Carry(topic, r.readPending(ledger.Timer{Handle: halves[2], LogOffset: halves[2]}))
		e.Carry(topic, r.readPending(timers[1]))
	}))
	r.store.Timers.Flush()
	r.storeTimers(3000)
	r.ok(r.checkpointTimers())
	return r
}

func TestTheBytesOnDiskStayAsTheyAre(t *testing.T) {
	r, held := goldenRig(t), goldenHeldRig(t)
	stateBytes := r.get(testDir + "/state")
	for name, data := range map[string][]byte{
		"segment":    r.get(r.lastSegment().Path),
		"queue":      r.get(r.store.Queues.Files.Path(orders, 0)),
		"checkpoint": r.get(testDir + "/checkpoint"),
		"state":      append(stateBytes[:stateSlotBytes], stateBytes[stateSlotStride:][:stateSlotBytes]...),

		"held-segment":    held.get(held.lastSegment().Path),
		"held-checkpoint": held.get(testDir + "/checkpoint"),
		"timers":          held.get(held.runFiles()[0]),
	} {
		path := filepath.Join("testdata", name+".hex")
		if *update {
			r.ok(os.WriteFile(path, []byte(hex.Dump(data)), 0o644))
		}
		golden, err := os.ReadFile(path)
		r.ok(err)
		require.Equal(t, strings.ReplaceAll(string(golden), "\r\n", "\n"), hex.Dump(data), name)
	}
}

// FuzzLogReader writes any bytes over a synced segment or after it. It may spoil
// messages, but recovery goes through and delivers nothing that was not sent.
func FuzzLogReader(f *testing.F) {
	sample := goldenRig(f)
	segment := sample.get(sample.lastSegment().Path)
	f.Add(uint16(0), make([]byte, 600))
	f.Add(uint16(200), segment[commitlog.SegmentHeaderBytes:])
	f.Add(uint16(len(segment)), segment[commitlog.SegmentHeaderBytes:])
	f.Add(uint16(130), []byte(strings.Repeat("\x00\x00\x00\x00\x00\x00\x00\x0c\x02\x01"+frame.Magic, 40)))
	f.Fuzz(func(t *testing.T, at uint16, junk []byte) {
		r := goldenRig(t)
		path, end := r.lastSegment().Path, r.store.Log.End()
		data, from := r.get(path), int(at)%(len(segment)+1)
		r.put(path, append(append(data[:from:from], junk...), data[min(len(data), from+len(junk)):]...))
		r.removeDerived()
		r.kill()
		require.Equal(t, end, r.store.Log.End())
		want, have := map[int64]string{}, r.consume(orders)
		for _, m := range r.sent {
			if m.id == orders {
				want[m.offset] = m.body
				if m.end+commitlog.SegmentHeaderBytes <= int64(from) || m.logOffset+commitlog.SegmentHeaderBytes >= int64(from+len(junk)) {
					require.Equal(t, m.body, have[m.offset])
				}
			}
		}
		require.Subset(t, want, have)
	})
}
