//go:build grpc && failover

package grpc

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/process"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

// These run apart from the other scenarios, whose load would have members hold elections and clients time out.

func TestUnnoticedTransferAndRollingRestartBehindHAProxy(t *testing.T) {
	behindHAProxy(t, true, func(brokers *Brokers, leader *process.Server) {
		next := brokers.Name(brokers.Except(leader)[0])
		require.NoError(t, process.RunTool(troupeBinary(), "cluster", "transfer", BrokerName, next, "-n", brokers.NameServer))
		for _, member := range brokers.All {
			brokers.AwaitStable(brokers.All...)
			require.NoError(t, member.StopPatiently())
			require.NoError(t, member.Start())
		}
	})
}

func TestNoticedKillBehindHAProxy(t *testing.T) {
	behindHAProxy(t, false, func(brokers *Brokers, leader *process.Server) {
		leader.Kill()
		awaitLeader(t, brokers, leader)
		require.NoError(t, leader.Start())
	})
}

func TestNoticedFreezeBehindHAProxy(t *testing.T) {
	behindHAProxy(t, false, func(brokers *Brokers, leader *process.Server) {
		require.NoError(t, leader.WhileFrozen(func() { time.Sleep(10 * time.Second) }))
	})
}

// behindHAProxy has each language send and consume through a change of a voting group.
// Nothing may be lost or stored twice, and if the change is planned no send may fail.
func behindHAProxy(t *testing.T, planned bool, change func(brokers *Brokers, leader *process.Server)) {
	troupeOnly(t, "has no voting group in its local proxy")
	t.Parallel()
	group, balancer := Must(process.TroupeGroup(troupeBinary(), dataDir(t)))(t), Must(process.NewServer(dataDir(t)))(t)
	keep(append([]*process.Server{group.NameServer, balancer}, group.Members...)...)
	require.NoError(t, group.Start())
	brokers := NewBrokers(t, group.NameServer.NameServer)
	brokers.All = group.Members
	leader := brokers.AwaitStable(group.Members...)
	require.NoError(t, balancer.AddHAProxyForGRPC(group.Members))
	require.NoError(t, balancer.Start())

	throughFault(t, site{endpoint: balancer.GRPC, brokers: []*process.Server{leader}}, func(s *scene, fault func()) {
		const enough = 20
		p, a := s.producer(s.newTopic("", trafficQueues)), newAudit()
		pushed := s.push(subscription{topic: p.topic}, succeed)
		var failures []error
		var longestSend time.Duration
		stopSending := s.repeat(func() {
			body, began := Unique("order"), time.Now()
			if _, err := p.trySend(text(body)); err != nil {
				failures = append(failures, fmt.Errorf("at %s: %w", began.Format(time.StampMilli), err))
			} else {
				a.noteSent(body)
			}
			longestSend = max(longestSend, time.Since(began))
		})
		pushed.await(enough)

		fault()

		sentBefore := len(a.sentBodies())
		s.eventually(func(t *assert.CollectT) { assert.Greater(t, len(a.sentBodies()), sentBefore+enough) })
		stopSending()
		s.Logf("the longest send took %.1f s, and %d failed", longestSend.Seconds(), len(failures))
		if planned {
			assert.NoError(s, errors.Join(failures...))
		}
		s.eventually(func(t *assert.CollectT) { assert.Subset(t, bodies(pushed.messages()), a.sentBodies()) })
		if !planned && s.driver.name == "python" { // whose own retries are stored again, unless the topic asks otherwise
			return
		}
		stored := s.stored(s, p.topic, trafficQueues)
		assert.ElementsMatch(s, slices.Compact(slices.Sorted(slices.Values(stored))), stored, "some are stored twice")
	}, func() *process.Server {
		change(brokers, leader)
		return brokers.AwaitStable(brokers.All...)
	})
}
