package cli

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestARemotingClientsRepeatIsStoredOnceOnlyUnderADedupWindow(t *testing.T) {
	e := startTwoBrokers(t)
	topic, broker := e.topic(), Dial(t, e.b.Broker)
	sendTwice := func() (first, again rmqclient.Sent) {
		message := rmqclient.Message{Body: []byte("order"), Properties: rmqclient.Fields{"UNIQ_KEY": Unique("id")}}
		return Must(broker.Send(rmqclient.Queue{Topic: topic}, message))(t), Must(broker.Send(rmqclient.Queue{Topic: topic}, message))(t)
	}
	first, again := sendTwice()
	assert.NotEqual(t, first, again)

	e.refuses("--dedup-window takes 1s to 10m", "topic update --dedup-window 1h", topic)
	e.ok("topic update --dedup-window 2m", topic)
	assert.Regexp(t, "Dedup window:? 2m\n", e.ok("topic show", topic))
	first, again = sendTwice()
	assert.Equal(t, first, again)

	e.ok("topic update --dedup-window off", topic)
	assert.NotContains(t, e.ok("topic show", topic), "Dedup")
	first, again = sendTwice()
	assert.NotEqual(t, first, again)
}
