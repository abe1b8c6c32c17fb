//go:build delivery

package delivery

import "testing"

func (s *scenario) sendTagged(tags ...string) {
	s.Helper()
	for _, tag := range tags {
		s.send(2*round, message{tag: tag})
	}
}

// throughFilterChange deploys members with new tags beside those on tag A, and then retires those.
func (s *scenario) throughFilterChange(newTags ...string) {
	s.Helper()
	broker := s.open(s.newBroker())
	old := s.startService("billing", orders, "A")
	s.sendTagged("A", "B")
	old.awaitCommits()

	deployed := s.startService("billing", orders, newTags...)
	s.sendTagged("A", "B", "C")
	s.awaitDelivery(s.groups...)

	// The old members read on past messages that only the new ones want, and then leave.
	deployed.stop()
	s.sendTagged("B")
	s.awaitHandled(s.send(round, message{tag: "A"}))
	old.retire()
	// What the new members have yet to read must be known from the log alone.
	broker.Kill()
	s.ok(broker.Start())
	s.awaitRoute(broker, orders, queues)
	deployed.start()
	s.sendTagged("A", "B")
	s.finish()
}

func TestARollingDeployToAnotherTagSkipsNothing(t *testing.T) {
	newScenario(t).throughFilterChange("B")
}

func TestARollingDeployToAWiderFilterSkipsNothing(t *testing.T) {
	newScenario(t).throughFilterChange("A", "B")
}

func TestARetryGoesToAMemberOfItsTopic(t *testing.T) {
	const refunds = "refunds"
	s := newScenario(t)
	s.createTopic(s.open(s.newBroker()), refunds, queues)
	s.startService("billing", orders)
	s.startService("billing", refunds)
	for _, topic := range []string{orders, refunds} {
		s.send(round, message{topic: topic, idSuffix: failsOnce})
	}
	s.finish()
}
