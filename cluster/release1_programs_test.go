package cluster_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cluster"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/link"
)

// The programs in this file follow release 1's user docs, and use no name that those do not show.
// A change that makes this file change breaks users' programs too.

func TestProgramsFromTheDocsOfRelease1Run(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	node, err := cluster.Start(ctx, cluster.Config{
		Dir: t.TempDir(), FreePorts: true,
		Set: []string{"messageDelayLevel=1s"},
	})
	require.NoError(t, err)
	defer node.Close()
	mq, err := client.Dial(ctx, node.NameServer(), client.WithSendTimeout(time.Minute))
	require.NoError(t, err)
	defer mq.Close()
	system := actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) }))
	defer system.Shutdown()

	_, err = mq.Send(ctx, client.Message{Topic: "orders", Body: []byte("order 42")})
	require.NoError(t, err)
	message := client.Message{Topic: "payments", Body: []byte("payment 7")}
	_, err = mq.SendInTransaction(ctx, "shop", message, func(context.Context, string) error { return nil })
	require.NoError(t, err)

	t.Run("a handler", func(t *testing.T) {
		consuming, stop := context.WithCancel(ctx)
		defer stop()
		bodies := make(chan string, 1)
		_ = mq.Consume(consuming, "billing", "orders", func(_ context.Context, d *client.Delivery) error {
			bodies <- string(d.Body)
			stop()
			return nil
		}, client.FromFirst())
		require.Len(t, bodies, 1)
		assert.Equal(t, "order 42", <-bodies)
	})

	t.Run("an actor", func(t *testing.T) {
		consuming, stop := context.WithCancel(ctx)
		defer stop()
		bodies := make(chan string, 1)
		pid := system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
			if d, ok := ctx.Message().(*client.Delivery); ok {
				bodies <- string(d.Body)
				ctx.Respond(client.Ack{})
				stop()
			}
		}))
		_ = mq.Consume(consuming, "ledger", "payments", client.ToActor(system, pid), client.FromFirst())
		require.Len(t, bodies, 1)
		assert.Equal(t, "payment 7", <-bodies)
	})

	t.Run("the link", func(t *testing.T) {
		hub := link.NewHub(system, slog.Default())
		defer hub.Close()
		answers := make(chan any, 1)
		system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
			switch answer := ctx.Message().(type) {
			case *actor.Started:
				ctx.Request(hub.PID(node.NameServer(), link.RegistryTarget), &messages.GetRoute{Topic: "orders"})
			case *messages.Route, *messages.Error:
				answers <- answer
			}
		}))
		assert.IsType(t, &messages.Route{}, <-answers)
	})
}
