package clusteradmin

import (
	"fmt"
	"log/slog"
	"slices"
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

// stub answers each request after a delay, or never if the function returns nil.
type stub struct {
	delay  time.Duration
	answer func(proto.Message) proto.Message
}

func (s stub) Receive(ctx *actorkit.Context) {
	if request, ok := ctx.Message().(proto.Message); ok {
		if asker, answer := ctx.Sender(), s.answer(request); answer != nil {
			ctx.After(s.delay, func() { ctx.Answer(asker, answer) })
		}
	}
}

type rig struct {
	*testing.T
	system *actor.ActorSystem
	admin  *actor.PID
}

// withBrokers runs a test against so many brokers, which all answer as the stub does.
// The bubble fails it if a task is left suspended.
func withBrokers(t *testing.T, count int, broker stub, test func(rig)) {
	synctest.Test(t, func(t *testing.T) {
		system, log := actorkit.NewSystem(runtime.Real()), slog.New(slog.DiscardHandler)
		spawn := func(s stub) *actor.PID {
			return system.Root.Spawn(actorkit.Props(log, func() actorkit.Actor { return s }))
		}
		cluster := new(local.Roster)
		for i := range count {
			name := fmt.Sprintf("b%02d", i)
			master := &local.Roster_Member{Node: &messages.BrokerNode{Name: name, Address: name + ":1"}}
			cluster.Groups = append(cluster.Groups, &local.Roster_Group{Name: name, Members: []*local.Roster_Member{master}})
		}
		registry, brokers := spawn(stub{answer: func(proto.Message) proto.Message { return cluster }}), spawn(broker)
		admin := system.Root.Spawn(Props(Config{Registry: registry, Log: log, Dial: func(string) *actor.PID { return brokers }}))
		test(rig{t, system, admin})
		for _, pid := range []*actor.PID{admin, registry, brokers} {
			require.NoError(t, actorkit.Stop(t.Context(), system, pid))
		}
		time.Sleep(time.Minute) // for the last dead letters
	})
}

// begin sends a request, and returns where its error or nil arrives.
func (r rig) begin(request proto.Message) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := rpc.Call[proto.Message](r.Context(), r.system, r.admin, request)
		done <- err
	}()
	synctest.Wait()
	return done
}

func silence(proto.Message) proto.Message { return nil }

func TestAJobAsksSixteenBrokersAtATimeAndKeepsTheirOrder(t *testing.T) {
	withBrokers(t, 40, stub{time.Second, func(proto.Message) proto.Message { return new(messages.Timers) }}, func(r rig) {
		began := time.Now()
		list, err := rpc.Call[*messages.TimerList](r.Context(), r.system, r.admin, &messages.ListTimers{})
		require.NoError(r, err)
		require.Equal(r, 3*time.Second, time.Since(began))
		require.Len(r, list.Brokers, 40)
		for i, b := range list.Brokers {
			require.Equal(r, fmt.Sprintf("b%02d", i), b.Name)
		}
	})
}

func TestASilentBrokerIsWaitedForOnce(t *testing.T) {
	withBrokers(t, 1, stub{answer: silence}, func(r rig) {
		began := time.Now()
		diagnosis, err := rpc.Call[*messages.Diagnosis](r.Context(), r.system, r.admin, &messages.Diagnose{})
		require.NoError(r, err)
		require.Equal(r, answerTimeout, time.Since(began))
		require.Equal(r, []string{"b00 at b00:1: no answer in time"}, diagnosis.Missing)
	})
}

func TestAJobEndsAtItsDeadline(t *testing.T) {
	endless := func(proto.Message) proto.Message { return &messages.Transactions{More: true} }
	withBrokers(t, 1, stub{7 * time.Second, endless}, func(r rig) {
		began := time.Now()
		require.ErrorContains(r, <-r.begin(&messages.Settle{Id: "x"}), "no answer in time")
		require.Equal(r, jobTimeout, time.Since(began))
	})
}

func TestJobsAreLimitedAndAStopAnswersThem(t *testing.T) {
	withBrokers(t, 3, stub{answer: silence}, func(r rig) {
		var waiting []<-chan error
		for range maxJobs {
			waiting = append(waiting, r.begin(&messages.ListTimers{}))
		}
		require.ErrorContains(r, <-r.begin(&messages.ListTimers{}), "which is the limit")
		require.NoError(r, actorkit.Stop(r.Context(), r.system, r.admin))
		for _, done := range waiting {
			require.Equal(r, messages.Error_UNCERTAIN, messages.AsError(<-done).Code)
		}
	})
}

func TestAPanicFailsOneRequest(t *testing.T) {
	broken := func(proto.Message) proto.Message {
		return &messages.Transactions{Transactions: []*messages.Transaction{nil}}
	}
	withBrokers(t, 3, stub{answer: broken}, func(r rig) {
		require.Equal(r, messages.Error_INTERNAL, messages.AsError(<-r.begin(&messages.Settle{Id: "x"})).Code)
		require.NoError(r, <-r.begin(&messages.ListUndecided{}))
		require.False(r, slices.ContainsFunc(actorkit.ListActors(r.system).Rows, func(row *messages.Actors_Row) bool { return row.Kind == "job" }))
	})
}

func TestARestartOfAJobOrItsParentAnswersItAndEndsItsTasks(t *testing.T) {
	for _, victim := range []string{"job", "parent"} {
		withBrokers(t, 40, stub{time.Second, func(proto.Message) proto.Message { return new(messages.Timers) }}, func(r rig) {
			done := r.begin(&messages.ListTimers{})
			actorkit.Trace(r.system, func(_ string, message any) {
				_, toJob := message.(*messages.Timers)
				_, toParent := message.(*messages.Diagnose)
				if toJob && victim == "job" || toParent && victim == "parent" {
					panic("broken")
				}
			})
			if victim == "parent" {
				require.ErrorContains(r, <-r.begin(&messages.Diagnose{}), "broken")
			}
			require.Equal(r, messages.Error_UNCERTAIN, messages.AsError(<-done).Code, victim)
			actorkit.Trace(r.system, nil)
			require.NoError(r, <-r.begin(&messages.ListTimers{}), victim)
		})
	}
}
