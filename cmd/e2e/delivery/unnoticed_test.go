//go:build delivery && failover

package delivery

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/troupemq/troupe/cmd/internal/process"
)

// The tests of this file show what stock clients notice when a group's leader changes. They run apart
// from the other scenarios, whose load would have members hold elections and clients time out.

func TestUnnoticedTransfersAndRollingRestart(t *testing.T) {
	s := newScenario(t)
	members, _ := s.openVotingGroup()
	s.changeAsPlanned(members)
}

func TestUnnoticedTransfersAndRollingRestartBehindHAProxy(t *testing.T) {
	s := newScenario(t)
	s.changeAsPlanned(s.openBalancedGroup())
}

// changeAsPlanned moves the lead round, and then restarts two leaders in a row and the member that is left.
func (s *scenario) changeAsPlanned(members []*process.Server) {
	load := s.startTraffic(1)
	for range members {
		next := (slices.Index(members, s.awaitHead(members)) + 1) % len(members)
		s.troupe("cluster", "transfer", "broker-a", fmt.Sprint("n", next))
		load.awaitProgress()
	}
	for waiting := slices.Clone(members); len(waiting) > 0; {
		next := max(slices.Index(waiting, s.awaitHead(members)), 0)
		s.ok(waiting[next].StopPatiently())
		load.awaitProgress()
		s.ok(waiting[next].Start())
		waiting = slices.Delete(waiting, next, next+1)
	}
	load.finishUnnoticed(s.awaitHead(members))
}

func TestUnnoticedPromotions(t *testing.T) {
	s := newScenario(t)
	brokers := []*process.Server{s.open(s.newBroker()), s.newBroker("brokerRole=SLAVE", "brokerId=1"), s.newBroker("brokerRole=SLAVE", "brokerId=2")}
	s.ok(brokers[1].Start())
	s.ok(brokers[2].Start())
	s.awaitHead(brokers)
	load := s.startTraffic(1)
	// Clients still send through the first master when the second gives way to the third.
	for id := 1; id <= 2; id++ {
		s.troupe("cluster", "promote", "broker-a", strconv.Itoa(id), "--yes")
		s.eventually(func(t *assert.CollectT) { assert.Same(t, brokers[id], s.awaitHead(brokers)) })
		load.awaitProgress()
	}
	s.ok(brokers[0].StopPatiently())
	load.awaitProgress()
	load.finishUnnoticed(brokers[2])
}

func TestNoticedFaultsLoseNothing(t *testing.T) {
	t.Parallel()
	kill := func(s *scenario, leader *process.Server, whileAway func()) {
		leader.Kill()
		whileAway()
		s.ok(leader.Start())
	}
	freeze := func(s *scenario, leader *process.Server, whileAway func()) { s.ok(leader.WhileFrozen(whileAway)) }
	// A supervisor, such as the systemd unit, starts a broker again after two seconds.
	crash := func(s *scenario, leader *process.Server, whileAway func()) {
		leader.Kill()
		time.Sleep(2 * time.Second)
		s.ok(leader.Start())
		whileAway()
	}
	for _, test := range []struct {
		name     string
		balanced bool
		fault    func(s *scenario, leader *process.Server, whileAway func())
	}{
		{"kill behind HAProxy", true, kill},
		{"freeze behind HAProxy", true, freeze},
		{"kill", false, kill},
		{"kill and restart", false, crash},
		{"freeze", false, freeze},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := newScenario(t)
			var members []*process.Server
			copies := 1
			if test.balanced {
				members = s.openBalancedGroup()
				copies = len(members) // so that each library has a client on each member
			} else {
				members, _ = s.openVotingGroup()
			}
			load := s.startTraffic(copies)
			test.fault(s, s.awaitHead(members), load.awaitProgress)
			s.awaitHead(members)
			load.awaitProgress()
			load.finish(s.awaitHead(members))
		})
	}
}
