// Package runtime is where actors get scheduling, time and chance. An actor system is
// made on one Runtime, and its actors reach that through their context. A test replaces
// the parts that it wants to control:
//
//	rt := runtime.Real()
//	rt.Clock, rt.Random = clock, runtime.Seeded(7)
//	system := actors.NewSystem(rt)
package runtime

import (
	"math/rand/v2"
	"sync"
	"time"

	"github.com/asynkron/protoactor-go/actor"
)

// Runtime belongs to one actor system. Any goroutine may use any part of it.
type Runtime struct {
	Scheduler Scheduler
	Clock     Clock
	Random    *rand.Rand
}

// Real runs actors on goroutines, with the machine's clocks and unpredictable chance.
func Real() Runtime {
	return Runtime{Scheduler: new(goroutines), Clock: machineClock{time.Now(), sinceBoot()}, Random: rand.New(sourceFunc(rand.Uint64))}
}

// Scheduler decides where and when code runs.
type Scheduler interface {
	// Dispatcher returns what runs one actor's mailbox, and a function to call when that actor has stopped.
	Dispatcher(Mode) (dispatcher actor.Dispatcher, release func())
	// Go runs work that may block, outside any actor.
	Go(work func())
}

// Mode is a hint on how to run an actor. It changes only the speed, so a Scheduler may ignore it.
type Mode uint8

const (
	// OnDemand starts a goroutine for each run of messages.
	OnDemand Mode = iota
	// Pinned keeps a goroutine for the actor, which makes waking it cheaper.
	Pinned
	// Pooled shares goroutines among actors that are woken by the hundred, each for little work.
	Pooled
)

// Clock tells the time.
type Clock interface {
	// Now is for timeouts and leases: the difference between two readings is the time that has passed.
	Now() time.Time
	// Wall is the time of day, which may be set or be wrong.
	Wall() time.Time
	// Uptime is the machine's monotonic clock, by which messages age. It runs on between two processes.
	Uptime() time.Duration
	// AfterFunc calls run, which must not block, once Now has moved on by delay.
	AfterFunc(delay time.Duration, run func()) Timer
}

// Timer is a call that a Clock is yet to make.
type Timer interface {
	// Stop cancels the call, and reports whether it was in time for that.
	Stop() bool
}

// machineClock counts uptime on from one reading. Where sinceBoot is 0, it knows of no time between two processes.
type machineClock struct {
	began  time.Time
	before time.Duration
}

func (machineClock) Now() time.Time          { return time.Now() }
func (machineClock) Wall() time.Time         { return time.Now() }
func (c machineClock) Uptime() time.Duration { return c.before + time.Since(c.began) }

func (machineClock) AfterFunc(delay time.Duration, run func()) Timer {
	return time.AfterFunc(delay, run)
}

// Seeded returns a Random that gives the same numbers for the same seed.
func Seeded(seed uint64) *rand.Rand {
	var mu sync.Mutex
	source := rand.NewPCG(seed, 0)
	return rand.New(sourceFunc(func() uint64 {
		mu.Lock()
		defer mu.Unlock()
		return source.Uint64()
	}))
}

type sourceFunc func() uint64

func (f sourceFunc) Uint64() uint64 { return f() }
