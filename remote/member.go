package remote

import (
	"context"
	"log/slog"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/messages/rpc"
	"github.com/troupemq/troupe/remote/internal/edge"
	"github.com/troupemq/troupe/remote/internal/forward"
	"github.com/troupemq/troupe/remote/link"
)

const (
	// staleRouteTime is how long RocketMQ's clients may take a broker for the master: they ask for routes every 30 s.
	staleRouteTime = 35 * time.Second
	// balancerTime is for a load balancer to notice that a broker is no longer ready.
	balancerTime = 5 * time.Second
	// lingerCheck is how often a stopping broker looks whether it is still of use.
	lingerCheck = 50 * time.Millisecond
)

// Lead says who takes the writes of a broker's group.
type Lead = forward.Lead

// MemberOptions describe a broker as a member of its group.
type MemberOptions struct {
	System *actor.ActorSystem
	Broker *actor.PID
	// Lead reads the broker's present state, and Changed has a signal after each change of it.
	Lead    func() Lead
	Changed <-chan struct{}
	// Links reaches the leader. It should carry nothing else, so that replication never waits behind clients' sends.
	Links *link.Hub
	// ReplicaAddress is the broker's own.
	ReplicaAddress string
	// Voting: it is a voting group. Balanced: it has a load balancer before it.
	Voting, Balanced bool
}

// Member passes the requests of a broker's clients to the leader of its group.
type Member struct {
	broker  *actor.PID
	voting  bool
	forward *forward.Member
}

// NewMember starts a Member. Close it after the servers that it was given to.
func NewMember(opts MemberOptions) *Member {
	dial := func(address string) *actor.PID { return opts.Links.PID(address, edge.ForwardTarget) }
	return &Member{opts.Broker, opts.Voting, forward.New(forward.Config{System: opts.System, Lead: opts.Lead, Changed: opts.Changed, Dial: dial,
		Address: opts.ReplicaAddress, Balanced: opts.Balanced})}
}

// Close leaves no goroutine.
func (m *Member) Close() { m.forward.Close() }

// Linger is for a broker that is about to stop, and has handed over. It returns once the stock clients on its
// servers can be expected to have gone elsewhere, or there is no leader to pass their requests to, or ctx ends.
// grpc may be nil.
func (m *Member) Linger(ctx context.Context, remoting *Server, grpc *GRPCServer, log *slog.Logger) {
	balancerKnows := time.Now().Add(balancerTime)
	left := func() (wait time.Duration) {
		if lead := m.forward.Lead(); lead.Address == "" && !lead.Electing {
			return 0
		}
		hasRemoting := remoting.gateway.HasClients()
		if hasRemoting {
			wait = time.Until(m.forward.LastLed().Add(staleRouteTime))
		}
		if hasRemoting && m.forward.Balanced || grpc != nil && grpc.connections.Load() > 0 {
			wait = max(wait, time.Until(balancerKnows))
		}
		return wait
	}
	if wait := left(); wait > 0 {
		log.Info("passing requests to the leader until clients have gone elsewhere; a second signal stops at once", "for", wait.Round(time.Second))
	}
	for left() > 0 && rpc.Sleep(ctx, lingerCheck) {
	}
}
