package migrate

import (
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage"
	"github.com/troupemq/troupe/storage/consumequeue"
	"github.com/troupemq/troupe/storage/datadir"
	"github.com/troupemq/troupe/storage/inspect"
	"github.com/troupemq/troupe/storage/ledger"
	"github.com/troupemq/troupe/storage/vfs"
)

const (
	testSegmentBytes = 4096
	testQueueBytes   = 10 * queueEntryBytes
	epochMS          = 1_700_000_000_000
)

// rocket writes a store in RocketMQ's format. It starts with the topics orders and %RETRY%billing.
type rocket struct {
	t         *testing.T
	from, to  string
	log       []byte
	logStart  int64
	queues    map[queueName][]byte
	files     map[string]string
	nowMS     int64
	storeHost netip.AddrPort

	segmentBytes int
}

func newRocket(t *testing.T) *rocket {
	return &rocket{t: t, from: t.TempDir(), to: filepath.Join(t.TempDir(), "data"), queues: map[queueName][]byte{}, nowMS: epochMS,
		segmentBytes: testSegmentBytes,
		storeHost:    netip.MustParseAddrPort("127.0.0.1:10911"), files: map[string]string{
			"checkpoint": "", "lock": "lock",
			"config/topics.json": `{"topicConfigTable":{"orders":{"readQueueNums":2,"writeQueueNums":2,"perm":6},
				"%RETRY%billing":{"readQueueNums":1,"writeQueueNums":1},"SCHEDULE_TOPIC_XXXX":{}}}`,
			"config/subscriptionGroup.json": `{"subscriptionGroupTable":{"billing":{"retryMaxTimes":3}}}`,
		}}
}

// message is born at one time and place, and has its body for an id. Properties are names and values in turn.
func message(topic string, id int32, body string, properties ...string) messages.Fields {
	f := messages.Fields{Topic: topic, QueueID: id, UserFlag: 7, BornTimeMS: epochMS - 5, BornHost: netip.MustParseAddrPort("127.0.0.2:4000"), Body: []byte(body)}
	for pair := range slices.Chunk(append(properties, messages.PropertyUniqueID, body), 2) {
		f.Properties = f.Properties.Append(pair[0], pair[1])
	}
	return f
}

// detour is a message for queue 1 of orders, in one of RocketMQ's own topics.
func detour(topic, body string, properties ...string) messages.Fields {
	return message(topic, 0, body, append(properties, propertyRealTopic, "orders", propertyRealQueue, "1")...)
}

func (r *rocket) put(f messages.Fields) (logOffset int64) { return r.putAs(f, 0, false) }

func (r *rocket) putAs(f messages.Fields, code int64, version2 bool) (logOffset int64) {
	name := queueName{f.Topic, f.QueueID}
	if version2 {
		f.Topic = ""
	}
	r.nowMS++
	stored := messages.Record(messages.AppendRecord(nil, &f)).AppendStored(nil, f.QueueID, int64(len(r.queues[name])/queueEntryBytes), r.nowMS, nil)
	data := messages.Record(stored).AppendServed(nil, 0, r.storeHost)
	if atTopic := len(data) - len(f.Properties) - 3; version2 {
		data = slices.Concat(data[:atTopic], be.AppendUint16(nil, uint16(len(name.topic))), []byte(name.topic), data[atTopic+1:])
		be.PutUint64(data, uint64(len(data))<<32|magicV2)
	}
	if room := r.segmentBytes - len(r.log)%r.segmentBytes; len(data)+8 > room {
		r.log = append(be.AppendUint64(r.log, uint64(room)<<32|magicBlank), make([]byte, room-8)...)
	}
	logOffset = int64(len(r.log))
	be.PutUint64(data[atLogOffset:], uint64(logOffset))
	r.log = append(r.log, data...)
	r.queues[name] = be.AppendUint64(be.AppendUint32(be.AppendUint64(r.queues[name], uint64(logOffset)), uint32(len(data))), uint64(code))
	return logOffset
}

func (r *rocket) addSeries(dir string, data []byte, start, fileBytes int64) {
	for base := start; base < int64(len(data)); base += fileBytes {
		file := make([]byte, fileBytes)
		copy(file, data[base:])
		r.files[fmt.Sprintf("%s/%020d", dir, base)] = string(file)
	}
}

// stop writes the store, without the files named.
func (r *rocket) stop(without ...string) {
	r.addSeries("commitlog", r.log, r.logStart, int64(r.segmentBytes))
	for name, lines := range r.queues {
		r.addSeries(fmt.Sprintf("consumequeue/%s/%d", name.topic, name.id), lines, 0, testQueueBytes)
	}
	for name, content := range r.files {
		if path := filepath.Join(r.from, name); !slices.Contains(without, name) {
			require.NoError(r.t, os.MkdirAll(filepath.Dir(path), 0o755))
			require.NoError(r.t, os.WriteFile(path, []byte(content), 0o644))
		}
	}
}

func contents(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		var data []byte
		if err == nil && !entry.IsDir() {
			data, err = os.ReadFile(path)
		}
		files[path] = string(data)
		return err
	}))
	return files
}

func quiet(string, int64, int64) {}

// imported is the new store, as a broker finds it.
type imported struct {
	*Report
	t      *testing.T
	store  *storage.Store
	ledger *ledger.Ledger
}

// finish stops RocketMQ and imports its store, which must stay as it is.
func (r *rocket) finish() imported {
	r.stop()
	before := contents(r.t, r.from)
	report, err := Import(r.t.Context(), r.from, r.to, quiet)
	require.NoError(r.t, err)
	require.Equal(r.t, before, contents(r.t, r.from))

	verdict, err := inspect.Verify(r.t.Context(), vfs.OS{ReadOnly: true}, r.to)
	require.NoError(r.t, err)
	require.Empty(r.t, slices.Concat(verdict.Damage, verdict.Lost, verdict.Notes))
	folder, err := datadir.Claim(vfs.OS{}, r.to)
	require.NoError(r.t, err)
	store, ledger, err := storage.Open(folder, storage.Options{SegmentBytes: 1 << 20, Random: rand.Uint64, Log: slog.New(slog.DiscardHandler)}, nil)
	require.NoError(r.t, err)
	r.t.Cleanup(func() {
		store.Close()
		require.NoError(r.t, folder.Release(true))
	})
	require.False(r.t, store.TailLost(), "an import keeps its queue offsets")
	return imported{report, r.t, store, ledger}
}

func (m imported) read(topic string, id int32) (q *consumequeue.Queue, records []messages.Record) {
	q = m.store.Queues.Take(queueOf(m.ledger.Topic(topic), id))
	read, _, _, err := q.Read(consumequeue.Selection{Offset: q.Start(), MaxMessages: 1000, MaxBytes: 1 << 20})
	data := read.Bytes
	for err == nil && len(data) > 0 {
		var record messages.Record
		record, data, err = messages.CutRecord(data)
		records = append(records, record)
	}
	require.NoError(m.t, err)
	return q, records
}

// listing gives a queue as "START OFFSET=BODY ... END".
func (m imported) listing(topic string, id int32) string {
	q, records := m.read(topic, id)
	words := []string{strconv.FormatInt(q.Start(), 10)}
	for _, record := range records {
		words = append(words, fmt.Sprintf("%d=%s", record.QueueOffset(), record.Body()))
	}
	return fmt.Sprint(strings.Join(words, " "), " ", q.End())
}

func (m imported) record(handle int64) messages.Record {
	held, err := m.store.Pending(handle, handle)
	require.NoError(m.t, err)
	return held.Record
}

// timers gives each as "BODY TOPIC/QUEUE DUE", with the time counted from epochMS.
func (m imported) timers() (listed []string) {
	timers, err := m.store.Timers.Next(1000, math.MaxInt64)
	require.NoError(m.t, err)
	for _, timer := range timers {
		record := m.record(timer.Handle)
		require.Nil(m.t, record.Properties().Get(messages.PropertyDelayLevel))
		listed = append(listed, fmt.Sprintf("%s %s/%d %d", record.Body(), record.Topic(), record.QueueID(), timer.DueMS-epochMS))
	}
	return listed
}
