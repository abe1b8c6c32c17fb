package kit

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"
)

const (
	firstDelay   = 5 * time.Millisecond
	longestDelay = 500 * time.Millisecond
	// After this long without a failure, the next one counts as the first.
	calmPeriod = 5 * time.Second
)

// Backoff gives the pauses between attempts: doubling, capped, and without end.
type Backoff struct {
	delay time.Duration
	last  time.Time
}

// Next counts a failure and returns how long to wait.
func (b *Backoff) Next() time.Duration {
	if time.Since(b.last) > calmPeriod {
		b.delay = 0
	}
	b.last, b.delay = time.Now(), min(max(2*b.delay, firstDelay), longestDelay)
	return b.delay
}

// failure is the reason that a shell gives its supervisor.
type failure struct {
	delay time.Duration
	// resume: the shell has replaced its own instance, because protoactor's restart would stop its children.
	resume bool
}

// strategy restarts the one child that failed, after a pause, and never gives up.
// The child's mailbox and PID survive.
type strategy struct{}

func (strategy) HandleFailure(_ *actor.ActorSystem, supervisor actor.Supervisor, child *actor.PID, _ *actor.RestartStatistics, reason, _ any) {
	f, ok := reason.(failure)
	if !ok {
		f.delay = longestDelay
	}
	time.AfterFunc(f.delay, func() {
		if f.resume {
			supervisor.ResumeChildren(child)
		} else {
			supervisor.RestartChildren(child)
		}
	})
}
