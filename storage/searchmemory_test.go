package storage

import (
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/storage/ledger"
)

// Each new group searches its queues by time, and no budget counts what a search reads.
func TestASearchDoesNotAllocateForEachMessageThatItReads(t *testing.T) {
	const bodyBytes, reads = 60_000, 200
	r := newRig(t)
	r.ok(r.write(func(e *ledger.Entry) { r.add(e, orders, strings.Repeat("x", bodyBytes)) }))
	q := r.queue(orders)

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for range reads {
		storedMS, err := q.StoreTime(0, +1)
		r.ok(err)
		require.Positive(t, storedMS)
	}
	runtime.ReadMemStats(&after)
	// Under the race detector a pool drops a quarter of what it is given.
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(reads*bodyBytes*3/4))
}
