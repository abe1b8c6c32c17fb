package actorkit_test

import (
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/runtime"
)

// family spawns its children, and waits on any channel that it is sent.
type family struct{ children []string }

func (f family) Receive(ctx *actorkit.Context) {
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		for _, name := range f.children {
			_, _ = ctx.SpawnNamed(actorkit.Props(ctx.Logger(), func() actorkit.Actor { return family{} }), name)
		}
	case chan struct{}:
		<-msg
	}
}

func TestTheListOfActorsShowsRestartsAndAStuckActor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		system := actorkit.NewSystem(runtime.Real())
		top, err := system.Root.SpawnNamed(actorkit.Props(slog.New(slog.DiscardHandler), func() actorkit.Actor {
			return family{[]string{"writer", "queue/a/0", "queue/a/1$7", "queue/b/0"}}
		}, actorkit.TopLevel), "top")
		require.NoError(t, err)
		synctest.Wait()
		actorkit.Trace(system, func(_ string, message any) {
			if message == "poison" {
				panic("a bug")
			}
		})
		stuck := make(chan struct{})
		for _, message := range []any{stuck, 1, 2} {
			system.Root.Send(system.NewLocalPID("top/writer"), message)
		}
		system.Root.Send(system.NewLocalPID("top/queue/a/1$7"), "poison")
		time.Sleep(time.Second)

		var lines []string
		for _, row := range actorkit.ListActors(system).Rows {
			lines = append(lines, fmt.Sprintf("%d %s %s actors=%d mailbox=%d restarts=%d %s", row.Depth, row.Path, row.Kind, row.Actors, row.Mailbox, row.Restarts, row.LastFailure))
		}
		require.Equal(t, []string{
			"0 top top actors=1 mailbox=0 restarts=0 ",
			"1 top/queue* queue actors=3 mailbox=0 restarts=1 top/queue/a/1$7 failed: a bug",
			"2 top/queue/a/1$7 queue actors=1 mailbox=0 restarts=1 top/queue/a/1$7 failed: a bug",
			"1 top/writer writer actors=1 mailbox=2 restarts=0 ",
		}, lines)
		own := actorkit.ListActors(system).Rows[2]
		require.Equal(t, []string{"a/1", "top/queue*"}, []string{own.Label, own.IncludedIn})

		close(stuck)
		require.NoError(t, actorkit.Stop(t.Context(), system, top))
		require.Empty(t, actorkit.ListActors(system).Rows)
		system.Shutdown()
		time.Sleep(time.Second)
	})
}
