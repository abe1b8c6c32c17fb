//go:build browser

package browser

import (
	"context"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/testkit"
	"github.com/troupemq/troupe/messages"
)

// tally has the time of each message that the test's own producer or consumer has counted.
type tally struct {
	mu    sync.Mutex
	times []time.Time
}

func (c *tally) add() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.times = append(c.times, time.Now())
}

func (c *tally) between(from, to time.Time) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	first, _ := slices.BinarySearchFunc(c.times, from, time.Time.Compare)
	end, _ := slices.BinarySearchFunc(c.times, to, time.Time.Compare)
	return end - first
}

// reading is when a page was loaded, and since when the present leader can have led.
type reading struct{ since, asked, shown time.Time }

// rates gives the lowest and the highest rate over every window that a reading can stand for:
// 5 to 20 s long, and ending while the page loaded. On a busy machine they lie far apart.
func (c *tally) rates(r reading) (lowest, highest float64) {
	const step, shortest, longest = 100 * time.Millisecond, 5 * time.Second, 20 * time.Second
	lowest = math.Inf(1)
	for end := r.asked; end.Before(r.shown.Add(step)); end = end.Add(step) {
		for length := shortest - step; length <= longest && !end.Add(-length).Before(r.since); length += step {
			rate := float64(c.between(end.Add(-length), end)) / length.Seconds()
			lowest, highest = min(lowest, rate), max(highest, rate)
		}
	}
	return lowest, highest
}

// startLoad sends 200 messages a second, as far as the machine allows, and consumes them.
func startLoad(t *testing.T, nameServer string) (sent, handled *tally) {
	mq := testkit.Must(client.Dial(t.Context(), nameServer, client.WithLogger(quiet)))(t)
	sent, handled = new(tally), new(tally)
	var running sync.WaitGroup
	t.Cleanup(func() {
		running.Wait()
		_ = mq.Close() // it cannot commit to brokers that are gone
	})
	const senders = 10
	for range senders {
		running.Go(func() {
			for pace := time.Tick(senders * time.Second / 200); t.Context().Err() == nil; <-pace {
				if _, err := mq.Send(t.Context(), client.Message{Topic: "orders", Body: []byte("order")}); err == nil {
					sent.add()
				}
			}
		})
	}
	running.Go(func() {
		_ = mq.Consume(t.Context(), "billing", "orders", func(context.Context, *client.Delivery) error { // ends as Close does
			handled.add()
			return nil
		}, client.FromFirst())
	})
	return sent, handled
}

// readRates loads the overview until it shows both rates as known, and no later, since a wrong window shows most at first.
func (b *tab) readRates(url string, since time.Time) (stored, delivered float64, r reading) {
	b.t.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(10 * pause) {
		r = reading{since: since, asked: time.Now()}
		b.open(url)
		texts := await[[2]string](b, figure("Stored"), `e => [e.innerText, e.parentNode.nextSibling.lastChild.innerText]`)
		r.shown = time.Now()
		stored, storedErr := parseRate(texts[0])
		delivered, deliveredErr := parseRate(texts[1])
		if storedErr == nil && deliveredErr == nil {
			return stored, delivered, r
		}
		require.Regexp(b.t, `^(Not known|at least \d+ /s){2}$`, texts[0]+texts[1])
	}
	b.t.Fatal("the rates never became known")
	return 0, 0, r
}

func parseRate(text string) (float64, error) {
	return strconv.ParseFloat(strings.NewReplacer(",", "", " /s", "").Replace(text), 64)
}

// consoleOf gives the console's URL, which is two ports above the name server.
func consoleOf(nameServer *process.Server) string {
	address := netip.MustParseAddrPort(nameServer.NameServer)
	return fmt.Sprintf("http://%s:%d/", address.Addr(), address.Port()+2)
}

func TestAFailoverUnderAKnownLoad(t *testing.T) {
	testkit.ParallelCluster(t)
	began := time.Now()
	nameServer := testkit.Must(process.TroupeNameServer(testkit.Binary, t.TempDir()))(t)
	testkit.KillAfter(t, nameServer)
	group := testkit.NewBrokers(t, nameServer.NameServer)
	group.ConfigureVoting(group.Add(), group.Add(), group.Add())
	group.Start(nameServer)
	group.Start(group.All...)
	first := group.AwaitStable(group.All...)
	testkit.NewCommand(t, nameServer.NameServer, "topic", "create", "orders").Succeeds(t)
	sent, handled := startLoad(t, nameServer.NameServer)
	b, url := openTab(t), consoleOf(nameServer)
	rowOf := func(member *process.Server) string { return card("Brokers") + row(group.Name(member)) }

	// The broker counts a message a little before the client does, hence the margin.
	checkRates := func(since time.Time) {
		stored, delivered, r := b.readRates(url, since)
		for name, figure := range map[string]struct {
			shown   float64
			counted *tally
		}{"Stored": {stored, sent}, "Delivered": {delivered, handled}} {
			lowest, highest := figure.counted.rates(r)
			b.t.Logf("%s: %.0f a second, where the test counted %.0f to %.0f", name, figure.shown, lowest, highest)
			assert.Positive(b.t, highest, name)
			assert.GreaterOrEqual(b.t, figure.shown, 0.75*lowest, name)
			assert.LessOrEqual(b.t, figure.shown, 1.25*highest, name)
		}
	}

	b.step("all is well", func(t *testing.T) {
		require.Eventually(t, func() bool { return handled.between(began, time.Now()) >= 1000 }, patience, pause)
		checkRates(began)
		b.see(figure("Brokers answering"), "3 of 3")
		b.see(card("Health"), "Healthy")
	})

	b.step("the leader is killed", func(t *testing.T) {
		first = group.AwaitStable(group.All...)
		killed := time.Now()
		first.Kill()
		testkit.EventuallyInCluster(t, func(c *assert.CollectT) {
			require.True(c, testkit.Must(group.Admin.Group(t.Context(), testkit.BrokerName))(c).HeadInRoutes())
		})
		checkRates(killed)
		b.see(figure("Brokers answering"), "2 of 3")
		b.see(rowOf(first), first.Broker, "Down for")
		b.see(card("Brokers")+"//tr[td/span='Leader']", "Serving", "1 replica silent")
		assert.Zero(t, b.count(rowOf(first)+"[td/span='Leader']"))
		b.see(card("Health")+"//li[contains(., '"+first.Broker+"')]", "Broker broker-a ("+group.Name(first)+")", "It is down")
		assert.True(t, await[bool](b, card("Brokers")+"//table/..", `e => e.scrollWidth <= e.clientWidth`), "every column is in view")

		status := group.Command("status")
		assert.Regexp(t, `(?m)^broker-a +`+group.Name(first)+` .* `+first.Broker+` .* down, last seen `, strings.Join(status.Succeeds(t), "\n"))
		assert.Contains(t, status.ErrorOutput(t), "broker-a has 2 of 3 brokers answering")
		require.Eventually(t, func() bool { return sent.between(killed, time.Now()) >= 2000 }, patience, pause, "for it to catch up on")
	})

	b.step("it gets the lead back", func(t *testing.T) {
		group.Start(first)
		restarted := time.Now()
		group.AwaitStable(group.All...)
		testkit.EventuallyInCluster(t, func(c *assert.CollectT) { // refused while it is catching up
			require.NoError(c, group.Admin.AskLeader(t.Context(), testkit.BrokerName, &messages.TransferLeader{Name: group.Name(first)}))
		})
		b.open(url)
		b.see(rowOf(first), "Leader")
		checkRates(restarted)
		b.see(figure("Brokers answering"), "3 of 3")
		b.see(card("Health"), "Healthy")
	})

	b.step("all brokers stop", func(t *testing.T) {
		for _, member := range group.All {
			member.Kill()
		}
		b.see(figure("Brokers answering"), "0 of 3")
		b.see(page, "The brokers do not answer.")
		for _, name := range []string{"Stored", "Delivered", "Lag", "Delayed"} {
			b.see(figure(name), "Not known")
		}
		for _, member := range group.All {
			b.see(rowOf(member), "Down for")
		}
		b.see(card("Furthest behind"), "broker-a does not answer")
		for _, chart := range []string{"Messages a second", "Lag of all groups"} {
			end := await[float64](b, card(chart)+"//*[@class='curve']", `e => e.getBBox().x + e.getBBox().width`)
			assert.Less(t, end, 100.0, "the curve of %q stops before the present", chart)
		}
	})
	b.checkClean(strings.TrimSuffix(url, "/"))
}
