package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/troupemq/troupe/cmd/internal/process"
)

func TestClusterLosesEitherNameServerUnnoticed(t *testing.T) {
	takeTurn(t)
	first, second := startNameServer(t), startNameServer(t)
	b := newBrokers(t, first.NameServer+";"+second.NameServer)
	master := b.add()
	b.start(master)
	load := startTraffic(t, b.nameServer, master)
	for _, nameServer := range []*process.Server{first, second} {
		nameServer.Kill()
		load.flows()
		assert.Equal(t, map[string]string{master.Broker: "master"}, roles(t, b.command("status", "--json").succeeds(t)))
		meanwhile := newTopicOn(t, master)

		b.start(nameServer)
		began, routes := time.Now(), &process.Server{NameServer: nameServer.NameServer, Broker: master.Broker}
		awaitRoute(t, routes, load.topic, trafficQueues)
		awaitRoute(t, routes, meanwhile.Topic, 1)
		t.Logf("the name server had its routes %v after its start", time.Since(began).Round(time.Millisecond))
	}
	load.finish(master)
}

func TestClusterOfTwoMastersGoesOnThroughOne(t *testing.T) {
	takeTurn(t)
	b := newBrokers(t, startNameServer(t).NameServer)
	stays, dies := b.add(), b.add("brokerName=broker-b")
	b.start(stays, dies)
	load := startTraffic(t, b.nameServer, stays, dies)
	onSecond := func() (count int) {
		for at := range load.owed() {
			if at.broker == "broker-b" {
				count++
			}
		}
		return count
	}
	awaitSettled(t, func(t *assert.CollectT) { assert.Positive(t, onSecond()) })
	dies.Kill()
	load.goesOnAfter("one master's kill")

	before := onSecond()
	b.start(dies)
	awaitSettled(t, func(t *assert.CollectT) { assert.Greater(t, onSecond(), before) })
	load.finish(stays)
	load.heldBy("broker-b", dies)
}
