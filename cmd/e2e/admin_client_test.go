//go:build !race

package e2e

import (
	"sync/atomic"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/lean"
)

func TestRedriveReachesTheOfficialClientOnceWithAFreshCount(t *testing.T) {
	parallel(t)
	cluster := startEstate(t, "messageDelayLevel=1s")
	for name, failure := range map[string]consumer.ConsumeResult{"concurrent": consumer.ConsumeRetryLater, "ordered": consumer.SuspendCurrentQueueAMoment} {
		cluster.share(name, func(e estate) {
			topic, group := e.topic(), unique("group")
			e.ok("topic create --queues 1", "%RETRY%"+group) // see retryQueue
			produce(e.T, newProducer(e.T, e.a), topic, "", "one", "two")
			var mended atomic.Bool
			in := &inbox{judge: func(*primitive.MessageExt) consumer.ConsumeResult {
				if mended.Load() {
					return consumer.ConsumeSuccess
				}
				return failure
			}}
			in.start(e.T, e.a, group, topic, byTags("*"), consumer.WithMaxReconsumeTimes(1), consumer.WithConsumerOrder(name == "ordered"))
			e.awaitOne("group show "+group, object{"deadLetters": 2.0})
			failed := len(in.messages())

			mended.Store(true)
			assert.Equal(e, 2.0, e.one("dlq redrive --yes", group)["redriven"])
			assert.Equal(e, 0.0, e.one("dlq redrive --yes", group)["redriven"])
			eventually(e.T, func(t *assert.CollectT) { assert.ElementsMatch(t, []string{"one", "two"}, in.bodies()[failed:]) })
			for _, m := range in.messages()[failed:] {
				assert.Zero(e, m.ReconsumeTimes)
				assert.Equal(e, topic, m.Topic)
			}
			copies := 0
			for _, broker := range []string{e.a.Broker, e.b.Broker} {
				for _, record := range must(dial(e.T, broker).ReadAll(lean.Queue{Topic: "%RETRY%" + group}))(e) {
					if record.Retries == 0 {
						copies++
					}
				}
			}
			require.Equal(e, 2, copies)
		})
	}
}
