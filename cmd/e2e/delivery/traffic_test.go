//go:build delivery && failover

package delivery

import (
	"errors"
	"flag"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/process"
)

var sendPause = flag.Duration("send-pause", 20*time.Millisecond, "the time between two sends of one producer")

// traffic is producers and consumers of every library that run all through a scenario, and what they have noticed.
type traffic struct {
	*scenario
	libraries []library
	senders   []*sender
	readers   []*reader
	stopped   atomic.Bool
	sending   sync.WaitGroup
}

// pauses notes the longest time between two events. It is safe for concurrent use.
type pauses struct {
	mu      sync.Mutex
	last    time.Time
	longest time.Duration
	events  int
}

func (p *pauses) note() {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if p.events > 0 {
		p.longest = max(p.longest, now.Sub(p.last))
	}
	p.last, p.events = now, p.events+1
}

func (p *pauses) read() (events int, longest time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.events, p.longest
}

func (p *pauses) forget() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.longest = 0
}

type sender struct {
	library string
	pauses
	// These may be read once the sending has stopped.
	acknowledged []string
	failures     []error
}

// reader is a consumer in a group of its own. It notes the pauses of each queue.
type reader struct {
	library string
	queues  [queues]pauses
}

// startTraffic starts so many producers and consumers of each library, one after the other.
func (s *scenario) startTraffic(copies int) *traffic {
	s.Helper()
	t := &traffic{scenario: s, libraries: append(slices.Clone(libraries), sdkLibrary{})}
	for _, library := range t.libraries {
		for range copies {
			t.startReader(library)
		}
	}
	s.Cleanup(t.stopSending)
	for _, library := range t.libraries {
		for range copies {
			t.startSender(library)
		}
	}
	t.awaitProgress()
	for _, p := range t.allPauses() {
		p.forget()
	}
	return t
}

func (t *traffic) startReader(library library) {
	r, wants := &reader{library: library.name()}, Subscription{Group: unique(library.name()), Topic: orders, Tags: []string{"plain"}}
	c, err := library.startConsumer(t.nameServer, wants, func(delivery Delivery) {
		t.Delivered(delivery)
		r.queues[delivery.Position.Queue].note()
	})
	t.ok(err)
	t.Cleanup(func() { assert.NoError(t, c.stop()) })
	t.Subscribed(wants)
	t.readers, t.groups = append(t.readers, r), append(t.groups, wants.Group)
}

func (t *traffic) startSender(library library) {
	p, err := library.startProducer(t.nameServer)
	t.ok(err)
	t.producers = append(t.producers, p)
	// The first send connects, so that a load balancer deals the producers out in turn.
	t.eventually(func(c *assert.CollectT) {
		_, err := t.try(p, message{})
		assert.NoError(c, err)
	})
	from := &sender{library: library.name()}
	t.senders = append(t.senders, from)
	t.sending.Go(func() {
		for count := 0; !t.stopped.Load(); count++ {
			m := message{}
			if count%7 == 0 {
				m.tag = "unwanted"
			}
			if sent, err := t.try(p, m); err != nil {
				from.failures = append(from.failures, err)
			} else {
				from.note()
				from.acknowledged = append(from.acknowledged, sent.ID)
			}
			time.Sleep(*sendPause)
		}
	})
}

func (t *traffic) allPauses() (all []*pauses) {
	for _, from := range t.senders {
		all = append(all, &from.pauses)
	}
	for _, r := range t.readers {
		for i := range r.queues {
			all = append(all, &r.queues[i])
		}
	}
	return all
}

// awaitProgress waits until every producer has sent more, and every consumer has had more from each queue.
func (t *traffic) awaitProgress() {
	t.Helper()
	const more = 20
	all := t.allPauses()
	before := make([]int, len(all))
	for i, p := range all {
		before[i], _ = p.read()
	}
	t.eventually(func(c *assert.CollectT) {
		for i, p := range all {
			events, _ := p.read()
			require.GreaterOrEqual(c, events, before[i]+more, "client or queue %d of %d", i, len(all))
		}
	})
}

func (t *traffic) stopSending() {
	t.stopped.Store(true)
	t.sending.Wait()
}

// finish audits the run, and logs the worst that each library's clients have noticed.
// Whatever has happened, no send of the SDK may have failed or be stored twice on the head.
func (t *traffic) finish(head *process.Server) {
	t.Helper()
	t.stopSending()
	for _, from := range t.senders {
		if len(from.failures) > 0 {
			t.Logf("the first send of %s to fail: %.300s", from.library, from.failures[0])
		}
	}
	for _, library := range t.libraries {
		var failed int
		var sendGap, readGap time.Duration
		for _, from := range t.senders {
			if _, longest := from.read(); from.library == library.name() {
				failed, sendGap = max(failed, len(from.failures)), max(sendGap, longest)
			}
		}
		for _, r := range t.readers {
			for i := range r.queues {
				if _, longest := r.queues[i].read(); r.library == library.name() {
					readGap = max(readGap, longest)
				}
			}
		}
		t.Logf("%-5s sends paused %4.1f s, %3d failed; a queue's deliveries paused %4.1f s", library.name(), sendGap.Seconds(), failed, readGap.Seconds())
	}
	t.scenario.finish()
	t.requireOnce(head, func(from *sender) bool { return from.library == sdkLibrary{}.name() })
}

// finishUnnoticed is finish for a planned change, in which that holds for every library.
func (t *traffic) finishUnnoticed(head *process.Server) {
	t.Helper()
	t.finish(head)
	t.requireOnce(head, func(*sender) bool { return true })
}

// requireOnce requires that no send of some senders has failed, and that the head has each once.
func (t *traffic) requireOnce(head *process.Server, counts func(*sender) bool) {
	t.Helper()
	copies := map[string]int{}
	for _, id := range t.stored(head) {
		copies[id]++
	}
	for _, from := range t.senders {
		if counts(from) {
			assert.NoError(t, errors.Join(from.failures[:min(len(from.failures), 3)]...), "%d sends of %s have failed", len(from.failures), from.library)
			assert.Empty(t, slices.DeleteFunc(slices.Clone(from.acknowledged), func(id string) bool { return copies[id] == 1 }), "sends of %s are not stored once", from.library)
		}
	}
}
