package registry

import (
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
	"github.com/troupemq/troupe/messages/rpc"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

func TestARegistryThatKeepsFailingRebuildsItsStateOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		system := actorkit.NewSystem(runtime.Real())
		props, err := Props(Config{FS: memfs.New(), ValuesPath: valuesPath, Log: slog.New(slog.DiscardHandler)})
		require.NoError(t, err)
		pid := system.Root.Spawn(props)
		actorkit.Trace(system, func(_ string, message any) {
			if _, poison := message.(*messages.GetSettings); poison {
				panic("broken")
			}
		})
		received := make(chan proto.Message, 100)
		peer := system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
			if msg, ok := ctx.Message().(proto.Message); ok {
				received <- msg
			}
		}))
		// send asks as a peer that stays connected, and returns the last that it has been sent.
		send := func(request proto.Message) (last proto.Message) {
			system.Root.RequestWithCustomSender(pid, request, peer)
			synctest.Wait()
			for len(received) > 0 {
				last = <-received
			}
			return last
		}
		fail := func(times int) {
			for range times {
				_, err := rpc.Call[*messages.Settings](t.Context(), system, pid, &messages.GetSettings{})
				require.ErrorContains(t, err, "broken")
				time.Sleep(time.Second)
			}
		}
		renewal := registration(0, messages.Register_RENEW, 0, 1, "")
		send(registration(0, messages.Register_ALL, 0, 1, "a gone"))
		send(registration(1, messages.Register_ALL, 0, 1, ""))
		send(&messages.SetWritable{BrokerName: "b"})
		send(&messages.PutValue{Namespace: "ns", Key: "k", Value: "v"})
		send(&messages.WatchRoutes{Topics: []string{"gone"}})
		before := send(&messages.SyncSubscribers{Subscribers: []*messages.Subscriber{{Group: "g", Topic: "a", Life: 1}}}).(*messages.SubscribersSynced)

		fail(4)
		require.False(t, send(renewal).(*messages.Registered).OutOfDate, "a few failures keep the routes")
		fail(1)
		require.True(t, send(renewal).(*messages.Registered).OutOfDate)
		require.Equal(t, "v", send(&messages.GetValues{Namespace: "ns"}).(*messages.Values).Values["k"])
		require.Len(t, send(&messages.GetHistory{BrokerName: "b"}).(*messages.History).Slaves, 1)
		after := send(&messages.SyncSubscribers{Instance: before.Instance, Serial: before.Serial}).(*messages.SubscribersSynced)
		require.NotEqual(t, before.Instance, after.Instance, "so brokers send their records again")
		require.Len(t, after.Subscribers, 1)

		send(registration(0, messages.Register_ALL, 0, 1, "a"))
		require.EqualValues(t, messages.PermRead, send(&messages.GetRoute{Topic: "a"}).(*messages.Route).Queues[0].Perm, "a wiped permission stays wiped")
		fail(5)
		require.Len(t, send(&messages.GetRoute{Topic: "a"}).(*messages.Route).Queues, 1, "failures that go on do not keep the routes empty")
		time.Sleep(reregisterTime)
		require.True(t, proto.Equal(&messages.Route{Topic: "gone"}, <-received), "a watcher hears of a route that has not come back")

		require.NoError(t, actorkit.Stop(t.Context(), system, pid))
		system.Root.Stop(peer)
		time.Sleep(time.Second)
	})
}
