package actorkit_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/runtime"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/messages/rpc"
)

// puppet runs the functions that it is sent, and answers any request with Done.
type puppet struct{}

func (puppet) Receive(ctx *actorkit.Context) {
	switch msg := ctx.Message().(type) {
	case func(*actorkit.Context):
		msg(ctx)
	case *local.Drain:
		ctx.Respond(&messages.Done{})
	}
}

func props(options ...actorkit.Option) *actor.Props {
	return actorkit.Props(slog.New(slog.DiscardHandler), func() actorkit.Actor { return puppet{} }, options...)
}

type testActor struct {
	*testing.T
	system *actor.ActorSystem
	pid    *actor.PID
}

// do returns once the actor has run the function.
func (s testActor) do(f func(*actorkit.Context)) {
	s.system.Root.Send(s.pid, f)
	synctest.Wait()
}

func crash(*actorkit.Context) { panic("a bug") }

// eachKind runs a test on both kinds of restart.
func eachKind(t *testing.T, test func(s testActor, parent bool)) {
	for name, option := range map[string]actorkit.Option{"pinned": actorkit.Pinned, "parent": actorkit.Parent} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				system := actorkit.NewSystem(runtime.Real())
				s := testActor{t, system, system.Root.Spawn(props(actorkit.TopLevel, option))}
				defer func() {
					require.NoError(t, actorkit.Stop(context.Background(), system, s.pid))
					time.Sleep(time.Second)
				}()
				test(s, option == actorkit.Parent)
			})
		})
	}
}

func TestBackoffDoublesToItsCapAndStartsOverAfterAQuietTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var backoff actorkit.Backoff
		for _, ms := range []int64{5, 10, 20, 40, 80, 160, 320, 500, 500} {
			require.Equal(t, ms, backoff.Next(time.Now()).Milliseconds())
		}
		time.Sleep(6 * time.Second)
		require.Equal(t, 5*time.Millisecond, backoff.Next(time.Now()))
	})
}

func TestAnActorIsRestartedHoweverOftenItPanicsAndEachAskerIsTold(t *testing.T) {
	eachKind(t, func(s testActor, _ bool) {
		began := time.Now()
		for range 30 {
			answer, err := rpc.Exchange(s.Context(), s.system, s.pid, crash)
			require.NoError(s, err)
			require.Equal(s, messages.Error_UNCERTAIN, answer.(*messages.Error).Code)
		}
		cause, err := rpc.Exchange(s.Context(), s.system, s.pid, func(ctx *actorkit.Context) { ctx.Respond(&messages.Settings{Properties: ctx.Cause()}) })
		require.NoError(s, err)
		require.Contains(s, cause.(*messages.Settings).Properties, "a bug")
		require.Greater(s, time.Since(began), 10*time.Second)
	})
}

func TestANoticeIsGivenOnceMoreAheadOfTheMailbox(t *testing.T) {
	for panics, want := range map[int][]string{1: {"notice", "request"}, 5: {"request"}} {
		for _, option := range []actorkit.Option{actorkit.Pinned, actorkit.Parent} {
			synctest.Test(t, func(t *testing.T) {
				var got []string
				system, left := actorkit.NewSystem(runtime.Real()), panics
				pid := system.Root.Spawn(actorkit.Props(slog.New(slog.DiscardHandler), func() actorkit.Actor {
					return receiver(func(ctx *actorkit.Context) {
						if msg, ok := ctx.Message().(*messages.Settings); ok {
							if msg.Properties == "notice" && left > 0 {
								left--
								panic("a bug")
							}
							got = append(got, msg.Properties)
							ctx.Respond(msg)
						}
					})
				}, actorkit.TopLevel, option))
				system.Root.Send(pid, &messages.Settings{Properties: "notice"})
				answer, _ := rpc.Call[*messages.Settings](t.Context(), system, pid, &messages.Settings{Properties: "request"})
				require.NotEqual(t, "notice", answer.GetProperties(), "the notice was answered as if it were the request")
				if answer == nil { // a parent starts with the request in hand, which then fails with the notice
					_, err := rpc.Call[*messages.Settings](t.Context(), system, pid, &messages.Settings{Properties: "request"})
					require.NoError(t, err)
				}
				require.Equal(t, want, got)
				require.Equal(t, max(panics-2, 0), left)
				require.NoError(t, actorkit.Stop(t.Context(), system, pid))
				time.Sleep(time.Second)
			})
		}
	}
}

func TestAskingAnActorThatIsNotRunningFailsAtOnce(t *testing.T) {
	eachKind(t, func(s testActor, _ bool) {
		answers := make(chan proto.Message, 2)
		s.do(func(ctx *actorkit.Context) {
			ctx.Ask(s.system.NewLocalPID("absent"), &local.Drain{}, 0, func(answer proto.Message) { answers <- answer })
		})
		require.Len(s, answers, 1)
		require.Equal(s, messages.Error_UNAVAILABLE, actorkit.Refusal(<-answers).GetCode())
	})
}

type receiver func(*actorkit.Context)

func (r receiver) Receive(ctx *actorkit.Context) { r(ctx) }

func TestTimersAsksAndWorkEndWithTheirInstance(t *testing.T) {
	for restart, want := range map[bool]int{false: 5, true: 0} {
		eachKind(t, func(s testActor, _ bool) {
			ran := make(chan struct{}, 16)
			note := func() { ran <- struct{}{} }
			late := s.system.Root.Spawn(props())
			s.system.Root.Send(late, func(*actorkit.Context) { time.Sleep(time.Second) })
			s.do(func(ctx *actorkit.Context) {
				ctx.After(time.Second, note)
				ctx.After(time.Second, note).Stop()
				ctx.Every(2*time.Second, note)
				ctx.Ask(late, &local.Drain{}, 0, func(proto.Message) { note() })
				ctx.Ask(late, &local.Drain{}, 100*time.Millisecond, func(proto.Message) { note() })
				ctx.Go(func() error { time.Sleep(time.Second); return nil }, func(error) { note() })
				if restart {
					ctx.FailOn(errors.New("the disk is gone"))
				}
			})
			time.Sleep(3 * time.Second)
			require.Len(s, ran, want)
		})
	}
}

func TestOnlyAParentKeepsItsChildrenThroughARestart(t *testing.T) {
	eachKind(t, func(s testActor, parent bool) {
		child := make(chan *actor.PID, 1)
		s.do(func(ctx *actorkit.Context) { child <- ctx.Spawn(props()) })
		s.do(crash)
		time.Sleep(time.Second)
		_, err := rpc.Call[*messages.Done](s.Context(), s.system, <-child, &local.Drain{})
		require.Equal(s, parent, err == nil, err)
	})
}

func TestAPanicInBackgroundWorkIsItsError(t *testing.T) {
	eachKind(t, func(s testActor, _ bool) {
		result := make(chan error, 1)
		s.do(func(ctx *actorkit.Context) {
			ctx.Go(func() error { panic("a bug") }, func(err error) { result <- err })
		})
		require.ErrorContains(s, <-result, "a bug")
	})
}
