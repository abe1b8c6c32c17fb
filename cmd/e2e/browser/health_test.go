//go:build browser

package browser

import (
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/troupemq/troupe/cluster"
)

func TestAReadOnlyBrokerAndALoneSyncMaster(t *testing.T) {
	t.Parallel()
	first := startNode(t, cluster.Config{Set: []string{"brokerPermission=4"}})
	startNode(t, cluster.Config{Role: cluster.BrokerOnly, NameServers: first.NameServer(), Set: []string{"brokerName=broker-b", "brokerRole=SYNC_MASTER"}})
	b := openTab(t)
	b.open(first.Console())
	b.see(card("Brokers")+row("broker-a"), "Read-only")
	b.see(card("Brokers")+row("broker-b"), "Too few slaves in step")
	b.see(card("Health"), "1 problem to fix now", "It is a SYNC_MASTER with too few slaves", "its brokerPermission is 4")
}

// A real node cannot be made to keep a queue stuck, so the page is given the answer of one that has.
func TestADeepMailboxCountsOnce(t *testing.T) {
	t.Parallel()
	const stuckQueue = `const realFetch = fetch;
		window.fetch = (url, options) => !url.endsWith('ShowActors') ? realFetch(url, options) : Promise.resolve(Response.json({rows: [
			{path: 'broker', kind: 'broker', depth: 0, actors: '1', mailbox: '0', restarts: '0'},
			{path: 'broker/queue*', kind: 'queue', depth: 1, actors: '8', mailbox: '160', restarts: '2'},
			{path: 'broker/queue/orders/0$b', kind: 'queue', depth: 2, actors: '1', mailbox: '150', restarts: '2', includedIn: 'broker/queue*', label: 'orders/0'}]}));
		true`
	node, b := startNode(t, cluster.Config{}), openTab(t)
	b.open(node.Console())
	run(b, chromedp.Evaluate[bool](stuckQueue))
	b.goTo("Actors")
	b.see(figure("In mailboxes"), "160")
	b.see(figure("Actors"), "9")
	b.see(figure("Restarts"), "2")
	b.see(row("of which orders/0"), "150")
}
