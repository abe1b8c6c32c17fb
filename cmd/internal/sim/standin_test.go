package sim_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/sim"
	"github.com/troupemq/troupe/messages"
)

// requireRouteThrough reads a topic's route every few milliseconds from the start of a change of master
// until the next one is listed. Each must let RocketMQ's clients send.
func (s *scenario) requireRouteThrough(old *sim.Node, change func()) {
	s.Helper()
	s.sendTo(old, "probes", 1, messages.PropertyTags, "any")
	time.Sleep(5 * time.Second)
	s.Network.Degrade(0, 20*time.Millisecond)
	done := make(chan struct{})
	defer func() { <-done }()
	go func() {
		defer close(done)
		change()
	}()
	replaced := false
	for began := time.Now(); !replaced && time.Since(began) < 10*time.Second; time.Sleep(2 * time.Millisecond) {
		route, refusal := s.Route("probes")
		require.Nil(s, refusal)
		require.NotZero(s, route.Queues[0].Perm&messages.PermWrite)
		master := route.Brokers[0].Addresses[0]
		require.True(s, master != "" || route.Brokers[0].StandIn != "", "after %v the route is %v", time.Since(began), route)
		replaced = master != "" && master != old.Settings.Address()
	}
	require.True(s, replaced)
}

func TestARouteCanBeSentToThroughEveryChangeOfMaster(t *testing.T) {
	for name, change := range map[string]func(*sim.Node){"stop": func(n *sim.Node) { _ = n.Stop() }, "kill": (*sim.Node).Kill} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(s *scenario) {
				s.ok(s.StartGroup(3))
				s.ok(s.AwaitInSync())
				leader := s.leader()
				s.requireRouteThrough(leader, func() { change(leader) })
			})
		})
	}
	t.Run("promotion", func(t *testing.T) {
		simulate(t, 1, func(s *scenario) {
			master, slave := s.pair(false)
			s.ok(slave.Start())
			s.requireRouteThrough(master, func() { _, _ = sim.Ask[*messages.Done](slave, &messages.Promote{}) })
		})
	})
}
