package queue

import (
	goruntime "runtime"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/queue/fair"
	"github.com/troupemq/troupe/actors/runtime"
)

// This file decides how much of the machine a read gets.
//
// Go has no priorities, and it looks at the network only when a processor has nothing else to do,
// or else every 10 ms. So a message reaches a waiting consumer promptly only if reads leave a processor idle.

const (
	// Waiting consumers come first for this long after one of them was woken.
	precedence = time.Second
	// Meanwhile surplus reads may use this much of each processor in a second.
	surplusPace = 125 * time.Millisecond
	// A reader keeps up, and so is never paced, while it reads at most this many times what its queue is sent.
	catchUpFactor = 2
	// What a queue is sent, and what each reader reads of it, is counted for this long.
	tallyPeriod = time.Second
)

// lanes run the reads that do not run inside the queues' actors.
type lanes struct {
	// plain reads copy what they were asked for, and so end soon or wait for the disk.
	plain *fair.Lane
	// heavy reads evaluate filters, and never get all the processors.
	heavy *fair.Lane
	// surplus reads go beyond keeping up, at a time when waiting consumers come first.
	surplus *fair.Lane

	clock runtime.Clock
	began time.Time
	// precedenceEnds is counted from began.
	precedenceEnds atomic.Int64
}

func newLanes(clock runtime.Clock) *lanes {
	processors := goruntime.GOMAXPROCS(0)
	return &lanes{
		plain:   fair.NewLane(clock, fair.Limits{Processors: fair.MaxTurns}),
		heavy:   fair.NewLane(clock, fair.Limits{Processors: max(processors*3/4, 1)}),
		surplus: fair.NewLane(clock, fair.Limits{Processors: max(processors/2, 1), Pace: time.Duration(processors) * surplusPace}),
		clock:   clock,
		began:   clock.Now(),
	}
}

// noteWake notes that a message has come for a consumer that was waiting.
func (l *lanes) noteWake(now time.Time) { l.precedenceEnds.Store(int64(now.Sub(l.began) + precedence)) }

func (l *lanes) waitersComeFirst(now time.Time) bool {
	return int64(now.Sub(l.began)) < l.precedenceEnds.Load()
}

// partyOf says whose share a request's reads come from. A link is one client, whichever of its actors asks.
func (q *queue) partyOf(asker *actor.PID) fair.Party {
	return fair.Party{Client: actorkit.ClientOf(q.ctx.ActorSystem(), asker), Stream: q.topic}
}

// reader is one client's reading for one group.
type reader struct {
	session actorkit.Session
	group   string
}

// tally compares what each reader has lately read of a queue with what the queue was sent. The zero value is empty.
type tally struct {
	began time.Time
	// sent counts the messages of this period, and sentBefore those of the last.
	sent, sentBefore int64
	read             map[reader]int64
}

// advance begins another period if one is due.
func (t *tally) advance(now time.Time) {
	switch age := now.Sub(t.began); {
	case age >= 2*tallyPeriod:
		*t = tally{began: now}
	case age >= tallyPeriod:
		*t = tally{began: now, sentBefore: t.sent}
	}
}

func (t *tally) addSent(now time.Time, messages int64) {
	t.advance(now)
	t.sent += messages
}

func (t *tally) addRead(r reader, messages int64) {
	if t.read == nil {
		t.read = map[reader]int64{}
	}
	t.read[r] += messages
}

// hasSurplus reports whether a reader has read more than it needs to catch up.
func (t *tally) hasSurplus(now time.Time, r reader) bool {
	t.advance(now)
	return t.read[r] > catchUpFactor*max(t.sent, t.sentBefore)
}
