//go:build browser

package browser

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cluster"
	"github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestAGroupThatPops(t *testing.T) {
	t.Parallel()
	node, b := startNode(t, cluster.Config{}), openTab(t)
	mq, err := client.Dial(t.Context(), node.NameServer(), client.WithLogger(quiet))
	require.NoError(t, err)
	defer mq.Close()
	for n := range 4 {
		_, err := mq.Send(t.Context(), client.Message{Topic: "orders", OrderKey: "one queue", Keys: []string{fmt.Sprint("order-", n)}, Body: []byte("-")})
		require.NoError(t, err)
	}
	billing := testkit.NewGRPCConsumer(t, node.GRPC(), "billing", "orders")
	taken := billing.Receive(3)
	billing.Ack(taken[1])
	billing.Fail(taken[2])

	b.open(node.Console())
	b.goTo("Groups")
	b.click(link("billing"))
	b.see(figure("Lag"), "3")
	b.see(figure("In flight"), "1")
	b.see(figure("Waiting to return"), "1")
	b.see(card("Members"), "PYTHON (gRPC)", "Shared")
	for n, want := range []string{"In flight", "Acknowledged", "Waiting to return", "Not passed The group has not popped it"} {
		key := fmt.Sprint("order-", n)
		b.find(key)
		b.click(row(key) + "//a")
		b.see(card("What became of it"), "billing "+want)
	}
	b.checkClean(node.Console())
}
