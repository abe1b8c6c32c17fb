package produce

import (
	"context"
	"slices"
	"sync"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/buffer"
)

// A run is one Send for several messages of a busy topic, which callers have sent one by one. They
// share a buffer, a queue and a result, so the producer's work is for each run and not for each message,
// and they lie side by side in the broker's log. The broker still takes or refuses each by itself.
const (
	// A topic is busy from this many messages under way. Fewer go round its queues one by one.
	busyMessages = 256
	// Four runs fill a request.
	maxRunBytes = 60 << 10
	// A run takes messages for this long at most, since they all get the first one's time limit.
	maxRunMS = 10
	// runsForEachQueue keeps the queues even: a run is at most this part of a queue's share of the messages under way.
	runsForEachQueue = 4
)

// lanes has each topic's open run. Its lock also guards the records and the count of a run until that is sealed.
type lanes struct {
	mu      sync.Mutex
	byTopic map[string]*lane
}

type lane struct {
	// queues is 0 until the topic has a route.
	queues, unfinished int
	open               *Send
}

// of needs the lock.
func (l *lanes) of(topic string) *lane {
	if l.byTopic[topic] == nil {
		if l.byTopic == nil {
			l.byTopic = map[string]*lane{}
		}
		l.byTopic[topic] = new(lane)
	}
	return l.byTopic[topic]
}

func (l *lanes) setQueues(topic string, queues int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.of(topic).queues = queues
}

// begin counts a new send in. It ends the open run, so that no later message gets ahead of it, and may open the next.
func (l *lanes) begin(s *Send) {
	l.mu.Lock()
	defer l.mu.Unlock()
	lane := l.of(s.Topic)
	lane.open = nil
	lane.unfinished += s.Count
	if !s.separate || lane.queues == 0 || lane.unfinished < busyMessages {
		return
	}
	s.maxCount = min(lane.unfinished/(runsForEachQueue*lane.queues), maxRunBytes/len(s.Records.Bytes))
	if s.maxCount > 1 {
		lane.open, s.lanes = s, l
	}
}

// end counts a finished send out.
func (l *lanes) end(s *Send) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.of(s.Topic).unfinished -= s.Count
}

// seal lets no more messages join a send. Only then may the producer read its records and its count.
func (s *Send) seal() {
	if s.lanes == nil {
		return
	}
	s.lanes.mu.Lock()
	defer s.lanes.mu.Unlock()
	if lane := s.lanes.of(s.Topic); lane.open == s {
		lane.open = nil
	}
}

// size is the bytes of a send's records so far.
func (s *Send) size() int {
	if s.lanes != nil {
		s.lanes.mu.Lock()
		defer s.lanes.mu.Unlock()
	}
	return len(s.Records.Bytes)
}

// Single is a message that is sent by itself.
type Single struct {
	messages.Fields
	OrderKey string
	// OneWay is as in a Send.
	OneWay bool
}

// SubmitSingle is Submit for one message, which joins its topic's open run if it can.
// It returns the send that has the message, and its index there. The error is set if the message has not started.
func (p *Producer) SubmitSingle(ctx context.Context, m *Single) (s *Send, index int, err error) {
	if s, index := p.join(ctx, m); s != nil {
		return s, index, nil
	}
	s = &Send{Topic: m.Topic, OrderKey: m.OrderKey, OneWay: m.OneWay, Count: 1, Records: buffer.Get(m.Size()),
		separate: m.OrderKey == "", bornMS: m.BornTimeMS}
	s.Records.Bytes = messages.AppendRecord(s.Records.Bytes, &m.Fields)
	return s, 0, p.Submit(ctx, s, nil)
}

// join returns nil if there is no run that the message can join at once.
func (p *Producer) join(ctx context.Context, m *Single) (s *Send, index int) {
	if m.OrderKey != "" || ctx.Err() != nil || p.Cluster.Calls.Closing.Err() != nil {
		return nil, 0
	}
	size, ends := m.Size(), ctx.Done()
	p.lanes.mu.Lock()
	defer p.lanes.mu.Unlock()
	lane := p.lanes.byTopic[m.Topic]
	if lane == nil || lane.open == nil {
		return nil, 0
	}
	s = lane.open
	sameEnd := s.OneWay == m.OneWay && (m.OneWay || s.ctx.Done() == ends)
	age := m.BornTimeMS - s.bornMS
	fits := s.Count < s.maxCount && len(s.Records.Bytes)+size <= maxRunBytes
	if !sameEnd || !fits || max(age, -age) > maxRunMS || !p.room.TryAcquire(int64(size)) {
		return nil, 0
	}
	if s.Records.Room() < size {
		s.Records.Resize(min(len(s.Records.Bytes)+(s.maxCount-s.Count)*size, maxRunBytes))
	}
	s.Records.Bytes = messages.AppendRecord(s.Records.Bytes, &m.Fields)
	s.Count++
	lane.unfinished++
	return s, s.Count - 1
}

// split gives each message of a run a send of its own, since the broker has not taken them all. It returns
// those, or s itself if that is no run. The run has its result when they all have theirs.
func (s *Send) split() []*Send {
	if !s.separate || s.Count == 1 {
		return []*Send{s}
	}
	if s.finished { // its records are released, and its parts only keep the broker's answer in step
		return slices.Repeat([]*Send{{Topic: s.Topic, Count: 1, finished: true}}, s.Count)
	}
	for rest := s.Records.Bytes; len(rest) > 0; {
		var record messages.Record
		record, rest, _ = messages.CutRecord(rest)
		s.parts = append(s.parts, &Send{Topic: s.Topic, Records: buffer.Buffer{Bytes: record}, Count: 1, OneWay: s.OneWay, Queue: s.Queue,
			ctx: s.ctx, since: s.since, deadline: s.deadline, createsTopic: s.createsTopic, uncertain: s.uncertain,
			refusedBy: slices.Clone(s.refusedBy), pinned: s.pinned, failure: s.failure, run: s})
	}
	s.unfinishedParts, s.finished = s.Count, true
	return s.parts
}

// Outcome returns the send that has the result of a message, and its index there. Call it once Done is closed.
func (s *Send) Outcome(index int) (*Send, int) {
	if s.parts != nil {
		return s.parts[index], 0
	}
	return s, index
}
