package storage

import (
	"context"
	"encoding/hex"
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/keyindex"
	"github.com/troupemq/troupe/storage/ledger"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

const testKeyDir = testDir + "/index"

// keyed is a message as the model knows it.
type keyed struct {
	generation        uint32
	id, keys          string
	logOffset, timeMS int64
}

// keyRig plays the lookup actor over a rig, and keeps a model of what was sent.
type keyRig struct {
	*rig
	limits keyindex.Limits
	index  *keyindex.Index
	// opening is the store that index is of.
	opening *Store
	model   []keyed
}

func newKeyRig(t testing.TB) *keyRig {
	r := &keyRig{rig: newRig(t), limits: keyindex.Limits{Postings: 20, LogBytes: 3000, Merge: 3}}
	r.ok(r.change(newTopic("refunds", 2)))
	return r
}

// keyIndex is that of the store's current opening.
func (r *keyRig) keyIndex() *keyindex.Index {
	if r.index == nil || r.opening != r.store {
		r.index, r.opening = keyindex.New(r.store.Log, r.store.MessageID), r.store
		r.index.Limits = r.limits
	}
	return r.index
}

// sendKeys writes one entry, with a message for each value of KEYS.
func (r *keyRig) sendKeys(generation uint32, keys ...string) {
	r.keyIndex()
	r.ok(r.write(func(e *ledger.Entry) {
		for _, keys := range keys {
			topic, id := r.ledger.Generation(generation), fmt.Sprintf("ID%d", len(r.model))
			properties := messages.Properties(nil).Append(messages.PropertyKeys, keys).Append(messages.PropertyUniqueID, id)
			_, logOffset := e.AddMessage(topic, 0, messages.AppendRecord(nil, &messages.Fields{Topic: topic.Config.Name, Properties: properties}), nil)
			r.model = append(r.model, keyed{generation, id, keys, logOffset, e.TimeMS()})
		}
	}))
}

// fill sends messages with a key of their own and the key "hot", and indexes them.
func (r *keyRig) fill(count int) {
	for range count {
		r.sendKeys(1, fmt.Sprintf("k%d hot", len(r.model)))
	}
	r.ok(r.mark())
	r.catchUp()
}

func (r *keyRig) catchUp() {
	for busy := true; busy; {
		more, err := r.keyIndex().Extend()
		r.ok(err)
		wrote, err := r.index.Save()
		r.ok(err)
		busy = more || wrote
	}
}

func anyTime(generation uint32, key string) keyindex.Query {
	return keyindex.Query{Generation: generation, Key: key, ToMS: math.MaxInt64, MaxMessages: math.MaxInt, MaxBytes: math.MaxInt,
		Host: netip.MustParseAddrPort("127.0.0.1:10911")}
}

// find returns log offsets. It syncs the log only if the index waits for that.
func (r *keyRig) find(query keyindex.Query) (found []int64) {
	r.t.Helper()
	for attempt := 0; ; attempt++ {
		if r.catchUp(); r.index.Snapshot().UnindexedBytes(r.store.Log.Applied()) > 0 {
			r.ok(r.store.Log.Sync())
			r.catchUp()
		}
		snapshot := r.index.Snapshot()
		require.Zero(r.t, snapshot.UnindexedBytes(r.store.Log.Applied()))
		records, err := snapshot.Find(context.Background(), query)
		if err != nil && attempt < 3 {
			require.ErrorIs(r.t, err, keyindex.ErrDamaged)
			continue
		}
		r.ok(err)
		for len(records) > 0 {
			var record messages.Record
			record, records, err = messages.CutRecord(records)
			r.ok(err)
			found = append(found, record.LogOffset())
		}
		return found
	}
}

// check compares a query's result with the model's, and returns its length.
func (r *keyRig) check(query keyindex.Query) int {
	r.t.Helper()
	have := r.find(query)
	var want []int64
	for _, m := range r.model {
		if m.generation == query.Generation && m.logOffset >= r.store.Log.Start() && m.timeMS >= query.FromMS && m.timeMS <= query.ToMS &&
			(m.id == query.Key || !query.Unique && slices.Contains(strings.Fields(m.keys), query.Key)) {
			want = append(want, m.logOffset)
		}
	}
	require.Equal(r.t, want[max(0, len(want)-query.MaxMessages):], have, "%+v", query)
	return len(have)
}

func (r *keyRig) keyFiles() (paths []string) {
	entries, _ := r.fs.List(testKeyDir)
	for _, entry := range entries {
		paths = append(paths, testKeyDir+"/"+entry.Name)
	}
	return paths
}

// reads counts the reads of the files under a folder.
func (r *keyRig) reads(dir string, during func()) (count int) {
	r.fs.SetHook(func(op memfs.Op, path string) error {
		if op == memfs.Read && strings.HasPrefix(path, testDir+"/"+dir) {
			count++
		}
		return nil
	})
	defer r.fs.SetHook(nil)
	during()
	return count
}

func (r *keyRig) damageKeyFile(rng *rand.Rand) {
	paths := r.keyFiles()
	if len(paths) == 0 {
		return
	}
	path := paths[rng.IntN(len(paths))]
	data := r.get(path)
	if len(data) == 0 {
		return
	}
	switch at := rng.IntN(len(data)); rng.IntN(6) {
	case 0:
		r.ok(r.fs.RemoveAll(path))
	case 1:
		r.ok(r.fs.RemoveAll(testKeyDir))
	case 2:
		r.put(path, data[:at])
	case 3:
		clear(data[at:])
		r.put(path, data)
	case 4:
		flip(data[at:])
		r.put(path, data)
	case 5:
		r.put(paths[rng.IntN(len(paths))], data)
	}
}

func TestTheKeyIndexAgreesWithAModelThroughCrashesDamageAndRetention(t *testing.T) {
	for seed := range uint64(25) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r, rng, found := newKeyRig(t), rand.New(rand.NewPCG(seed, 0)), 0
			r.ok(r.mark())
			key := func() string { return fmt.Sprint("k", rng.IntN(1+rng.IntN(12))) }
			for range 300 {
				switch generation, dice := 1+rng.Uint32N(2), rng.IntN(100); {
				case dice < 50:
					batch := make([]string, 1+rng.IntN(1+rng.IntN(15)))
					for i := range batch {
						for range rng.IntN(4) {
							batch[i] += key() + strings.Repeat(" ", 1+rng.IntN(2))
						}
					}
					r.sendKeys(generation, batch...)
				case dice < 58:
					r.ok(r.mark())
				case dice < 64:
					_, err := r.keyIndex().Extend()
					r.ok(err)
				case dice < 68:
					_, err := r.keyIndex().Save()
					r.ok(err)
				case dice < 70:
					r.kill()
				case dice < 73:
					r.losePower(rng)
					r.model = slices.DeleteFunc(r.model, func(m keyed) bool { return m.logOffset >= r.store.Log.End() })
				case dice < 78:
					r.damageKeyFile(rng)
				case dice < 80:
					segments := r.store.Log.Segments(0)
					r.ok(r.retain(segments[rng.IntN(len(segments))].Start))
				default:
					query := anyTime(generation, key())
					if query.Unique = dice < 85; dice < 84 || dice == 85 {
						query.Key = fmt.Sprint("ID", len(r.model)-rng.IntN(50))
					}
					if rng.IntN(2) == 0 {
						query.ToMS = r.nowMS - 10*rng.Int64N(30)
						query.FromMS = query.ToMS - 10*rng.Int64N(30)
					}
					query.MaxMessages = 1 + rng.IntN(100)
					found += r.check(query)
				}
			}
			require.Positive(t, found)
			r.requireNoDamage()
		})
	}
}

func TestEveryByteOfAKeyFileIsChecked(t *testing.T) {
	r := newKeyRig(t)
	r.fill(10)
	path := r.keyFiles()[0]
	intact := r.get(path)
	for at := range intact {
		data := slices.Clone(intact)
		flip(data[at:])
		r.put(path, data)
		r.index = nil
		require.Equal(t, 10, r.check(anyTime(1, "hot")))
		require.Equal(t, intact, r.get(path), "byte %d", at)
	}
	require.Equal(t, len(intact), strings.Count(r.logged.String(), "rebuilding them"))
}

func TestAStartReadsTheLogOnlyAfterTheKeyFiles(t *testing.T) {
	r := newKeyRig(t)
	r.fill(200)
	files := r.files(testKeyDir)
	require.Len(t, files, 10) // 28 runs, merged by threes
	r.kill()
	_, err := r.keyIndex().Extend()
	r.ok(err)
	require.Zero(t, r.index.Snapshot().UnindexedBytes(r.store.Log.End()))
	require.Equal(t, 200, r.check(anyTime(1, "hot")))
	require.Equal(t, files, r.files(testKeyDir))
	require.NotContains(t, r.logged.String(), "key index")
}

func TestKeyFilesAreWrittenOnlyForTheSyncedLogAndMemoryIsBounded(t *testing.T) {
	r := newKeyRig(t)
	r.sendKeys(1, slices.Repeat([]string{"hot"}, 200)...)
	r.catchUp()
	require.Empty(t, r.keyFiles())
	require.Equal(t, 2*r.limits.Postings, r.index.Unsaved())
	require.Positive(t, r.index.Snapshot().UnindexedBytes(r.store.Log.End()))
	require.Equal(t, 200, r.check(anyTime(1, "hot")))
}

func TestKeyFilesOfARewrittenLogOrOfAnotherAreNotBelieved(t *testing.T) {
	r := newKeyRig(t)
	r.fill(30)
	before, known := r.files(testDir), len(r.model)
	write := func(key string) {
		for range 30 {
			r.sendKeys(1, key)
		}
		r.ok(r.mark())
	}
	write("old")
	r.catchUp()
	stale := r.files(testKeyDir)

	r.fs, r.model, r.nowMS = memfs.New(), r.model[:known], r.model[known-1].timeMS
	for path, data := range before {
		if !strings.HasSuffix(path, "/") {
			r.put(path, []byte(data))
		}
	}
	r.ok(r.start())
	write("new") // at the same offsets and times
	other := newKeyRig(t)
	other.fill(60)
	for _, r := range []*keyRig{r, other} {
		for path, data := range stale {
			r.put(path, []byte(data))
		}
		r.put(testKeyDir+"/notes.txt", []byte("mine"))
		r.index = nil
	}
	require.Equal(t, 30, r.check(anyTime(1, "new")))
	require.Equal(t, 60, other.check(anyTime(1, "hot")))
	require.Equal(t, "mine", string(r.get(testKeyDir+"/notes.txt")))
}

func TestAHashCollisionNeverShows(t *testing.T) {
	r := newKeyRig(t)
	seen, rng := map[uint32]string{}, rand.New(rand.NewPCG(1, 2))
	var a, b string
	for a == "" {
		b = fmt.Sprintf("%016x", rng.Uint64())
		hash := keyindex.Hash(r.store.Log.ID(), 1, []byte(b))
		a, seen[hash] = seen[hash], b
	}
	for range 15 {
		r.sendKeys(1, a, b, a+" "+b+" "+a)
	}
	require.Equal(t, 30, r.check(anyTime(1, a)))
	require.Equal(t, 30, r.check(anyTime(1, b)))
}

func TestASearchReadsLittleHoweverManyMessagesShareTheKey(t *testing.T) {
	r := newKeyRig(t)
	r.segmentBytes, r.limits = 1<<30, keyindex.Limits{Postings: 7000, LogBytes: 1 << 30, Merge: 4}
	r.kill()
	r.fill(10_000)
	require.Len(t, r.keyFiles(), 1)
	for _, m := range r.model { // the first and last postings of every block are among these
		require.Equal(t, []int64{m.logOffset}, r.find(anyTime(1, m.id)))
	}
	require.Equal(t, 10_000, r.check(anyTime(1, "hot")))
	require.LessOrEqual(t, r.reads("index", func() { r.check(anyTime(1, "k77")) }), 4)

	query := anyTime(1, "hot")
	query.MaxMessages = 5
	require.Zero(t, r.reads("index", func() { r.check(query) }))
	query.ToMS = r.model[1234].timeMS
	require.LessOrEqual(t, r.reads("", func() { require.Equal(t, 5, r.check(query)) }), 60)
	query.FromMS = query.ToMS
	require.LessOrEqual(t, r.reads("", func() { require.Equal(t, 1, r.check(query)) }), 60)

	query = anyTime(1, "hot")
	for maxBytes, count := range map[int]int{1: 1, 400: 3} {
		query.MaxBytes = maxBytes
		require.Len(t, r.find(query), count)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := r.index.Snapshot().Find(ended, query)
	require.ErrorIs(t, err, context.Canceled)
}

func TestADamagedMessageCostsTheKeyIndexNoOther(t *testing.T) {
	r := newKeyRig(t)
	r.fill(40)
	r.editAt(r.model[9].logOffset+30, flip)
	r.model = slices.Delete(r.model, 9, 10)
	for range 2 { // indexed before the damage, and after it
		r.kill()
		require.Equal(t, 39, r.check(anyTime(1, "hot")))
		for _, m := range r.model {
			query := anyTime(1, "hot")
			query.ToMS = m.timeMS
			r.check(query)
		}
		r.ok(r.fs.RemoveAll(testKeyDir))
	}
}

func TestKeyFilesGoWithRetention(t *testing.T) {
	r := newKeyRig(t)
	r.fill(100)
	r.ok(r.retain(r.roll()))
	require.NotEmpty(t, r.keyFiles())
	r.ok(keyindex.New(r.store.Log, r.store.MessageID).Prune())
	require.Empty(t, r.keyFiles())
	require.Zero(t, r.check(anyTime(1, "hot")))
	require.NotContains(t, r.logged.String(), "key index")
}

func TestAFailureAtAnyStepOfSavingOnlyDelaysTheKeyIndex(t *testing.T) {
	for _, killed := range []bool{false, true} {
		for nth, failed := 0, true; failed; nth++ {
			r, changes := newKeyRig(t), 0
			r.sendKeys(1, slices.Repeat([]string{"hot"}, 45)...)
			r.ok(r.mark())
			r.fs.SetHook(func(op memfs.Op, _ string) error {
				if op.Changes() {
					if changes++; changes > nth {
						return syscall.EIO
					}
				}
				return nil
			})
			for range 8 {
				_, err := r.index.Extend()
				r.ok(err)
				_, err = r.index.Save()
				failed = err != nil
			}
			if r.fs.SetHook(nil); killed {
				r.kill()
			}
			require.Equal(t, 45, r.check(anyTime(1, "hot")))
			require.Len(t, r.keyFiles(), 2, "change %d", nth)
		}
	}
}

func TestTheKeyIndexLeavesTheDisksReserveAlone(t *testing.T) {
	r := newKeyRig(t)
	r.sendKeys(1, slices.Repeat([]string{"hot"}, 15)...)
	r.ok(r.mark())
	r.fs.SetSpace(100<<20, 96<<20)
	_, err := r.index.Extend()
	r.ok(err)
	_, err = r.index.Save()
	require.ErrorIs(t, err, syscall.ENOSPC)
	require.Empty(t, r.keyFiles())
}

func TestTheBytesOfAKeyFileStayAsTheyAre(t *testing.T) {
	r := &keyRig{rig: goldenRig(t), limits: keyindex.Limits{Postings: 6, LogBytes: 3000, Merge: 3}}
	r.fill(2)
	dump := hex.Dump(r.get(r.keyFiles()[0]))
	if *update {
		r.ok(os.WriteFile("testdata/keys.hex", []byte(dump), 0o644))
	}
	golden, err := os.ReadFile("testdata/keys.hex")
	r.ok(err)
	require.Equal(t, strings.ReplaceAll(string(golden), "\r\n", "\n"), dump)
}

// BenchmarkKeyIndex indexes messages that have a key and an id. "scan" is the part that only reads the log.
func BenchmarkKeyIndex(b *testing.B) {
	const count = 150_000
	r := newKeyRig(b)
	r.segmentBytes, r.limits = 1<<30, keyindex.Limits{Postings: 16 << 10, LogBytes: 64 << 20, Merge: keyindex.DefaultLimits.Merge}
	r.kill()
	for len(r.model) < count {
		r.sendKeys(1, slices.Repeat([]string{fmt.Sprintf("order-%020d", len(r.model))}, 10)...)
	}
	r.ok(r.mark())
	for name, work := range map[string]func(){
		"scan": func() {
			r.ok(r.store.Log.Scan(0, r.store.Log.End(), func(frame.Frame, int64) error { return nil }, r.store.Log.NoteDamage))
		},
		"index": func() {
			r.ok(r.fs.RemoveAll(testKeyDir))
			r.index = nil
			r.catchUp()
		},
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				work()
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*count), "ns/message")
		})
	}
}
