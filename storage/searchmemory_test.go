package storage

import (
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/storage/ledger"
)

// Each new group searches its queues by time, and no budget counts what a search reads.
func TestASearchChecksALargeMessageWithoutHoldingIt(t *testing.T) {
	const bodyBytes = 8 << 20
	r := newRig(t)
	r.ok(r.write(func(e *ledger.Entry) { r.add(e, orders, strings.Repeat("x", bodyBytes)) }))
	q := r.queue(orders)

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	storedMS, err := q.StoreTime(0, +1)
	runtime.ReadMemStats(&after)
	r.ok(err)
	require.Positive(t, storedMS)
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(bodyBytes/2))

	r.flipInPlace(r.store.Log.End() - bodyBytes/2)
	storedMS, err = q.StoreTime(0, +1)
	r.ok(err)
	require.EqualValues(t, -1, storedMS, "a damaged message's time is not believed")
}
