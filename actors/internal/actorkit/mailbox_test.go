package actorkit_test

import (
	"log/slog"
	"sync"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/runtime"
)

func TestAMessageThatMeetsASpawnHalfDoneIsDelivered(t *testing.T) {
	system := actorkit.NewSystem(runtime.Real())
	defer system.Shutdown()
	var sending sync.WaitGroup
	taken := make(chan struct{})
	props := actorkit.Props(slog.New(slog.DiscardHandler), func() actorkit.Actor { return family{} }, actorkit.TopLevel)
	// Protoactor runs this after it has listed the process, and before it has readied the mailbox.
	props.Configure(actor.WithOnInit(func(ctx actor.Context) {
		begun := make(chan struct{})
		sending.Go(func() {
			close(begun)
			system.Root.Send(ctx.Self(), taken)
		})
		<-begun
	}))
	pid := system.Root.Spawn(props)
	taken <- struct{}{}
	sending.Wait()
	require.NoError(t, actorkit.Stop(t.Context(), system, pid))
}
