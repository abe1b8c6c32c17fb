package remote

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"net"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/messages/incident"
	"github.com/troupemq/troupe/remote/internal/grpcapi"
	"github.com/troupemq/troupe/remote/internal/grpcport"
	"github.com/troupemq/troupe/remote/internal/relay"
	"github.com/troupemq/troupe/remote/link"
)

// GRPCOptions say what a GRPCServer serves.
type GRPCOptions struct {
	System *actor.ActorSystem
	// Broker is this node's own. BrokerAddress is its host:port, as routes give it.
	Broker                             *actor.PID
	BrokerName, Cluster, BrokerAddress string
	// MaxBodyBytes is that broker's limit on a message, which producers are told.
	MaxBodyBytes int
	// Budget is the node's. If it is nil, memory is plenty.
	Budget *budget.Budget
	// Incidents are the node's. It may be nil.
	Incidents *incident.Log
	// RouteWatcher speaks for the name servers, as package routewatch starts it. Without it only that broker is served.
	RouteWatcher *actor.PID
	// Links reaches the other brokers.
	Links *link.Hub
	// Security may be nil, for no access control and a certificate of the server's own making.
	Security *Security
	// Log defaults to slog.Default.
	Log *slog.Logger
}

// GRPCServer serves RocketMQ 5's gRPC API, for every broker of the cluster, until it is shut down.
type GRPCServer struct {
	port
	relay   *relay.Relay
	service *grpcapi.Service
	grpc    *grpcport.Server
}

// ServeGRPC starts to accept on the listeners, which it now owns, and returns.
func ServeGRPC(opts GRPCOptions, listeners ...net.Listener) *GRPCServer {
	log, security := cmp.Or(opts.Log, slog.Default()), opts.Security.orOpen()
	memory := cmp.Or(opts.Budget, budget.New(0))
	dial := func(address string) (direct, relayed *actor.PID) {
		return opts.Links.PID(address, link.BrokerTarget), opts.Links.PID(address, link.RelayTarget)
	}
	s := &GRPCServer{port: port{log: log, limits: defaultLimits(), listeners: listeners, memory: memory.Connections, incidents: opts.Incidents, startTLS: security.startGRPCTLS}}
	s.relay = relay.New(relay.Config{System: opts.System, Broker: opts.Broker, BrokerName: opts.BrokerName, Cluster: opts.Cluster,
		Address: opts.BrokerAddress, Dial: dial, Guard: security.guard, Budget: memory, Log: log})
	s.relay.SetRouteWatcher(opts.RouteWatcher)
	s.service = grpcapi.New(grpcapi.Config{Relay: s.relay, MaxBodyBytes: opts.MaxBodyBytes, Budget: memory, Incidents: opts.Incidents, Log: log})
	s.grpc = grpcport.New(grpcport.DefaultLimits(), memory, log, s.service.Register, grpcapi.Headers...)
	s.grpc.OnUnsupported = s.service.NoteUnsupported
	s.serve = s.serveConn
	s.open()
	return s
}

// SetRouteWatcher replaces GRPCOptions.RouteWatcher.
func (s *GRPCServer) SetRouteWatcher(watcher *actor.PID) { s.relay.SetRouteWatcher(watcher) }

func (s *GRPCServer) serveConn(conn *replayed, _ *tls.ConnectionState) {
	if string(conn.first) != http2Start {
		s.log.Warn("closing a connection", "peer", conn.RemoteAddr(), "reason", "this port serves only gRPC clients; others need the name server's address")
		conn.Close()
		return
	}
	s.grpc.ServeConn(conn, s.relay.NewPeer(conn.RemoteAddr()))
}

// Shutdown stops accepting, answers the calls in flight and closes every connection. Long polls are
// not waited for, and nothing is once ctx ends. When it returns, none of the server's goroutines is left.
func (s *GRPCServer) Shutdown(ctx context.Context) {
	s.close()
	s.relay.Drain()
	s.grpc.Shutdown(ctx)
	s.running.Wait()
	s.service.Close()
	s.relay.Close()
}
