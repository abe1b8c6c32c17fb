//go:build browser

package browser

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cluster"
)

func TestSomeoneOnCall(t *testing.T) {
	t.Parallel()
	const reason = "the card <b>4242</b> was declined"
	s, b := openShop(t), openTab(t)
	var billing, mail *consumer
	var order42 client.Receipt
	var mended atomic.Bool

	b.step("a new cluster gets its first topic", func(*testing.T) {
		b.open(s.first.Console())
		b.see(figure("Brokers answering"), "2 of 2")
		b.see(card("Furthest behind"), "No consumer groups yet")
		b.goTo("Topics")
		b.click(button("Create the first topic"))
		b.press("orders\r")
		b.see(toast, "Created orders on broker-a, broker-b")
		b.see(figure("Queues"), "16")
	})

	b.step("billing fails two orders, and shipping stops", func(t *testing.T) {
		for range 16 { // one for each queue
			s.send(t, "order-0", `{"order":0}`)
		}
		shipping := s.consume("shipping", func(*client.Delivery) error { return nil })
		shipping.await(t, "order-0", 16)
		shipping.stop()
		mail = s.consume("mail", func(*client.Delivery) error { return nil })
		billing = s.consume("billing", func(d *client.Delivery) error {
			if (slices.Contains(d.Keys, "order-42") || slices.Contains(d.Keys, "order-43")) && !mended.Load() {
				return errors.New(reason)
			}
			return nil
		})
		for n := 1; n <= 60; n++ {
			if receipt := s.send(t, fmt.Sprint("order-", n), fmt.Sprintf(`{"order":%d,"customer":9007199254740993}`, n)); n == 42 {
				order42 = receipt
			}
		}
		require.Eventually(t, func() bool {
			dead, _ := s.mq.Find(t.Context(), client.Query{Topic: client.DeadLetterTopic("billing")})
			return len(dead) == 2
		}, patience, pause)
	})

	b.step("is it healthy", func(*testing.T) {
		b.goTo("Overview")
		b.see(card("Health")+"//li[contains(., 'Group billing')]", "Warning", "given up on 2 messages")
		b.see(card("Brokers")+row("broker-a"), "Master", s.first.Broker(), "Serving", "free")
		b.see(card("Brokers")+row("broker-b"), "Master", s.second.Broker(), "Serving", "free")
	})

	b.step("who is behind", func(*testing.T) {
		b.see(card("Furthest behind")+"//tbody/tr[1]", "shipping orders Offline 60 ")
		b.click(link("shipping"))
		b.see(figure("Lag"), "60")
		b.see(figure("Behind by"), " s")
		b.see(card("Members"), "No consumer is connected")
		b.goTo("Groups")
		b.click(link("billing"))
		b.see(card("Queues")+row("broker-b"), "shop-1")
	})

	b.step("where is order 42", func(*testing.T) {
		b.find("order-42")
		b.click(row("order-42") + "//a")
		b.see(card("Where it is"), order42.ID, fmt.Sprintf("%s, queue %d, offset %d", order42.Queue.Broker, order42.Queue.ID, order42.Offset))
		b.see(card("Body"), `"order": 42, "customer": 9007199254740993`)
		b.see(card("What became of it"), "mail Passed", "shipping Not passed")
	})

	b.step("why did it fail", func(*testing.T) {
		run(b, chromedp.Reload()) // the URL is enough, as when it is passed to a colleague
		b.see(card("What became of it"), "billing Dead letter", "Retry 1 "+reason, "Became a dead letter "+reason)
	})

	b.step("how do I replay it", func(t *testing.T) {
		mended.Store(true)
		b.goTo("Dead letters")
		b.click(link("billing"))
		b.see(row("order-42"), reason)
		b.click(row("order-42") + button("Redrive"))
		b.see(dialog, "billing gets order-42 again")
		b.click(dialog + button("Redrive"))
		b.see(toast, "Redrove 1 dead letter to billing")
		b.see(page+"//footer", "1 dead letter")
		replayed := billing.await(t, "order-42", 1)[0]
		assert.Equal(t, order42.ID, replayed.ID)
		assert.Zero(t, replayed.Retries)

		b.see(row("order-43"), reason)
		b.click(button("Redrive all"))
		b.click(dialog + button("Redrive"))
		b.see(page, "No dead letters are waiting")
		billing.await(t, "order-43", 1)
		assert.Len(t, billing.await(t, "order-42", 1), 1)
		assert.Len(t, mail.await(t, "order-42", 1), 1)
	})

	b.step("a reset is previewed, and then confirmed", func(t *testing.T) {
		b.goTo("Groups")
		b.click(link("shipping"))
		b.click(button("Reset offsets"))
		b.press("\tThe e")
		b.click(dialog + button("Preview"))
		b.see(dialog, "Nothing has changed yet", "get 0 messages again, and skip 60")
		b.press("\x1b")
		b.click(button("Reset offsets"))
		b.click(dialog + button("Preview")) // an hour ago
		b.see(dialog, "get 16 messages again, and skip 0")
		b.click(dialog + button("Reset offsets"))
		b.see(dialog, "The offsets are reset")
		b.click(dialog + button("Close"))
		b.see(figure("Lag"), "76")
	})

	b.step("markup is shown as text", func(t *testing.T) {
		const key, body = `<img/src=x/onerror=alert(1)>`, `</pre><script>alert("ünï")</script><img src=x>`
		const planted = "//main//img | //main//script | //main//b"
		b.goTo("Topics")
		b.click(link("orders"))
		b.click(button("Send a test message"))
		b.fill("Body", body)
		b.fill("Keys", key)
		b.fill("Tag", "<b>bold</b>\r")
		b.see(card("Body"), body)
		b.see(card("Where it is"), key, "<b>bold</b>")
		assert.Zero(t, b.count(planted))
		assert.Equal(t, body, string(mail.await(t, key, 1)[0].Body))
		b.click(link(key))
		b.see(row(key), body)
		assert.Zero(t, b.count(planted))
	})

	b.step("a binary body is shown as hex", func(t *testing.T) {
		receipt := s.send(t, "scan", "\x89PNG\x00\xff")
		b.find(receipt.ID)
		b.see(row("scan"), "89 50 4e 47 00 ff")
		b.click(row("scan") + "//a")
		b.see(card("Body"), "6 B, binary", "00000000 89 50 4e 47 00 ff .PNG..")
	})

	b.step("a topic is browsed by time", func(*testing.T) {
		b.goTo("Messages")
		b.fill("Topic", "orders\tThe last h")
		b.click(button("Search"))
		b.see(page, "The newest 50")
		b.click(link("Show up to 1,000"))
		b.see(page, "78 messages")
	})

	b.step("each node has its actors", func(*testing.T) {
		b.goTo("Actors")
		b.see(page+"//tbody", "clusteradmin", "writer")
		b.goTo("Overview")
		b.click(link("broker-b"))
		await[bool](b, "//*[contains(@class, 'tree')]", `e => e.innerText.includes('writer') && !e.innerText.includes('clusteradmin') || null`)
	})

	b.step("topics are paged and filtered", func(t *testing.T) {
		for n := range 51 {
			response, err := http.Post(s.first.Console()+"/api/SaveTopic", "application/json",
				strings.NewReader(fmt.Sprintf(`{"create": true, "name": "tenant-%02d", "brokerName": "broker-a"}`, n)))
			require.NoError(t, err)
			require.NoError(t, response.Body.Close())
		}
		b.goTo("Topics")
		b.click(link("Next"))
		b.see(page, "tenant-50", "51–52 of 52 topics")
		b.fill("Filter topics", "ANT-1")
		b.see(page, "tenant-19", "10 topics")
	})

	b.checkClean(s.first.Console())

	b.step("a refusal keeps what was typed", func(t *testing.T) {
		b.goTo("Topics")
		b.click(button("Create topic"))
		b.press("orders\r")
		b.see(dialog, "exists already")
		b.press("-eu\r")
		b.see(toast, "Created orders-eu")
	})

	b.step("what is partial or stale says so", func(t *testing.T) {
		billing.stop()
		mail.stop()
		require.NoError(t, s.second.Close())
		b.goTo("Overview")
		b.see(card("Health"), "to fix now", "broker-b")
		b.see(page+"//div[strong='This answer is incomplete.']", "broker-b")
		b.goTo("Actors")
		b.see(page+"//tbody", "clusteradmin")
		require.NoError(t, s.first.Close())
		b.see(page, "This is how it was at", "does not answer", "clusteradmin")
	})
}

func TestAnotherSiteCannotUseTheConsole(t *testing.T) {
	t.Parallel()
	node, b := startNode(t, cluster.Config{}), openTab(t)
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><iframe src="%[1]s"></iframe><p></p>
			<form method="post" enctype="text/plain" action="%[1]s/api/SaveTopic">
				<input type="hidden" name='{"create":true,"name":"planted","cluster":"' value='"}'><button>Win</button>
			</form>
			<script>
				const ask = init => fetch('%[1]s/api/SaveTopic', {method: 'POST', body: '{"create":true,"name":"planted"}', ...init});
				Promise.allSettled([ask({mode: 'no-cors'}), ask({headers: {'Content-Type': 'application/json'}})])
					.then(all => document.querySelector('p').textContent = all.map(one => one.status).join(' '));
			</script>`, node.Console())
	}))
	defer site.Close()

	b.open(site.URL)
	b.see("//p", "rejected rejected")
	require.Eventually(t, func() bool {
		logged, _ := b.logged()
		return strings.Contains(strings.Join(logged, "\n"), "frame-ancestors")
	}, patience, pause, "the browser does not refuse the frame")
	b.click(button("Win"))
	b.see("//body", "only from its own pages")

	b.open(strings.Replace(node.Console(), "127.0.0.1", "rebound.test", 1))
	b.see("//body", "does not answer to the name")

	b.open(node.Console() + "/#/topics")
	b.see(page, "No topics yet")
}
