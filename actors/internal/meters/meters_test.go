package meters

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestALatencyDoublesItsBucketsAndAllocatesNothing(t *testing.T) {
	latency := newLatency()
	for _, took := range []time.Duration{0, 32 * time.Microsecond, 32*time.Microsecond + 1, time.Minute} {
		latency.Add(took)
	}
	read := latency.Read()
	require.EqualValues(t, 4, read.Count)
	require.Len(t, read.Buckets, 19)
	for at, want := range map[int]struct {
		upTo  time.Duration
		count uint64
	}{0: {32 * time.Microsecond, 2}, 1: {64 * time.Microsecond, 3}, 18: {8_388_608 * time.Microsecond, 3}} {
		require.Equal(t, want.upTo.Seconds(), read.Buckets[at].UpToSeconds)
		require.Equal(t, want.count, read.Buckets[at].Count)
	}
	require.Zero(t, testing.AllocsPerRun(100, func() { latency.Add(time.Millisecond) }))
}
