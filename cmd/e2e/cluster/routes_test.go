package cluster

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/troupemq/troupe/cmd/internal/process"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestClusterLosesEitherNameServerUnnoticed(t *testing.T) {
	ParallelCluster(t)
	first, second := startNameServer(t), startNameServer(t)
	b := NewBrokers(t, first.NameServer+";"+second.NameServer)
	master := b.Add()
	b.Start(master)
	load := startTraffic(t, b.NameServer, master)
	for _, nameServer := range []*process.Server{first, second} {
		nameServer.Kill()
		load.awaitProgress()
		assert.Equal(t, map[string]string{master.Broker: "master"}, roles(t, b.Command("status", "--json").Succeeds(t)))
		meanwhile := newTopicOn(t, master)

		b.Start(nameServer)
		began, routes := time.Now(), &process.Server{NameServer: nameServer.NameServer, Broker: master.Broker}
		AwaitRoute(t, routes, load.topic, trafficQueues)
		AwaitRoute(t, routes, meanwhile.Topic, 1)
		t.Logf("the name server had its routes %v after its start", time.Since(began).Round(time.Millisecond))
	}
	load.finish(master)
}

func TestClusterOfTwoMastersGoesOnThroughOne(t *testing.T) {
	ParallelCluster(t)
	b := NewBrokers(t, startNameServer(t).NameServer)
	stays, dies := b.Add(), b.Add("brokerName=broker-b")
	b.Start(stays, dies)
	load := startTraffic(t, b.NameServer, stays, dies)
	onSecond := func() (count int) {
		for at := range load.acknowledgedPlaces() {
			if at.broker == "broker-b" {
				count++
			}
		}
		return count
	}
	EventuallyInCluster(t, func(t *assert.CollectT) { assert.Positive(t, onSecond()) })
	dies.Kill()
	load.awaitSendAfter("one master's kill")

	before := onSecond()
	b.Start(dies)
	EventuallyInCluster(t, func(t *assert.CollectT) { assert.Greater(t, onSecond(), before) })
	load.finish(stays)
	load.assertStoredOn("broker-b", dies)
}
