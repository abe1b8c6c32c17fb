package actorkit_test

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/runtime"
	"github.com/troupemq/troupe/messages"
)

// eventLoop is a scheduler and a clock on the test's own goroutine. Time passes only when nothing else can happen.
type eventLoop struct {
	elapsed time.Duration
	events  []*event
}

type event struct {
	at  time.Duration
	run func()
}

func (e *event) Stop() bool {
	e.run = func() {}
	return true
}

func (l *eventLoop) Dispatcher(runtime.Mode) (actor.Dispatcher, func()) { return l, func() {} }
func (l *eventLoop) Schedule(process func())                            { l.AfterFunc(0, process) }
func (l *eventLoop) Throughput() int                                    { return 1000 }
func (l *eventLoop) Go(work func())                                     { l.AfterFunc(0, work) }
func (l *eventLoop) Now() time.Time                                     { return time.Unix(0, 0).Add(l.elapsed) }
func (l *eventLoop) Wall() time.Time                                    { return l.Now() }
func (l *eventLoop) Uptime() time.Duration                              { return l.elapsed }

func (l *eventLoop) AfterFunc(delay time.Duration, run func()) runtime.Timer {
	e := &event{l.elapsed + delay, run}
	l.events = append(l.events, e)
	slices.SortStableFunc(l.events, func(a, b *event) int { return cmp.Compare(a.at, b.at) })
	return e
}

func (l *eventLoop) run() {
	for len(l.events) > 0 {
		next := l.events[0]
		l.events, l.elapsed = l.events[1:], next.at
		next.run()
	}
}

type receiveFunc func(*actorkit.Context)

func (f receiveFunc) Receive(ctx *actorkit.Context) { f(ctx) }

func TestAnActorRunsOnTheSchedulerClockAndSeedThatAreHandedIn(t *testing.T) {
	for _, option := range []actorkit.Option{0, actorkit.Pinned, actorkit.Pooled, actorkit.Parent} {
		loop := new(eventLoop)
		system := actorkit.NewSystem(runtime.Runtime{Scheduler: loop, Clock: loop, Random: runtime.Seeded(7)})
		var seen []string
		receive := func(ctx *actorkit.Context) {
			if _, started := ctx.Message().(*actor.Started); !started {
				return
			}
			note := func(what string) { seen = append(seen, fmt.Sprint(ctx.Since(time.Unix(0, 0)), " ", what)) }
			note(fmt.Sprint("draws ", ctx.Rand().Uint64()))
			if ctx.Cause() == "" {
				ctx.After(time.Hour, func() {
					ctx.Go(func() error { note("works"); return nil }, func(error) { panic("a bug") })
				})
			}
		}
		system.Root.Spawn(actorkit.Props(slog.New(slog.DiscardHandler), func() actorkit.Actor { return receiveFunc(receive) }, actorkit.TopLevel, option))
		require.Empty(t, seen)
		loop.run()

		same := runtime.Seeded(7)
		require.Equal(t, []string{fmt.Sprint("0s draws ", same.Uint64()), "1h0m0s works", fmt.Sprint("1h0m0.005s draws ", same.Uint64())}, seen)
		require.Equal(t, time.Hour.Milliseconds(), actorkit.ListActors(system).Rows[0].LastFailureMs)
		system.Shutdown()
	}
}

func TestWorkThatOutlastsAnActorDoesNotCallBackInItsNamesake(t *testing.T) {
	loop := new(slowWork)
	system := actorkit.NewSystem(runtime.Runtime{Scheduler: loop, Clock: loop})
	defer system.Shutdown()
	var calledBack []string
	spawn := func(which string) *actor.PID {
		receive := func(ctx *actorkit.Context) {
			if _, started := ctx.Message().(*actor.Started); started {
				ctx.Go(func() error { return nil }, func(error) { calledBack = append(calledBack, which) })
			}
		}
		props := actorkit.Props(slog.New(slog.DiscardHandler), func() actorkit.Actor { return receiveFunc(receive) }, actorkit.TopLevel)
		pid, err := system.Root.SpawnNamed(props, "queue")
		require.NoError(t, err)
		return pid
	}
	system.Root.Stop(spawn("first"))
	loop.AfterFunc(time.Second, func() { spawn("second") })
	loop.run()
	require.Equal(t, []string{"second"}, calledBack)
}

// slowWork is an event loop on which background work takes a minute.
type slowWork struct{ eventLoop }

func (s *slowWork) Go(work func()) { s.AfterFunc(time.Minute, work) }

func TestALateAnswerToAnActorIsNotTakenForOneToItsNamesake(t *testing.T) {
	loop := new(eventLoop)
	system := actorkit.NewSystem(runtime.Runtime{Scheduler: loop, Clock: loop})
	defer system.Shutdown()
	spawn := func(name string, receive receiveFunc) *actor.PID {
		props := actorkit.Props(slog.New(slog.DiscardHandler), func() actorkit.Actor { return receive }, actorkit.TopLevel)
		pid, err := system.Root.SpawnNamed(props, name)
		require.NoError(t, err)
		return pid
	}
	slowEcho := spawn("echo", func(ctx *actorkit.Context) {
		if request, ok := ctx.Message().(*messages.GetRoute); ok {
			asker := ctx.Sender()
			ctx.After(time.Minute, func() { ctx.Answer(asker, request) })
		}
	})
	var answers []string
	askFor := func(topic string) *actor.PID {
		return spawn("asker", func(ctx *actorkit.Context) {
			if _, started := ctx.Message().(*actor.Started); started {
				ctx.Ask(slowEcho, &messages.GetRoute{Topic: topic}, 0, func(answer proto.Message) {
					answers = append(answers, answer.(*messages.GetRoute).Topic)
				})
			}
		})
	}
	system.Root.Stop(askFor("first"))
	loop.AfterFunc(time.Second, func() { askFor("second") })
	loop.run()
	require.Equal(t, []string{"second"}, answers)
}
