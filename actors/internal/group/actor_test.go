package group

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/meters"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/actors/runtime"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

// agreeable stands in for the writer, an empty queue and a client.
type agreeable struct{}

func (agreeable) Receive(ctx *actorkit.Context) {
	switch ctx.Message().(type) {
	case *messages.GetQueue:
		ctx.Respond(&messages.QueueState{})
	case *local.PredictStart:
		ctx.Respond(&local.StartPredicted{})
	case *local.SaveGroupState, *local.GuidedPull:
		ctx.Respond(&messages.Done{})
	}
}

// withGroup runs a group's actor beside a topic "t" with one queue.
func withGroup(t *testing.T, stored []*messages.GroupLeases_Lease, test func(*testing.T, *view.GroupLive, func(proto.Message))) {
	synctest.Test(t, func(t *testing.T) {
		system, log := actorkit.NewSystem(runtime.Real()), slog.New(slog.DiscardHandler)
		v, publish := view.New(view.Machine{Monotonic: time.Now})
		live, publishLive := view.NewGroupLive()
		other := system.Root.Spawn(actorkit.Props(log, func() actorkit.Actor { return agreeable{} }))
		client, err := system.Root.SpawnNamed(actorkit.Props(log, func() actorkit.Actor { return agreeable{} }), "client")
		require.NoError(t, err)
		topic := &view.Topic{Config: &messages.Topic{Name: "t", Generation: 1, ReadQueues: 1}, Queues: []*actor.PID{other}}
		publish.Catalog.SetSettings(new(brokerconfig.Settings))
		opened := new(view.OpenStore)
		opened.SetLeadership(&view.Leadership{Leader: true})
		opened.SetAges(new(view.Ages))
		publish.Store.Publish(opened)
		publish.Catalog.PutTopic(topic)
		publish.Catalog.PutGroup("g", &view.Group{Live: live})
		pid := system.Root.Spawn(Props(Config{Name: "g", View: v, Live: publishLive, Meters: new(meters.Group), Writer: other, Subscribers: other, Tenure: 1, Log: log},
			&messages.Change{Leases: []*messages.GroupLeases{{Leases: stored}}}))
		synctest.Wait()
		test(t, live, func(request proto.Message) {
			system.Root.RequestWithCustomSender(pid, request, client)
			synctest.Wait()
		})
		require.NoError(t, actorkit.Stop(t.Context(), system, pid))
		time.Sleep(time.Second)
	})
}

func TestOrderedUntilFollowsTheOrderedLeases(t *testing.T) {
	withGroup(t, []*messages.GroupLeases_Lease{{Generation: 1, ClientId: "a", LengthMs: 20_000}}, func(t *testing.T, live *view.GroupLive, ask func(proto.Message)) {
		queues := []*messages.QueueName{{Topic: "t"}}
		require.Equal(t, 20*time.Second, time.Until(*live.OrderedUntil()))
		ask(&messages.LockQueues{ClientId: "a", Queues: queues})
		require.Equal(t, time.Minute, time.Until(*live.OrderedUntil()))
		ask(&messages.UnlockQueues{ClientId: "a", Queues: queues})
		require.Nil(t, live.OrderedUntil())
		ask(&messages.LockQueues{ClientId: "a", Queues: queues, Handover: true})
		require.Nil(t, live.OrderedUntil())
	})
}

func TestAGroupGuidesAllPullsOnlyWhileAResetNeedsIt(t *testing.T) {
	withGroup(t, nil, func(t *testing.T, live *view.GroupLive, ask func(proto.Message)) {
		guidedFor := func(period time.Duration) {
			time.Sleep(period)
			require.True(t, live.Guides(1))
			time.Sleep(2 * correctionSweepInterval)
			require.False(t, live.Guides(1))
		}
		reset := &messages.ResetOffsets{Topic: "t", TimeMs: -1}
		ask(reset)
		require.False(t, live.Guides(1), "the group is offline")
		join := &local.Join{SessionAddress: "nonhost", SessionId: "client", Client: &messages.Client{Id: "a"}, Consumer: new(messages.Consumer)}
		ask(join)
		ask(reset)
		guidedFor(correctionTimeout - time.Second) // nobody follows
		ask(join)
		ask(reset)
		ask(&messages.GetOffset{Topic: "t"})
		ask(&messages.Pull{Topic: "t", Subscription: new(messages.Subscription)})
		guidedFor(correctionGrace - time.Second)
	})
}
