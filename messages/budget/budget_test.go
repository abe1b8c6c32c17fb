package budget

import (
	"context"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const mib = 1 << 20

// fill takes pieces of a size until there is no room, and returns their sum.
func fill(s *Share, pieceBytes int64) (sum int64) {
	for s.TryTake(pieceBytes) {
		sum += pieceBytes
	}
	return sum
}

func TestAllSharesTogetherFollowTheMemory(t *testing.T) {
	for memory, want := range map[int64]int64{1: 116 * mib, 256 * mib: 164 * mib, 1024 * mib: 512 * mib, 8192 * mib: 4096 * mib} {
		var sum int64
		b := New(memory)
		for _, s := range b.Shares() {
			if s != b.Catalog { // which has the store's memory
				sum += fill(s, SmallBytes)
			}
		}
		assert.Equal(t, want, sum, "with %d bytes", memory)
	}
}

func TestFullSharesLeaveEachOtherOneItsOwn(t *testing.T) {
	b := New(256 * mib)
	assert.EqualValues(t, 32*mib, fill(b.Calls, 1024))
	assert.EqualValues(t, 16*mib, fill(b.Connections, 1024))
	assert.EqualValues(t, 8*mib, fill(b.Members, 1024))
	assert.False(t, b.Members.HasRoom())
	assert.EqualError(t, b.Members.Full(), "the node's memory for members and subscriptions is full, at 8 MiB; try again later")

	b.Calls.Return(32 * mib)
	assert.EqualValues(t, 24*mib, fill(b.Members, 1024), "what was common is free again")
}

func TestTheLargestRequestFitsTheSmallestNodeAndLeavesRoomForSmallOnes(t *testing.T) {
	b := New(1)
	fill(b.Calls, 1024)
	fill(b.Members, 1024)
	for _, s := range []*Share{b.Arriving, b.Requests, b.Waiting, b.Replies} {
		require.True(t, s.TryTake(LargestBytes))
		fill(s, SmallBytes+1)
		assert.GreaterOrEqual(t, fill(s, 1024), int64(2*mib))
	}
}

func TestWaitersAreServedInOrderAndSmallOnesPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(256 * mib).Arriving
		held := fill(s, mib)
		served := make(chan int64, 2)
		for _, bytes := range []int64{16 * mib, mib} {
			go func() {
				assert.NoError(t, s.Take(t.Context(), bytes))
				served <- bytes
			}()
			synctest.Wait()
		}
		assert.True(t, s.Wanted(s.Refusals()))
		require.NoError(t, s.Take(t.Context(), 1024))

		s.Return(2 * mib)
		synctest.Wait()
		assert.Empty(t, served, "the second would fit, but is behind the first")

		s.Return(held - 2*mib)
		assert.EqualValues(t, 17*mib, <-served+<-served)
		assert.EqualValues(t, 17*mib+1024, s.UsedBytes())
		assert.False(t, s.Wanted(s.Refusals()))
	})
}

func TestAWaitEndsWithItsContextOrWhenAnotherShareReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(256 * mib)
		held := fill(b.Calls, 1024)
		require.Error(t, b.Work.Take(t.Context(), b.Work.MostBytes()+1), "this can never fit")

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		before := b.Work.Refusals()
		require.ErrorContains(t, b.Work.Take(ctx, 20*mib), "memory for requests under way is full")
		assert.Zero(t, b.Work.UsedBytes())
		assert.True(t, b.Work.Wanted(before))

		time.AfterFunc(time.Second, func() { b.Calls.Return(held) })
		require.NoError(t, b.Work.Take(t.Context(), 20*mib))
	})
}

func TestConcurrentUseLosesNoBytes(t *testing.T) {
	b := New(1)
	var running sync.WaitGroup
	for i := range 16 {
		s := []*Share{b.Arriving, b.Replies}[i%2]
		running.Go(func() {
			for range 200 {
				assert.NoError(t, s.Take(t.Context(), 9*mib))
				assert.LessOrEqual(t, s.UsedBytes(), s.LimitBytes())
				runtime.Gosched()
				s.Return(9 * mib)
			}
		})
	}
	running.Wait()
	assert.Zero(t, b.Arriving.UsedBytes()+b.Replies.UsedBytes()+b.commonUsed.Load()+b.waiters.Load())
}

func TestALeaseComesBackOnceWhetherReleasedOrDropped(t *testing.T) {
	s := New(0).Replies
	s.Add(3)
	released := s.Lease(1)
	released.Release()
	released.Release()
	s.Lease(2)
	require.Eventually(t, func() bool {
		runtime.GC()
		return s.UsedBytes() == 0
	}, time.Minute, time.Millisecond)
}

func TestAWatcherIsWokenOnceWhenItsShareHasRoom(t *testing.T) {
	b := New(256 * mib)
	fill(b.Requests, 1024)
	b.Work.Add(1)
	woken := 0
	b.Requests.WakeWithRoom(func() { woken++ })
	b.Work.Return(1)
	assert.Zero(t, woken)

	b.Requests.Return(1024)
	b.Requests.Return(1024)
	assert.Equal(t, 1, woken)
	assert.True(t, b.Requests.HasRoom())
	assert.False(t, b.Requests.HasSpareRoom())
}
