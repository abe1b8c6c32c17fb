package link

import (
	"context"
	"crypto/tls"
	"maps"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/messages/incident"
	"github.com/troupemq/troupe/remote/internal/edge"
	"github.com/troupemq/troupe/remote/link/internal/grpccall"
)

// Target is an actor that peers may address.
type Target struct {
	PID *actor.PID
	// Accepts has one value of each type that peers may send to it.
	Accepts []proto.Message
	// Vital: the first few streams that address it are served however full the memory budget is.
	Vital bool
}

// Targets are a server's actors, by the name that peers give to [Hub.PID].
type Targets map[string]Target

// Server is the serving side of links. It opens no socket of its own.
type Server struct {
	hub       *Hub
	targets   Targets
	accepted  map[requestKind]bool
	guard     func(edge.Peer) edge.Caller // nil if every peer may ask anything
	credits   *edge.Credits
	budget    *budget.Budget
	incidents *incident.Log
	// vitalStreams counts the streams that the budget does not hold back.
	vitalStreams atomic.Int64
	// openForwarder is nil unless ForwardWith has been called.
	openForwarder edge.OpenForwarder
	// These are closed in the course of a shutdown: draining as it begins, idle once
	// only held pulls are unanswered, and stopping when the connections are closed.
	draining, idle, stopping chan struct{}
	stopOnce                 sync.Once
	running                  sync.WaitGroup

	mu       sync.Mutex
	conns    map[*servedConn]struct{}
	inFlight int // requests, held pulls apart
	// closed refuses new connections, streams and requests.
	closed bool
}

type requestKind struct{ target, typeName string }

// NewServer serves the targets on the connections given to ServeConn.
// It asks guard, as each stream opens, who decides for it. A nil guard allows everything.
func (h *Hub) NewServer(targets Targets, guard func(edge.Peer) edge.Caller) *Server {
	s := &Server{
		guard:    guard,
		hub:      h,
		targets:  maps.Clone(targets),
		accepted: map[requestKind]bool{},
		credits:  edge.NewCredits(h.limits.CreditLimits),
		budget:   budget.New(0),
		draining: make(chan struct{}),
		idle:     make(chan struct{}),
		stopping: make(chan struct{}),
		conns:    map[*servedConn]struct{}{},
	}
	for name, t := range targets {
		for _, m := range t.Accepts {
			s.accepted[requestKind{name, string(proto.MessageName(m))}] = true
		}
	}

	h.mu.Lock()
	h.servers[s] = struct{}{}
	closed := h.closed
	h.mu.Unlock()
	if closed {
		s.stop(context.Background())
	}
	return s
}

// ForwardWith gives each connection a forwarder, which takes its requests for BrokerTarget. Call it before ServeConn.
func (s *Server) ForwardWith(open edge.OpenForwarder) { s.openForwarder = open }

// ChargeTo has what peers make the server hold count against a node's budget. Call it before ServeConn.
func (s *Server) ChargeTo(memory *budget.Budget) {
	s.budget = memory
	s.credits.Within(memory)
}

// ServeConn takes over a connection on which the peer speaks HTTP/2, from its
// first byte. It does not block, and after Shutdown it closes the connection.
// session is nil unless the connection is the inside of a TLS session.
func (s *Server) ServeConn(conn net.Conn, session *tls.ConnectionState) {
	c := newServedConn(conn, session)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		c.close()
		return
	}
	s.conns[c] = struct{}{}
	s.running.Go(func() {
		s.runConn(c)
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.conns, c)
	})
}

// runConn serves a connection's one stream, and closes it afterwards.
func (s *Server) runConn(c *servedConn) {
	limits := &s.hub.limits
	tooLate := time.AfterFunc(limits.handshake, c.close)
	link, token := s.handshake(c)
	if link == nil {
		c.call.Linger()
		tooLate.Stop()
		c.close()
		return
	}
	tooLate.Stop()
	defer s.hub.forget(link)
	defer link.memory.close()

	s.running.Go(func() {
		link.read(c.call)
		c.call.Linger()
		c.close()
	})
	s.running.Go(func() {
		if sendToken(c.call, token) == nil {
			link.write(c.call)
		}
		link.end(errEnded)
		_ = c.call.End(grpccall.OK, "") // if that fails, the connection has ended
	})
	link.monitor(&c.activityConn)
	// The peer closes first, since closing here could discard answers it has not read.
	select {
	case <-c.ctx.Done():
	case <-time.After(limits.flush):
		c.close()
	}
	// The stream's address must resolve until its Sends have returned their credit.
	for link.hasInbound() {
		select {
		case <-time.After(limits.beat):
			link.expire(time.Now())
		case <-s.stopping:
			return
		}
	}
}

// handshake waits for the peer's call, and returns its stream with the token that opens it. The stream is nil after a failure.
func (s *Server) handshake(c *servedConn) (_ *stream, token []byte) {
	metadata, err := c.call.Accept(method)
	if err != nil {
		c.close()
		return nil, nil
	}
	caller, token, refusal := s.identify(c, metadata)
	if refusal == nil {
		if link := s.open(c, caller); link != nil {
			return link, token
		}
		refusal = shuttingDown()
	}
	_ = c.call.End(grpccall.Unavailable, refusal.Text) // the connection ends anyway
	return nil, nil
}

// identify challenges the peer and finds its caller. It has only the time that a
// connection has to open its stream.
func (s *Server) identify(c *servedConn, metadata grpccall.Metadata) (_ edge.Caller, token []byte, _ *messages.Error) {
	if s.guard == nil {
		return nil, nil, nil
	}
	peer, token, err := s.hub.credentials.challenge(c.call, metadata, c.session)
	if err != nil {
		return nil, nil, messages.AsError(err)
	}
	address, _ := netip.ParseAddrPort(c.RemoteAddr().String())
	peer.Address = address.Addr()
	caller := s.guard(peer)
	wait, refusal := caller.PaceOpening()
	select {
	case <-time.After(wait):
		return caller, token, refusal
	case <-c.ctx.Done():
		return nil, nil, messages.AsError(errEnded)
	}
}

// open makes the connection's stream. It returns nil if the server is closed.
func (s *Server) open(c *servedConn, caller edge.Caller) *stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	c.stream = newStream(c.ctx, s.hub, c.RemoteAddr().String(), c.close)
	c.stream.serveFor(s, caller)
	s.hub.mu.Lock()
	defer s.hub.mu.Unlock()
	s.hub.register(c.stream)
	return c.stream
}

// Shutdown refuses new requests as UNAVAILABLE and waits, until ctx ends, for
// those in flight. Held pulls are not waited for but answered UNAVAILABLE. It then
// sends what is queued, for a second at most, and closes every connection.
func (s *Server) Shutdown(ctx context.Context) {
	s.refuseAll()
	select {
	case <-s.idle:
	case <-s.stopping:
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(ctx, s.hub.limits.flush)
	defer cancel()
	s.stop(ctx)
}

// stop sends what is queued until ctx ends, closes every connection, and leaves no goroutine.
func (s *Server) stop(ctx context.Context) {
	s.stopOnce.Do(func() {
		conns := s.refuseAll()
		for _, c := range conns {
			if c.stream == nil {
				c.close()
				continue
			}
			c.stream.refuseHeldPulls()
			c.stream.finish()
		}
		for _, c := range conns {
			select {
			case <-c.ctx.Done():
			case <-ctx.Done():
				c.close()
			}
		}
		close(s.stopping)
		s.running.Wait()

		s.hub.mu.Lock()
		defer s.hub.mu.Unlock()
		delete(s.hub.servers, s)
	})
}

// servedConn is a connection that the server has been given.
type servedConn struct {
	activityConn
	session *tls.ConnectionState
	call    *grpccall.Call
	// ctx ends when the connection is closed.
	ctx    context.Context
	cancel context.CancelFunc
	// stream is guarded by the server's lock. It is nil until the handshake is over.
	stream *stream
}

func newServedConn(conn net.Conn, session *tls.ConnectionState) *servedConn {
	c := &servedConn{activityConn: activityConn{Conn: conn}, session: session}
	c.call = grpccall.NewServing(&c.activityConn)
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

func (c *servedConn) close() {
	c.cancel()
	c.call.Close()
}
