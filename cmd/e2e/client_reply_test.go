//go:build !race

package e2e

import (
	"sync"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/lean"
)

func TestCompatibleEachRequestGetsItsOwnReply(t *testing.T) {
	parallel(t)
	topic, responder := newTopic(t, shared, 4), newProducer(t, shared)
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

	bodies := append(numbered("request", 3), compressible)
	var requests sync.WaitGroup
	for _, body := range bodies {
		instance := unique("requester")
		requester := newProducer(t, shared, producer.WithInstanceName(instance))
		announce(t, shared, instance)
		requests.Go(func() {
			reply, err := requester.Request(t.Context(), patience, primitive.NewMessage(topic, []byte(body)))
			if assert.NoError(t, err) {
				assert.Equal(t, "re: "+body, string(reply.Body))
			}
		})
	}
	requests.Wait()
	in.await(t, bodies...) // the responder has had its answers too
}

func TestCompatibleReplyToAnAbsentClientFails(t *testing.T) {
	parallel(t)
	reply := primitive.NewMessage("DefaultCluster_REPLY_TOPIC", []byte("too late"))
	reply.WithProperties(lean.Fields{"MSG_TYPE": "reply", "CORRELATION_ID": "1", "REPLY_TO_CLIENT": "gone@1", "TTL": "3"})
	_, err := newProducer(t, shared).SendSync(t.Context(), reply)
	require.ErrorContains(t, err, "gone@1")
}
