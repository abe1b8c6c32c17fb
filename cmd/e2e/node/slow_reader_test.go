package node

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors"
	"github.com/troupemq/troupe/actors/runtime"
	"github.com/troupemq/troupe/cluster/config"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/link"
)

// A message in each queue answers all the pulls of a consumer that does not read, which is owed 512 MiB by that.
const (
	unreadQueues    = 64
	unreadPulls     = 16 * unreadQueues
	unreadBodyBytes = 512 << 10
	unreadHold      = time.Minute
)

// stalledConsumer has unreadPulls held at the start of a topic's queues, and reads no more until resume.
// That returns how many of them were answered with the message.
type stalledConsumer func(t *testing.T, broker string, queues []rmqclient.Queue) (resume func() (served int))

func TestAConsumerThatStopsReadingCostsBoundedMemoryAndHoldsUpNobody(t *testing.T) {
	Parallel(t)
	for name, begin := range map[string]stalledConsumer{"RocketMQ's protocol": stalledOnFrames, "the link": stalledOnLink} {
		t.Run(name, func(t *testing.T) {
			server := StartTroupe(t)
			queues, other := rmqclient.Queues(NewTopic(t, server, unreadQueues), unreadQueues), Dial(t, server.Broker)
			resume := begin(t, server.Broker, queues)
			before := Must(server.AnonymousBytes())(t)

			// Another client sends to the same queues and reads them, while the first reads nothing.
			for _, queue := range queues {
				Put(t, other, queue, strings.Repeat("x", unreadBodyBytes))
				require.Len(t, Must(other.Pull(queue, 0))(t).Records, 1)
			}
			awaitNoHeldPulls(t, server.Broker)
			grown, served := Must(server.AnonymousBytes())(t)-before, resume()
			t.Logf("the broker grew by %d MiB, and kept %d MiB of replies", grown>>20, served*unreadBodyBytes>>20)
			assert.Less(t, served, unreadPulls/4, "the broker has kept too many replies")
			if len(BuildFlags) == 0 { // the race detector multiplies memory
				assert.Less(t, grown, int64(unreadPulls*unreadBodyBytes*3/4))
			}
		})
	}
}

// awaitNoHeldPulls waits until the broker has answered every pull. Those of a greedy reader wait their turn.
func awaitNoHeldPulls(t *testing.T, broker string) {
	address := netip.MustParseAddrPort(broker)
	url := fmt.Sprintf("http://%s:%d/metrics", address.Addr(), address.Port()+config.HTTPPortOffset)
	Eventually(t, func(c *assert.CollectT) {
		response, err := http.DefaultClient.Do(Must(http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil))(c))
		require.NoError(c, err)
		defer response.Body.Close()
		require.Contains(c, string(Must(io.ReadAll(response.Body))(c)), `troupe_memory_used_bytes{share="waiting pulls"} 0`+"\n")
	})
}

func stalledOnFrames(t *testing.T, broker string, queues []rmqclient.Queue) func() int {
	conn := Dial(t, broker)
	Must(conn.Pull(queues[0], 0))(t) // which makes the group
	var waits []func() (rmqclient.Pulled, error)
	for i := range unreadPulls {
		waits = append(waits, Must(conn.BeginPull(queues[i%unreadQueues], 0, unreadHold))(t))
	}
	Must(conn.MaxOffset(queues[0]))(t) // the broker reads this after the pulls
	return func() (served int) {
		for _, wait := range waits {
			pulled, err := wait()
			if _, refused := errors.AsType[*rmqclient.Refusal](err); !refused {
				require.NoError(t, err)
			}
			served += min(len(pulled.Records), 1)
		}
		require.Positive(t, served)
		require.Len(t, Must(conn.Pull(queues[0], 0))(t).Records, 1, "the connection serves again")
		return served
	}
}

func stalledOnLink(t *testing.T, broker string, queues []rmqclient.Queue) func() int {
	var stalled atomic.Bool
	system, answers := actors.NewSystem(runtime.Real()), make(chan any, unreadPulls)
	hub := link.NewHub(system, slog.New(slog.DiscardHandler))
	t.Cleanup(hub.Close)
	target := hub.PID(stallingRelay(t, broker, &stalled), link.BrokerTarget)
	asker := system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		switch ctx.Message().(type) {
		case *messages.Pulled, *messages.QueueState, *messages.Error:
			answers <- ctx.Message()
		}
	}))
	next := func() any {
		select {
		case answer := <-answers:
			return answer
		case <-time.After(Timeout):
			require.FailNow(t, "a request is not answered")
			return nil
		}
	}
	pull := func(queue rmqclient.Queue, hold time.Duration) {
		system.Root.RequestWithCustomSender(target, &messages.Pull{Group: "stalled", Topic: queue.Topic, QueueId: int32(queue.ID), HoldMs: hold.Milliseconds(),
			Subscription: &messages.Subscription{Topic: queue.Topic, Expression: "*"}}, asker)
	}
	pull(queues[0], 0) // which makes the group
	require.IsType(t, new(messages.Pulled), next())
	for i := range unreadPulls {
		pull(queues[i%unreadQueues], unreadHold)
	}
	system.Root.RequestWithCustomSender(target, &messages.GetQueue{Topic: queues[0].Topic}, asker)
	require.IsType(t, new(messages.QueueState), next())
	stalled.Store(true)
	return func() (served int) {
		stalled.Store(false)
		for range unreadPulls {
			if pulled, _ := next().(*messages.Pulled); len(pulled.GetRecords()) > 0 {
				served++
			}
		}
		require.Positive(t, served, "the link has ended")
		return served
	}
}

// stallingRelay passes one connection on to a server, and stops reading from that while stalled is set.
func stallingRelay(t *testing.T, server string, stalled *atomic.Bool) (address string) {
	listener, upstream := Must(net.Listen("tcp", "127.0.0.1:0"))(t), Must(net.Dial("tcp", server))(t)
	t.Cleanup(func() {
		listener.Close()
		upstream.Close()
	})
	go func() {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		defer client.Close()
		go func() { _, _ = io.Copy(upstream, client) }()
		_, _ = io.Copy(trickle{client, stalled}, upstream)
	}()
	return listener.Addr().String()
}

// trickle lets ten bytes a second through while stalled is set. With none at all the link
// would end within seconds, and the broker would have nothing to keep.
type trickle struct {
	to      io.Writer
	stalled *atomic.Bool
}

func (w trickle) Write(data []byte) (int, error) {
	done := 0
	for ; done < len(data) && w.stalled.Load(); done++ {
		if _, err := w.to.Write(data[done : done+1]); err != nil {
			return done, err
		}
		time.Sleep(100 * time.Millisecond)
	}
	rest, err := w.to.Write(data[done:])
	return done + rest, err
}
