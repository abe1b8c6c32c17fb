package consume

import (
	"context"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client/internal/core"
	"github.com/troupemq/troupe/actors/client/internal/routes"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/runtime"
	"github.com/troupemq/troupe/messages"
)

// server is a name server and a broker in one actor. Each topic has one empty queue, and every
// commit fails. Once a topic has been pulled it renews no lease, and tells of each request for one.
type server struct {
	pulled   []string
	renewing chan string
}

func (s *server) Receive(ctx *actorkit.Context) {
	switch msg := ctx.Message().(type) {
	case *messages.WatchRoutes:
		for _, topic := range msg.Topics {
			ctx.Send(actorkit.SessionOf(ctx.Sender()).PID(), &messages.Route{Topic: topic,
				Queues:  []*messages.Route_Queues{{BrokerName: "a", ReadQueues: 1, Perm: messages.PermRead}},
				Brokers: []*messages.BrokerGroup{{Name: "a", Addresses: map[int64]string{0: "x"}}}})
		}
		ctx.Respond(&messages.Done{})
	case *messages.Heartbeat, *messages.Goodbye, *messages.UnlockQueues:
		ctx.Respond(&messages.Done{})
	case *messages.GetMembers:
		ctx.Respond(&messages.Members{ClientIds: []string{"me"}})
	case *messages.GetTopics:
		ctx.Respond(&messages.Topics{Topics: []*messages.Topic{{Generation: 1}}})
	case *messages.GetOffset:
		ctx.Respond(&messages.Offset{})
	case *messages.CommitOffset:
		ctx.Respond(messages.Errorf(messages.Error_UNAVAILABLE, "busy"))
	case *messages.Pull:
		s.pulled = append(s.pulled, msg.Topic)
	case *messages.LockQueues:
		if topic := msg.Queues[0].Topic; slices.Contains(s.pulled, topic) {
			s.renewing <- topic
		} else {
			ctx.Respond(&messages.Locked{Queues: msg.Queues})
		}
	}
}

func TestConsumeTellsOfEveryFinalCommitThatFails(t *testing.T) {
	const leaseLength = 150 * time.Millisecond
	system, broker := actorkit.NewSystem(runtime.Real()), &server{renewing: make(chan string, 64)}
	defer system.Shutdown()
	cluster := &routes.Cluster{System: system, Log: slog.New(slog.DiscardHandler), ClientID: "me"}
	brokerPID := cluster.Spawn("server", broker, 0)
	cluster.Dial = func(string, string) *actor.PID { return brokerPID }
	cluster.Start([]string{"names"})
	defer func() { require.NoError(t, cluster.Stop()) }()
	consumers := &Consumers{Cluster: cluster, Running: core.NewGate(), LeaseLength: leaseLength}

	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		for topics := map[string]bool{}; len(topics) < 2; {
			topics[<-broker.renewing] = true
		}
		time.Sleep(leaseLength)
		cancel()
	}()
	err := consumers.Consume(ctx, consumers.NewSubscription("billing", "orders"), nil)
	require.ErrorIs(t, err, core.ErrUnavailable)
	const why = " are not committed, so some messages will come again: troupe: unavailable: the lease of queue a/0 has lapsed"
	require.EqualError(t, err, "the last offsets of orders"+why+"\nthe last offsets of %RETRY%billing"+why)
}
