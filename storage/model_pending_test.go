package storage

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/ledger"
)

// pendingMessage is a timer, or with no due time a half message, as its producer knows it.
type pendingMessage struct {
	id            messages.QueueID
	body          string
	handle, dueMS int64
	// endedAt is the log offset of the record that ended it, or 0.
	endedAt int64
}

func (p *pendingMessage) String() string { return fmt.Sprint(p.handle, p.dueMS, p.id, p.body) }

// pending lists the timers in the order they are due, or else the half messages.
func (m *model) pending(timers bool) []*pendingMessage {
	found := slices.DeleteFunc(slices.Clone(m.stored), func(p *pendingMessage) bool { return p.endedAt > 0 || timers != (p.dueMS > 0) })
	slices.SortStableFunc(found, func(a, b *pendingMessage) int { return cmp.Compare(a.dueMS, b.dueMS) })
	return found
}

func (m *model) addPending(e *ledger.Entry, id messages.QueueID, delayed bool) {
	p, topic := &pendingMessage{id: id, body: m.body()}, m.ledger.Generation(id.Generation)
	record := messages.AppendRecord(nil, &messages.Fields{Topic: topic.Config.Name, Body: []byte(p.body)})
	if delayed { // some are due before others that are over, as after the clock has gone back
		p.dueMS = max(1, m.nowMS-100+m.rng.Int64N(400))
		p.handle = e.AddTimer(topic, id.Queue, record, nil, p.dueMS)
	} else {
		p.handle = e.AddHalf(topic, id.Queue, record, nil)
	}
	m.stored = append(m.stored, p)
}

// release notes that add puts a pending message in its queue.
func (m *model) release(e *ledger.Entry, p *pendingMessage, add func(*ledger.Topic)) {
	topic := m.ledger.Generation(p.id.Generation)
	offset := topic.End(p.id.Queue)
	p.endedAt = e.End()
	add(topic)
	m.sent = append(m.sent, sent{p.id, offset, p.endedAt, e.End(), p.body})
}

func (m *model) deliverDue() error {
	next, err := m.store.Timers.Next(1+m.rng.IntN(3), m.nowMS)
	if err != nil {
		return err
	}
	horizon, want := m.store.Log.End(), m.pending(true)
	err = m.write(func(e *ledger.Entry) {
		for i, timer := range next {
			if timer.DueMS <= m.nowMS {
				m.release(e, want[i], func(topic *ledger.Topic) { e.Deliver(topic, m.readPending(timer), horizon) })
			}
		}
	})
	m.followMarks()
	return err
}

// deleteTopic takes a topic's half messages with it. One that has timers is left, since it is the writer that drops those.
func (m *model) deleteTopic(generation uint32) error {
	if slices.ContainsFunc(m.pending(true), func(p *pendingMessage) bool { return p.id.Generation == generation }) {
		return nil
	}
	for _, p := range m.pending(false) {
		if p.id.Generation == generation {
			p.endedAt = m.store.Log.End()
		}
	}
	return m.change(&messages.Change{DeletedTopics: []uint32{generation}})
}

func (m *model) half(handle int64) *local.PendingMessage {
	return m.readPending(ledger.Timer{Handle: handle, LogOffset: m.ledger.Transaction(handle).GetLogOffset()})
}

func (m *model) decide() error {
	halves := m.pending(false)
	if len(halves) == 0 {
		return nil
	}
	p := halves[m.rng.IntN(len(halves))]
	return m.write(func(e *ledger.Entry) {
		if m.rng.IntN(3) > 0 {
			m.release(e, p, func(topic *ledger.Topic) { e.Commit(topic, p.handle, m.half(p.handle).Record) })
			return
		}
		p.endedAt = e.End()
		m.ok(e.AddChange(&messages.Change{EndedTransactions: []int64{p.handle}}))
	})
}

// carry stores again, each in its own entry, what is pending before start.
func (m *model) carry(start int64) error {
	for end := int64(-1); end < start; m.store.Timers.Carried(end) {
		var timers []ledger.Timer
		var err error
		timers, end, err = m.store.Timers.Oldest(start)
		if err != nil {
			return err
		}
		for _, timer := range timers {
			m.store.Timers.Carried(timer.LogOffset)
			if err := m.carryOne(m.readPending(timer)); err != nil {
				return err
			}
		}
	}
	for _, transaction := range m.ledger.Transactions(0) {
		if transaction.LogOffset >= start {
			continue
		}
		if err := m.carryOne(m.half(transaction.Handle)); err != nil {
			return err
		}
	}
	return nil
}

func (m *model) carryOne(pending *local.PendingMessage) error {
	m.carried++
	return m.write(func(e *ledger.Entry) { e.Carry(m.ledger.Generation(pending.Generation), pending) })
}

// auditPending requires that exactly those are pending which the log up to end has made and not ended.
func (m *model) auditPending(end int64) error {
	m.stored = slices.DeleteFunc(m.stored, func(p *pendingMessage) bool { return p.handle >= end })
	for _, p := range m.stored {
		if p.endedAt >= end {
			p.endedAt = 0
		}
	}
	timers, err := m.store.Timers.Next(math.MaxInt, math.MaxInt64)
	if err != nil {
		return err
	}
	if _, count := m.ledger.Timers(); count != int64(len(timers)) {
		return fmt.Errorf("%d timers are counted, and %d are listed", count, len(timers))
	}
	for _, transaction := range m.ledger.Transactions(0) {
		timers = append(timers, ledger.Timer{Handle: transaction.Handle, LogOffset: transaction.LogOffset})
	}
	var have []*pendingMessage
	for _, timer := range timers {
		pending := m.readPending(timer)
		record := messages.Record(pending.Record)
		have = append(have, &pendingMessage{id: messages.QueueID{Generation: pending.Generation, Queue: record.QueueID()}, body: string(record.Body()), handle: pending.Handle, dueMS: pending.DueMs})
	}
	if want := append(m.pending(true), m.pending(false)...); !slices.EqualFunc(have, want, func(a, b *pendingMessage) bool { return *a == *b }) {
		return fmt.Errorf("pending are %v, not %v", have, want)
	}
	return nil
}
