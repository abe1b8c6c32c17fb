//go:build !race

package e2e

import (
	"maps"
	"strings"
	"sync"
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/lean"
)

// script is a transaction listener that does as a body says: its first word is the local
// transaction's outcome, and each further word answers a check. The last word goes on answering.
type script struct {
	mu     sync.Mutex
	checks map[string]int
}

var states = map[string]primitive.LocalTransactionState{
	"commit": primitive.CommitMessageState, "rollback": primitive.RollbackMessageState, "unsure": primitive.UnkonwnState,
}

func (s *script) ExecuteLocalTransaction(m *primitive.Message) primitive.LocalTransactionState {
	return states[strings.Fields(string(m.Body))[0]]
}

func (s *script) CheckLocalTransaction(m *primitive.MessageExt) primitive.LocalTransactionState {
	s.mu.Lock()
	defer s.mu.Unlock()
	body, words := string(m.Body), strings.Fields(string(m.Body))
	s.checks[body]++
	return states[words[min(s.checks[body], len(words)-1)]]
}

func (s *script) checked() map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.checks)
}

// Checked this often, RocketMQ delivers a committed message several times.
func TestTransactionsDeliverOnlyWhatIsCommitted(t *testing.T) {
	parallel(t)
	queue, instance, listener := newQueue(t, shared), unique("shop"), &script{checks: map[string]int{}}
	p := must(rocketmq.NewTransactionProducer(listener, producerOptions(shared, producer.WithInstanceName(instance))...))(t)
	require.NoError(t, p.Start())
	t.Cleanup(func() { assert.NoError(t, p.Shutdown()) })
	announce(t, shared, instance)
	in := subscribe(t, shared, unique("group"), queue.Topic, "paid")

	ids := map[string]string{}
	for _, body := range []string{"commit", "rollback", "unsure rollback", "unsure commit", "unsure unsure unsure commit", "unsure"} {
		message := primitive.NewMessage(queue.Topic, []byte(body)).WithTag("paid")
		message.WithProperty("region", "eu")
		ids[body] = must(p.SendMessageInTransaction(t.Context(), message))(t).MsgID
	}
	committed := []string{"commit", "unsure commit", "unsure unsure unsure commit"}
	in.await(t, committed...)
	for _, got := range in.messages() {
		assert.Equal(t, ids[string(got.Body)], got.MsgId)
		assert.Equal(t, "eu", got.GetProperty("region"))
	}

	// The one that is never decided is the clock: by its tenth check, the others would have had more too.
	eventually(t, func(t *assert.CollectT) { assert.GreaterOrEqual(t, listener.checked()["unsure"], 10) })
	checks := listener.checked()
	assert.Positive(t, checks["unsure rollback"])
	delete(checks, "unsure")
	for body, count := range checks {
		assert.Less(t, count, 9, "%q is still being checked", body)
	}
	assert.ElementsMatch(t, committed, bodiesOf(must(dial(t, shared.Broker).ReadAll(queue))(t)))
}

func TestTransactionIsAbandonedAfterItsLastCheck(t *testing.T) {
	parallel(t)
	server := startTroupe(t, "transactionTimeOut=50", "transactionCheckInterval=50", "transactionCheckMax=3")
	queue, broker := newQueue(t, server), dial(t, server.Broker)
	require.NoError(t, broker.OfferToBeChecked())
	// A fourth check of one would come among those of the next.
	for _, body := range numbered("undecided", 3) {
		must(broker.Prepare(queue, body))(t)
		for range 3 {
			require.Equal(t, body, must(broker.Check())(t).Body)
		}
	}
	require.NoError(t, broker.End(must(broker.Prepare(queue, "decided"))(t), lean.Commit))
	awaitBodies(t, broker, queue, "decided")
}
