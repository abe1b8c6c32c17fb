package grpcapi_test

import (
	"testing"
	"time"

	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/cluster"
	"github.com/troupemq/troupe/messages"
)

func (n *node) stored(topic string) int64 {
	return n.ask(&messages.GetQueue{Topic: topic}).(*messages.QueueState).MaxOffset
}

// startPair gives two brokers that have one queue of "orders" each. The first has the name server.
func startPair(t *testing.T) (a, b *node) {
	a = start(t)
	b = startNode(t, cluster.Config{Role: cluster.BrokerOnly, NameServers: a.NameServer(), Set: []string{"brokerName=b"}})
	a.putTopic("orders", 1, "")
	b.putTopic("orders", 1, "")
	return a, b
}

func TestARetryAtAnyNodeGetsItsFirstReceipt(t *testing.T) {
	a, b := startPair(t)
	atA, atB := a.user("one", "x-mq-language", "JAVA"), b.user("one", "x-mq-language", "JAVA")
	sends := [][]*v2.Message{
		{message("orders", "in a", inGroup("7")), message("orders", "batch", inGroup("7"))},
		{message("orders", "half", asHalf)},
		{message("orders", "delayed", at(time.Now().Add(time.Hour)))},
	}
	for range 30 {
		sends = append(sends, []*v2.Message{message("orders", "plain")})
	}
	for _, batch := range sends {
		first, again := atA.send(batch...), atB.send(batch...)
		for i := range batch {
			require.True(t, proto.Equal(first[i], again[i]), "first %v\nagain %v", first[i], again[i])
		}
	}
	assert.EqualValues(t, 32, a.stored("orders")+b.stored("orders"))
	assert.Positive(t, min(a.stored("orders"), b.stored("orders")))
}

func TestAnIDThatMayNameTwoSendsIsStoredTwice(t *testing.T) {
	n := start(t)
	n.putTopic("orders", 1, "")
	n.ask(&messages.PutTopic{Topic: &messages.Topic{Name: "payments", ReadQueues: 1, WriteQueues: 1, Perm: 6,
		Attributes: map[string]string{messages.DedupWindowAttribute: "2m"}}})
	order, payment, python := message("orders", "x"), message("payments", "x"), n.user("one", "x-mq-language", "PYTHON")
	for range 2 {
		python.send(order)
		python.send(payment)
	}
	assert.EqualValues(t, 2, n.stored("orders"))
	assert.EqualValues(t, 1, n.stored("payments"))

	n.user("one container", "x-mq-language", "GO").send(order)
	n.user("another", "x-mq-language", "GO").send(order)
	assert.EqualValues(t, 4, n.stored("orders"))
}

func TestSendsGoElsewhereOnceTheirBrokerHasHadNoMasterForAWhile(t *testing.T) {
	a, b := startPair(t)
	u := a.user("one", "x-mq-language", "JAVA")
	var onB *v2.Message
	for b.stored("orders") == 0 {
		onB = message("orders", "x")
		u.send(onB)
	}
	before, began := a.stored("orders"), time.Now()
	require.NoError(t, b.Close())
	u.send(onB)
	assert.GreaterOrEqual(t, time.Since(began), messages.MasterWait)
	assert.Equal(t, before+1, a.stored("orders"))
}
