package sim_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	"github.com/troupemq/troupe/cmd/internal/sim"
	"github.com/troupemq/troupe/messages"
)

// listen starts a broker on real sockets and in real time, with one queue.
func listen(t *testing.T) (*sim.Node, sim.Addresses, *logBuffer) {
	log := new(logBuffer)
	s := sim.New(1, slog.New(slog.NewTextHandler(log, nil)))
	t.Cleanup(s.Close)
	n := s.Add()
	ports, err := n.Listen()
	require.NoError(t, err)
	try[*messages.Done](n, &messages.PutTopic{Topic: &messages.Topic{Name: workTopic, ReadQueues: 1, WriteQueues: 1, Perm: messages.PermRead | messages.PermWrite}})
	return n, ports, log
}

func injectAt(n *sim.Node, target faultPoint) *panicInjector {
	b := &panicInjector{counts: map[faultPoint]int{}, target: target, nth: 1}
	n.Trace(b.trace)
	return b
}

// A rmqclient.Conn never dials again, so each answer comes over the first socket.
func TestASocketOutlivesAPanicInItsActorOrBehindIt(t *testing.T) {
	t.Parallel()
	n, ports, log := listen(t)
	conn, err := rmqclient.Dial(ports.Broker)
	require.NoError(t, err)
	defer conn.Close()
	queue := rmqclient.Queue{Topic: workTopic}
	answered := func(err error) {
		t.Helper()
		if _, refused := errors.AsType[*rmqclient.Refusal](err); !refused {
			require.NoError(t, err)
		}
	}
	for _, target := range []faultPoint{{"connection", "remoting.wakeUp"}, {"connection", "Sent"}, {"connection", "Pulled"}, {"connection", started},
		{"writer", "Send"}, {"reput", "Written"}, {"queue", "AppendQueueEntries"}, {"queue", "Pull"}} {
		end, err := conn.MaxOffset(queue)
		require.NoError(t, err, target)
		b := injectAt(n, target)
		if target.message == started { // a new connection fails twice as it starts
			conn, err = rmqclient.Dial(ports.Broker)
			require.NoError(t, err)
			defer conn.Close()
		}
		held, err := conn.BeginPull(queue, end, time.Minute)
		require.NoError(t, err)
		_, err = conn.Send(queue, rmqclient.Message{Body: []byte("struck")})
		answered(err)
		_, err = conn.Send(queue, rmqclient.Message{Body: []byte("after")})
		require.NoError(t, err, target)
		pulled, err := held()
		answered(err)
		if target.message != "Pull" {
			require.NotEmpty(t, pulled.Records, "%v: the held pull has not resumed: %v", target, err)
		}
		require.NotZero(t, b.panicked(), target)
	}
	require.Regexp(t, `an actor panicked.*actor=connection.*stack=`, log.String())
}

func TestALinkOutlivesAPanicBehindIt(t *testing.T) {
	t.Parallel()
	n, ports, _ := listen(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	mq, err := client.Dial(ctx, ports.NameServer, client.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	defer mq.Close()
	got := make(chan string, 100)
	go func() {
		_ = mq.Consume(ctx, workGroup, workTopic, func(_ context.Context, d *client.Delivery) error { got <- string(d.Body); return nil }, client.FromFirst())
	}()
	// A member's session is its link, which has another address each time that it is dialled.
	exchange := func(body string) (session string) {
		_, err := mq.Send(ctx, client.Message{Topic: workTopic, Body: []byte(body)})
		if err != nil {
			_, err = mq.Send(ctx, client.Message{Topic: workTopic, Body: []byte(body)})
		}
		require.NoError(t, err)
		for seen := ""; seen != body; {
			select {
			case seen = <-got:
			case <-ctx.Done():
				require.FailNow(t, "the consumer lacks "+body)
			}
		}
		return try[*messages.GroupState](n, &messages.GetGroupState{Group: workGroup}).Members[0].SessionAddress
	}
	first := exchange("first")
	for _, target := range []faultPoint{{"writer", "Send"}, {"queue", "AppendQueueEntries"}, {"group", "CommitOffset"}} {
		b := injectAt(n, target)
		exchange(target.actor)
		require.True(t, sim.Await(20*time.Second, func() bool { return !b.panicked().IsZero() }), target)
		require.Equal(t, first, exchange("after "+target.actor))
	}
}
