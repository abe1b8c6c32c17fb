package e2e

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cmd/internal/lean"
	"github.com/troupemq/troupe/cmd/internal/process"
)

const (
	trafficQueues = 2
	// sendPace leaves the cores to the brokers.
	sendPace = 10 * time.Millisecond
)

// place is where a message is.
type place struct {
	broker string
	queue  int
	offset int64
}

// book has the message that producers and consumers were told is at each place.
type book struct {
	mu     sync.Mutex
	bodies map[place]string
	clash  error
}

func (b *book) note(at place, body string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if earlier, taken := b.bodies[at]; taken && earlier != body {
		b.clash = fmt.Errorf("%v has named both %s and %s", at, earlier, body)
	}
	b.bodies[at] = body
}

// audit finds the first fault in what one replica of a broker holds, and holds later replicas to it too.
func (b *book) audit(broker string, records []lean.Record, owed map[place]string) error {
	held := map[place]bool{}
	for _, record := range records {
		at := place{broker, record.Queue.ID, record.Offset}
		b.note(at, string(record.Body))
		held[at] = true
	}
	for at, body := range owed {
		if at.broker == broker && !held[at] {
			return fmt.Errorf("%s at %v %w", body, at, errMissing)
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.clash
}

func TestBookFindsALostMessageAndAnOffsetWithTwo(t *testing.T) {
	parallel(t)
	at := place{brokerName, 0, 7}
	b, owed := &book{bodies: map[place]string{at: "paid"}}, map[place]string{at: "paid"}
	assert.NoError(t, b.audit(brokerName, []lean.Record{{Offset: 7, Body: []byte("paid")}}, owed))
	assert.ErrorIs(t, b.audit(brokerName, []lean.Record{{Offset: 8, Body: []byte("paid")}}, owed), errMissing)
	assert.ErrorContains(t, b.audit(brokerName, []lean.Record{{Offset: 7, Body: []byte("other")}}, owed), "both paid and other")
}

// traffic is an SDK client that sends to a topic and consumes it, until it is paused.
type traffic struct {
	t     *testing.T
	mq    *client.Client
	topic string
	book  book
	sends atomic.Int64
	// pause returns once no send is under way, and leave once the consumer has left its group.
	pause, leave func()

	mu           sync.Mutex
	acknowledged map[place]string
	consumed     map[string]bool
	failures     []error
}

// startTraffic creates the topic on each of the masters or leaders.
func startTraffic(t *testing.T, nameServers string, heads ...*process.Server) *traffic {
	t.Helper()
	tr := &traffic{t: t, topic: unique("topic"), book: book{bodies: map[place]string{}}, acknowledged: map[place]string{}, consumed: map[string]bool{},
		mq: dialSDK(t, nameServers, client.WithSendTimeout(settlePatience), client.WithLogger(slog.New(slog.DiscardHandler)))}
	for _, head := range heads {
		// A SYNC_MASTER or a leader may be between replicas or terms.
		broker := dial(t, head.Broker)
		awaitSettled(t, func(t *assert.CollectT) { assert.NoError(t, broker.CreateTopic(tr.topic, trafficQueues)) })
	}
	awaitSettled(t, func(c *assert.CollectT) {
		assert.Len(c, must(tr.mq.Queues(t.Context(), tr.topic))(c), trafficQueues*len(heads))
	})
	var consuming sync.WaitGroup
	member, leave := context.WithCancel(t.Context())
	consuming.Go(func() {
		assert.NoError(t, tr.mq.Consume(member, unique("group"), tr.topic, tr.receive, client.FromFirst()))
	})
	tr.leave = func() { leave(); consuming.Wait() }
	t.Cleanup(tr.leave)
	tr.resume()
	tr.flows()
	return tr
}

func (tr *traffic) resume() {
	const senders = 4
	sending, stop := context.WithCancel(tr.t.Context())
	var running sync.WaitGroup
	for range senders {
		running.Go(func() {
			for ; sending.Err() == nil; time.Sleep(sendPace) {
				_ = tr.send() // it is among the failures
			}
		})
	}
	tr.pause = func() { stop(); running.Wait() }
	tr.t.Cleanup(tr.pause)
}

func (tr *traffic) send() error {
	body := bodyOf(int(tr.sends.Add(1)))
	receipt, err := tr.mq.Send(tr.t.Context(), client.Message{Topic: tr.topic, Body: []byte(body)})
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if err != nil {
		tr.failures = append(tr.failures, err)
		return err
	}
	at := place{receipt.Queue.Broker, receipt.Queue.ID, receipt.Offset}
	tr.book.note(at, body)
	tr.acknowledged[at] = body
	return nil
}

func (tr *traffic) receive(_ context.Context, d *client.Delivery) error {
	tr.book.note(place{d.Queue.Broker, d.Queue.ID, d.Offset}, string(d.Body))
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.consumed[string(d.Body)] = true
	return nil
}

func (tr *traffic) owed() map[place]string {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return maps.Clone(tr.acknowledged)
}

// flows waits for some more acknowledgements.
func (tr *traffic) flows() {
	tr.t.Helper()
	enough := len(tr.owed()) + 40
	awaitSettled(tr.t, func(t *assert.CollectT) {
		assert.GreaterOrEqual(t, len(tr.owed()), enough, "sends are not acknowledged")
	})
}

// goesOnAfter logs how long the next send takes. The bound is the client's timeout.
func (tr *traffic) goesOnAfter(fault string) {
	tr.t.Helper()
	began := time.Now()
	require.NoError(tr.t, tr.send())
	tr.t.Logf("the next send was acknowledged %v after %s", time.Since(began).Round(time.Millisecond), fault)
	tr.flows()
}

// finish stops the sends, of which none may have failed, and checks that the consumer got
// each, and that every replica has each at its offset.
func (tr *traffic) finish(replicas ...*process.Server) {
	tr.t.Helper()
	tr.flows()
	tr.pause()
	require.NoError(tr.t, errors.Join(tr.failures...))
	tr.heldBy(brokerName, replicas...)
	tr.awaitConsumed()
	tr.leave()
}

func (tr *traffic) awaitConsumed() {
	tr.t.Helper()
	awaitSettled(tr.t, func(t *assert.CollectT) {
		tr.mu.Lock()
		defer tr.mu.Unlock()
		for at, body := range tr.acknowledged {
			require.True(t, tr.consumed[body], "%s at %v was not consumed", body, at)
		}
	})
	require.NoError(tr.t, tr.book.audit("", nil, nil))
}

// heldBy gives each replica time to catch up with what is acknowledged now.
func (tr *traffic) heldBy(broker string, replicas ...*process.Server) {
	tr.t.Helper()
	owed := tr.owed()
	for _, replica := range replicas {
		var fault error
		conn := dial(tr.t, replica.Broker)
		awaitSettled(tr.t, func(t *assert.CollectT) {
			fault = tr.book.audit(broker, tr.readAll(t, conn), owed)
			assert.NotErrorIs(t, fault, errMissing, replica.Broker)
		})
		require.NoError(tr.t, fault, replica.Broker)
	}
}

func (tr *traffic) readAll(t require.TestingT, replica *lean.Conn) (records []lean.Record) {
	for _, queue := range lean.Queues(tr.topic, trafficQueues) {
		records = append(records, must(replica.ReadAll(queue))(t)...)
	}
	return records
}
