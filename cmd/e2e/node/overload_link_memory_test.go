//go:build memory && linux && !race

package node

import (
	"context"
	"io"
	"log/slog"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors"
	"github.com/troupemq/troupe/actors/runtime"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/rpc"
	"github.com/troupemq/troupe/remote/link"
)

// linkClients has a link of its own for each address, as so many programs of the SDK would.
type linkClients struct {
	system  *actor.ActorSystem
	brokers []*actor.PID
}

func newLinkClients(t *testing.T, count int, address func() string) linkClients {
	c := linkClients{system: actors.NewSystem(runtime.Real())}
	for range count {
		hub := link.NewHub(c.system, slog.New(slog.DiscardHandler))
		t.Cleanup(hub.Close)
		c.brokers = append(c.brokers, hub.PID(address(), link.BrokerTarget))
	}
	return c
}

func (c linkClients) tell(request proto.Message) {
	nobody := c.system.Root.Spawn(actor.PropsFromFunc(func(actor.Context) {}))
	for _, broker := range c.brokers {
		c.system.Root.RequestWithCustomSender(broker, request, nobody)
	}
}

func largeSend(topic string, messageCount int) *messages.Send {
	send := new(messages.Send)
	for range messageCount {
		send.Records, send.Batches = messages.AppendRecord(send.Records, &messages.Fields{Topic: topic, Body: largeBody}), append(send.Batches, 1)
	}
	return send
}

// cuttingRelay passes one connection on, but only so many bytes of it up to the server and down from it. Then it marks cut done.
func cuttingRelay(t *testing.T, server string, upBytes, downBytes int64, cut *sync.WaitGroup) (address string) {
	listener, upstream := Must(net.Listen("tcp", "127.0.0.1:0"))(t), deafSockets(t, server, 1)[0]
	t.Cleanup(func() { listener.Close() })
	cut.Add(1)
	done := sync.OnceFunc(cut.Done)
	go func() {
		client, err := listener.Accept()
		listener.Close()
		if err != nil {
			done()
			return
		}
		context.AfterFunc(t.Context(), func() { client.Close() })
		pass := func(to, from net.Conn, bytes int64) {
			_, _ = io.CopyN(to, from, bytes)
			done()
		}
		go pass(upstream, client, upBytes)
		pass(client, upstream, downBytes)
	}()
	return listener.Addr().String()
}

// awaitCuts waits until the relays have cut, but not for those whose peer has been refused and so sends no more.
func awaitCuts(cut *sync.WaitGroup) {
	all := make(chan struct{})
	go func() {
		cut.Wait()
		close(all)
	}()
	select {
	case <-all:
	case <-time.After(3 * time.Second):
	}
}

func linkProducers(t *testing.T, server *cappedServer) func() error {
	send := largeSend(server.newQueue(t).Topic, 1)
	clients := newLinkClients(t, 60, func() string { return server.Broker })
	return func() error {
		return together(len(clients.brokers), func(i int) error {
			_, err := rpc.Call[*messages.Sent](t.Context(), clients.system, clients.brokers[i], send)
			if err == nil || messages.AsError(err).Code == messages.Error_UNAVAILABLE {
				return nil
			}
			return err
		})
	}
}

func stalledLinkPulls(t *testing.T, server *cappedServer) func() error {
	queue, producer := server.newQueue(t), Dial(t, server.Broker)
	Must(producer.Send(queue, rmqclient.Message{Body: largeBody}))(t)
	cut := new(sync.WaitGroup)
	clients := newLinkClients(t, 40, func() string { return cuttingRelay(t, server.Broker, 1<<30, 4096, cut) })
	return func() error {
		for range 4 {
			clients.tell(&messages.Pull{Group: "deaf", Topic: queue.Topic, HoldMs: 1000, Subscription: &messages.Subscription{Topic: queue.Topic, Expression: "*"}})
		}
		awaitCuts(cut)
		return nil
	}
}

func partialLinkSends(t *testing.T, server *cappedServer) func() error {
	send := largeSend(server.newQueue(t).Topic, 3)
	cut := new(sync.WaitGroup)
	clients := newLinkClients(t, 30, func() string { return cuttingRelay(t, server.Broker, int64(len(send.Records))-1024, 1<<30, cut) })
	return func() error {
		clients.tell(send)
		awaitCuts(cut)
		return nil
	}
}
