// Package meters counts what a broker has done since it started, for metrics and tools.
// Unlike the view, a meter has many writers: any actor may add to one.
package meters

import (
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
)

// Broker has the meters that belong to no topic or group.
type Broker struct {
	SendTime, SyncTime, ReplicationTime Latency
	Oversized                           Oversized
	// Repeats counts the messages that were sent again and not stored again. WindowReachMS is how far back those are known.
	Repeats, WindowReachMS atomic.Int64
	// Queued counts the messages that have entered queues. Unlike a topic's meter, it has those copied from another broker too.
	Queued atomic.Int64
}

func NewBroker() *Broker {
	return &Broker{SendTime: newLatency(), SyncTime: newLatency(), ReplicationTime: newLatency()}
}

// Traffic counts messages and their bytes.
type Traffic struct{ Messages, Bytes atomic.Int64 }

func (t *Traffic) Add(messages, bytes int) {
	t.Messages.Add(int64(messages))
	t.Bytes.Add(int64(bytes))
}

// The buckets of a Latency double, from 32 µs to 8 s.
const (
	shortestLatency = 32 * time.Microsecond
	latencyBuckets  = 19
)

// Latency is a histogram of waits. Adding to it takes no lock and allocates nothing.
type Latency struct{ histogram prometheus.Histogram }

func newLatency() Latency {
	bounds := prometheus.ExponentialBuckets(shortestLatency.Seconds(), 2, latencyBuckets)
	return Latency{prometheus.NewHistogram(prometheus.HistogramOpts{Name: "latency_seconds", Buckets: bounds})}
}

func (l Latency) Add(took time.Duration) { l.histogram.Observe(took.Seconds()) }

// Read returns the counts so far.
func (l Latency) Read() *messages.Meters_Latency {
	var metric dto.Metric
	_ = l.histogram.Write(&metric) // a histogram's Write never fails
	read := &messages.Meters_Latency{Count: metric.Histogram.GetSampleCount(), SumSeconds: metric.Histogram.GetSampleSum()}
	for _, bucket := range metric.Histogram.Bucket {
		read.Buckets = append(read.Buckets, &messages.Meters_Latency_Bucket{UpToSeconds: bucket.GetUpperBound(), Count: bucket.GetCumulativeCount()})
	}
	return read
}

// maxOversized is how many such messages a broker lists. Its log names them all.
const maxOversized = 10

// Oversized lists the first messages that pulls have passed over since the start, because
// they fit no client's frame. Any queue adds to it.
type Oversized struct {
	mu     sync.Mutex
	places []string
}

func (o *Oversized) Add(place string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.places) < maxOversized && !slices.Contains(o.places, place) {
		o.places = append(o.places, place)
	}
}

func (o *Oversized) List() []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.places)
}

// Group is what the queues note of one consumer group's pulls.
type Group struct {
	// Pulled has what the group has pulled, by topic.
	Pulled Map[string, Traffic]
	// Pullers has each queue's last puller.
	Pullers Map[messages.QueueID, Puller]
}

// Map is a map that any goroutine may read.
type Map[K comparable, V any] struct{ entries sync.Map }

// Get returns nil for a key that is absent.
func (m *Map[K, V]) Get(key K) *V {
	found, _ := m.entries.Load(key)
	value, _ := found.(*V)
	return value
}

// All yields the entries in no order.
func (m *Map[K, V]) All() iter.Seq2[K, *V] {
	return func(yield func(K, *V) bool) {
		m.entries.Range(func(key, value any) bool { return yield(key.(K), value.(*V)) })
	}
}

// Forget drops the entries whose keys are gone.
func (m *Map[K, V]) Forget(gone func(K) bool) {
	for key := range m.All() {
		if gone(key) {
			m.entries.Delete(key)
		}
	}
}

// AddPulled counts messages that the group has pulled from a topic.
func (g *Group) AddPulled(topic string, messages, bytes int) {
	traffic, found := g.Pulled.entries.Load(topic)
	if !found {
		traffic, _ = g.Pulled.entries.LoadOrStore(topic, new(Traffic))
	}
	traffic.(*Traffic).Add(messages, bytes)
}

// Puller is the session that last pulled a queue for a group.
type Puller struct {
	Session actorkit.Session
	// Until is when its pull ends, at the latest.
	Until time.Time
}

// NotePull records who pulls a queue. Pulls that follow each other closely count as one.
func (g *Group) NotePull(id messages.QueueID, session actorkit.Session, until time.Time) {
	last := g.Pullers.Get(id)
	if last == nil || last.Session != session || until.Sub(last.Until) > time.Second {
		g.Pullers.entries.Store(id, &Puller{session, until})
	}
}
