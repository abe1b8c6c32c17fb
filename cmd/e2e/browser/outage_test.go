//go:build browser

package browser

import (
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cluster"
	"github.com/troupemq/troupe/cmd/internal/testkit"
)

// openOverviewOfTwo shows the overview of two brokers, with the verdict's own timer switched off.
func (b *tab) openOverviewOfTwo(node *cluster.Node) {
	b.t.Helper()
	const withoutVerdictTimer = `const realTimeout = setTimeout;
		window.setTimeout = (act, ms) => ms !== 10000 && realTimeout(act, ms);
		true`
	b.open(node.Console())
	b.see(figure("Brokers answering"), "2 of 2")
	b.see(card("Health"), "Healthy", "Checked 2 brokers")
	b.goTo("Topics")
	run(b, chromedp.Evaluate[bool](withoutVerdictTimer))
	b.goTo("Overview")
	b.see(figure("Brokers answering"), "2 of 2")
	b.see(card("Health"), "Checked 2 brokers")
}

func TestTheVerdictFollowsASlaveThatStops(t *testing.T) {
	t.Parallel()
	master, b := startNode(t, cluster.Config{}), openTab(t)
	slave := startNode(t, cluster.Config{Role: cluster.BrokerOnly, NameServers: master.NameServer(), Set: []string{"brokerRole=SLAVE", "brokerId=1"}})
	b.openOverviewOfTwo(master)
	require.NoError(t, slave.Close())
	b.see(card("Health"), "Checked 1 broker")
}

func TestOneBrokerOfTwoIsDown(t *testing.T) {
	t.Parallel()
	s, b := openShop(t), openTab(t)
	testkit.NewCommand(t, s.first.NameServer(), "topic", "create", "orders").Succeeds(t)
	testkit.NewCommand(t, s.first.NameServer(), "group", "create", "billing").Succeeds(t)
	s.send(t, "order-1", "{}")
	s.consume("billing", func(*client.Delivery) error { return nil }).await(t, "order-1", 1)

	b.step("the verdict follows the figures, and does not wait for its own turn", func(t *testing.T) {
		b.openOverviewOfTwo(s.first)
		require.NoError(t, s.second.Close())
		b.see(card("Health"), "broker-b")
	})

	b.step("a bound that says nothing is unknown", func(t *testing.T) {
		b.goTo("Groups")
		b.click(link("billing"))
		b.see(figure("Behind by"), "Not known")
		b.see(figure("Dead letters"), "Not known")
		assert.NotRegexp(t, `at least (0\s|<)`, await[string](b, page, `e => e.innerText`))
	})

	b.step("an empty list blames only the broker that is down", func(*testing.T) {
		b.goTo("Transactions")
		b.see(page+"//h3", "broker-b does not answer")
	})
}

func TestAllBrokersAreDown(t *testing.T) {
	t.Parallel()
	names, b := startNode(t, cluster.Config{Role: cluster.NameServerOnly}), openTabIn(t, "zh-CN")
	for _, name := range []string{"broker-a", "broker-b"} {
		broker := startNode(t, cluster.Config{Role: cluster.BrokerOnly, NameServers: names.NameServer(), Set: []string{"brokerName=" + name}})
		require.NoError(t, broker.Close())
	}
	for _, view := range []string{"topics/orders", "groups/billing"} {
		b.open(names.Console() + "/#/" + view)
		b.see(page, "所有 Broker 均无响应", "broker-a", "broker-b")
		said := await[string](b, page+"//*[@role='alert']", `e => e.innerText`)
		assert.NotContains(t, said, "不存在", "nobody has said that it does not exist")
		assert.Empty(t, english.FindAllString(said, -1), said)
	}
}

func TestANameServerWithNoBroker(t *testing.T) {
	t.Parallel()
	names, b := startNode(t, cluster.Config{Role: cluster.NameServerOnly}), openTab(t)
	b.open(names.Console() + "/#/topics")
	b.see(page+"//h3", "No broker has registered")
}

func TestARefusalIsSaidOnceAndKeepsTheCaseOfNames(t *testing.T) {
	t.Parallel()
	s, b := openShop(t), openTab(t)
	b.open(s.first.Console() + "/#/topics")
	b.click(button("Create topic"))
	b.press("rmq_sys_mine\r")
	said := await[string](b, dialog+"//*[@role='alert']/*[contains(@class, 'bad')]", `e => e.innerText`)
	assert.Equal(t, "rmq_sys_mine is a system topic, and cannot be changed or deleted.", said)

	b.open(s.first.Console() + "/#/messages?span=between&from=2026-01-02T00:00&to=2026-01-01T00:00")
	b.see(page, "“From” is later than “To”.")
}
