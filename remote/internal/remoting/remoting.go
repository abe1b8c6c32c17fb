// Package remoting serves RocketMQ's clients on their sockets. Each request frame becomes one
// actor message and each answer a frame, by the tables of package translate, which is where
// a new request code goes. Its limits are kept by package edge, within the node's memory budget.
//
// A socket has a reader goroutine, which cuts what arrives into chunks of whole
// frames; a connection actor, which hands them on; and an outbox, which writes.
package remoting

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/messages/incident"
	"github.com/troupemq/troupe/remote/internal/access"
	"github.com/troupemq/troupe/remote/internal/edge"
	"github.com/troupemq/troupe/remote/internal/remoting/translate"
)

// Config is what a Gateway is made from.
type Config struct {
	System *actor.ActorSystem
	Spawn  func(name string, producer actor.Producer) *actor.PID
	// Target gets every request, and Codes says which there are.
	Target *actor.PID
	Codes  translate.Codes
	// OpenForwarder is nil unless the target is a broker that passes requests to its leader.
	OpenForwarder edge.OpenForwarder
	// Voting: the target is a member of a voting group. Balanced: a load balancer chooses among the brokers of its group.
	Voting, Balanced bool
	// Guard is nil with access control off.
	Guard  *access.Guard
	Limits Limits
	// Budget is the node's. If it is nil, memory is plenty.
	Budget *budget.Budget
	// Incidents are the node's. It may be nil.
	Incidents *incident.Log
	Log       *slog.Logger
}

// Limits bound what peers can make a gateway hold. They count per connection
// unless named Server.
type Limits struct {
	edge.CreditLimits
	edge.BacklogLimits
	// Requests other than sends that are not answered yet. At either limit reading stops.
	Requests, RequestBytes int64
	// Pulls that may be held. At either limit further ones are refused.
	HeldPulls, HeldPullBytes int64
	// Pushes that the peer has not answered. At the limit further ones are refused.
	Pushes int64
	// Answer is how long the target has to answer, after any hold, and the peer a push.
	Answer time.Duration
	// Idle is how long a peer may send nothing, or read nothing that waits for it.
	Idle time.Duration
	// RoomWait is how long a frame waits for memory to arrive in.
	RoomWait time.Duration
}

// DefaultLimits are the limits of a node.
func DefaultLimits() Limits {
	return Limits{
		CreditLimits: edge.CreditLimits{
			SendBytes:         8 << 20,
			ServerSendBytes:   64 << 20,
			ReservedSendBytes: 16 << 20,
			SendWait:          2 * time.Second,
		},
		BacklogLimits: edge.BacklogLimits{
			PauseReplyBytes: 8 << 20,
			PullReplyBytes:  32 << 20,
			CloseReplyBytes: 128 << 20,
		},
		Requests:      1 << 17,
		RequestBytes:  32 << 20,
		HeldPulls:     1 << 17,
		HeldPullBytes: 128 << 20,
		Pushes:        1 << 14,
		Answer:        10 * time.Second,
		Idle:          120 * time.Second,
		RoomWait:      edge.RoomWait,
	}
}

// Gateway is what the connections of one server share.
type Gateway struct {
	Config
	credits *edge.Credits
	// connections counts those that are being served.
	connections atomic.Int64
}

// New makes a gateway. It starts nothing.
func New(cfg Config) *Gateway {
	cfg.Budget = cmp.Or(cfg.Budget, budget.New(0))
	cfg.Limits.BacklogLimits = cfg.Limits.Within(cfg.Budget)
	return &Gateway{Config: cfg, credits: edge.NewCredits(cfg.Limits.CreditLimits).Within(cfg.Budget)}
}

// HasClients reports whether any client is connected.
func (g *Gateway) HasClients() bool { return g.connections.Load() > 0 }

// Serve runs one connection, whose first bytes have been read already, and
// returns when its socket is closed and its actor has stopped. When drain ends
// it stops reading and answers what is in flight; when abort ends it gives up.
// node says that the peer has shown a node's certificate.
func (g *Gateway) Serve(drain, abort context.Context, socket net.Conn, first []byte, node bool) {
	g.connections.Add(1)
	defer g.connections.Add(-1)
	c := newConnection(g, socket)
	if node && g.Guard != nil {
		c.signing = signing{Attempt: access.Attempt{Caller: g.Guard.Node(c.peer.Addr())}}
	}
	pid := g.Spawn("connection/"+c.peer.String(), func() actor.Actor { return c })
	if pid == nil {
		c.closeForwarder()
		socket.Close()
		return
	}
	c.pid.Store(pid)
	setResetOnClose(socket, true)
	defer context.AfterFunc(drain, c.stopReading)()
	defer context.AfterFunc(abort, func() {
		socket.Close()
		g.System.Root.Stop(pid)
	})()

	if err := c.reader.run(first); err != nil {
		c.logClosing(err)
	}
	<-c.stopped
	c.reader.returnAll()
	c.closeSocket()
}
