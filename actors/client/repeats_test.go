package client_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cluster"
)

func TestASendWithNoAnswerKeepsToItsBrokerAndGetsItsFirstReceipt(t *testing.T) {
	t.Parallel()
	names := startNode(t, cluster.Config{Role: cluster.NameServerOnly})
	a, _ := relayed(t, names, "a", 1)
	b, toB := relayed(t, names, "b", 1)
	mq := dial(t, names.NameServer(), client.WithRequestTimeout(time.Hour), client.WithSendTimeout(patience))
	send(t, mq, "one each", "one each")

	toB.deaf.Store(true)
	var pending []*client.Pending
	for _, body := range numbered(0, 4) {
		pending = append(pending, mq.SendAsync(t.Context(), text(body)))
	}
	eventually(t, "both have stored their share", func() bool { return a.stored(0) == 3 && b.stored(0) == 3 })
	toB.cut()
	toB.deaf.Store(false)

	places := map[client.Receipt]bool{}
	for _, p := range pending {
		receipt, err := p.Result()
		require.NoError(t, err)
		require.Contains(t, []int64{1, 2}, receipt.Offset)
		receipt.ID = ""
		places[receipt] = true
	}
	require.Len(t, places, 4)
	require.EqualValues(t, 6, a.stored(0)+b.stored(0))
}
