package view

import (
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage"
)

// Meter counts messages since the broker started. Any actor may add to it.
type Meter struct {
	Messages, Bytes atomic.Int64
}

// Add counts messages that have bytes in all.
func (m *Meter) Add(messages, bytes int) {
	m.Messages.Add(int64(messages))
	m.Bytes.Add(int64(bytes))
}

// Delivered is the meter of what a group has pulled from a topic.
func (g *GroupLive) Delivered(topic string) *Meter {
	if meter := g.Pulled.Get(topic); meter != nil {
		return meter
	}
	meter, _ := g.Pulled.entries.LoadOrStore(topic, new(Meter))
	return meter.(*Meter)
}

// The buckets of a Latency double, from 32 µs to 8 s.
const (
	shortestLatency = 32 * time.Microsecond
	latencyBuckets  = 19
)

// Latency is a histogram. Any actor may add to it.
type Latency struct {
	counts [latencyBuckets + 1]atomic.Uint64
	sum    atomic.Int64
}

// Add counts one wait.
func (l *Latency) Add(took time.Duration) {
	l.counts[min(bits.Len64(uint64(max(took-1, 0)/shortestLatency)), latencyBuckets)].Add(1)
	l.sum.Add(int64(took))
}

// Read returns the counts so far.
func (l *Latency) Read() *messages.Meters_Latency {
	read := &messages.Meters_Latency{SumSeconds: time.Duration(l.sum.Load()).Seconds()}
	for i := range l.counts {
		if read.Count += l.counts[i].Load(); i < latencyBuckets {
			read.Buckets = append(read.Buckets, &messages.Meters_Latency_Bucket{UpToSeconds: (shortestLatency << i).Seconds(), Count: read.Count})
		}
	}
	return read
}

// Puller is the session that last pulled a queue for a group.
type Puller struct {
	Session Session
	// Until is when its pull ends, at the latest.
	Until time.Time
}

// NotePull is called by the queue. Pulls that follow each other closely count as one.
func (g *GroupLive) NotePull(id storage.QueueID, session Session, until time.Time) {
	if last := g.Pullers.Get(id); last == nil || last.Session != session || until.Sub(last.Until) > time.Second {
		g.Pullers.Put(id, &Puller{session, until})
	}
}
