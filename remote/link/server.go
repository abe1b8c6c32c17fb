package link

import (
	"context"
	"crypto/tls"
	"maps"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/experimental"
	grpcpeer "google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/remote/internal/edge"
)

// Target is an actor that peers may address.
type Target struct {
	PID *actor.PID
	// Accepts has one value of each type that peers may send to it.
	Accepts []proto.Message
}

// Targets are a server's actors, by the name that peers give to [Hub.PID].
type Targets map[string]Target

// Server is the serving side of links. It opens no socket of its own.
type Server struct {
	hub      *Hub
	targets  Targets
	accepted map[requestKind]bool
	guard    func(edge.Peer) edge.Caller // nil if every peer may ask anything
	credits  *edge.Credits
	// openForwarder is nil unless ForwardWith has been called.
	openForwarder edge.OpenForwarder
	grpc          *grpc.Server
	// incoming takes connections to gRPC.
	incoming chan net.Conn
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
		incoming: make(chan net.Conn),
		draining: make(chan struct{}),
		idle:     make(chan struct{}),
		stopping: make(chan struct{}),
		conns:    map[*servedConn]struct{}{},
		grpc: grpc.NewServer(
			grpc.ForceServerCodecV2(parcelCodec{}),
			experimental.BufferPool(grpcPool{}),
			grpc.MaxRecvMsgSize(maxParcelBytes),
			grpc.MaxConcurrentStreams(1),
			grpc.MaxHeaderListSize(16<<10),
			grpc.StaticStreamWindowSize(windowBytes),
			grpc.StaticConnWindowSize(windowBytes),
			grpc.ReadBufferSize(readBufferBytes),
			grpc.WriteBufferSize(writeBufferBytes),
			grpc.WaitForHandlers(true),
		),
	}
	for name, t := range targets {
		for _, m := range t.Accepts {
			s.accepted[requestKind{name, string(proto.MessageName(m))}] = true
		}
	}
	s.grpc.RegisterService(&grpc.ServiceDesc{
		ServiceName: serviceName,
		Streams: []grpc.StreamDesc{{
			StreamName:    streamName,
			Handler:       func(_ any, t grpc.ServerStream) error { return s.serveStream(t) },
			ServerStreams: true,
			ClientStreams: true,
		}},
	}, nil)
	// Serve fails only once the server has been stopped.
	s.running.Go(func() { _ = s.grpc.Serve(connListener{s}) })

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

// ServeConn takes over a connection on which the peer speaks HTTP/2, from its
// first byte. It does not block, and after Shutdown it closes the connection.
// session is nil unless the connection is the inside of a TLS session.
func (s *Server) ServeConn(conn net.Conn, session *tls.ConnectionState) {
	c := &servedConn{activityConn: activityConn{Conn: conn}, session: session, closed: make(chan struct{}), opened: make(chan struct{})}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		_ = conn.Close()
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

// runConn hands a connection to gRPC, monitors its one stream, and closes it afterwards.
func (s *Server) runConn(c *servedConn) {
	limits := &s.hub.limits
	select {
	case s.incoming <- c:
	case <-c.closed:
	}
	select {
	case <-c.opened:
	case <-c.closed:
	case <-time.After(limits.handshake):
	}
	s.mu.Lock()
	c.used = true
	link := c.stream
	s.mu.Unlock()
	if link == nil {
		_ = c.Close()
		return
	}
	defer s.hub.forget(link)

	link.monitor(&c.activityConn)
	// The peer closes first, since closing here could discard answers it has not read.
	select {
	case <-c.closed:
	case <-time.After(limits.flush):
		_ = c.Close()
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

func (s *Server) serveStream(t grpc.ServerStream) error {
	from, _ := grpcpeer.FromContext(t.Context())
	conn := from.Addr.(connAddr).conn
	caller, token, err := s.identify(t, conn)
	if err != nil {
		return err
	}
	link, err := s.open(t.Context(), conn, caller)
	if err != nil {
		return err
	}
	if err := sendToken(t, token); err != nil {
		link.abort(plainError(err))
		return err
	}
	// The reader is released when this handler returns.
	s.running.Go(func() { link.read(t) })
	link.write(t)
	link.end(errEnded)
	return nil
}

// identify challenges the peer and finds its caller. It has only the time that a
// connection has to open its stream.
func (s *Server) identify(t grpc.ServerStream, c *servedConn) (_ edge.Caller, token []byte, _ error) {
	if s.guard == nil {
		return nil, nil, nil
	}
	peer, token, err := s.hub.credentials.challenge(t, c.session)
	if err != nil {
		return nil, nil, err
	}
	address, _ := netip.ParseAddrPort(c.RemoteAddr().String())
	peer.Address = address.Addr()
	caller := s.guard(peer)
	wait, refusal := caller.PaceOpening()
	select {
	case <-time.After(wait):
	case <-t.Context().Done():
		return nil, nil, t.Context().Err()
	}
	if refusal != nil {
		return nil, nil, status.Error(codes.Unavailable, refusal.Text)
	}
	return caller, token, nil
}

func (s *Server) open(ctx context.Context, c *servedConn, caller edge.Caller) (*stream, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, status.Error(codes.Unavailable, shuttingDown().Text)
	}
	if c.used {
		return nil, status.Error(codes.FailedPrecondition, "a connection carries one link only")
	}
	link := newStream(ctx, s.hub, c.RemoteAddr().String(), func() { _ = c.Close() })
	link.serveFor(s, caller)
	s.hub.mu.Lock()
	s.hub.register(link)
	s.hub.mu.Unlock()
	c.stream, c.used = link, true
	close(c.opened)
	return link, nil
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
				_ = c.Close()
				continue
			}
			c.stream.refuseHeldPulls()
			c.stream.finish()
		}
		for _, c := range conns {
			select {
			case <-c.closed:
			case <-ctx.Done():
				_ = c.Close()
			}
		}
		close(s.stopping)
		s.grpc.Stop()
		s.running.Wait()

		s.hub.mu.Lock()
		defer s.hub.mu.Unlock()
		delete(s.hub.servers, s)
	})
}

// servedConn is a connection that gRPC has been given.
type servedConn struct {
	activityConn
	session        *tls.ConnectionState
	opened, closed chan struct{}
	closeOnce      sync.Once

	// Guarded by the server's lock.
	stream *stream
	used   bool // it has had its one stream, or its time to open one
}

func (c *servedConn) Close() error {
	c.closeOnce.Do(func() { close(c.closed) })
	return c.Conn.Close()
}

// RemoteAddr returns an address that leads back to the connection, since that is
// all that gRPC shows of it to a handler.
func (c *servedConn) RemoteAddr() net.Addr { return connAddr{c.Conn.RemoteAddr(), c} }

type connAddr struct {
	net.Addr
	conn *servedConn
}

// connListener is the net.Listener through which gRPC gets its connections. It ends with its server.
type connListener struct{ server *Server }

func (l connListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.server.incoming:
		return conn, nil
	case <-l.server.stopping:
		return nil, net.ErrClosed
	}
}

func (connListener) Close() error   { return nil }
func (connListener) Addr() net.Addr { return &net.TCPAddr{} }
