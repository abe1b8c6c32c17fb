package remote

import (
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
	"github.com/troupemq/troupe/remote/internal/console"
	"github.com/troupemq/troupe/remote/internal/metrics"
)

const (
	maxSiteConnections = 1024
	// A health check waits this long for the actors.
	healthTimeout = 3 * time.Second
)

// Asker puts a request to an actor and waits. A refusal is a *messages.Error.
type Asker = func(context.Context, proto.Message) (proto.Message, error)

// SiteOptions say what an HTTP port serves.
type SiteOptions struct {
	// Those of the node's servers are set. With an Overseer the port has the console.
	Broker, Registry, Overseer Asker
	Actors                     func() *messages.Actors
	// Hosts are the names, besides localhost and IP addresses, by which a browser may address the console.
	Hosts    []string
	Profiles bool
	// Security may be nil. With access control on, the console and the profiles are for admins.
	Security *Security
	Log      *slog.Logger
}

// Site is an HTTP port: metrics, health checks and, on a name server, the console.
type Site struct {
	server  http.Server
	running sync.WaitGroup
}

// ServeSite starts to accept on the listener, which it now owns, and returns.
func ServeSite(opts SiteOptions, listener net.Listener) *Site {
	routes, security := http.NewServeMux(), opts.Security.orOpen()
	routes.Handle("GET /metrics", metrics.Handler(opts.Broker, opts.Registry, opts.Actors))
	routes.Handle("GET /healthz", check(opts.alive))
	routes.Handle("GET /readyz", check(opts.ready))
	if opts.Profiles {
		routes.Handle("GET /debug/pprof/", security.forAdmins(http.HandlerFunc(pprof.Index)))
		routes.Handle("GET /debug/pprof/profile", security.forAdmins(http.HandlerFunc(pprof.Profile)))
		routes.Handle("GET /debug/pprof/trace", security.forAdmins(http.HandlerFunc(pprof.Trace)))
	}
	if opts.Overseer != nil {
		routes.Handle("/", security.forAdmins(console.New(security.judged(opts.Overseer), opts.Hosts)))
	}
	if security.opts.TLS.Serves() {
		listener = siteListener{listener, security}
	}
	s := &Site{server: http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second, ReadTimeout: time.Minute, WriteTimeout: 2 * time.Minute,
		IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10, ErrorLog: slog.NewLogLogger(opts.Log.Handler(), slog.LevelDebug)}}
	s.running.Go(func() { _ = s.server.Serve(netutil.LimitListener(listener, maxSiteConnections)) }) // it ends with Close
	return s
}

// Close ends the requests under way too.
func (s *Site) Close() {
	_ = s.server.Close()
	s.running.Wait()
}

func check(probe func(context.Context) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeoutCause(r.Context(), healthTimeout, fmt.Errorf("the node has not answered within %v", healthTimeout))
		defer cancel()
		if err := probe(ctx); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
}

// alive needs no disk, so that nobody restarts a broker that would heal by itself.
func (opts SiteOptions) alive(ctx context.Context) error {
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
func (opts SiteOptions) ready(ctx context.Context) error {
	if err := opts.alive(ctx); err != nil || opts.Broker == nil {
		return err
	}
	answer, err := opts.Broker(ctx, &messages.GetRuntime{})
	if runtime, _ := answer.(*messages.Runtime); runtime.GetFault() != "" {
		return errors.New(runtime.Fault)
	}
	if err == nil {
		answer, err = opts.Broker(ctx, &messages.GetReplicas{})
	}
	switch replicas, _ := answer.(*messages.Replicas); {
	case err != nil:
		return err
	case replicas.Problem != "":
		return errors.New(replicas.Problem)
	case replicas.Self.Role == messages.Replica_JOINING || replicas.Self.Role == messages.Replica_LEARNER:
		return errors.New("the broker has not caught up with its voting group")
	}
	return nil
}
