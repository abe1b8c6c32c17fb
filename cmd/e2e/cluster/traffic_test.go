package cluster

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
	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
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

// offsetHistory has the message that producers and consumers were told is at each place.
type offsetHistory struct {
	mu     sync.Mutex
	bodies map[place]string
	clash  error
}

func (b *offsetHistory) note(at place, body string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if earlier, taken := b.bodies[at]; taken && earlier != body {
		b.clash = fmt.Errorf("%v has named both %s and %s", at, earlier, body)
	}
	b.bodies[at] = body
}

// audit finds the first fault in what one replica of a broker holds, and holds later replicas to it too.
func (b *offsetHistory) audit(broker string, records []rmqclient.Record, acknowledged map[place]string) error {
	held := map[place]bool{}
	for _, record := range records {
		at := place{broker, record.Queue.ID, record.Offset}
		b.note(at, string(record.Body))
		held[at] = true
	}
	for at, body := range acknowledged {
		if at.broker == broker && !held[at] {
			return fmt.Errorf("%s at %v %w", body, at, ErrMissing)
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.clash
}

func TestBookFindsALostMessageAndAnOffsetWithTwo(t *testing.T) {
	Parallel(t)
	at := place{BrokerName, 0, 7}
	b, acknowledged := &offsetHistory{bodies: map[place]string{at: "paid"}}, map[place]string{at: "paid"}
	assert.NoError(t, b.audit(BrokerName, []rmqclient.Record{{Offset: 7, Body: []byte("paid")}}, acknowledged))
	assert.ErrorIs(t, b.audit(BrokerName, []rmqclient.Record{{Offset: 8, Body: []byte("paid")}}, acknowledged), ErrMissing)
	assert.ErrorContains(t, b.audit(BrokerName, []rmqclient.Record{{Offset: 7, Body: []byte("other")}}, acknowledged), "both paid and other")
}

// traffic is an SDK client that sends to a topic and consumes it, until it is paused.
type traffic struct {
	t       *testing.T
	mq      *client.Client
	topic   string
	history offsetHistory
	sends   atomic.Int64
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
	tr := &traffic{t: t, topic: Unique("topic"), history: offsetHistory{bodies: map[place]string{}}, acknowledged: map[place]string{}, consumed: map[string]bool{},
		mq: DialSDK(t, nameServers, client.WithSendTimeout(ClusterTimeout), client.WithLogger(slog.New(slog.DiscardHandler)))}
	for _, head := range heads {
		// A SYNC_MASTER or a leader may be between replicas or terms.
		broker := Dial(t, head.Broker)
		EventuallyInCluster(t, func(t *assert.CollectT) { assert.NoError(t, broker.CreateTopic(tr.topic, trafficQueues)) })
	}
	EventuallyInCluster(t, func(c *assert.CollectT) {
		assert.Len(c, Must(tr.mq.Queues(t.Context(), tr.topic))(c), trafficQueues*len(heads))
	})
	var consuming sync.WaitGroup
	member, leave := context.WithCancel(t.Context())
	consuming.Go(func() {
		assert.NoError(t, tr.mq.Consume(member, Unique("group"), tr.topic, tr.receive, client.FromFirst()))
	})
	tr.leave = func() { leave(); consuming.Wait() }
	t.Cleanup(tr.leave)
	tr.resume()
	tr.awaitProgress()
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
	body := BodyOf(int(tr.sends.Add(1)))
	receipt, err := tr.mq.Send(tr.t.Context(), client.Message{Topic: tr.topic, Body: []byte(body)})
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if err != nil {
		tr.failures = append(tr.failures, err)
		return err
	}
	at := place{receipt.Queue.Broker, receipt.Queue.ID, receipt.Offset}
	tr.history.note(at, body)
	tr.acknowledged[at] = body
	return nil
}

func (tr *traffic) receive(_ context.Context, d *client.Delivery) error {
	tr.history.note(place{d.Queue.Broker, d.Queue.ID, d.Offset}, string(d.Body))
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.consumed[string(d.Body)] = true
	return nil
}

func (tr *traffic) acknowledgedPlaces() map[place]string {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return maps.Clone(tr.acknowledged)
}

// awaitProgress waits for some more acknowledgements.
func (tr *traffic) awaitProgress() {
	tr.t.Helper()
	enough := len(tr.acknowledgedPlaces()) + 40
	EventuallyInCluster(tr.t, func(t *assert.CollectT) {
		assert.GreaterOrEqual(t, len(tr.acknowledgedPlaces()), enough, "sends are not acknowledged")
	})
}

// awaitSendAfter logs how long the next send takes. The bound is the client's timeout.
func (tr *traffic) awaitSendAfter(fault string) {
	tr.t.Helper()
	began := time.Now()
	require.NoError(tr.t, tr.send())
	tr.t.Logf("the next send was acknowledged %v after %s", time.Since(began).Round(time.Millisecond), fault)
	tr.awaitProgress()
}

// finish stops the sends, of which none may have failed, and checks that the consumer got
// each, and that every replica has each at its offset.
func (tr *traffic) finish(replicas ...*process.Server) {
	tr.t.Helper()
	tr.awaitProgress()
	tr.pause()
	require.NoError(tr.t, errors.Join(tr.failures...))
	tr.assertStoredOn(BrokerName, replicas...)
	tr.awaitConsumed()
	tr.leave()
}

func (tr *traffic) awaitConsumed() {
	tr.t.Helper()
	EventuallyInCluster(tr.t, func(t *assert.CollectT) {
		tr.mu.Lock()
		defer tr.mu.Unlock()
		for at, body := range tr.acknowledged {
			require.True(t, tr.consumed[body], "%s at %v was not consumed", body, at)
		}
	})
	require.NoError(tr.t, tr.history.audit("", nil, nil))
}

// assertStoredOn gives each replica time to catch up with what is acknowledged now.
func (tr *traffic) assertStoredOn(broker string, replicas ...*process.Server) {
	tr.t.Helper()
	acknowledged := tr.acknowledgedPlaces()
	for _, replica := range replicas {
		var fault error
		conn := Dial(tr.t, replica.Broker)
		EventuallyInCluster(tr.t, func(t *assert.CollectT) {
			fault = tr.history.audit(broker, tr.readAll(t, conn), acknowledged)
			assert.NotErrorIs(t, fault, ErrMissing, replica.Broker)
		})
		require.NoError(tr.t, fault, replica.Broker)
	}
}

func (tr *traffic) readAll(t require.TestingT, replica *rmqclient.Conn) (records []rmqclient.Record) {
	for _, queue := range rmqclient.Queues(tr.topic, trafficQueues) {
		records = append(records, Must(replica.ReadAll(queue))(t)...)
	}
	return records
}
