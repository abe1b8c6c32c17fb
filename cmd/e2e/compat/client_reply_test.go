//go:build !race

package compat

import (
	"sync"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestCompatibleEachRequestGetsItsOwnReply(t *testing.T) {
	Parallel(t)
	topic := NewTopic(t, SharedServer, 4)
	in := Respond(t, SharedServer, topic)

	bodies := append(Numbered("request", 3), Compressible)
	var requests sync.WaitGroup
	for _, body := range bodies {
		instance := Unique("requester")
		requester := NewProducer(t, SharedServer, producer.WithInstanceName(instance))
		Announce(t, SharedServer, instance)
		requests.Go(func() {
			reply, err := requester.Request(t.Context(), Timeout, primitive.NewMessage(topic, []byte(body)))
			if assert.NoError(t, err) {
				assert.Equal(t, "re: "+body, string(reply.Body))
			}
		})
	}
	requests.Wait()
	in.Await(t, bodies...) // the responder has had its answers too
}

func TestCompatibleReplyToAnAbsentClientFails(t *testing.T) {
	Parallel(t)
	reply := primitive.NewMessage("DefaultCluster_REPLY_TOPIC", []byte("too late"))
	reply.WithProperties(rmqclient.Fields{"MSG_TYPE": "reply", "CORRELATION_ID": "1", "REPLY_TO_CLIENT": "gone@1", "TTL": "3"})
	_, err := NewProducer(t, SharedServer).SendSync(t.Context(), reply)
	require.ErrorContains(t, err, "gone@1")
}
