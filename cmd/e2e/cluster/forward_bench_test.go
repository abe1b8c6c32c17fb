package cluster

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/admin"
	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

// BenchmarkSendsThroughAFollower gives the rate of sends through a follower as a share of that straight to the leader.
func BenchmarkSendsThroughAFollower(b *testing.B) {
	group := Must(process.TroupeGroup(Binary, b.TempDir()))(b)
	defer group.Kill()
	require.NoError(b, group.Start())
	cluster := admin.Dial(group.NameServer.NameServer)
	defer cluster.Close()
	var leader, follower string
	require.EventuallyWithT(b, func(t *assert.CollectT) {
		found := Must(cluster.Group(b.Context(), BrokerName))(t)
		require.True(t, found.HeadInRoutes())
		for _, member := range group.Members {
			if member.Broker != found.Head.Host {
				leader, follower = found.Head.Host, member.Broker
			}
		}
		require.NoError(t, rmqclient.With(follower, func(c *rmqclient.Conn) error { return c.CreateTopic("orders", 16) }))
	}, ClusterTimeout, PollEvery)

	sendFor := func(broker string) float64 {
		load := rmqclient.Load{Broker: broker, Queues: rmqclient.Queues("orders", 16), Connections: 4, InFlight: 64, Duration: 2 * time.Second}
		result := Must(load.Send(b.Context()))(b)
		require.NoError(b, result.Refusal)
		return float64(result.Messages)
	}
	var direct, passedOn float64
	for b.Loop() {
		direct += sendFor(leader)
		passedOn += sendFor(follower)
	}
	b.ReportMetric(passedOn/direct, "share")
}
