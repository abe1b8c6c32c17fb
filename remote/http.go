package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"sync"
	"time"

	"golang.org/x/net/netutil"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/messages/incident"
	"github.com/troupemq/troupe/remote/internal/console"
	"github.com/troupemq/troupe/remote/internal/metrics"
)

const (
	maxHTTPConnections = 1024
	// A health check waits this long for the actors.
	healthTimeout = 3 * time.Second
)

// Asker puts a request to an actor and waits. A refusal is a *messages.Error.
type Asker = func(context.Context, proto.Message) (proto.Message, error)

// HTTPOptions say what an HTTP port serves.
type HTTPOptions struct {
	// Those of the node's servers are set. With a ClusterAdmin the port has the console.
	Broker, Registry, ClusterAdmin Asker
	Actors                         func() *messages.Actors
	// Stopping, if set, reports whether the node has been told to stop, and so is not ready.
	Stopping func() bool
	// Balanced: clients reach the broker through a load balancer. A full disk then leaves it ready,
	// since all members fill together, and only their consumers can make room.
	Balanced bool
	// Hosts are the names, besides localhost and IP addresses, by which a browser may address the console.
	Hosts    []string
	Profiles bool
	// Security may be nil. With access control on, the console and the profiles are for admins.
	Security *Security
	// Budget is the node's. If it is nil, memory is plenty.
	Budget *budget.Budget
	// Incidents are the node's. It may be nil.
	Incidents *incident.Log
	Log       *slog.Logger
}

// HTTPServer is an HTTP port: metrics, health checks and, on a name server, the console.
type HTTPServer struct {
	server  http.Server
	running sync.WaitGroup
}

// ServeHTTP starts to accept on the listener, which it now owns, and returns.
func ServeHTTP(opts HTTPOptions, listener net.Listener) *HTTPServer {
	opts.Budget = cmp.Or(opts.Budget, budget.New(0))
	routes, security := http.NewServeMux(), opts.Security.orOpen()
	routes.Handle("GET /metrics", metrics.Handler(opts.Broker, opts.Registry, opts.Actors, opts.Budget, opts.Incidents))
	routes.Handle("GET /healthz", healthCheck(opts.alive))
	routes.Handle("GET /readyz", healthCheck(opts.ready))
	if opts.Profiles {
		routes.Handle("GET /debug/pprof/", security.forAdmins(http.HandlerFunc(pprof.Index)))
		routes.Handle("GET /debug/pprof/profile", security.forAdmins(http.HandlerFunc(pprof.Profile)))
		routes.Handle("GET /debug/pprof/trace", security.forAdmins(http.HandlerFunc(pprof.Trace)))
	}
	if opts.ClusterAdmin != nil {
		routes.Handle("/", console.New(console.Options{Ask: opts.ClusterAdmin, Hosts: opts.Hosts, SignIn: security.consoleSignIn(), Now: time.Now}))
	}
	if security.opts.TLS.Serves() {
		listener = httpListener{listener, security}
	}
	memory := &httpMemory{budget: opts.Budget, conns: map[net.Conn]struct{}{}}
	s := &HTTPServer{server: http.Server{Handler: memory.guard(routes), ConnState: memory.follow, ConnContext: withConn,
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: time.Minute, WriteTimeout: 2 * time.Minute,
		IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10, ErrorLog: slog.NewLogLogger(opts.Log.Handler(), slog.LevelDebug)}}
	s.running.Go(func() { _ = s.server.Serve(netutil.LimitListener(listener, maxHTTPConnections)) }) // it ends with Close
	return s
}

// Close ends the requests under way too.
func (s *HTTPServer) Close() {
	_ = s.server.Close()
	s.running.Wait()
}

// healthCheck answers "ok", or else with the probe's error.
func healthCheck(probe func(context.Context) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeoutCause(r.Context(), healthTimeout, fmt.Errorf("the node has not answered within %v", healthTimeout))
		defer cancel()
		if err := probe(ctx); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}

// alive checks that the actors answer. It needs no disk, so that nobody restarts a broker that would heal by itself.
func (opts HTTPOptions) alive(ctx context.Context) error {
	for _, ask := range []Asker{opts.Registry, opts.Broker} {
		if ask != nil {
			if _, err := ask(ctx, &messages.GetSettings{}); err != nil {
				return err
			}
		}
	}
	return nil
}

// ready holds for a broker that can do its part: take messages, or follow the one that does.
// It also holds for a member that waits for the others of a new group, which a StatefulSet may start only then.
func (opts HTTPOptions) ready(ctx context.Context) error {
	if opts.Stopping != nil && opts.Stopping() {
		return errors.New("the node is stopping")
	}
	if err := opts.alive(ctx); err != nil || opts.Broker == nil {
		return err
	}
	answer, err := opts.Broker(ctx, &messages.GetRuntime{})
	if err != nil {
		return err
	}
	if runtime, _ := answer.(*messages.Runtime); runtime.GetFault() != "" && (!runtime.OnlyFull || !opts.Balanced) {
		return errors.New(runtime.Fault)
	}
	answer, err = opts.Broker(ctx, &messages.GetReplicas{})
	switch replicas, _ := answer.(*messages.Replicas); {
	case err != nil:
		return err
	case replicas.AwaitsMembers:
		return nil
	case replicas.Problem != "":
		return errors.New(replicas.Problem)
	case replicas.Self.Role == messages.Replica_JOINING || replicas.Self.Role == messages.Replica_LEARNER || replicas.CatchingUp:
		return errors.New("the broker has not caught up with its voting group")
	case replicas.NeverListed:
		return errors.New("no name server has accepted the broker since its start, so clients cannot find it; check namesrvAddr")
	}
	return nil
}
