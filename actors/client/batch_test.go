package client_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
)

func consumeBatches(t *testing.T, mq *client.Client, handler client.BatchHandler, options ...client.ConsumeOption) {
	ended := make(chan error, 1)
	go func() {
		ended <- mq.ConsumeBatches(t.Context(), group, topic, handler, append(options, client.FromFirst())...)
	}()
	t.Cleanup(func() { assert.NoError(t, <-ended) })
}

func TestBorrowedBodiesHoldWhileTheirHandlerRunsAndCopiesForGood(t *testing.T) {
	s, mq := single(t, 1)
	var bodies []string
	for _, number := range numbered(0, 3000) {
		bodies = append(bodies, strings.Repeat(number, 100))
	}
	send(t, mq, bodies...)
	var handled, batches atomic.Int64
	kept := make(chan *client.Delivery, len(bodies))
	consumeBatches(t, mq, func(_ context.Context, batch []client.Borrowed) error {
		assert.LessOrEqual(t, len(batch), 100)
		if batch[0].Offset() == 0 { // later pulls come and go meanwhile
			assert.Eventually(t, func() bool { return handled.Load() >= 1000 }, patience, pollInterval)
		}
		for _, m := range batch {
			assert.Equal(t, bodies[m.Offset()], string(m.Body()))
			assert.Equal(t, m.ID(), m.Delivery().ID)
			kept <- m.Delivery()
		}
		handled.Add(int64(len(batch)))
		batches.Add(1)
		return nil
	}, client.MaxBatch(100))
	eventually(t, "all is committed", func() bool { return s.committed(0) == int64(len(bodies)) })
	require.Less(t, batches.Load(), int64(len(bodies)/10))
	require.Len(t, kept, len(bodies))
	for range bodies {
		d := <-kept
		require.Equal(t, bodies[d.Offset], string(d.Body))
	}
}

func TestOnlyTheFailedOfABatchComeBackAndAlone(t *testing.T) {
	for name, c := range map[string]struct {
		fail func([]client.Borrowed) error
		back []string
	}{
		"one":     {func(batch []client.Borrowed) error { batch[2].Fail(nil); return nil }, numbered(2, 3)},
		"all":     {func([]client.Borrowed) error { return errBusy }, numbered(0, 5)},
		"a panic": {func([]client.Borrowed) error { panic("broken") }, numbered(0, 5)},
	} {
		t.Run(name, func(t *testing.T) {
			s, mq := single(t, 1)
			send(t, mq, numbered(0, 5)...)
			var back recorder
			consumeBatches(t, mq, func(ctx context.Context, batch []client.Borrowed) error {
				if batch[0].Delivery().Retries == 0 {
					return c.fail(batch)
				}
				assert.Len(t, batch, 1)
				return back.handle(ctx, batch[0].Delivery())
			})
			eventually(t, "all is committed", func() bool { return s.committed(0) == 5 && s.committedOn(retryTopic, 0) == int64(len(c.back)) })
			require.Equal(t, c.back, back.sorted())
		})
	}
}

func TestNothingInAnOrderedBatchGetsAheadOfAFailure(t *testing.T) {
	s, mq := single(t, 1)
	send(t, mq, numbered(0, 6)...)
	var seen recorder
	consumeBatches(t, mq, func(ctx context.Context, batch []client.Borrowed) error {
		span := fmt.Sprintf("%d-%d", batch[0].Offset(), batch[len(batch)-1].Offset())
		if span == "0-3" {
			batch[1].Fail(errBusy)
		}
		return seen.handle(ctx, &client.Delivery{Message: text(span)})
	}, client.Ordered(), client.MaxBatch(4))
	eventually(t, "all is committed", func() bool { return s.committed(0) == 6 })
	require.Equal(t, []string{"0-3", "1-1", "2-5"}, seen.list())
}

func TestABatchOfCompressedBodiesEndsAtItsSize(t *testing.T) {
	for _, options := range [][]client.ConsumeOption{{client.Concurrency(1)}, {client.Ordered()}} {
		t.Run("", func(t *testing.T) {
			s, mq := single(t, 1)
			body := strings.Repeat("x", 3<<20)
			send(t, dial(t, s.NameServer(), client.WithCompression(client.LZ4)), slices.Repeat([]string{body}, 5)...)
			var seen recorder
			consumeBatches(t, mq, func(ctx context.Context, batch []client.Borrowed) error {
				assert.Len(t, batch[0].Body(), len(body))
				return seen.handle(ctx, &client.Delivery{Message: text(fmt.Sprint(batch[0].Offset(), len(batch)))})
			}, options...)
			eventually(t, "all is committed", func() bool { return s.committed(0) == 5 })
			require.Equal(t, []string{"0 2", "2 2", "4 1"}, seen.list())
		})
	}
}
