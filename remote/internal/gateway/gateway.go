// Package gateway serves RocketMQ's clients. It turns each request frame into
// one actor message and each answer into a frame, and decides nothing else.
//
// A socket has a reader goroutine, which cuts what arrives into chunks of whole
// frames; a connection actor, which translates; and an outbox, which writes.
//
// To serve another request code, add a row to a table in codes.go and write its
// two functions in the file for its subject.
package gateway

import (
	"context"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/remote/internal/access"
)

// Config is what a Gateway is made from.
type Config struct {
	System *actor.ActorSystem
	Spawn  func(name string, producer actor.Producer) *actor.PID
	// Target gets every request, and Codes says which there are.
	Target *actor.PID
	Codes  Codes
	// Guard is nil with access control off.
	Guard  *access.Guard
	Limits Limits
	Log    *slog.Logger
}

// Limits bound what peers can make a gateway hold. They count per connection
// unless named Server.
type Limits struct {
	// Bytes of sends that are not answered yet. At either limit reading stops.
	SendBytes, ServerSendBytes int64
	// SendWait is how long reading stops for that, before sends are refused.
	SendWait time.Duration
	// Other requests that are not answered yet. At either limit reading stops.
	Requests, RequestBytes int64
	// Pulls that may be held. At either limit further ones are refused.
	HeldPulls, HeldPullBytes int64
	// Pushes that the peer has not answered. At the limit further ones are refused.
	Pushes int64
	// Bytes of replies that the peer has not read. From the first limit reading
	// stops, from the second no records are pulled or pushed, and at the third the
	// socket is closed. ServerReplyBytes takes pulled records from every peer that is behind.
	PauseReplyBytes, PullReplyBytes, CloseReplyBytes, ServerReplyBytes int64
	// Answer is how long the target has to answer, after any hold, and the peer a push.
	Answer time.Duration
	// Idle is how long a peer may send nothing, or read nothing that waits for it.
	Idle time.Duration
}

// DefaultLimits are the limits of a node.
func DefaultLimits() Limits {
	return Limits{
		SendBytes:        8 << 20,
		ServerSendBytes:  64 << 20,
		SendWait:         2 * time.Second,
		Requests:         1 << 17,
		RequestBytes:     32 << 20,
		HeldPulls:        1 << 17,
		HeldPullBytes:    128 << 20,
		Pushes:           1 << 14,
		PauseReplyBytes:  8 << 20,
		PullReplyBytes:   32 << 20,
		CloseReplyBytes:  128 << 20,
		ServerReplyBytes: 128 << 20,
		Answer:           10 * time.Second,
		Idle:             120 * time.Second,
	}
}

// Gateway is what the connections of one server share.
type Gateway struct {
	Config
	credits    credits
	replyBytes atomic.Int64
}

// New makes a gateway. It starts nothing.
func New(cfg Config) *Gateway { return &Gateway{Config: cfg} }

// Serve runs one connection, whose first bytes have been read already, and
// returns when its socket is closed and its actor has stopped. When drain ends
// it stops reading and answers what is in flight; when abort ends it gives up.
func (g *Gateway) Serve(drain, abort context.Context, socket net.Conn, first []byte) {
	g.serve(drain, abort, newConnection(g, socket), first)
}

// ServeNode is Serve for a peer that has shown a node's certificate.
func (g *Gateway) ServeNode(drain, abort context.Context, socket net.Conn, first []byte) {
	c := newConnection(g, socket)
	c.node = true
	g.serve(drain, abort, c, first)
}

func (g *Gateway) serve(drain, abort context.Context, c *connection, first []byte) {
	socket := c.socket
	pid := g.Spawn("connection", func() actor.Actor { return c })
	if pid == nil {
		socket.Close()
		return
	}
	c.pid.Store(pid)
	defer context.AfterFunc(drain, c.reader.stop)()
	defer context.AfterFunc(abort, func() {
		socket.Close()
		g.System.Root.Stop(pid)
	})()

	if err := c.reader.run(first); err != nil {
		c.logClosing(err)
	}
	<-c.stopped
	c.outbox.wait()
	c.reader.linger()
	socket.Close()
}
