// Package remote puts a broker or a name registry on the network. One port
// serves RocketMQ's clients and Troupe's own link, told apart by their first
// bytes. Requests become the types of package messages and go to one actor;
// nothing is decided here but who may ask.
//
//	server := remote.Serve(remote.Options{System: system, Spawn: spawn, Broker: broker, Links: hub}, listener)
//	defer server.Shutdown(ctx)
package remote

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"maps"
	"net"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/messages/incident"
	"github.com/troupemq/troupe/remote/internal/edge"
	"github.com/troupemq/troupe/remote/internal/remoting"
	"github.com/troupemq/troupe/remote/internal/remoting/translate"
	"github.com/troupemq/troupe/remote/link"
)

// The link's targets that only nodes and Troupe's own commands use.
const (
	// ClusterAdminTarget takes operators' requests, on a name server's port.
	ClusterAdminTarget = "overseer"
	// ReplicaTarget is the one target of a replication port.
	ReplicaTarget = "replica"
)

// Options say what a Server serves.
type Options struct {
	System *actor.ActorSystem
	// Spawn starts a top-level actor that is restarted, under the same PID, when
	// it panics. The name is a prefix, which Spawn makes unique.
	Spawn func(name string, producer actor.Producer) *actor.PID
	// Exactly one of these is set. It gets every request. A Replica is served over the link only.
	Registry, Broker, Replica *actor.PID
	// ClusterAdmin may be served beside a Registry.
	ClusterAdmin *actor.PID
	// Member may be served beside a Broker, whose requests it then takes to the leader.
	// Beside a Replica it takes the requests that other members pass on.
	Member *Member
	Links  *link.Hub
	// Budget is the node's. If it is nil, memory is plenty.
	Budget *budget.Budget
	// Incidents are the node's. It may be nil.
	Incidents *incident.Log
	// Security may be nil, for no access control and no TLS.
	Security *Security
	// Log defaults to slog.Default.
	Log *slog.Logger
}

// Server accepts connections until it is shut down.
type Server struct {
	port
	security *Security
	gateway  *remoting.Gateway // nil on a replication port
	links    *link.Server

	abort      context.Context
	startAbort context.CancelFunc
}

// Serve starts to accept on the listeners, which it now owns, and returns.
func Serve(opts Options, listeners ...net.Listener) *Server {
	return serve(opts, defaultLimits(), listeners)
}

func serve(opts Options, limits limits, listeners []net.Listener) *Server {
	opts.Budget = cmp.Or(opts.Budget, budget.New(0))
	targets := link.Targets{
		link.RegistryTarget: {PID: opts.Registry, Accepts: messages.RequestsTo(messages.Request_REGISTRY)},
		link.BrokerTarget:   {PID: opts.Broker, Accepts: messages.RequestsTo(messages.Request_BROKER)},
		ReplicaTarget:       {PID: opts.Replica, Accepts: messages.RequestsTo(messages.Request_REPLICA), Vital: true},
	}
	maps.DeleteFunc(targets, func(_ string, target link.Target) bool { return target.PID == nil })
	if len(targets) != 1 {
		panic("remote: exactly one of Options.Registry, Options.Broker and Options.Replica must be set")
	}
	if opts.Registry != nil && opts.ClusterAdmin != nil {
		targets[ClusterAdminTarget] = link.Target{PID: opts.ClusterAdmin, Accepts: messages.RequestsTo(messages.Request_CLUSTER_ADMIN)}
	}
	if opts.Broker != nil {
		targets[link.RelayTarget] = relayedTarget(opts.Broker)
	}
	if opts.Replica != nil && opts.Member != nil {
		targets[edge.ForwardTarget] = relayedTarget(opts.Member.broker)
	}
	s := &Server{port: port{log: cmp.Or(opts.Log, slog.Default()), limits: limits, listeners: listeners, memory: opts.Budget.Connections, incidents: opts.Incidents}, security: opts.Security.orOpen()}
	s.startTLS, s.serve = s.security.startTLS, s.serveConn
	var guard func(edge.Peer) edge.Caller
	if s.security.guard != nil {
		guard = s.security.linkCaller
	}
	s.links = opts.Links.NewServer(targets, guard)
	s.links.ChargeTo(opts.Budget)
	s.links.ReportTo(opts.Incidents)

	cfg := remoting.Config{System: opts.System, Spawn: opts.Spawn, Limits: remoting.DefaultLimits(), Budget: opts.Budget, Incidents: opts.Incidents, Guard: s.security.guard, Log: s.log}
	cfg.Target, cfg.Codes = opts.Broker, translate.BrokerCodes
	if opts.Registry != nil {
		cfg.Target, cfg.Codes = opts.Registry, translate.RegistryCodes
	}
	if opts.Broker != nil && opts.Member != nil {
		cfg.OpenForwarder, cfg.Voting, cfg.Balanced = opts.Member.forward.Open, opts.Member.voting, opts.Member.forward.Balanced
		s.links.ForwardWith(cfg.OpenForwarder)
	}
	if cfg.Target != nil {
		s.gateway = remoting.New(cfg)
	}
	s.abort, s.startAbort = context.WithCancel(context.Background())
	s.open()
	return s
}

// relayedTarget is a broker, for the requests of another node's clients.
func relayedTarget(broker *actor.PID) link.Target {
	return link.Target{PID: broker, Accepts: append(messages.RequestsTo(messages.Request_BROKER), &messages.ClientLeft{})}
}

// Shutdown stops accepting and reading, answers what is in flight and closes
// every connection. Held pulls are not waited for, and nothing is once ctx ends.
// When it returns, none of the server's goroutines and actors is left.
func (s *Server) Shutdown(ctx context.Context) {
	defer s.startAbort()
	defer context.AfterFunc(ctx, s.startAbort)()
	s.close()
	s.links.Shutdown(ctx)
	s.running.Wait()
}

func (s *Server) serveConn(conn *replayed, session *tls.ConnectionState) {
	switch {
	case string(conn.first) == http2Start:
		s.links.ServeConn(conn, session)
		return
	case s.gateway == nil:
		s.log.Warn("closing a connection", "peer", conn.RemoteAddr(), "reason", "the replication port serves only other Troupe brokers")
	default:
		s.gateway.Serve(s.drain, s.abort, conn.Conn, conn.first, s.security.hasNodeCertificate(session))
	}
	conn.Close()
}
