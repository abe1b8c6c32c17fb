package client_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/troupemq/troupe/actors/client"
)

func TestEachRequestGetsItsOwnReplyAlsoAfterARestart(t *testing.T) {
	names, _, b := pair(t)
	mq, responder := dial(t, names.NameServer(), client.WithSendTimeout(patience)), dial(t, names.NameServer())
	consume(t, responder, func(ctx context.Context, d *client.Delivery) error {
		return responder.Reply(ctx, d, client.Message{Body: append([]byte("re "), d.Body...), Properties: map[string]string{"a": "b"}})
	})
	round := func() {
		awaitQueues(t, mq, 4)
		bodies := numbered(0, 20)
		replies := make([]*client.Delivery, len(bodies))
		var requests errgroup.Group
		for i, body := range bodies {
			requests.Go(func() (err error) {
				replies[i], err = mq.Request(t.Context(), text(body))
				return err
			})
		}
		require.NoError(t, requests.Wait())
		for i, d := range replies {
			require.Equal(t, "re "+bodies[i], string(d.Body))
			require.Equal(t, map[string]string{"a": "b"}, d.Properties)
		}
	}
	round()
	b.stop()
	b.startAgain()
	round()
}

func TestRequestWithNoReplyEndsWithItsContextOrItsClient(t *testing.T) {
	s, responder := single(t, 1)
	mq, requests := dial(t, s.NameServer(), client.WithSendTimeout(patience)), reader(t, responder, "", client.FromFirst())
	results := make(chan error)
	request := func(ctx context.Context) {
		_, err := mq.Request(ctx, text("a"))
		results <- err
	}
	ctx, cancel := context.WithCancel(t.Context())
	go request(ctx)
	d := next(t, requests)
	require.Equal(t, text("a"), d.Message)
	cancel()
	require.ErrorIs(t, receive(t, results), context.Canceled)
	require.NoError(t, responder.Reply(t.Context(), d, text("late")))

	go request(t.Context())
	d = next(t, requests)
	require.NoError(t, mq.Close())
	require.ErrorIs(t, receive(t, results), client.ErrClosed)
	require.ErrorIs(t, responder.Reply(t.Context(), d, text("to nobody")), client.ErrNotFound)
	require.ErrorIs(t, responder.Reply(t.Context(), new(client.Delivery), text("unasked")), client.ErrInvalid)
}
