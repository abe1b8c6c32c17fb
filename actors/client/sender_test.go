package client_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
)

// busy holds back the broker's answers while a function sends, so that the topic is busy and its messages form runs.
func busy(t *testing.T, r *relay, mq *client.Client, sendAll func()) {
	send(t, mq, "first") // the producer learns the route
	r.deaf.Store(true)
	sendAll()
	r.deaf.Store(false)
	r.cut()
}

// textOrRefused can make a message that only the broker refuses.
func textOrRefused(body string, refused bool) client.Message {
	m := text(body)
	if refused {
		m.Delay = 100 * 365 * 24 * time.Hour
	}
	return m
}

func TestMessagesOfARunGetTheirOwnResults(t *testing.T) {
	s, r, mq := behindRelay(t, 4)
	bodies := numbered(0, 4000)
	isRefused := func(i int) bool { return i%500 == 7 }
	var pending []*client.Pending
	busy(t, r, mq, func() {
		for i, body := range bodies {
			pending = append(pending, mq.SendAsync(t.Context(), textOrRefused(body, isRefused(i))))
		}
	})
	sent := map[client.Receipt]string{}
	for i, p := range pending {
		receipt, err := p.Result()
		if isRefused(i) {
			require.ErrorIs(t, err, client.ErrInvalid)
		} else {
			require.NoError(t, err)
			sent[receipt] = bodies[i]
		}
	}
	reader, err := mq.NewReader(t.Context(), "", topic, client.FromFirst())
	require.NoError(t, err)
	for range len(sent) + 1 {
		d, err := reader.Next(t.Context())
		require.NoError(t, err)
		if body := string(d.Body); body != "first" {
			require.Equal(t, body, sent[client.Receipt{ID: d.ID, Queue: d.Queue, Offset: d.Offset}])
		}
	}
	stored := []int64{s.stored(0), s.stored(1), s.stored(2), s.stored(3)}
	require.EqualValues(t, len(sent)+1, stored[0]+stored[1]+stored[2]+stored[3], "each is stored once")
	require.Greater(t, slices.Min(stored), int64(500), "the queues stay about even: %v", stored)
}

func TestAContextEndsOnlyItsOwnMessages(t *testing.T) {
	_, r, mq := behindRelay(t, 1)
	brief, cancel := context.WithCancel(t.Context())
	defer cancel()
	var kept, cancelled []*client.Pending
	busy(t, r, mq, func() {
		for i := range 2000 {
			if i/100%2 == 0 {
				kept = append(kept, mq.SendAsync(t.Context(), text("kept")))
			} else {
				cancelled = append(cancelled, mq.SendAsync(brief, text("cancelled")))
			}
		}
		cancel()
		for _, p := range cancelled {
			_, err := p.Result()
			require.ErrorIs(t, err, context.Canceled)
		}
	})
	await(t, kept)
}

func TestFlushNamesEachMessageThatFailed(t *testing.T) {
	s, r, mq := behindRelay(t, 1)
	sender, want := mq.NewSender(), []int{0, 1500, 1501, 2999}
	busy(t, r, mq, func() {
		for i, body := range numbered(0, 3000) {
			require.NoError(t, sender.Send(t.Context(), textOrRefused(body, slices.Contains(want, i))))
		}
		requireSendError(t, sender.Send(t.Context(), text("")), client.ErrInvalid, false)
		over, cancel := context.WithCancel(t.Context())
		cancel()
		require.ErrorIs(t, sender.Flush(over), context.Canceled)
	})
	var failure *client.FlushError
	require.ErrorAs(t, sender.Flush(t.Context()), &failure)
	require.Equal(t, 3000, failure.Taken)
	require.Len(t, failure.Failed, len(want))
	for i, failed := range failure.Failed {
		require.Equal(t, want[i], failed.Index)
		require.ErrorIs(t, failed.Err, client.ErrInvalid)
	}
	require.NoError(t, sender.Send(t.Context(), text("last")))
	require.NoError(t, sender.Flush(t.Context()))
	require.EqualValues(t, 3000-len(want)+2, s.stored(0))
}

func TestASenderStopsAtAFailureUntilFlush(t *testing.T) {
	_, mq := single(t, 1)
	sender := mq.NewSender()
	require.NoError(t, sender.Send(t.Context(), textOrRefused("a", true)))
	eventually(t, "it refuses", func() bool { return sender.Send(t.Context(), text("a")) != nil })
	requireSendError(t, sender.Send(t.Context(), text("a")), client.ErrInvalid, false)
	require.ErrorIs(t, sender.Flush(t.Context()), client.ErrInvalid)
	require.NoError(t, sender.Send(t.Context(), text("a")))
}
