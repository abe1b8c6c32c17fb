package actors_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Timers come due in no order of their segments, so the first deliveries leave each of those almost as it was.
func TestADiskThatDueTimersFillDeliversAllOfThem(t *testing.T) {
	run(t, func(r *testNode) {
		const timers = 300
		r.leaveFree(volumeBytes)
		for i := range timers {
			r.sendLater(strings.Repeat("t", 10<<10), time.Hour+time.Duration(i*37%timers)*time.Second)
		}
		r.leaveFree(fullBytes)
		r.clock.jump(2 * time.Hour)

		// With no reader it comes to rest.
		time.Sleep(30 * time.Second)
		rested := r.figures().LogEnd
		time.Sleep(10 * time.Second)
		require.Equal(r, rested, r.figures().LogEnd)

		for i := 0; i < 600 && r.queue().MaxOffset < timers; i++ {
			r.commit(r.queue().MaxOffset)
			time.Sleep(time.Second)
		}
		require.EqualValues(r, timers, r.queue().MaxOffset)
	})
}
