//go:build !race

package e2e

import (
	"context"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
)

func TestOfficialGoClientAnswersTheSDKsRequest(t *testing.T) {
	parallel(t)
	topic, responder := newTopic(t, shared, 1), newProducer(t, shared)
	in := &inbox{judge: func(request *primitive.MessageExt) consumer.ConsumeResult {
		reply, err := consumer.CreateReplyMessage(request, nil)
		if assert.NoError(t, err) {
			reply.Body = append([]byte("re: "), request.Body...)
			_, err = responder.SendSync(t.Context(), reply)
			assert.NoError(t, err)
		}
		return consumer.ConsumeSuccess
	}}
	in.start(t, shared, unique("group"), topic, byTags("*"))
	mq := dialSDK(t, shared.NameServer, client.WithSendTimeout(patience))
	for _, body := range []string{"a", compressible} {
		reply := must(mq.Request(t.Context(), client.Message{Topic: topic, Body: []byte(body)}))(t)
		require.Equal(t, "re: "+body, string(reply.Body))
	}
	in.await(t, "a", compressible)
}

func TestSDKAnswersTheOfficialGoClientsRequest(t *testing.T) {
	parallel(t)
	topic, instance := newTopic(t, shared, 1), unique("requester")
	mq := dialSDK(t, shared.NameServer, client.WithCompression(client.Zlib))
	go func() {
		assert.NoError(t, mq.Consume(t.Context(), unique("group"), topic, func(ctx context.Context, d *client.Delivery) error {
			return mq.Reply(ctx, d, client.Message{Body: append([]byte("re: "), d.Body...)})
		}))
	}()
	requester := newProducer(t, shared, producer.WithInstanceName(instance))
	announce(t, shared, instance)
	for _, body := range []string{"a", compressible} {
		reply := must(requester.Request(t.Context(), patience, primitive.NewMessage(topic, []byte(body))))(t)
		require.Equal(t, "re: "+body, string(reply.Body))
	}
}
