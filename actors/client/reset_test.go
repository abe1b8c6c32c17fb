package client_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
)

func reset(t *testing.T, mq *client.Client, to time.Time) client.Move {
	t.Helper()
	moves, err := mq.ResetOffsets(t.Context(), group, topic, to)
	require.NoError(t, err)
	require.Len(t, moves, 1)
	return moves[0]
}

func TestResetMovesAGroupOnlineAndOffline(t *testing.T) {
	s, mq := single(t, 1)
	send(t, mq, "a")
	between := nextMillisecond()
	send(t, mq, "b", "c")
	var done recorder
	stop := consume(t, mq, done.handle, client.Concurrency(1))
	eventually(t, "all are committed", func() bool { return s.committed(0) == 3 })
	move := reset(t, mq, between)
	require.Equal(t, []int64{3, 1}, []int64{move.From, move.To})
	eventually(t, "two come again", func() bool { return len(done.list()) == 5 })
	require.NoError(t, stop())
	require.Equal(t, []string{"a", "b", "c", "b", "c"}, done.list())
	require.EqualValues(t, 3, s.committed(0))

	reset(t, mq, time.Time{})
	var again recorder
	consume(t, mq, again.handle)
	again.await(t, "a", "b", "c")
	_, err := mq.ResetOffsets(t.Context(), group, "other", between)
	require.ErrorIs(t, err, client.ErrNoTopic)
}

func TestHandlersThatFinishAfterAResetDoNotUndoIt(t *testing.T) {
	t.Parallel()
	for name, cached := range map[string]int{"pulling": 1000, "full": 2} {
		t.Run(name, func(t *testing.T) {
			s, mq := single(t, 1)
			send(t, mq, numbered(0, 10)...)
			open, entered := make(chan struct{}), new(atomic.Int32)
			stop := consume(t, mq, gated(t, open, entered, new(recorder).handle), client.Concurrency(1), client.MaxCached(cached, 1<<20))
			eventually(t, "a handler runs", func() bool { return entered.Load() == 1 })
			reset(t, mq, time.Now().Add(time.Hour))
			close(open)
			require.NoError(t, stop())
			require.EqualValues(t, 10, s.committed(0))
		})
	}
}

func TestResetFreesAConsumerThatIsStuck(t *testing.T) {
	_, mq := single(t, 1)
	send(t, mq, numbered(0, 10)...)
	var done recorder
	var attempts atomic.Int32
	consume(t, mq, func(ctx context.Context, d *client.Delivery) error {
		if d.Offset == 0 {
			attempts.Add(1)
			return errBusy
		}
		return done.handle(ctx, d)
	}, client.Ordered(), client.MaxCached(4, 1<<20))
	eventually(t, "it is stuck", func() bool { return attempts.Load() > 1 })
	reset(t, mq, time.Now().Add(time.Hour))
	send(t, mq, "new")
	done.await(t, "new")
	require.Len(t, done.list(), 1)
}
