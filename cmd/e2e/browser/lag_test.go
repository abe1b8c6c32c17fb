//go:build browser

package browser

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cluster"
	"github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestALagThatIsABoundSaysSo(t *testing.T) {
	t.Parallel()
	const billing = "billing-of-card-payments"
	names, b := startNode(t, cluster.Config{Role: cluster.NameServerOnly}), openTab(t)
	brokerNamed := func(name string) *cluster.Node {
		return startNode(t, cluster.Config{Role: cluster.BrokerOnly, NameServers: names.NameServer(), Set: []string{"brokerName=" + name}})
	}
	first, second := brokerNamed("broker-a"), brokerNamed("broker-b")
	mq := testkit.DialSDK(t, names.NameServer(), client.WithLogger(quiet))
	testkit.NewCommand(t, names.NameServer(), "topic", "create", "orders", "--queues", "1").Succeeds(t)
	send := func(tag string, count int) {
		for range count {
			testkit.Must(mq.Send(t.Context(), client.Message{Topic: "orders", Tag: tag, Body: []byte(tag)}))(t)
		}
	}
	send("paid", 2)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	paid, stopped := new(testkit.SDKInbox), make(chan error, 1)
	go func() { stopped <- mq.Consume(ctx, billing, "orders", paid.Receive, client.Tags("paid")) }()
	paid.AwaitCount(t, 2)
	stop()
	require.NoError(t, <-stopped)
	screens := testkit.ConsumeSDK(t, mq, "screens", "orders", client.Broadcast(), client.FromFirst())
	send("viewed", 10)
	screens.AwaitCount(t, 12)

	b.step("a filter", func(*testing.T) {
		b.open(names.Console())
		b.goTo("Groups")
		b.see(row(billing), "up to 10")
		b.click(link(billing))
		b.see(figure("Lag"), "up to 10")
		b.click(button("Reset offsets"))
		b.press("\tThe e")
		b.click(dialog + button("Preview"))
		b.see(dialog, "get 0 messages again, and skip up to 10", "upper bound")
		b.press("\x1b")
	})

	b.step("a broadcast", func(t *testing.T) {
		b.goTo("Groups")
		b.click(link("screens"))
		b.click(button("Reset offsets"))
		b.click(dialog + button("Preview")) // an hour ago
		b.see(dialog, "get up to 12 messages again", "One that is not connected does not move")
		b.click(dialog + button("Reset offsets"))
		b.see(dialog, "The offsets are reset")
		screens.AwaitCount(t, 24)
		b.click(dialog + button("Close"))
		b.see(figure("Lag"), "Not known")
	})

	b.step("an outage", func(t *testing.T) {
		require.NoError(t, second.Close())
		b.goTo("Groups")
		b.see(row(billing), "where known", "Not known")
		require.NoError(t, first.Close())
		b.goTo("Topics")
		b.goTo("Groups")
		b.see(page, "2 brokers do not answer")
	})
}
