package routes

import (
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/runtime"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

type actorFunc func(*actorkit.Context)

func (f actorFunc) Receive(ctx *actorkit.Context) { f(ctx) }

func TestWatcherWithABrokenTableFillsANewOne(t *testing.T) {
	system := actorkit.NewSystem(runtime.Real())
	defer system.Shutdown()
	c := &Cluster{System: system, Log: slog.New(slog.DiscardHandler)}
	defer func() { require.NoError(t, c.Stop()) }()
	registry := c.Spawn("registry", actorFunc(func(ctx *actorkit.Context) {
		if msg, ok := ctx.Message().(*messages.WatchRoutes); ok {
			for range msg.Topics {
				ctx.Send(actorkit.SessionOf(ctx.Sender()).PID(), routeOf("a:4:x"))
			}
			ctx.Respond(&messages.Done{})
		}
	}), 0)
	c.Dial = func(string, string) *actor.PID { return registry }
	w, broken := newWatcher(c, []string{"names"}), false
	actorkit.Trace(system, func(_ string, message any) {
		if _, ok := message.(*local.RouteReceived); ok && !broken {
			broken, w.table.views = true, []*serverView{nil}
		}
	})
	c.brokers.Store(new(brokerTable).next(nil, nil))
	c.Watcher = c.Spawn("routes", w, actorkit.Parent)

	got := make(chan *messages.Route, 8)
	c.Spawn("user", actorFunc(func(ctx *actorkit.Context) {
		switch msg := ctx.Message().(type) {
		case *actor.Started:
			c.Watch(ctx, "orders")
		case *messages.Route:
			got <- msg
		}
	}), 0)
	select {
	case route := <-got:
		require.Equal(t, fmt.Sprint(routeOf("a:4:x")), fmt.Sprint(route))
	case <-time.After(30 * time.Second):
		t.Fatal("no route has come")
	}
}
