//go:build browser

package browser

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cluster"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	"github.com/troupemq/troupe/cmd/internal/testkit"
)

// set replaces what a dialog's field holds, or chooses the option with that value.
func (b *tab) set(label, value string) {
	b.t.Helper()
	await[bool](b, dialog+"//label[span='"+label+"']/*[2]", fmt.Sprintf(`e => { e.value = %q; return e.dispatchEvent(new Event('input', {bubbles: true})); }`, value))
}

func TestATopicIsChangedAndDeleted(t *testing.T) {
	t.Parallel()
	s, b := openShop(t), openTab(t)
	name := strings.Repeat("orders_", 17)

	b.step("bad fields are refused in the user's terms", func(*testing.T) {
		b.open(s.first.Console() + "/#/topics")
		b.click(button("Create topic"))
		for _, bad := range [][3]string{
			{"Name", "a b", "A name cannot have spaces in it."},
			{"Name", "a.b", "A name cannot have “.” in it."},
			{"Queues on each broker", "99999999999", "“Queues on each broker” takes a whole number from 1 to 131,072."},
			{"Retention", "7", "“Retention” takes a length of time"},
		} {
			b.set("Name", name)
			b.set("Queues on each broker", "2")
			b.set(bad[0], bad[1])
			b.click(dialog + button("Create"))
			b.see(dialog, bad[2])
		}
		b.set("Retention", "1d12h")
		b.click(dialog + button("Create"))
		b.see(figure("Retention"), "1 d 12 h")
	})

	b.step("a change says what it hides, and leaves the rest alone", func(t *testing.T) {
		testkit.Put(t, testkit.Dial(t, s.second.Broker()), rmqclient.Queue{Topic: name, ID: 1}, "one", "two", "three")
		b.click(button("Settings"))
		b.set("Queues to read", "1")
		b.see(dialog, "Queues to read: 1", "On broker-b, consumers stop reading 1 queue, with 3 messages.")
		b.set("Brokers", "broker-b")
		b.set("Access", "4")
		b.set("Deduplication window", "90s")
		b.see(dialog, "This changes on broker-b:", "Access: Read only")
		b.click(dialog + button("Save"))
		b.see(card("Brokers"), "broker-a Read and write 2 1 d 12 h Off", "broker-b Read only 2 1 d 12 h 1 min 30 s")
	})

	b.step("a deletion says how many messages go, and wants the name", func(*testing.T) {
		b.click(button("Delete"))
		b.see(dialog, "This deletes 3 messages on broker-a, broker-b")
		b.press("orders\r")
		b.see(dialog, "That is not its name")
		b.set("Type its name to confirm", name)
		b.click(dialog + button("Delete"))
		b.see(page, "No topics yet")
	})
}

func TestTopicsInAnOutage(t *testing.T) {
	t.Parallel()
	names, b := startNode(t, cluster.Config{Role: cluster.NameServerOnly}), openTab(t)
	startBroker := func(settings ...string) *cluster.Node {
		return startNode(t, cluster.Config{Role: cluster.BrokerOnly, NameServers: names.NameServer(), Set: settings})
	}
	readOnly, other := startBroker("brokerPermission=4"), startBroker("brokerName=broker-b")
	require.NoError(t, other.Close())

	b.open(names.Console() + "/#/topics")
	b.see(page, "broker-b does not answer")
	b.click(button("Create topic"))
	b.press("orders\r")
	b.see(toast, "Created orders on broker-a. Those that are away take it when they return: broker-b.")
	b.see(figure("Messages kept"), "Not known")
	b.see(card("Brokers"), "Read only The broker’s brokerPermission allows no more.")
	assert.Zero(t, b.count("//*[.='Read and write']"))

	b.click(button("Send a test message"))
	b.press("test\t\r")
	b.see(dialog, "broker-a takes no messages, by its brokerPermission")
	b.click(dialog + button("Cancel"))
	b.goTo("Topics")
	b.see(page+"//tbody", "orders Read only broker-a at least 8 Not known")

	require.NoError(t, readOnly.Close())
	for _, section := range []string{"Timers", "Transactions", "Topics"} {
		b.goTo(section)
		b.see(page, "2 brokers do not answer")
	}
}

func TestATimerIsRecalledAndTransactionsAreDecided(t *testing.T) {
	t.Parallel()
	s, b := openShop(t), openTab(t)

	b.step("timers are listed up to a bound, and one is recalled", func(t *testing.T) {
		for n := range 51 {
			_, err := s.mq.Send(t.Context(), client.Message{Topic: "orders", Keys: []string{fmt.Sprint("order-", n)}, Body: []byte("-"), Delay: time.Duration(n+1) * time.Hour})
			require.NoError(t, err)
		}
		b.open(s.first.Console() + "/#/timers")
		b.see(page, "The next 50 of ")
		b.click(link("List up to 1,000"))
		b.click(row("order-50") + button("Recall"))
		b.see(dialog, "The message order-50 is due in orders", "no group ever gets it")
		b.click(dialog + button("Recall"))
		b.see(row("order-50"), "Recalled")
		b.see(page, "51 messages")
	})

	b.step("of two transactions with one id, one is committed and the other rolled back", func(t *testing.T) {
		conn, queue := testkit.Dial(t, s.first.Broker()), rmqclient.Queue{Topic: "orders"}
		for _, producer := range []string{"kept", "dropped"} {
			_, err := conn.Send(queue, rmqclient.Message{Body: []byte(producer), Properties: rmqclient.Fields{"TRAN_MSG": "true", "PGROUP": producer, "UNIQ_KEY": "tx-42"}})
			require.NoError(t, err)
		}
		b.goTo("Transactions")
		b.click(row("dropped") + button("Roll back"))
		b.see(dialog, "This drops for good the message tx-42, which dropped sent to orders", "still waiting for its producer")
		b.click(dialog + button("Roll back"))
		b.see(page+"//footer", "1 transaction")
		b.click(row("kept") + button("Commit"))
		b.click(dialog + button("Commit"))
		b.see(page, "No transaction is undecided")
		testkit.AwaitBodies(t, conn, queue, "kept")
	})
}
