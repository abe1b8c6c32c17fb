package dedup

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
)

var start = time.Unix(1_000_000, 0)

func keyNumber(n int) Key {
	random := rand.NewPCG(uint64(n), 1)
	return Key{random.Uint64(), random.Uint64()}
}

func receiptNumber(n int) Receipt {
	return Receipt{Kind: Kind(n % 3), QueueID: int32(n % messages.MaxQueuesPerTopic), LogOffset: int64(n) * 100, Number: int64(n)}
}

func (w *Window) has(n int) bool {
	receipt, _, found := w.Find(keyNumber(n))
	return found && receipt == receiptNumber(n)
}

func TestAFullWindowHasItsNewestMessagesAndSaysHowFarBackThoseGo(t *testing.T) {
	const total, perMS = MaxMessages * 5 / 4, 100
	w := New(start)
	w.first, w.next = math.MaxUint32+1-600*pageMessages, math.MaxUint32+1-600*pageMessages // the low bits wrap on the way
	for n := range total {
		if n == MaxMessages {
			require.Equal(t, messages.MaxDedupWindow, w.Reach())
		}
		w.Advance(start.Add(time.Duration(n/perMS) * time.Millisecond))
		w.Add(keyNumber(n), receiptNumber(n))
	}
	kept := int(w.next - w.first)
	require.GreaterOrEqual(t, kept, MaxMessages)
	for n := 0; n < total+10_000; n += 7 {
		if want := n >= total-kept && n < total; w.has(n) != want {
			require.FailNow(t, "wrong answer", "message %d is remembered: want %v", n, want)
		}
	}
	assert.InDelta(t, kept/perMS, w.Reach().Milliseconds(), 1)
	assert.LessOrEqual(t, ringPages*unsafe.Sizeof(page{})+uintptr(len(w.buckets))*unsafe.Sizeof(bucket{}), uintptr(57<<20))
	assert.Zero(t, testing.AllocsPerRun(3*pageMessages, func() { w.Add(Key{}, Receipt{}) }))
}

func TestMessagesAreForgottenOnlyOnceTheyAreTooOld(t *testing.T) {
	const count = 2*pageMessages + 1
	w := New(start)
	for n := range count {
		w.Add(keyNumber(n), receiptNumber(n))
	}
	w.Advance(start.Add(messages.MaxDedupWindow))
	_, age, found := w.Find(keyNumber(0))
	require.True(t, found)
	assert.Equal(t, messages.MaxDedupWindow, age)

	w.Advance(start.Add(messages.MaxDedupWindow + time.Second))
	assert.False(t, w.has(0))
	assert.Nil(t, w.ring[0], "its memory is free")
	for n := count; n < 3*count; n++ {
		w.Add(keyNumber(n), receiptNumber(n))
	}
	for n := range 3 * count {
		require.Equal(t, n >= 2*pageMessages, w.has(n), n)
	}
	assert.Equal(t, messages.MaxDedupWindow, w.Reach())
}

func TestKeysInOneBucketAreToldApartAndTheNewestReceiptCounts(t *testing.T) {
	w := New(start)
	for n := range 100 {
		w.Add(Key{7, uint64(n%50) << 10}, receiptNumber(n))
	}
	for n := range 51 {
		receipt, _, found := w.Find(Key{7, uint64(n) << 10})
		require.Equal(t, n < 50, found)
		if found {
			require.Equal(t, receiptNumber(n+50), receipt)
		}
	}
}
