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
	"errors"
	"io"
	"log/slog"
	"maps"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/messages"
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

const acceptRetry = 50 * time.Millisecond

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
	Links        *link.Hub
	// Security may be nil, for no access control and no TLS.
	Security *Security
	// Log defaults to slog.Default.
	Log *slog.Logger
}

// Server accepts connections until it is shut down.
type Server struct {
	log       *slog.Logger
	limits    limits
	security  *Security
	listeners []net.Listener
	gateway   *remoting.Gateway // nil on a replication port
	links     *link.Server

	drain, abort           context.Context
	startDrain, startAbort context.CancelFunc
	running                sync.WaitGroup
	connections            atomic.Int64
}

type limits struct {
	connections int64
	// handshake is how long a new connection may take over its first bytes.
	handshake time.Duration
}

// Serve starts to accept on the listeners, which it now owns, and returns.
func Serve(opts Options, listeners ...net.Listener) *Server {
	return serve(opts, limits{connections: 20_000, handshake: 30 * time.Second}, listeners)
}

func serve(opts Options, limits limits, listeners []net.Listener) *Server {
	targets := link.Targets{
		link.RegistryTarget: {PID: opts.Registry, Accepts: messages.RequestsTo(messages.Request_REGISTRY)},
		link.BrokerTarget:   {PID: opts.Broker, Accepts: messages.RequestsTo(messages.Request_BROKER)},
		ReplicaTarget:       {PID: opts.Replica, Accepts: messages.RequestsTo(messages.Request_REPLICA)},
	}
	maps.DeleteFunc(targets, func(_ string, target link.Target) bool { return target.PID == nil })
	if len(targets) != 1 {
		panic("remote: exactly one of Options.Registry, Options.Broker and Options.Replica must be set")
	}
	if opts.Registry != nil && opts.ClusterAdmin != nil {
		targets[ClusterAdminTarget] = link.Target{PID: opts.ClusterAdmin, Accepts: messages.RequestsTo(messages.Request_CLUSTER_ADMIN)}
	}
	s := &Server{log: cmp.Or(opts.Log, slog.Default()), limits: limits, security: opts.Security.orOpen(), listeners: listeners}
	var guard func(edge.Peer) edge.Caller
	if s.security.guard != nil {
		guard = s.security.linkCaller
	}
	s.links = opts.Links.NewServer(targets, guard)

	cfg := remoting.Config{System: opts.System, Spawn: opts.Spawn, Limits: remoting.DefaultLimits(), Guard: s.security.guard, Log: s.log}
	cfg.Target, cfg.Codes = opts.Broker, translate.BrokerCodes
	if opts.Registry != nil {
		cfg.Target, cfg.Codes = opts.Registry, translate.RegistryCodes
	}
	if cfg.Target != nil {
		s.gateway = remoting.New(cfg)
	}
	s.drain, s.startDrain = context.WithCancel(context.Background())
	s.abort, s.startAbort = context.WithCancel(context.Background())
	for _, listener := range listeners {
		s.running.Go(func() { s.accept(listener) })
	}
	return s
}

// Shutdown stops accepting and reading, answers what is in flight and closes
// every connection. Held pulls are not waited for, and nothing is once ctx ends.
// When it returns, none of the server's goroutines and actors is left.
func (s *Server) Shutdown(ctx context.Context) {
	defer s.startAbort()
	defer context.AfterFunc(ctx, s.startAbort)()
	s.startDrain()
	for _, listener := range s.listeners {
		listener.Close()
	}
	s.links.Shutdown(ctx)
	s.running.Wait()
}

func (s *Server) accept(listener net.Listener) {
	// A lasting condition is logged when it begins, not for each connection.
	var failing, full bool
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) || err != nil && s.drain.Err() != nil {
			return
		}
		if err != nil {
			if !failing {
				s.log.Error("cannot accept connections; trying on", "address", listener.Addr(), "error", err)
			}
			failing = true
			time.Sleep(acceptRetry)
			continue
		}
		if s.connections.Add(1) > s.limits.connections {
			s.connections.Add(-1)
			if !full {
				s.log.Warn("refusing connections at the limit", "address", listener.Addr(), "limit", s.limits.connections)
			}
			full = true
			conn.Close()
			continue
		}
		failing, full = false, false
		s.running.Go(func() { s.serveConn(conn) })
	}
}

func (s *Server) serveConn(conn net.Conn) {
	closed := sync.OnceFunc(func() { s.connections.Add(-1) })
	conn, first, session, err := s.readFirstBytes(conn)
	switch {
	case err != nil:
	case string(first) == http2Start:
		s.links.ServeConn(&replayed{Conn: conn, first: first, closed: closed}, session)
		return
	case s.gateway == nil:
		s.log.Warn("closing a connection", "peer", conn.RemoteAddr(), "reason", "the replication port serves only other Troupe brokers")
	default:
		s.gateway.Serve(s.drain, s.abort, conn, first, s.security.hasNodeCertificate(session))
	}
	conn.Close()
	closed()
}

// readFirstBytes reads a connection's first bytes, which are those inside TLS if it has that.
// It returns the connection to use, or to close if there is an error.
func (s *Server) readFirstBytes(conn net.Conn) (_ net.Conn, first []byte, session *tls.ConnectionState, err error) {
	first, err = sniff(s.drain, conn, s.limits.handshake)
	if err != nil {
		return conn, nil, nil, err
	}
	inner, err := s.security.startTLS(conn, first)
	if inner != nil {
		ctx, cancel := context.WithTimeout(s.drain, s.limits.handshake)
		defer cancel()
		err = inner.HandshakeContext(ctx)
		if err == nil {
			first, err = sniff(s.drain, inner, s.limits.handshake)
			return inner, first, new(inner.ConnectionState()), err
		}
	}
	if err != nil && s.drain.Err() == nil {
		s.log.Warn("closing a connection", "peer", conn.RemoteAddr(), "reason", err)
	}
	return conn, first, nil, err
}

const (
	// Four bytes tell the protocols apart: read as a frame's length, the starts of
	// HTTP/2 and of TLS are both far above the limit.
	sniffBytes   = 4
	http2Start   = "PRI "
	tlsHandshake = 0x16
)

// sniff reads the first bytes of a connection. It gives up when ctx ends.
func sniff(ctx context.Context, conn net.Conn, wait time.Duration) ([]byte, error) {
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := conn.SetReadDeadline(time.Now().Add(wait)); err != nil {
		return nil, err
	}
	first := make([]byte, sniffBytes)
	if _, err := io.ReadFull(conn, first); err != nil {
		return nil, err
	}
	return first, conn.SetReadDeadline(time.Time{})
}

// replayed is a connection that gives its first bytes again and reports its end.
type replayed struct {
	net.Conn
	first  []byte
	closed func()
}

func (r *replayed) Read(p []byte) (int, error) {
	if len(r.first) == 0 {
		return r.Conn.Read(p)
	}
	n := copy(p, r.first)
	r.first = r.first[n:]
	return n, nil
}

func (r *replayed) Close() error {
	defer r.closed()
	return r.Conn.Close()
}
