package queue

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/filter"
	"github.com/troupemq/troupe/actors/internal/queue/fair"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/storage/consumequeue"
)

// A cost is an estimate of processor time. It is counted and not measured,
// so a pull has the same answer on any machine, and a wait for the disk costs nothing.
const (
	// sliceCost is how long a read filters before it lets others have a turn.
	sliceCost = 250 * time.Microsecond
	// maxPullCost is how long one pull filters. It is then answered with what it has, and where to go on.
	maxPullCost = 25 * time.Millisecond
	// A filter that costs more for a message with usual properties never runs inside the actor,
	// where each send would run it once for every held pull.
	maxInlineCost      = 2 * time.Microsecond
	usualPropertyBytes = 128

	// The parts of a read's cost. A request's and a byte's include the gateway's work.
	requestCost = 10 * time.Microsecond
	entryCost   = 16 * time.Nanosecond
	messageCost = 250 * time.Nanosecond
	byteCost    = time.Nanosecond
	// sliceBytes bounds the answer of a read that must keep to a slice.
	sliceBytes = int(sliceCost / byteCost)
)

// readResult is a reply with the number of its records.
type readResult struct {
	*messages.Pulled
	count int
	// passed counts the messages that were looked at.
	passed int64
	// slow: the reader is further behind than memory holds.
	slow bool
	// filterCost is what the filter has taken. interrupted: it has had its slice, and the pull may have more.
	filterCost  time.Duration
	interrupted bool
	// reachedEnd: the queue had no more when the read began.
	reachedEnd bool
}

// read starts a read of a pull's messages from an offset in the queue.
func (q *queue) read(p *pull, offset int64) {
	now, resumed := q.ctx.Now(), p.filterCost > 0
	if !resumed {
		p.readBy = now.Add(maxPullWait)
	}
	lane := q.laneFor(p, offset, now)
	q.noteRead(p, 1, now) // the rest is counted later, and a flood must show before its first answer
	s := scan{selection: p.selection, filter: p.filter, allowance: maxPullCost - p.filterCost, recentBytes: p.recentBytes, memory: q.View.Budget.Replies}
	if resumed || lane == q.lanes.surplus {
		s.selection.MaxBytes = min(s.selection.MaxBytes, sliceBytes)
	}
	q.start(&read{asker: p.asker, pull: p, lane: lane, deadline: p.readBy, run: s.run, then: p.deliver})
}

// laneFor returns nil for a pull that is cheap enough to be read inside the actor.
func (q *queue) laneFor(p *pull, offset int64, now time.Time) *fair.Lane {
	cost := filter.Cost(p.filter, usualPropertyBytes)
	behind := q.entries.End()-offset > tailMessages
	switch {
	case q.lanes.waitersComeFirst(now) && q.tally.hasSurplus(now, p.reader()):
		return q.lanes.surplus
	case p.filterCost > 0 || cost > maxInlineCost || cost > 0 && behind:
		return q.lanes.heavy
	case behind:
		return q.lanes.plain
	}
	return nil
}

// noteRead counts messages against a pull's reader, at the times when that matters.
func (q *queue) noteRead(p *pull, messages int64, now time.Time) {
	if messages > 0 && q.lanes.waitersComeFirst(now) {
		q.tally.addRead(p.reader(), messages)
	}
}

// scan is one read for a pull. It may run outside the actor, so it has its own copy of what it needs.
type scan struct {
	selection consumequeue.Selection
	filter    filter.Filter
	// allowance is what is left of maxPullCost.
	allowance   time.Duration
	recentBytes *int64
	memory      *budget.Share
}

// run copies the messages out of the log, into memory that it reserves first.
func (s scan) run(entries *consumequeue.Queue, work *work) (proto.Message, error) {
	selection := s.selection
	selection.Offset = max(selection.Offset, entries.Start()) // retention may have passed while the read waited
	var m *meter
	if s.filter != nil {
		m = &meter{Filter: s.filter, work: work, allowance: s.allowance, sliceEnds: sliceCost}
		selection.Filter, selection.Stop = m, m.stop
	}
	reserved := budget.Reservation{Share: s.memory}
	defer reserved.Cancel()
	selection.Reserve = reserved.Cover
	records, count, next, err := entries.Read(selection)
	if err != nil {
		return nil, err
	}
	found := readResult{Pulled: &messages.Pulled{NextOffset: next}, count: count, reachedEnd: next == entries.End()}
	found.SetRecords(records)
	if count == 0 {
		found.Status = messages.Pulled_NO_MATCHED_MESSAGE
	} else {
		found.SetLease(reserved.Lease())
	}
	if m != nil {
		found.filterCost, found.interrupted = m.cost, m.interrupted
	}
	found.passed = entries.Count(selection.Offset, next)
	work.cost += found.filterCost + time.Duration(found.passed)*entryCost + costOfReading(count, len(records.Bytes))
	if s.recentBytes != nil && next < entries.End() {
		behind, unknown := entries.BytesBehind(next) // the next pull will meet a bad entry, and repair it
		found.slow = unknown == nil && behind > *s.recentBytes
	}
	return found, nil
}

func costOfReading(messages, bytes int) time.Duration {
	return time.Duration(messages)*messageCost + time.Duration(bytes)*byteCost
}

// meter is a filter that adds up its cost, with that of reading the messages which it rejects.
type meter struct {
	filter.Filter
	work                       *work
	cost, allowance, sliceEnds time.Duration
	interrupted                bool
}

func (m *meter) Matches(record messages.Record) bool {
	m.cost += filter.Cost(m.Filter, len(record.Properties()))
	if turn := m.work.turn; turn != nil {
		turn.SetComputing(true)
		defer turn.SetComputing(false)
	}
	matches := m.Filter.Matches(record)
	if !matches {
		m.cost += costOfReading(1, len(record))
	}
	return matches
}

// stop reports whether the read must end here.
func (m *meter) stop() bool {
	if m.cost >= m.allowance {
		return true
	}
	if m.cost >= m.sliceEnds {
		m.sliceEnds = m.cost + sliceCost
		m.interrupted = !m.work.mayGoOn()
	}
	return m.interrupted
}
