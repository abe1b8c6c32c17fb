//go:build delivery

package delivery

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/audit"
)

// round is the number of sends in which each library's producer reaches each queue once.
const round = 3 * queues

// message says what to send. The zero value is a small order.
type message struct {
	topic, tag string
	// idSuffix may be failsOnce.
	idSuffix string
	padding  string
}

// restartProducers replaces the producers with new ones, which have the present routes at once.
func (s *scenario) restartProducers() {
	s.Helper()
	s.stopProducers()
	for _, library := range libraries {
		p, err := library.startProducer(s.nameServer)
		s.ok(err)
		s.producers = append(s.producers, p)
	}
}

func (s *scenario) stopProducers() {
	for _, p := range s.producers {
		assert.NoError(s, p.stop())
	}
	s.producers = nil
}

// try sends one message under a new id, and tells the auditor. The clients retry
// by themselves, so after any error the message may be stored.
func (s *scenario) try(p producer, m message) (Send, error) {
	send := Send{ID: unique("message") + m.idSuffix, Topic: cmp.Or(m.topic, orders), Tag: cmp.Or(m.tag, "plain")}
	var err error
	send.Position, err = p.send(send.Topic, send.Tag, send.ID+" "+m.padding)
	if err != nil {
		send.Outcome = audit.Uncertain
	}
	s.Sent(send)
	return send, err
}

// send has the producers take turns until so many messages are acknowledged, and returns those.
func (s *scenario) send(count int, m message) (acknowledged []Send) {
	s.Helper()
	deadline := time.Now().Add(patience)
	for len(acknowledged) < count {
		sent, err := s.try(s.producers[len(acknowledged)%len(s.producers)], m)
		if err == nil {
			acknowledged = append(acknowledged, sent)
			continue
		}
		require.True(s, time.Now().Before(deadline), "sends keep failing: %v", err)
		time.Sleep(5 * pollEvery)
	}
	return acknowledged
}

// underLoad runs fault while every producer sends, from the time that each has had a round acknowledged.
func (s *scenario) underLoad(fault func()) {
	s.Helper()
	var done atomic.Bool
	var sending sync.WaitGroup
	defer sending.Wait()
	defer done.Store(true)
	acknowledged := make([]atomic.Int64, len(s.producers))
	for i, p := range s.producers {
		sending.Go(func() {
			for !done.Load() {
				if _, err := s.try(p, message{}); err == nil {
					acknowledged[i].Add(1)
				}
				time.Sleep(2 * time.Millisecond)
			}
		})
	}
	s.eventually(func(t *assert.CollectT) {
		for i := range acknowledged {
			assert.GreaterOrEqual(t, acknowledged[i].Load(), int64(round))
		}
	})
	fault()
}

func idsOf(sends []Send) (ids []string) {
	for _, send := range sends {
		ids = append(ids, send.ID)
	}
	return ids
}
