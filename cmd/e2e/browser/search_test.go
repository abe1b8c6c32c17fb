//go:build browser

package browser

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cluster"
)

func TestMessagesThatWaitAreFoundWithTheirStates(t *testing.T) {
	t.Parallel()
	node, err := cluster.Start(t.Context(), cluster.Config{Dir: t.TempDir(), FreePorts: true, Log: quiet, Set: []string{"messageDelayLevel=1h"}})
	require.NoError(t, err)
	defer node.Close()
	mq, err := client.Dial(t.Context(), node.NameServer(), client.WithLogger(quiet))
	require.NoError(t, err)
	defer mq.Close()
	topic, group := "orders-"+strings.Repeat("of-the-eastern-warehouse-", 3), "billing-"+strings.Repeat("for-the-eastern-warehouse-", 3)
	order := func(key string, delay time.Duration) client.Message {
		return client.Message{Topic: topic, Keys: []string{key}, Tag: "paid", Body: []byte(`{"amount": 42}`), Delay: delay}
	}
	delayed, err := mq.Send(t.Context(), order("later", time.Hour))
	require.NoError(t, err)
	_, err = mq.Send(t.Context(), order("poison", 0))
	require.NoError(t, err)
	_, err = mq.SendInTransaction(t.Context(), "shop", order("dropped", 0), func(context.Context, string) error { return errors.New("out of stock") })
	require.Error(t, err)
	go func() { // it ends with the client
		_ = mq.Consume(t.Context(), group, topic, func(context.Context, *client.Delivery) error { return errors.New("card declined") })
	}()

	b := openTab(t)
	b.open(node.Console())
	b.see(card("Brokers"), "broker-a")
	b.find(" " + strings.ToLower(delayed.ID) + " ")
	b.see(row("later"), "Delayed", "Due at")
	b.click(row("later") + "//a")
	b.see(card("What became of it"), "Delayed It is due at")
	b.find("poison")
	b.click(row("poison") + "//a")
	b.see(card("What became of it"), "Failing Attempt 2 is due at", "Attempt 1 failed card declined")
	b.open(node.Console() + "/#/messages?span=15")
	b.see(row("dropped"), "Rolled back")
	b.see(row("poison"), "In its queue")
	b.see(page+"//footer", "3 messages")
	b.find("LATER")
	b.see(page, "No message found")
	b.checkClean(node.Console())
}

func TestASearchWithNoKeyIndexSaysThatItCannotTell(t *testing.T) {
	t.Parallel()
	node, b := startNode(t, cluster.Config{Set: []string{"messageIndexEnable=false"}}), openTab(t)
	b.open(node.Console())
	b.see(card("Brokers"), "broker-a")
	b.find("order-42")
	b.see(page, "Cannot tell", "messageIndexEnable=true")
	require.Zero(t, b.count("//h3[.='No message found']"))
}
