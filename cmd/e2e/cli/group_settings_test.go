package cli

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestGroupsAreCreatedAndChangedWithNoOtherTool(t *testing.T) {
	Parallel(t)
	e := startTwoBrokers(t, "autoCreateSubscriptionGroup=false")
	topic := e.topic()
	e.fill(topic, "order")
	requireSettings := func(want object) {
		t.Helper()
		rows := e.rows("group settings billing")
		assert.Equal(t, bothBrokers, column(rows, "broker"))
		for _, row := range rows {
			assert.Subset(t, row, want)
		}
	}

	e.refuses("does not exist", "group update billing --ordered")
	e.refuses("--retry-delays takes", "group create billing --retry-delays 5")
	e.refuses("must be from 1", "group create billing --retry-queues 0")
	assert.Equal(t, "Created group billing on broker-b.\n", e.ok("group create billing --broker broker-b --max-retries 3 --retry-delays 1s,1m"))
	e.refuses("exists on broker-b with other settings", "group create billing --max-retries 4")
	assert.Equal(t, object{"group": "billing", "brokers": []any{"broker-a"}}, e.one("group create billing"))
	e.handle("billing", topic, accept).AwaitCount(t, 2)

	e.refuses("nothing is to change", "group update billing --broker broker-a")
	e.ok("group update billing --consume=false --ordered --retry-queues 2")
	requireSettings(object{"consume": false, "ordered": true, "retryQueues": 2.0, "maxRetries": 3.0, "retryDelays": "1s,1m0s", "notifyMembers": true, "broadcast": true})
	assert.Subset(t, e.one("topic show %RETRY%billing"), object{"writeQueues": 4.0})
	e.ok("group update billing --consume --retry-delays default --retry-queues 1")
	requireSettings(object{"consume": true, "ordered": true, "retryQueues": 1.0, "maxRetries": 3.0, "retryDelays": "default"})
	assert.Subset(t, e.one("topic show %RETRY%billing"), object{"readQueues": 4.0, "writeQueues": 2.0}, "retries may wait in any of them")
}

func TestAReadOnlyBrokerShowsInItsTopics(t *testing.T) {
	Parallel(t)
	e := twoBrokers{T: t, a: StartTroupe(t, "brokerPermission=4")}
	topic := e.topic()
	assert.Contains(t, e.ok("topic show", topic), "\nbroker-a 1 read (brokerPermission) ")
	assert.Subset(t, e.one("topic list"), object{"permission": "read"})
}

func TestConsumeWaitsWhileItsGroupIsPaused(t *testing.T) {
	Parallel(t)
	e := twoBrokers{T: t, a: StartTroupe(t)}
	e.ok("topic create orders --queues 1")
	e.ok("send orders first")
	e.ok("group create billing --consume=false")
	consume := NewCommand(t, e.a.NameServer, "consume", "orders", "--group", "billing", "--count", "1")
	require.NoError(t, consume.Start())
	Eventually(t, func(t *assert.CollectT) { assert.Contains(t, consume.ErrorOutput(t), "consumption is disabled") })
	e.ok("group update billing --consume")
	require.NoError(t, consume.Wait())
	assert.Equal(t, []string{"first"}, consume.Lines(t))
}
