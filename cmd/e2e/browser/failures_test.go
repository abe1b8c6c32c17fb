//go:build browser

package browser

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cluster"
)

// openSlowShop is a shop whose retries wait for an hour, and whose broker-a has no name server in its process.
func openSlowShop(t *testing.T) (s *shop, stopBroker func()) {
	start := func(config cluster.Config) (*cluster.Node, func()) {
		config.Dir, config.FreePorts, config.Log = t.TempDir(), true, quiet
		node, err := cluster.Start(t.Context(), config)
		require.NoError(t, err)
		stop := sync.OnceFunc(func() { require.NoError(t, node.Close()) })
		t.Cleanup(stop)
		return node, stop
	}
	s = &shop{t: t}
	s.first, _ = start(cluster.Config{Role: cluster.NameServerOnly})
	s.second, stopBroker = start(cluster.Config{Role: cluster.BrokerOnly, NameServers: s.first.NameServer(), Set: []string{"messageDelayLevel=1h"}})
	var err error
	s.mq, err = client.Dial(t.Context(), s.first.NameServer(), client.WithLogger(quiet))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.mq.Close()) })
	return s, stopBroker
}

func TestRetriesAndDeadLettersAreCountedSkippedAndRedriven(t *testing.T) {
	t.Parallel()
	s, stopBroker := openSlowShop(t)
	b, group := openTab(t), strings.Repeat("billing_", 14)
	for i := range 5 {
		s.send(t, fmt.Sprint("order-", i), "retried")
	}
	for i := range 60 {
		s.send(t, fmt.Sprint("lost-", i), "dead")
	}
	billing := s.consume(group, func(d *client.Delivery) error {
		if string(d.Body) == "dead" {
			return client.ErrGiveUp
		}
		return errors.New("the bank does not answer for " + d.Keys[0])
	})

	b.step("retries that wait are listed", func(*testing.T) {
		b.open(s.first.Console() + "/#/groups/" + group)
		b.see(figure("Dead letters"), "60")
		b.click(figure("Retries") + link("5"))
		billing.stop()
		b.see(figure("Retries not due yet"), "5")
		b.see(row("order-3"), "the bank does not answer for order-3")
	})
	b.step("a reset to the end skips them, unless it is told not to", func(*testing.T) {
		b.click(link("Show the group"))
		b.click(button("Reset offsets"))
		b.set("Move to", "keep")
		b.click(dialog + button("Preview"))
		b.see(dialog, "Its retries still come: 5.")
		b.set("Move to", "-1")
		b.click(dialog + button("Preview"))
		b.see(dialog, "It would also skip its retries: 5, with 5 not due yet.")
		b.click(dialog + button("Reset offsets"))
		b.see(dialog, "It also skips its retries: 5")
		b.click(dialog + button("Close"))
		b.see(figure("Retries"), "0")
	})
	b.step("a redrive says how many", func(*testing.T) {
		b.open(s.first.Console() + "/#/dead-letters/" + group)
		b.see(page+"//footer", "60 dead letters to redrive.", "The newest 50 are shown.")
		b.click(page + "//tbody/tr[3]" + button("Redrive"))
		b.click(dialog + button("Redrive"))
		b.see(toast, "Redrove 1 dead letter", "Still waiting: 59.")
		b.see(page+"//footer", "59 dead letters to redrive.")
		b.click(button("Redrive all"))
		b.see(dialog, "gets 59 dead letters again")
		b.click(dialog + button("Redrive"))
		b.see(toast, "Redrove 59 dead letters")
		b.see(page, "No dead letters are waiting")
	})
	b.step("an outage is not called empty", func(*testing.T) {
		stopBroker()
		b.goTo("Dead letters")
		b.see(page, "broker-a does not answer")
		b.open(s.first.Console() + "/#/dead-letters/" + group)
		b.see(page, "This could not be loaded", "broker-a")
	})
}
