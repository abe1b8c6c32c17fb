package cli

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestTheCommandsAndMetricsMarkALagThatIsABound(t *testing.T) {
	Parallel(t)
	e := twoBrokers{T: t, a: StartTroupe(t)}
	e.ok("topic create orders --queues 1")
	mq := DialSDK(t, e.a.NameServer)
	send := func(tag, body string) {
		Must(mq.Send(t.Context(), client.Message{Topic: "orders", Tag: tag, Body: []byte(body)}))(t)
	}
	send("paid", "first")
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	paid, stopped := new(SDKInbox), make(chan error, 1)
	go func() { stopped <- mq.Consume(ctx, "billing", "orders", paid.Receive, client.Tags("paid")) }()
	paid.Await(t, "first")
	stop()
	require.NoError(t, <-stopped)
	screens := ConsumeSDK(t, mq, "screens", "orders", client.Broadcast(), client.FromFirst())
	send("paid", "second")
	send("viewed", "third")
	screens.AwaitCount(t, 3)

	assert.Subset(t, e.one("group show billing"), object{"lag": 2.0, "lagUpTo": true, "atLeast": false})
	assert.Contains(t, e.ok("group show billing"), "up to 2 messages")
	assert.Contains(t, e.ok("group list billing"), "up to 2")
	assert.Contains(t, e.try("group reset billing --dry-run --to last").stderr, "0 messages to be delivered again, up to 2 skipped")
	assert.Subset(t, e.rows("group reset billing --dry-run --to first")[0], object{"repeated": 1.0, "repeatedUpTo": true, "skipped": 0.0})

	assert.Contains(t, e.try("group reset screens --yes --to first").stderr, "up to 3 messages to be delivered again, 0 skipped, for each connected member")
	screens.AwaitCount(t, 6)
	assert.Contains(t, e.ok("group show screens"), "not known")
	metrics := e.scrape()
	assert.Contains(t, metrics, `troupe_group_lag_is_bound{group="billing",topic="orders"} 1`)
	assert.Contains(t, metrics, "troupe_lag_messages 2\n")
	assert.NotContains(t, metrics, `troupe_group_lag_messages{group="screens"`)
}
