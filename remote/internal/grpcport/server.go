// Package grpcport is a gRPC server for clients that nobody has vouched for yet. It bounds
// what their calls hold in memory, and shuts down without waiting for the idle ones.
// It opens no socket, and knows no service.
//
//	server := grpcport.New(grpcport.DefaultLimits(), memory, log, service.Register, "x-client-id")
//	server.ServeConn(conn, conn.RemoteAddr())
//	server.Shutdown(ctx)
//
// It runs generated stubs on the frames of package http2, and not on gRPC's own server, for two
// reasons. That one takes in a whole request before it tells its size, so no limit could hold for
// all requests together. And it spends more on a small call than the broker does on its message.
//
// A connection has a goroutine that reads (frames.go) and one that writes (output.go), and each call
// has one that runs its handler (call.go). The connection's mutex guards the state of all three.
package grpcport

import (
	"context"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/messages/rpc"
)

const (
	// maxIdleWorkers goroutines wait for another call, and so keep their grown stacks.
	maxIdleWorkers = 512
	// flushWait is how long a shutdown lets clients read their last answers.
	flushWait = time.Second
)

// Server serves gRPC on the connections that it is given.
type Server struct {
	// OnUnsupported, if set before the first connection, hears of each call that the port refuses as unimplemented. It must not block.
	OnUnsupported func(origin *Origin, reason string)

	limits Limits
	log    *slog.Logger
	// methods are by path, and headerNames are those that handlers may read.
	methods     map[string]*method
	headerNames []string
	budget      *budget.Budget
	// working counts the calls that have their one request, and no result yet.
	working atomic.Int64

	// toIdleWorker is closed once no connection is left to start a call.
	toIdleWorker     chan *call
	idleWorkers      atomic.Int64
	serving, workers sync.WaitGroup

	mu       sync.Mutex
	stopping bool
	conns    map[*conn]struct{}
}

// method is one kind of call.
type method struct {
	path string
	// streams: it takes any number of requests. Any other takes one, and its replies leave together.
	streams bool
	// paced: its handler writes many replies to one request, and has taken the memory for them.
	paced  bool
	handle func(*call) error
}

// New starts a server with the services that register gives it. Their handlers find the named headers with OriginOf.
func New(limits Limits, memory *budget.Budget, log *slog.Logger, register func(grpc.ServiceRegistrar), headerNames ...string) *Server {
	s := &Server{limits: limits.within(memory), log: log, methods: map[string]*method{}, headerNames: headerNames,
		budget: memory, toIdleWorker: make(chan *call), conns: map[*conn]struct{}{}}
	register(s)
	return s
}

// RegisterService makes the server a grpc.ServiceRegistrar, for New.
func (s *Server) RegisterService(service *grpc.ServiceDesc, implementation any) {
	add := func(name string, streams, paced bool, handle func(*call) error) {
		path := "/" + service.ServiceName + "/" + name
		s.methods[path] = &method{path, streams, paced, handle}
	}
	for _, unary := range service.Methods {
		add(unary.MethodName, false, false, func(c *call) error {
			reply, err := unary.Handler(implementation, c.Context(), c.RecvMsg, nil)
			if err != nil {
				return err
			}
			return c.SendMsg(reply)
		})
	}
	for _, stream := range service.Streams {
		add(stream.StreamName, stream.ClientStreams, !stream.ClientStreams, func(c *call) error { return stream.Handler(implementation, c) })
	}
}

// ServeConn takes over a connection on which the peer speaks HTTP/2, from its first byte.
// Handlers find remote in their Origin. After Shutdown it closes the connection.
func (s *Server) ServeConn(socket net.Conn, remote net.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopping {
		_ = socket.Close()
		return
	}
	c := newConn(s, socket, remote)
	s.conns[c] = struct{}{}
	s.serving.Go(func() {
		c.serve()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.conns, c)
	})
}

// start runs a call's handler on an idle goroutine, or else on a new one.
func (s *Server) start(c *call) {
	select {
	case s.toIdleWorker <- c:
	default:
		s.workers.Go(func() { s.work(c) })
	}
}

func (s *Server) work(c *call) {
	for c != nil {
		c.run()
		c = s.awaitCall()
	}
}

// awaitCall returns nil if the worker is not needed any more.
func (s *Server) awaitCall() *call {
	defer s.idleWorkers.Add(-1)
	if s.idleWorkers.Add(1) > maxIdleWorkers {
		return nil
	}
	return <-s.toIdleWorker
}

// Shutdown tells the clients to go away, and waits until ctx ends for the calls that are being worked on.
// Ending those that wait, and the streams, is up to the services. It leaves no goroutine.
func (s *Server) Shutdown(ctx context.Context) {
	s.mu.Lock()
	wasStopping := s.stopping
	s.stopping = true
	s.mu.Unlock()
	if wasStopping {
		return
	}
	s.eachConn((*conn).drain)
	for s.working.Load() > 0 && ctx.Err() == nil {
		rpc.Sleep(ctx, 5*time.Millisecond)
	}
	// Clients close a drained connection once they have read all its answers.
	flushing, cancel := context.WithTimeout(ctx, flushWait)
	defer cancel()
	hungUp := make(chan struct{})
	context.AfterFunc(flushing, func() {
		s.eachConn((*conn).hangUp)
		close(hungUp)
	})
	s.serving.Wait()
	cancel()
	<-hungUp
	close(s.toIdleWorker)
	s.workers.Wait()
}

// eachConn calls a function for each connection, with that one's mutex held.
func (s *Server) eachConn(do func(*conn)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.conns {
		c.mu.Lock()
		do(c)
		c.mu.Unlock()
	}
}
