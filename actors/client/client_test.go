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
	require.Equal(t, receipt, client.Receipt{ID: got.ID, Queue: got.Queue, Offset: got.Offset})
}
