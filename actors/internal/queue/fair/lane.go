// Package fair shares out the reads that run outside the queues' actors.
//
//	turn := lane.NewTurn(party)
//	turn.Await(func() { go func() { defer turn.End(cost); read() }() })
package fair

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupemq/troupe/actors/runtime"
)

const (
	// MaxTurns bounds the turns of a lane that are under way, each of which may take a thread.
	MaxTurns = 64
	// Work comes in short slices. So a turn whose slice has lasted this long is taken to wait
	// for the disk, and leaves its processor to another, unless it says that it is computing.
	diskWait = 2 * time.Millisecond
	// burst is how much of an idle time a paced lane may make up for. Go's timers are no finer.
	burst = time.Millisecond
)

// Limits say how much of the machine a lane may use.
type Limits struct {
	// Processors is how many turns may compute at once.
	Processors int
	// Pace is the cost that the lane may use up in a second, or 0 for any.
	Pace time.Duration
}

// Lane starts turns in a fair order, within its limits. Any goroutine may use it.
type Lane struct {
	clock  runtime.Clock
	limits Limits

	mu       sync.Mutex
	waiting  line
	underWay []*Turn
	// restsUntil is when the pace allows the next turn.
	restsUntil time.Time
	alarmSet   bool
}

// NewLane returns an idle lane.
func NewLane(clock runtime.Clock, limits Limits) *Lane { return &Lane{clock: clock, limits: limits} }

// Turn is one party's right to do one slice of work.
type Turn struct {
	// Continues puts the turn ahead of its party's others, so that what has begun ends first. It is set before Await.
	Continues bool

	lane  *Lane
	party Party
	start func()
	// sliceBegan is guarded by the lane's mutex.
	sliceBegan time.Time
	computing  atomic.Bool
}

// NewTurn returns a turn that does not wait yet.
func (l *Lane) NewTurn(party Party) *Turn { return &Turn{lane: l, party: party} }

// Await has start called when the turn comes, which may be at once. It must not block, and must lead to End.
func (t *Turn) Await(start func()) {
	t.start = start
	t.lane.mu.Lock()
	t.lane.waiting.push(t)
	t.lane.startAndUnlock()
}

// Extend asks for another slice, and reports whether that is given. It is while no other party waits.
func (t *Turn) Extend() bool {
	l := t.lane
	l.mu.Lock()
	defer l.mu.Unlock()
	t.sliceBegan = l.clock.Now()
	return !l.waiting.hasOthers(t.party)
}

// SetComputing says whether the turn is at work that needs no disk. On a busy machine
// that may take long too, and starting more of it would make the machine busier.
func (t *Turn) SetComputing(computing bool) { t.computing.Store(computing) }

// End gives the turn up. cost is an estimate of the processor time that it has taken.
func (t *Turn) End(cost time.Duration) {
	l := t.lane
	l.mu.Lock()
	l.underWay = slices.DeleteFunc(l.underWay, func(other *Turn) bool { return other == t })
	if l.limits.Pace > 0 {
		if earliest := l.clock.Now().Add(-burst); l.restsUntil.Before(earliest) {
			l.restsUntil = earliest
		}
		l.restsUntil = l.restsUntil.Add(time.Duration(float64(cost) / l.limits.Pace.Seconds()))
	}
	l.startAndUnlock()
}

// startAndUnlock starts the turns that the limits allow, and sets the alarm if only time is lacking for the next.
func (l *Lane) startAndUnlock() {
	starting := make([]*Turn, 0, 4)
	for !l.waiting.empty() && len(l.underWay) < MaxTurns {
		now := l.clock.Now()
		if wait := l.nextStart(now).Sub(now); wait > 0 {
			l.setAlarm(wait)
			break
		}
		t := l.waiting.pop()
		t.sliceBegan = now
		l.underWay, starting = append(l.underWay, t), append(starting, t)
	}
	l.mu.Unlock()
	for _, t := range starting {
		t.start()
	}
}

// nextStart is when another turn may start, if none ends sooner.
func (l *Lane) nextStart(now time.Time) time.Time {
	computing := 0
	for _, t := range l.underWay {
		if t.computing.Load() || now.Sub(t.sliceBegan) < diskWait {
			computing++
		}
	}
	if computing >= l.limits.Processors {
		return now.Add(diskWait)
	}
	return l.restsUntil
}

// setAlarm has the lane look again after a wait. An alarm is never later than burst, so one that is set will do.
func (l *Lane) setAlarm(wait time.Duration) {
	if l.alarmSet {
		return
	}
	l.alarmSet = true
	l.clock.AfterFunc(min(wait, burst), func() {
		l.mu.Lock()
		l.alarmSet = false
		l.startAndUnlock()
	})
}
