package storage

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/consumequeue"
	"github.com/troupemq/troupe/storage/ledger"
)

func (r *rig) jump() {
	r.ok(r.write(func(e *ledger.Entry) { r.ok(e.JumpOffsets(r.nowMS, rand.Int64N)) }))
}

// requireQueueAsSent reads, counts and searches a queue from round each message that it should have.
func (r *rig) requireQueueAsSent(id messages.QueueID) {
	want := map[int64]string{}
	for _, m := range r.sent {
		if m.id == id && m.logOffset >= r.store.Log.Start() {
			want[m.offset] = m.body
			require.Equal(r.t, m.logOffset, r.store.LogOffsetOf(r.store.MessageID(m.logOffset)))
		}
	}
	require.Equal(r.t, want, r.consume(id))
	q, offsets := r.queue(id), slices.Sorted(maps.Keys(want))
	state := q.State()
	require.EqualValues(r.t, len(want), state.Messages())
	for i, offset := range offsets {
		require.EqualValues(r.t, len(offsets)-i, state.Count(offset, q.End()))
		require.Equal(r.t, offset, state.Before(q.End(), int64(len(offsets)-i)))
		storedMS, err := q.StoreTime(offset, +1)
		r.ok(err)
		found, err := q.OffsetAt(storedMS)
		r.ok(err)
		require.Contains(r.t, offsets[max(0, i-1):i+1], found, "an entry has up to two messages of the queue")
		if i > 0 {
			records, _, _, err := q.Read(consumequeue.Selection{Offset: offsets[i-1] + 1, MaxMessages: 1, MaxBytes: 1 << 20})
			r.ok(err)
			require.Equal(r.t, offset, messages.Record(records.Bytes).QueueOffset())
		}
	}
}

func TestAQueueWithHolesAgreesWithWhatWasSent(t *testing.T) {
	for seed := range uint64(16) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r, random := newRig(t), rand.New(rand.NewPCG(seed, 0))
			r.send(1)
			for range 25 {
				switch random.IntN(9) {
				case 0, 1:
					r.jump()
				case 2:
					r.ok(r.checkpoint())
				case 3:
					r.kill()
				case 4:
					r.removeDerived()
					r.kill()
				case 5:
					start := r.roll()
					r.ok(r.retain(start))
					r.ok(r.checkpoint())
				case 6:
					r.ok(r.checkpoint())
					for path, data := range r.files(testDir + "/consumequeue") {
						if len(data) > 0 && random.IntN(2) == 0 {
							r.put(path, append([]byte(data[:len(data)-1]), ^data[len(data)-1]))
						}
					}
					r.kill()
				default:
					r.send(1 + random.IntN(3))
				}
				r.requireQueueAsSent(orders)
			}
		})
	}
}

func TestAWriteThatAKillInterruptsIsNoLostTail(t *testing.T) {
	for size, lost := range map[int64]bool{pageBytes: false, pageBytes + 1: true} {
		r := newRig(t)
		r.store.Log.SegmentBytes = 1 << 20
		r.ok(r.mark())
		end := r.store.Log.End()
		r.ok(r.write(func(e *ledger.Entry) { r.add(e, orders, string(make([]byte, 2*pageBytes))) }))
		path, _ := r.place(end)
		r.put(path, r.get(path)[:size])
		r.kill()
		require.Equal(t, end, r.store.Log.End())
		require.Equal(t, lost, r.store.TailLost())
	}
}

func TestTheEndOfADeletedTopicOutlivesItsRecords(t *testing.T) {
	r := newRig(t)
	r.send(3)
	r.ok(r.change(&messages.Change{DeletedTopics: []uint32{1}}))
	r.ok(r.retain(r.roll()))
	r.removeDerived()
	r.kill()
	require.EqualValues(t, 6, r.ledger.FirstOffset("orders"))
	require.Zero(t, r.ledger.FirstOffset("refunds"))
}

func TestOnlyAChangeThatFormat1WouldMisreadGetsTheNewKind(t *testing.T) {
	r := newRig(t)
	r.ok(r.change(commit(orders, 1)))
	r.ok(r.change(r.ledger.Snapshot()...))
	require.False(t, r.store.HasFormat2())
	r.ok(r.store.Log.SetHasSlaves(true))
	require.False(t, r.store.WritesFormat2())
	r.jump()
	r.ok(r.retain(r.roll()))
	r.removeDerived()
	r.kill()
	require.True(t, r.store.WritesFormat2())
}
