//go:build !race

package e2e

import (
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/lean"
)

func TestCompatibleSQLSelectsMessages(t *testing.T) {
	parallel(t)
	topic, p := newTopic(t, shared, 1), newProducer(t, shared)
	for body, properties := range map[string]lean.Fields{
		"small":   {"amount": "5", "region": "eu-west", "TAGS": "paid"},
		"large":   {"amount": "500", "region": "us-east", "TAGS": "paid"},
		"no sum":  {"region": "eu-north"},
		"garbled": {"amount": "lots", "TAGS": "new"},
	} {
		message := primitive.NewMessage(topic, []byte(body))
		message.WithProperties(properties)
		must(p.SendSync(t.Context(), message))(t)
	}
	broker := dial(t, shared.Broker)
	must(broker.AwaitMaxOffset(lean.Queue{Topic: topic}, 4, patience))(t)
	for expression, want := range map[string][]string{
		"amount > 100":       {"large"},
		"NOT (amount > 100)": {"small"},
		"amount IS NULL":     {"no sum"},
		"TAGS IN ('paid', 'sent') and amount BETWEEN 1 AND 500": {"small", "large"},
		"region STARTSWITH 'eu-'":                               {"small", "no sum"},
	} {
		t.Run(expression, func(t *testing.T) {
			group := unique("group")
			in := new(inbox).start(t, shared, group, topic, consumer.MessageSelector{Type: consumer.SQL92, Expression: expression})
			// All four are judged in one pull, so an unwanted one would come with these.
			in.await(t, want...)
			require.NoError(t, in.Shutdown())
			assert.ElementsMatch(t, want, in.bodies())
		})
	}
}

func TestCompatibleSQLSelectsAmongNewMessages(t *testing.T) {
	parallel(t)
	queue, broker := newQueue(t, shared), dial(t, shared.Broker)
	in := new(inbox).start(t, shared, unique("group"), queue.Topic, consumer.MessageSelector{Type: consumer.SQL92, Expression: "amount >= 100"})
	var want []string
	for _, large := range []string{"100", "200", "300"} {
		for _, amount := range []string{"99", large} {
			must(broker.Send(queue, lean.Message{Body: []byte(amount), Properties: lean.Fields{"amount": amount}}))(t)
		}
		want = append(want, large)
		in.await(t, want...)
	}
}
