//go:build !race

package sdk

import (
	"context"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestOfficialGoClientAnswersTheSDKsRequest(t *testing.T) {
	Parallel(t)
	topic := NewTopic(t, SharedServer, 1)
	in := Respond(t, SharedServer, topic)
	mq := DialSDK(t, SharedServer.NameServer, client.WithSendTimeout(Timeout))
	for _, body := range []string{"a", Compressible} {
		reply := Must(mq.Request(t.Context(), client.Message{Topic: topic, Body: []byte(body)}))(t)
		require.Equal(t, "re: "+body, string(reply.Body))
	}
	in.Await(t, "a", Compressible)
}

func TestSDKAnswersTheOfficialGoClientsRequest(t *testing.T) {
	Parallel(t)
	topic, instance := NewTopic(t, SharedServer, 1), Unique("requester")
	mq := DialSDK(t, SharedServer.NameServer, client.WithCompression(client.Zlib))
	go func() {
		assert.NoError(t, mq.Consume(t.Context(), Unique("group"), topic, func(ctx context.Context, d *client.Delivery) error {
			return mq.Reply(ctx, d, client.Message{Body: append([]byte("re: "), d.Body...)})
		}))
	}()
	requester := NewProducer(t, SharedServer, producer.WithInstanceName(instance))
	Announce(t, SharedServer, instance)
	for _, body := range []string{"a", Compressible} {
		reply := Must(requester.Request(t.Context(), Timeout, primitive.NewMessage(topic, []byte(body))))(t)
		require.Equal(t, "re: "+body, string(reply.Body))
	}
}
