package node

import (
	"context"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"runtime/debug"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/pbnjay/memory"
	"golang.org/x/net/netutil"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors"
	"github.com/troupemq/troupe/actors/runtime"
	"github.com/troupemq/troupe/cluster/config"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/messages/incident"
	"github.com/troupemq/troupe/messages/rpc"
	"github.com/troupemq/troupe/remote"
	"github.com/troupemq/troupe/remote/link"
	"github.com/troupemq/troupe/storage/vfs"
)

// RealEnv is this machine, with TCP for a network. It reads the accounts and certificates
// that the settings name, and watches them, so the result must be passed to Start.
func RealEnv(settings *config.Settings, log *slog.Logger) (Env, error) {
	connections, err := newConnectionBudget(vfs.OS{}.OpenFileLimit(), settings.Role, log)
	if err != nil {
		return Env{}, err
	}
	security, err := remote.LoadSecurity(settings.Security, log)
	if err != nil {
		return Env{}, err
	}
	network := &tcpNetwork{security: security, connections: connections, log: log}
	return Env{Runtime: runtime.Real(), Disk: vfs.OS{}, Network: network, MemoryBytes: memoryBytes(), Log: log, Lookup: config.SystemLookup}, nil
}

// memoryBytes is the machine's memory or, if that is less, the limit that Go's collector keeps to.
func memoryBytes() int64 { return min(int64(memory.TotalMemory()), debug.SetMemoryLimit(-1)) }

// tcpNetwork is the real Network: package remote's servers on the node's ports, and links to other nodes.
type tcpNetwork struct {
	security    *remote.Security
	connections *connectionBudget
	log         *slog.Logger

	system    *actor.ActorSystem
	budget    *budget.Budget
	incidents *incident.Log
	// leaderLinks carries only what member passes to its leader, and links all else. member is nil without a broker.
	links, leaderLinks *link.Hub
	member             *remote.Member
	// ports are bound, and not yet served.
	ports ports
	// shutdowns has what ends each kind of traffic.
	shutdowns [PeerTraffic + 1][]func(context.Context)
	// accessGuard is nil unless a broker has access control on.
	accessGuard *actor.PID
}

func (t *tcpNetwork) Open(_ context.Context, system *actor.ActorSystem, settings *config.Settings) error {
	t.system, t.links = system, link.NewHub(system, t.log)
	t.leaderLinks = link.NewHub(system, t.log)
	t.links.SetCredentials(t.security.Credentials())
	t.leaderLinks.SetCredentials(t.security.Credentials())
	if err := t.ports.listen(settings); err != nil {
		return err
	}
	return t.ports.listenForGRPC(settings, t.log)
}

func (t *tcpNetwork) Dial(address, target string) *actor.PID { return t.links.PID(address, target) }

func (t *tcpNetwork) Serve(n *Node) {
	t.budget, t.incidents, t.connections.incidents = n.Budget, n.Incidents, n.Incidents
	for _, listeners := range t.ports.byService() {
		t.connections.limit(listeners)
	}
	t.security.UseUsers(n.users())
	if n.Broker != nil {
		t.accessGuard = t.security.GuardBroker(t.system, t.spawn, n.Settings.Broker.ClusterName, n.Settings.Broker.TraceTopicName)
		t.serveBroker(n)
	}
	if n.Registry != nil {
		t.serve(PeerTraffic, remote.Options{Registry: n.Registry, ClusterAdmin: n.ClusterAdmin}, t.ports.nameServer)
	}
	t.serveHTTP(n)
	t.ports = ports{}
}

func (t *tcpNetwork) serve(traffic Traffic, options remote.Options, listeners []net.Listener) *remote.Server {
	options.System, options.Spawn, options.Links = t.system, t.spawn, t.links
	options.Security, options.Budget, options.Incidents, options.Log = t.security, t.budget, t.incidents, t.log
	server := remote.Serve(options, listeners...)
	t.shutdowns[traffic] = append(t.shutdowns[traffic], server.Shutdown)
	return server
}

func (t *tcpNetwork) spawn(name string, producer actor.Producer) *actor.PID {
	return t.system.Root.SpawnPrefix(actors.Supervised(t.log, producer), name)
}

func (t *tcpNetwork) Shutdown(ctx context.Context, traffic Traffic) {
	for _, shutdown := range t.shutdowns[traffic] {
		shutdown(ctx)
	}
}

func (t *tcpNetwork) Close() (err error) {
	t.ports.close()
	if t.accessGuard != nil {
		err = t.system.Root.StopFuture(t.accessGuard).Wait()
	}
	t.security.Close()
	if t.links != nil {
		t.links.Close()
		t.leaderLinks.Close()
	}
	if t.member != nil {
		t.member.Close()
	}
	return err
}

// serveHTTP shows the whole process on each port, so that either will do for metrics.
func (t *tcpNetwork) serveHTTP(n *Node) {
	asker := func(target *actor.PID) remote.Asker {
		return func(ctx context.Context, request proto.Message) (proto.Message, error) {
			return rpc.Call[proto.Message](ctx, n.System, target, request)
		}
	}
	options := remote.HTTPOptions{Actors: func() *messages.Actors { return actors.ListActors(n.System) }, Stopping: n.stopping.Load, Budget: n.Budget, Incidents: n.Incidents, Log: t.log}
	if n.Broker != nil {
		options.Broker, options.Balanced = asker(n.Broker.PID), n.Settings.Broker.GroupAddress != ""
	}
	if n.Registry != nil {
		options.Registry = asker(n.Registry)
	}
	serve := func(listeners []net.Listener) {
		for _, listener := range listeners {
			site := remote.ServeHTTP(options, listener)
			t.shutdowns[HTTPTraffic] = append(t.shutdowns[HTTPTraffic], func(context.Context) { site.Close() })
		}
	}
	serve(t.listenForHealth(n.Settings.HealthSocket))
	options.Profiles, options.Security = n.Settings.HTTP.Profiles, t.security
	serve(t.ports.brokerHTTP)
	options.ClusterAdmin, options.Hosts = asker(n.ClusterAdmin), n.Settings.ConsoleHosts()
	serve(t.ports.nameServerHTTP)
}

// listenForHealth binds the Unix socket at path, if there is one. With that a container's
// health check need not know the node's address, ports or certificates.
func (t *tcpNetwork) listenForHealth(path string) []net.Listener {
	if path == "" {
		return nil
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		_ = os.Remove(path) // a killed node has left it; Listen says if it is still there
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		t.log.Warn("the health check will fail", "variable", config.HealthSocketVariable, "error", err)
		return nil
	}
	return []net.Listener{netutil.LimitListener(listener, maxHealthConnections)}
}
