//go:build !race

package compat

import (
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

// Checked this often, RocketMQ delivers a committed message several times.
func TestTransactionsDeliverOnlyWhatIsCommitted(t *testing.T) {
	Parallel(t)
	queue, instance, listener := NewQueue(t, SharedServer), Unique("shop"), &TransactionScript{Checks: map[string]int{}}
	p := Must(rocketmq.NewTransactionProducer(listener, ProducerOptions(SharedServer, producer.WithInstanceName(instance))...))(t)
	require.NoError(t, p.Start())
	t.Cleanup(func() { assert.NoError(t, p.Shutdown()) })
	Announce(t, SharedServer, instance)
	in := Subscribe(t, SharedServer, Unique("group"), queue.Topic, "paid")

	ids := map[string]string{}
	for _, body := range []string{"commit", "rollback", "unsure rollback", "unsure commit", "unsure unsure unsure commit", "unsure"} {
		message := primitive.NewMessage(queue.Topic, []byte(body)).WithTag("paid")
		message.WithProperty("region", "eu")
		ids[body] = Must(p.SendMessageInTransaction(t.Context(), message))(t).MsgID
	}
	committed := []string{"commit", "unsure commit", "unsure unsure unsure commit"}
	in.Await(t, committed...)
	for _, got := range in.Messages() {
		assert.Equal(t, ids[string(got.Body)], got.MsgId)
		assert.Equal(t, "eu", got.GetProperty("region"))
	}

	// The one that is never decided is the clock: by its tenth check, the others would have had more too.
	Eventually(t, func(t *assert.CollectT) { assert.GreaterOrEqual(t, listener.Checked()["unsure"], 10) })
	checks := listener.Checked()
	assert.Positive(t, checks["unsure rollback"])
	delete(checks, "unsure")
	for body, count := range checks {
		assert.Less(t, count, 9, "%q is still being checked", body)
	}
	assert.ElementsMatch(t, committed, BodiesOf(Must(Dial(t, SharedServer.Broker).ReadAll(queue))(t)))
}

func TestTransactionIsAbandonedAfterItsLastCheck(t *testing.T) {
	Parallel(t)
	server := StartTroupe(t, "transactionTimeOut=50", "transactionCheckInterval=50", "transactionCheckMax=3")
	queue, broker := NewQueue(t, server), Dial(t, server.Broker)
	require.NoError(t, broker.OfferToBeChecked())
	// A fourth check of one would come among those of the next.
	for _, body := range Numbered("undecided", 3) {
		Must(broker.Prepare(queue, body))(t)
		for range 3 {
			require.Equal(t, body, Must(broker.Check())(t).Body)
		}
	}
	require.NoError(t, broker.End(Must(broker.Prepare(queue, "decided"))(t), rmqclient.Commit))
	AwaitBodies(t, broker, queue, "decided")
}
