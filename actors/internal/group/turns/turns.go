// Package turns gives each queue of a topic to one member of a consumer group at a time, where
// the member lists cannot: two connections with one client id work out the same share, and so
// may members that are listed apart. The others' pulls find nothing. A broker decides this for its
// own queues, from the pulls that it sees, so brokers need not agree and no queue is without a reader.
package turns

import (
	"cmp"
	"maps"
	"time"

	"github.com/troupemq/troupe/actors/internal/actorkit"
)

const (
	// LongestHold bounds the wait of a pull while members take turns, so that each is heard of often.
	LongestHold = time.Second
	// A member that has not been heard of on a queue for this long loses its turn. RocketMQ's
	// clients commit every 5 s even while they do not pull, from 10 s after their start.
	turnSilence = 12 * time.Second
	// OrderedSilence is turnSilence for an ordered consumer, which goes on handling what it has for 30 s after it last renewed its lock.
	OrderedSilence = 35 * time.Second
	// A member is taken to be waiting for this long after its last pull.
	waiterSilence = 3 * LongestHold
	// On the retry topic a turn lasts this long.
	retrySlice = 2 * time.Second
	// A holder gets drainTime to commit what it has. If that is too short it goes on, and is tried again after drainInterval.
	drainTime, drainInterval = 10 * time.Second, time.Minute
	// Linger is how long turns go on after the cause has gone, so that the last holder is relieved by their rules.
	Linger = time.Minute

	notServed = -1
)

// Table has the turns in one topic's queues.
type Table struct {
	queues map[int32]*turn
	// load counts each member's queues.
	load map[actorkit.Session]int
	// rotate: members that are listed apart want different messages, so each needs the queue now and then.
	rotate bool
}

// Contender is a member as turns know it.
type Contender struct {
	Session      actorkit.Session
	Client, List string
}

type turn struct {
	holder       Contender
	since, heard time.Time
	// from is the offset of the holder's first pull that was served, or notServed before it.
	from int64
	// drainingSince is when it was first kept from pulling, so that it can hand over, or zero.
	drainingSince time.Time
	// handed: the last holder gave the queue up for this one, which was waiting.
	handed bool
	// left: the holder's connection has ended.
	left    bool
	waiting map[Contender]waiter
}

type waiter struct{ since, heard time.Time }

// Claim is one pull.
type Claim struct {
	Who               Contender
	Queue             int32
	Offset, Committed int64
	// Ordered: the queue is locked under the puller's client id.
	Ordered bool
	Now     time.Time
}

// Verdict is what becomes of a pull.
type Verdict int

const (
	Serve Verdict = iota
	// StandBy: the queue is another member's.
	StandBy
	// CatchUp: another member has read on, and this one must go to the committed offset.
	CatchUp
)

// New returns a table in which nobody has a turn yet.
func New(rotate bool) *Table {
	return &Table{queues: map[int32]*turn{}, load: map[actorkit.Session]int{}, rotate: rotate}
}

// Begin gives the first turn in a queue to the member that was reading it.
func (ts *Table) Begin(queue int32, who Contender, now time.Time) { ts.give(queue, who, now) }

// HasHolder reports whether the turns in a queue have begun.
func (ts *Table) HasHolder(queue int32) bool { return ts.queues[queue] != nil }

// give makes a member the holder of a queue.
func (ts *Table) give(queue int32, who Contender, now time.Time) *turn {
	t := ts.queues[queue]
	if t == nil {
		t = &turn{waiting: map[Contender]waiter{}}
		ts.queues[queue] = t
	} else {
		ts.load[t.holder.Session]--
		if ts.load[t.holder.Session] == 0 {
			delete(ts.load, t.holder.Session)
		}
	}
	ts.load[who.Session]++
	delete(t.waiting, who)
	*t = turn{holder: who, since: now, heard: now, from: notServed, waiting: t.waiting}
	return t
}

// Pull decides what becomes of a pull.
func (ts *Table) Pull(c Claim) Verdict {
	t := ts.queues[c.Queue]
	if t == nil || t.holder.Session != c.Who.Session && t.yieldsTo(c) {
		t = ts.give(c.Queue, c.Who, c.Now)
	}
	if t.holder.Session == c.Who.Session {
		return ts.holdersPull(t, c)
	}
	w, known := t.waiting[c.Who]
	if !known {
		w.since = c.Now
	}
	t.waiting[c.Who] = waiter{w.since, c.Now}
	if c.Offset < c.Committed {
		return CatchUp
	}
	return StandBy
}

// holdersPull serves a queue's holder, unless the queue is due to another. The
// holder then gets no more, and hands over once it has committed what it has.
func (ts *Table) holdersPull(t *turn, c Claim) Verdict {
	t.holder, t.heard, t.left = c.Who, c.Now, false
	if t.from == notServed {
		if c.Offset < c.Committed {
			return CatchUp
		}
		t.from = c.Offset
		return Serve
	}
	next, due := ts.successor(t, c.Now)
	if !due {
		t.drainingSince = time.Time{}
		return Serve
	}
	if t.drainingSince.IsZero() {
		t.drainingSince = c.Now
	}
	finished, draining := c.Offset <= max(c.Committed, t.from), c.Now.Sub(t.drainingSince)
	switch {
	case finished:
		ts.give(c.Queue, next, c.Now).handed = true
	case draining < drainTime:
	case ts.rotate && !c.Ordered: // one stuck retry must not hold up the others', even if it then comes twice
		ts.give(c.Queue, next, c.Now).handed = true
	default:
		if draining >= drainInterval {
			t.drainingSince = time.Time{}
		}
		return Serve
	}
	return StandBy
}

// yieldsTo reports whether a pull takes the queue from its holder.
func (t *turn) yieldsTo(c Claim) bool {
	_, waited := t.waiting[c.Who]
	sameID := t.holder.Client == c.Who.Client
	switch silence := c.Now.Sub(t.heard); {
	case !sameID && !waited && t.holder.List == c.Who.List: // the clients have moved the queue themselves
		return true
	case t.handed && t.from == notServed: // it has had nothing, and a rebalance may have taken the queue from it
		return t.left || silence >= waiterSilence
	case sameID && c.Ordered: // the lock does not keep them apart
		return silence >= OrderedSilence
	default:
		return t.left || silence >= turnSilence
	}
}

// successor is the member that has waited longest, of those that should have a queue more than its holder.
func (ts *Table) successor(t *turn, now time.Time) (next Contender, found bool) {
	for who, w := range t.waiting {
		if now.Sub(w.heard) > waiterSilence {
			continue
		}
		due := ts.load[who.Session]+1 < ts.load[t.holder.Session]
		if ts.rotate {
			due = who.List != t.holder.List && now.Sub(t.since) >= retrySlice
		}
		earlier := cmp.Or(w.since.Compare(t.waiting[next].since), cmp.Compare(who.Session.ID, next.Session.ID)) < 0
		if due && (!found || earlier) {
			next, found = who, true
		}
	}
	return next, found
}

// HeardOf takes a commit or a lock as a sign that a queue's holder is at work. ts may be nil.
func (ts *Table) HeardOf(queue int32, session actorkit.Session, now time.Time) {
	if ts != nil && ts.queues[queue] != nil && ts.queues[queue].holder.Session == session {
		ts.queues[queue].heard = now
	}
}

// Release ends a member's turn, as it unlocks a queue. It reports false if the
// queue is held by another connection with its client id, which still needs the lock.
func (ts *Table) Release(queue int32, who Contender) bool {
	t := ts.queues[queue]
	if t != nil && t.holder.Session == who.Session {
		t.heard = time.Time{}
	}
	return t == nil || t.holder.Client != who.Client || t.left || t.heard.IsZero()
}

// Leave notes that a member's connection has ended.
func (ts *Table) Leave(session actorkit.Session) {
	for _, t := range ts.queues {
		t.left = t.left || t.holder.Session == session
		maps.DeleteFunc(t.waiting, func(who Contender, _ waiter) bool { return who.Session == session })
	}
}
