//go:build delivery

package delivery

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// noQueueIsYoung stands in for the gigabytes of other traffic after which a queue is old.
// A group that is new to an old queue is left to its client's default, which is to start at the end.
const noQueueIsYoung = "accessMessageInMemoryMaxRatio=0"

// throughScalingOut has a running and a stopped group meet new queues that already hold messages.
func (s *scenario) throughScalingOut(scaleOut func(), isNew func(Position) bool) {
	s.Helper()
	s.startService("running", orders)
	stopped := s.startService("stopped", orders)
	s.send(round, message{})
	s.awaitDelivery(s.groups...)
	stopped.awaitCommits()
	stopped.stop()

	scaleOut()
	s.restartProducers()
	const unread = 4 * round
	sent := s.send(unread, message{})
	require.True(s, slices.ContainsFunc(sent, func(send Send) bool { return isNew(send.Position) }), "no message is in a new queue")
	for _, group := range stopped.groups() {
		assert.Equal(s, unread, s.lag(group), "the lag of %s", group)
	}
	stopped.start()
	s.finish()
}

func TestAGroupMissesNoneOfMoreQueues(t *testing.T) {
	s := newScenario(t)
	broker := s.open(s.newBroker())
	s.throughScalingOut(func() {
		s.ok(broker.Stop())
		broker.Set(noQueueIsYoung)
		s.ok(broker.Start())
		s.createTopic(broker, orders, 2*queues)
	}, func(at Position) bool { return at.Queue >= queues })
}

func TestAGroupMissesNoQueueOfANewBroker(t *testing.T) {
	s := newScenario(t)
	s.open(s.newBroker())
	s.throughScalingOut(func() {
		s.open(s.newBroker("brokerName=broker-b", noQueueIsYoung))
	}, func(at Position) bool { return at.Broker == "broker-b" })
}
