package storage

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/troupemq/troupe/messages"
)

// promise is a timer, or with no due time a half message, as its producer knows it.
type promise struct {
	id            QueueID
	body          string
	handle, dueMS int64
	// endedAt is the log offset of the record that ended it, or 0.
	endedAt int64
}

func (p *promise) String() string { return fmt.Sprint(p.handle, p.dueMS, p.id, p.body) }

// pending lists the timers in the order they are due, or else the half messages.
func (m *model) pending(timers bool) []*promise {
	found := slices.DeleteFunc(slices.Clone(m.promises), func(p *promise) bool { return p.endedAt > 0 || timers != (p.dueMS > 0) })
	slices.SortStableFunc(found, func(a, b *promise) int { return cmp.Compare(a.dueMS, b.dueMS) })
	return found
}

func (m *model) promise(e *Entry, id QueueID, delayed bool) {
	p, topic := &promise{id: id, body: m.body()}, m.ledger.Generation(id.Generation)
	record := messages.AppendRecord(nil, &messages.Fields{Topic: topic.Config.Name, Body: []byte(p.body)})
	if delayed { // some are due before others that are over, as after the clock has gone back
		p.dueMS = max(1, m.nowMS-100+m.rng.Int64N(400))
		p.handle = e.AddTimer(topic, id.Queue, record, nil, p.dueMS)
	} else {
		p.handle = e.AddHalf(topic, id.Queue, record, nil)
	}
	m.promises = append(m.promises, p)
}

// keep notes that add puts a promised message in its queue.
func (m *model) keep(e *Entry, p *promise, add func(*Topic)) {
	topic := m.ledger.Generation(p.id.Generation)
	offset := topic.End(p.id.Queue)
	p.endedAt = e.End()
	add(topic)
	m.sent = append(m.sent, sent{p.id, offset, p.endedAt, e.End(), p.body})
}

func (m *model) deliverDue() error {
	next, err := m.store.timers.Next(1+m.rng.IntN(3), m.nowMS)
	if err != nil {
		return err
	}
	horizon, want := m.store.End(), m.pending(true)
	err = m.write(func(e *Entry) {
		for i, timer := range next {
			if timer.DueMS <= m.nowMS {
				m.keep(e, want[i], func(topic *Topic) { e.Deliver(topic, m.held(timer), horizon) })
			}
		}
	})
	m.store.timers.Follow(m.followed.timerMarks)
	return err
}

// deleteTopic takes a topic's half messages with it. One that has timers is left, since it is the writer that drops those.
func (m *model) deleteTopic(generation uint32) error {
	if slices.ContainsFunc(m.pending(true), func(p *promise) bool { return p.id.Generation == generation }) {
		return nil
	}
	for _, p := range m.pending(false) {
		if p.id.Generation == generation {
			p.endedAt = m.store.End()
		}
	}
	return m.change(&messages.Change{DeletedTopics: []uint32{generation}})
}

func (m *model) half(handle int64) *messages.Held {
	return m.held(Timer{Handle: handle, LogOffset: m.ledger.Transaction(handle).GetLogOffset()})
}

func (m *model) decide() error {
	halves := m.pending(false)
	if len(halves) == 0 {
		return nil
	}
	p := halves[m.rng.IntN(len(halves))]
	return m.write(func(e *Entry) {
		if m.rng.IntN(3) > 0 {
			m.keep(e, p, func(topic *Topic) { e.Commit(topic, p.handle, m.half(p.handle).Record) })
			return
		}
		p.endedAt = e.End()
		m.ok(e.AddChange(&messages.Change{EndedTransactions: []int64{p.handle}}))
	})
}

// carry stores again, each in its own entry, what is pending before start.
func (m *model) carry(start int64) error {
	timers, err := m.store.timers.Before(start, Timer{}, math.MaxInt)
	if err != nil {
		return err
	}
	var moving []*messages.Held
	for _, timer := range timers {
		moving = append(moving, m.held(timer))
	}
	for _, transaction := range m.ledger.Transactions(0) {
		if transaction.LogOffset < start {
			moving = append(moving, m.half(transaction.Handle))
		}
	}
	for _, held := range moving {
		if err := m.write(func(e *Entry) { e.Carry(m.ledger.Generation(held.Generation), held) }); err != nil {
			return err
		}
		m.carried++
	}
	m.store.timers.Carried(start)
	return nil
}

// auditPromises requires that exactly those are pending which the log up to end has made and not ended.
func (m *model) auditPromises(end int64) error {
	m.promises = slices.DeleteFunc(m.promises, func(p *promise) bool { return p.handle >= end })
	for _, p := range m.promises {
		if p.endedAt >= end {
			p.endedAt = 0
		}
	}
	timers, err := m.store.timers.Next(math.MaxInt, math.MaxInt64)
	if err != nil {
		return err
	}
	if _, count := m.ledger.Timers(); count != int64(len(timers)) {
		return fmt.Errorf("%d timers are counted, and %d are listed", count, len(timers))
	}
	for _, transaction := range m.ledger.Transactions(0) {
		timers = append(timers, Timer{Handle: transaction.Handle, LogOffset: transaction.LogOffset})
	}
	var have []*promise
	for _, timer := range timers {
		held := m.held(timer)
		record := messages.Record(held.Record)
		have = append(have, &promise{id: QueueID{held.Generation, record.QueueID()}, body: string(record.Body()), handle: held.Handle, dueMS: held.DueMs})
	}
	if want := append(m.pending(true), m.pending(false)...); !slices.EqualFunc(have, want, func(a, b *promise) bool { return *a == *b }) {
		return fmt.Errorf("pending are %v, not %v", have, want)
	}
	return nil
}
