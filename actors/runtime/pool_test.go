package runtime_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/runtime"
)

func TestActorsThatBlockHoldUpNoOtherOfTheirPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, _ := runtime.Real().Scheduler.Dispatcher(runtime.Pooled)
		var finished atomic.Int32
		stall := make(chan struct{})
		for i := range 1000 {
			pool.Schedule(func() {
				if i%10 == 0 {
					<-stall
				}
				finished.Add(1)
			})
		}
		synctest.Wait()
		require.EqualValues(t, 900, finished.Load())
		close(stall)
		synctest.Wait()
		require.EqualValues(t, 1000, finished.Load())
	})
}
