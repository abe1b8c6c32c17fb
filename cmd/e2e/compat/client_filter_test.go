//go:build !race

package compat

import (
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestCompatibleSQLSelectsMessages(t *testing.T) {
	Parallel(t)
	topic, p := NewTopic(t, SharedServer, 1), NewProducer(t, SharedServer)
	for body, properties := range map[string]rmqclient.Fields{
		"small":   {"amount": "5", "region": "eu-west", "TAGS": "paid"},
		"large":   {"amount": "500", "region": "us-east", "TAGS": "paid"},
		"no sum":  {"region": "eu-north"},
		"garbled": {"amount": "lots", "TAGS": "new"},
	} {
		message := primitive.NewMessage(topic, []byte(body))
		message.WithProperties(properties)
		Must(p.SendSync(t.Context(), message))(t)
	}
	broker := Dial(t, SharedServer.Broker)
	Must(broker.AwaitMaxOffset(rmqclient.Queue{Topic: topic}, 4, Timeout))(t)
	for expression, want := range map[string][]string{
		"amount > 100":       {"large"},
		"NOT (amount > 100)": {"small"},
		"amount IS NULL":     {"no sum"},
		"TAGS IN ('paid', 'sent') and amount BETWEEN 1 AND 500": {"small", "large"},
		"region STARTSWITH 'eu-'":                               {"small", "no sum"},
	} {
		t.Run(expression, func(t *testing.T) {
			group := Unique("group")
			in := new(GoInbox).Join(t, SharedServer, group, topic, consumer.MessageSelector{Type: consumer.SQL92, Expression: expression})
			// All four are judged in one pull, so an unwanted one would come with these.
			in.Await(t, want...)
			require.NoError(t, in.Shutdown())
			assert.ElementsMatch(t, want, in.Bodies())
		})
	}
}

func TestCompatibleSQLSelectsAmongNewMessages(t *testing.T) {
	Parallel(t)
	queue, broker := NewQueue(t, SharedServer), Dial(t, SharedServer.Broker)
	in := new(GoInbox).Join(t, SharedServer, Unique("group"), queue.Topic, consumer.MessageSelector{Type: consumer.SQL92, Expression: "amount >= 100"})
	var want []string
	for _, large := range []string{"100", "200", "300"} {
		for _, amount := range []string{"99", large} {
			Must(broker.Send(queue, rmqclient.Message{Body: []byte(amount), Properties: rmqclient.Fields{"amount": amount}}))(t)
		}
		want = append(want, large)
		in.Await(t, want...)
	}
}
