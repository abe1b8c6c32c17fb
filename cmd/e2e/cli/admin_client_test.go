//go:build !race

package cli

import (
	"sync/atomic"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestRedriveReachesTheOfficialClientOnceWithAFreshCount(t *testing.T) {
	Parallel(t)
	cluster := startTwoBrokers(t, "messageDelayLevel=1s")
	for name, failure := range map[string]consumer.ConsumeResult{"concurrent": consumer.ConsumeRetryLater, "ordered": consumer.SuspendCurrentQueueAMoment} {
		cluster.runParallel(name, func(e twoBrokers) {
			topic, group := e.topic(), Unique("group")
			e.ok("topic create --queues 1", "%RETRY%"+group) // see retryQueue
			Produce(e.T, NewProducer(e.T, e.a), topic, "", "one", "two")
			var mended atomic.Bool
			in := &GoInbox{Handler: func(*primitive.MessageExt) consumer.ConsumeResult {
				if mended.Load() {
					return consumer.ConsumeSuccess
				}
				return failure
			}}
			in.Join(e.T, e.a, group, topic, ByTags("*"), consumer.WithMaxReconsumeTimes(1), consumer.WithConsumerOrder(name == "ordered"))
			e.awaitOne("group show "+group, object{"deadLetters": 2.0})
			failed := len(in.Messages())

			mended.Store(true)
			assert.Equal(e, 2.0, e.one("dlq redrive --yes", group)["redriven"])
			assert.Equal(e, 0.0, e.one("dlq redrive --yes", group)["redriven"])
			Eventually(e.T, func(t *assert.CollectT) { assert.ElementsMatch(t, []string{"one", "two"}, in.Bodies()[failed:]) })
			for _, m := range in.Messages()[failed:] {
				assert.Zero(e, m.ReconsumeTimes)
				assert.Equal(e, topic, m.Topic)
			}
			copies := 0
			for _, broker := range []string{e.a.Broker, e.b.Broker} {
				for _, record := range Must(Dial(e.T, broker).ReadAll(rmqclient.Queue{Topic: "%RETRY%" + group}))(e) {
					if record.Retries == 0 {
						copies++
					}
				}
			}
			require.Equal(e, 2, copies)
		})
	}
}
