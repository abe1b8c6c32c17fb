package client

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/kit"
	"github.com/troupemq/troupe/messages"
)

// settleTime is how long a name server that has come back gets to hear from every broker.
const settleTime = 3 * time.Second

// What a name server's actor is asked, and what it tells the route watcher.
type (
	follow struct{ topic string }

	heard struct {
		server int
		route  *messages.Route
	}
	// reached: the server answers. settled: what it does not list is not there.
	reached struct {
		server  int
		settled bool
	}
	lost struct {
		server int
		reason string
	}
)

// nameServer has one name server push the routes that the client needs, and passes
// them to its parent. After a failure or a restart it asks for them all again.
type nameServer struct {
	index  int
	pid    *actor.PID
	topics []string

	ctx *kit.Context
	// attempt numbers the connections, so that one failure is acted on once.
	attempt int
	// failures counts those since it last answered.
	failures      int
	pause, settle *kit.Timer
}

func nameServerProps(c *Client, index int, pid *actor.PID) *actor.Props {
	n := &nameServer{index: index, pid: pid}
	return kit.Props(c.log, func() kit.Actor { return n })
}

func (n *nameServer) Receive(ctx *kit.Context) {
	n.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		n.connect()
	case follow:
		if n.topics = append(n.topics, msg.topic); !n.pause.Pending() {
			n.request([]string{msg.topic}, func() {})
		}
	case *messages.Route:
		ctx.Send(ctx.Parent(), heard{n.index, msg})
	case *actor.Terminated:
		n.fail("the connection has ended")
	}
}

func (n *nameServer) connect() {
	n.ctx.Watch(n.pid)
	n.request(n.topics, func() {
		n.failures = 0
		n.ctx.Send(n.ctx.Parent(), reached{n.index, n.attempt == 0})
		if n.attempt > 0 {
			n.settle = n.ctx.After(settleTime, func() { n.ctx.Send(n.ctx.Parent(), reached{n.index, true}) })
		}
	})
}

func (n *nameServer) request(topics []string, then func()) {
	attempt := n.attempt
	n.ctx.Ask(n.pid, &messages.WatchRoutes{Topics: topics}, askTimeout, func(answer proto.Message) {
		switch refusal := kit.Refusal(answer); {
		case attempt != n.attempt:
		case refusal != nil:
			n.fail(refusal.Text)
		default:
			then()
		}
	})
}

func (n *nameServer) fail(reason string) {
	if n.pause.Pending() {
		return
	}
	n.attempt, n.failures = n.attempt+1, n.failures+1
	n.settle.Stop()
	n.ctx.Unwatch(n.pid)
	n.ctx.Send(n.ctx.Parent(), lost{n.index, reason})
	n.pause = n.ctx.After(retryPause/2*time.Duration(min(n.failures, 10)), n.connect)
}
