package produce

import (
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/semaphore"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/actors/client/internal/core"
	"github.com/troupemq/troupe/actors/client/internal/routes"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/runtime"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/buffer"
)

// admitted makes sends of one message each, and a producer that can finish them.
func admitted(t *testing.T, orderKey string, count int) (*Producer, []*Send) {
	p := &Producer{Cluster: &routes.Cluster{Calls: core.NewGate()}, room: semaphore.NewWeighted(maxUnacknowledgedBytes),
		SendError: func(err error, _ bool) error { return err }}
	sends := make([]*Send, count)
	for i := range sends {
		sends[i] = &Send{Topic: "orders", OrderKey: orderKey, Records: buffer.Buffer{Bytes: []byte("order")}, Count: 1, Done: make(chan struct{}), ctx: t.Context()}
		require.NoError(t, p.admit(sends[i]))
	}
	return p, sends
}

func TestWaitingSendsTravelTogetherAndALoneOneAtOnce(t *testing.T) {
	_, sends := admitted(t, "", 100)
	var o outbox
	for _, s := range sends[:eagerRequests] {
		o.add(s)
		require.Len(t, o.nextRequest(time.Now()).sends, 1)
	}
	for _, s := range sends[eagerRequests:] {
		o.add(s)
	}
	require.Nil(t, o.nextRequest(time.Now()))
	o.complete(o.inFlight[0])
	require.Equal(t, sends[eagerRequests:], o.nextRequest(time.Now()).sends)
}

func TestMoreRequestsLeaveIfTheyAreFull(t *testing.T) {
	var o outbox
	for range 2*maxRequests + 2 {
		o.add(&Send{Records: buffer.Buffer{Bytes: make([]byte, core.PortionBytes/2)}})
	}
	for range maxRequests {
		require.Len(t, o.nextRequest(time.Now()).sends, 2)
	}
	require.Nil(t, o.nextRequest(time.Now()))
}

func TestSendsRefusedOneByOneKeepTheirOrder(t *testing.T) {
	p, sends := admitted(t, "key", 3)
	o := &outbox{ordered: append([]*Send{}, sends[:2]...)}
	r := o.nextRequest(time.Now())
	o.add(sends[2])
	o.complete(r)
	(&producerActor{Producer: p}).onAnswer(o, r, &messages.Sent{QueueIds: []int32{-1, -1}, QueueOffsets: []int64{-1, -1}, LogOffsets: []int64{-1, -1}, Refusals: []*messages.Sent_Refusal{
		{Batch: 0, Error: &messages.Error{Code: messages.Error_UNAVAILABLE}}, {Batch: 1, Error: &messages.Error{Code: messages.Error_INTERNAL}},
	}}, time.Now())
	require.Equal(t, sends, o.ordered)
	require.False(t, sends[0].uncertain)
	require.True(t, sends[1].uncertain, "a fault of the broker does not say that nothing was stored")
}

func TestSendToANewTopicWaitsForTheTemplatesRoute(t *testing.T) {
	producer, sends := admitted(t, "", 1)
	send, own, template := sends[0], newQueueSelector(0), newQueueSelector(0)
	p := &producerActor{Producer: producer, selectors: map[string]*queueSelector{send.Topic: own, messages.TemplateTopic: template}}
	late := send.since.Add(2 * noRouteWait)
	own.setRoute(&messages.Route{}, late)
	require.False(t, p.route(send, late))
	require.NoError(t, send.failure)

	template.setRoute(&messages.Route{}, late)
	require.True(t, p.route(send, late))
	require.ErrorIs(t, send.Err, core.ErrNoTopic)
}

func TestKeyKeepsItsQueueWhileAnySendIsUnfinished(t *testing.T) {
	p, sends := admitted(t, "a", 4)
	selector := newQueueSelector(0)
	pick := func(s *Send) int {
		queue, _ := selector.pick(s, time.Now(), nil)
		return queue.ID
	}
	selector.ordered = []routes.Queue{{ID: 0}}
	require.Equal(t, []int{0, 0}, []int{pick(sends[0]), pick(sends[1])})
	p.finish(sends[1], core.ErrUnavailable)
	selector.ordered = []routes.Queue{{ID: 0}, {ID: 1}}
	require.Equal(t, 0, pick(sends[2]))
	p.finish(sends[0], nil)
	p.finish(sends[2], nil)
	require.Equal(t, 1, pick(sends[3]))
}

// server is a name server and a broker in one actor. It stores nothing, and answers every send but the first.
type server struct{ sends int }

func (s *server) Receive(ctx *actorkit.Context) {
	switch msg := ctx.Message().(type) {
	case *messages.WatchRoutes:
		for _, topic := range msg.Topics {
			ctx.Send(actorkit.SessionOf(ctx.Sender()).PID(), &messages.Route{Topic: topic,
				Queues:  []*messages.Route_Queues{{BrokerName: "a", WriteQueues: 1, Perm: messages.PermWrite}},
				Brokers: []*messages.BrokerGroup{{Name: "a", Addresses: map[int64]string{0: "x"}}}})
		}
		ctx.Respond(&messages.Done{})
	case *messages.Send:
		s.sends++
		if n := len(msg.Batches); s.sends > 1 {
			ctx.Respond(&messages.Sent{QueueIds: make([]int32, n), QueueOffsets: make([]int64, n), LogOffsets: make([]int64, n)})
		}
	}
}

func TestProducerWithBrokenStateSendsAgainWhatIsUnfinished(t *testing.T) {
	system, log := actorkit.NewSystem(runtime.Real()), slog.New(slog.DiscardHandler)
	defer system.Shutdown()
	cluster := &routes.Cluster{System: system, Log: log, Calls: core.NewGate(), Timeout: 30 * time.Second}
	serverPID := cluster.Spawn("server", new(server), 0)
	cluster.Dial = func(string, string) *actor.PID { return serverPID }
	cluster.Start([]string{"names"})
	defer func() { require.NoError(t, cluster.Stop()) }()
	p, _ := admitted(t, "", 0)
	p.Cluster, p.RequestTimeout = cluster, time.Hour
	state := &producerActor{Producer: p}
	p.pid = cluster.Spawn("producer", state, 0)

	broken := false
	actorkit.Trace(system, func(id string, _ any) {
		if id == p.pid.Id && !broken && len(state.outboxes) > 0 && len(state.outboxes[0].inFlight) > 0 {
			broken, state.outboxes[0] = true, nil // with it goes the only note of the request in flight
		}
	})
	s := &Send{Topic: "orders", Count: 1, Records: buffer.Buffer{Bytes: messages.AppendRecord(nil, &messages.Fields{Topic: "orders", Body: []byte("a")})}}
	require.NoError(t, p.Submit(t.Context(), s, nil))
	select {
	case <-s.Done:
	case <-time.After(cluster.Timeout):
		t.Fatal("the send has no result")
	}
	require.NoError(t, s.Err)
	require.True(t, s.uncertain, "the first request may have stored it too")
}
