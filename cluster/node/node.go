// Package node puts a node together: it starts and stops the name registry, the cluster
// admin and the broker on a runtime, a disk and a network that it is handed. Production,
// the demos, the simulation and the tests all build their nodes here.
//
//	env, err := node.RealEnv(&settings, log)
//	env.Disk = slowDisk
//	n, err := node.Start(ctx, settings, env)
//	defer n.Close()
//
// The package is exported only for Troupe's own commands, and may change in any release.
// Programs use package cluster.
package node

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/actors"
	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/actors/runtime"
	"github.com/troupemq/troupe/cluster/config"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/acl"
	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/messages/incident"
	"github.com/troupemq/troupe/remote"
	"github.com/troupemq/troupe/remote/link"
	"github.com/troupemq/troupe/storage/datadir"
	"github.com/troupemq/troupe/storage/vfs"
)

// These bound a stop: the wait for clients' requests, and for the disk.
const (
	drainTimeout = 5 * time.Second
	stopTimeout  = time.Minute
)

// Node is a running name server, broker, or both. Its fields are to be read only.
type Node struct {
	// Settings are those of the start, with the ports that the network has chosen.
	Settings config.Settings
	System   *actor.ActorSystem
	// Registry and ClusterAdmin are nil without a name server, and Broker without a broker.
	Registry, ClusterAdmin *actor.PID
	Broker                 *actors.Broker
	// Budget counts what peers make the node hold, on all its ports.
	Budget *budget.Budget
	// Incidents has what the node has refused lately, for the doctor.
	Incidents *incident.Log

	env         Env
	nameServers nameServers
	// nameServerUsers are the users of ACL 2.0 that the registry has last published.
	nameServerUsers atomic.Pointer[acl.Table]
	// folder is claimed, and not yet the broker's.
	folder *datadir.Dir
	// linger is nil unless the network has clients with stale routes. stopping is set by Retire.
	linger   func(context.Context)
	stopping atomic.Bool
	stopOnce sync.Once
	stopErr  error
}

// Start returns once the node serves. ctx bounds the start only. The network is the
// node's from now on, and is closed if the start fails.
func Start(ctx context.Context, settings config.Settings, env Env) (*Node, error) {
	n := &Node{Settings: settings, System: actors.NewSystem(env.Runtime), Budget: budget.New(env.MemoryBytes), env: env}
	n.Incidents = incident.NewLog(env.Runtime.Clock.Now)
	n.Budget.OnRefusal = func(share *budget.Share) { n.Incidents.Note(messages.Incident_NO_MEMORY, share.Name(), "") }
	actors.Trace(n.System, env.Trace)
	if err := n.start(ctx); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	env.Network.Serve(n)
	n.followNameServers()
	return n, nil
}

func (n *Node) start(ctx context.Context) (err error) {
	hasBroker, hasNameServer := n.Settings.Role != config.NameServerOnly, n.Settings.Role != config.BrokerOnly
	// The folder comes before the ports: a second start of one node should hear of that, which no other port would cure.
	if hasBroker {
		n.folder, err = datadir.Claim(n.env.Disk, n.Settings.DataDir)
		if err != nil {
			return err
		}
	}
	err = n.env.Network.Open(ctx, n.System, &n.Settings)
	if err == nil && hasNameServer {
		err = n.startRegistry()
	}
	if err == nil && hasBroker {
		err = n.startBroker(ctx)
	}
	if err == nil && hasNameServer {
		err = n.startClusterAdmin()
	}
	return err
}

func (n *Node) startClusterAdmin() (err error) {
	admin := actors.ClusterAdminConfig{Registry: n.Registry, Dial: n.dialBroker, ProvedNode: provesNodes(n.Settings.Security), Budget: n.Budget, Log: n.env.Log}
	if n.Broker == nil {
		admin.Incidents = n.Incidents
	}
	n.ClusterAdmin, err = actors.StartClusterAdmin(n.System, admin)
	return err
}

func (n *Node) startRegistry() (err error) {
	settings := n.Settings.NameServer
	var publishUsers func(*acl.Table)
	if n.Settings.Security.Users {
		publishUsers = n.nameServerUsers.Store
	}
	n.Registry, err = actors.StartRegistry(n.System, actors.RegistryConfig{
		FS:                n.env.Disk,
		ValuesPath:        settings.KVConfigPath,
		Budget:            n.Budget,
		OrderedRoutes:     settings.OrderMessageEnable,
		HideAllTopics:     !settings.ListsTopics || !settings.ListsAllTopics,
		HideClusterTopics: !settings.ListsTopics,
		Properties:        n.Settings.Properties(config.NameServerOnly),
		PublishUsers:      publishUsers,
		Log:               n.env.Log,
	})
	return err
}

func (n *Node) startBroker(ctx context.Context) (err error) {
	n.prepareNameServers()
	live := n.Settings // only the broker actor reads and changes this copy
	n.Broker, err = actors.StartBroker(ctx, n.System, actors.BrokerConfig{
		Settings:   live.Broker,
		Properties: func() string { return live.Properties(config.BrokerOnly) },
		LiveKeys:   n.Settings.LiveKeys(),
		Update: func(properties string) (_ brokerconfig.Settings, err error) {
			live, err = n.Settings.Update(properties)
			if err == nil {
				n.nameServers.configure(live.Broker.NameServers)
			}
			return live.Broker, err
		},
		Folder:      n.folder,
		MemoryBytes: n.env.MemoryBytes,
		Budget:      n.Budget,
		Incidents:   n.Incidents,
		NameServers: func() []*actor.PID { return n.firstNameServers(ctx) },
		Dial:        func(address string) *actor.PID { return n.env.Network.Dial(address, remote.ReplicaTarget) },
		Log:         n.env.Log,

		NameServerAccess: nameServerAccess(n.Settings.Security),
	})
	n.folder = nil
	return err
}

// users says where access control finds the users of the broker and of the name server, if the node has that server.
func (n *Node) users() (broker, nameServer func() *acl.Table) {
	if n.Broker != nil {
		broker = n.Broker.Users
	}
	if n.Registry != nil {
		nameServer = n.nameServerUsers.Load
	}
	return broker, nameServer
}

// dialBroker reaches this process's own broker directly, whatever address it gives to clients.
func (n *Node) dialBroker(address string) *actor.PID {
	if n.Broker != nil && address == n.Settings.BrokerAddress() {
		return n.Broker.PID
	}
	return n.env.Network.Dial(address, link.BrokerTarget)
}

// Close leaves the routes, answers the requests in flight, syncs the store and
// ends every goroutine. Calling it or Stop again returns the same result.
func (n *Node) Close() error {
	n.stopOnce.Do(func() { n.stopErr = n.stop(true) })
	return n.stopErr
}

// Stop is Close without leaving the routes or handing over the lead: the other nodes are not told.
func (n *Node) Stop() error {
	n.stopOnce.Do(func() { n.stopErr = n.stop(false) })
	return n.stopErr
}

func (n *Node) stop(leave bool) error {
	drain, cancelDrain := context.WithTimeout(context.Background(), drainTimeout)
	defer cancelDrain()
	ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
	defer cancel()
	var errs []error
	n.nameServers.stopFollowing()
	n.env.Network.Shutdown(drain, HTTPTraffic)
	if n.ClusterAdmin != nil {
		errs = append(errs, actors.Stop(ctx, n.System, n.ClusterAdmin))
	}
	if n.Broker != nil {
		if leave {
			_ = n.Broker.Leave(drain) // closing the links says the same, a little later
		}
		n.env.Network.Shutdown(drain, ClientTraffic)
		errs = append(errs, n.Broker.Stop(ctx))
	}
	// The hand-over and the last offsets needed the other replicas until now.
	n.env.Network.Shutdown(drain, PeerTraffic)
	if n.Registry != nil {
		errs = append(errs, actors.Stop(ctx, n.System, n.Registry))
	}
	if n.folder != nil {
		errs = append(errs, n.folder.Release(false))
	}
	errs = append(errs, n.env.Network.Close())
	n.System.Shutdown()
	return errors.Join(errs...)
}

// Env is all that a node has of the world outside it. It serves one start.
type Env struct {
	Runtime     runtime.Runtime
	Disk        vfs.FS
	Network     Network
	MemoryBytes int64
	Log         *slog.Logger
	// Lookup finds the addresses of name servers, with fetchNameSrvAddrByDnsLookup.
	Lookup config.Lookup
	// Trace, if set, is given to actors.Trace before any actor starts.
	Trace func(actor string, message any)
}

// Network connects one node with clients and other nodes. A start that fails may skip Open and Serve.
type Network interface {
	// Open comes before any actor starts. It takes the node's ports, and puts those that were left
	// to chance in the settings.
	Open(ctx context.Context, system *actor.ActorSystem, settings *config.Settings) error
	// Dial addresses one of the link's targets on the node at host:port. It does not wait.
	Dial(address, target string) *actor.PID
	// Serve starts to pass requests to the node's actors.
	Serve(*Node)
	// Shutdown ends one kind of traffic. Until ctx ends, it waits for the requests in flight.
	Shutdown(ctx context.Context, traffic Traffic)
	// Close comes when the node's actors have stopped.
	Close() error
}

// Traffic is a part of what a network carries. A stop ends them in this order.
type Traffic int

const (
	// HTTPTraffic is the console, metrics and health checks.
	HTTPTraffic Traffic = iota
	// ClientTraffic is what producers and consumers send to the broker.
	ClientTraffic
	// PeerTraffic is what reaches the broker's replica and the name server.
	PeerTraffic
)
