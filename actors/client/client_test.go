package client_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
)

func TestMessageSentIsConsumed(t *testing.T) {
	_, mq := single(t, 0)
	sent := client.Message{Topic: "orders", Body: []byte("order 42"), Tag: "paid", Keys: []string{"42"}, Properties: map[string]string{"a": "b"}}
	receipt, err := mq.Send(t.Context(), sent)
	require.NoError(t, err)

	ctx, stop := context.WithCancel(t.Context())
	var got *client.Delivery
	require.NoError(t, mq.Consume(ctx, "billing", "orders", func(_ context.Context, d *client.Delivery) error {
		got = d
		stop()
		return nil
	}))
	require.Equal(t, sent, got.Message)
	require.False(t, got.WantsReply())
	require.Equal(t, receipt, client.Receipt{ID: got.ID, Queue: got.Queue, Offset: got.Offset})
}

func TestNamespacesKeepTopicsGroupsAndRetriesApart(t *testing.T) {
	s, plain := single(t, 0)
	north, south := dial(t, s.NameServer(), client.WithNamespace("north")), dial(t, s.NameServer(), client.WithNamespace("south"))
	send(t, north, "north")
	send(t, south, "south")
	seen := make(chan *client.Delivery, 8)
	consume(t, north, func(_ context.Context, d *client.Delivery) error {
		seen <- d
		return errBusy
	}, client.MaxRetries(1))
	for retries := range 2 {
		d := receive(t, seen)
		require.Equal(t, text("north"), d.Message)
		require.Equal(t, retries, d.Retries)
	}
	dead := firstOf(t, north, client.DeadLetterTopic(group))
	require.Equal(t, []string{"%DLQ%billing", "orders"}, []string{dead.Topic, dead.OriginTopic})
	dead = firstOf(t, plain, "%DLQ%north%billing")
	require.Equal(t, "north%orders", dead.OriginTopic)
	require.Equal(t, "south", string(firstOf(t, plain, "south%orders").Body))
	found, err := south.Find(t.Context(), client.Query{Topic: topic})
	require.NoError(t, err)
	require.Equal(t, []string{"south"}, bodiesOf(found))

	_, err = client.Dial(t.Context(), s.NameServer(), client.WithNamespace("a%b"))
	require.ErrorIs(t, err, client.ErrInvalid)
}
