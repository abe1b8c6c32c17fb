package sim

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/actors/runtime"
	"github.com/troupemq/troupe/cluster/config"
	"github.com/troupemq/troupe/cluster/node"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/rpc"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

// Node is a broker with its machine. Its Settings and Disk may be changed while it is down.
type Node struct {
	Name     string
	Settings brokerconfig.Settings
	Disk     *memfs.FS

	cluster *Cluster
	address string
	// These are how far its wall clock and its uptime are ahead, in nanoseconds.
	wallOffset, uptimeOffset atomic.Int64
	process                  atomic.Pointer[process]
	trace                    atomic.Pointer[func(actor string, message any)]
	unanswered               atomic.Pointer[string]
}

// process is one run of a node.
type process struct {
	*node.Node
	// endpoint is nil for a process on real sockets.
	endpoint *endpoint
	// alive ends with the process.
	alive context.Context
	end   context.CancelFunc
}

// Start does nothing to a node that is running.
func (n *Node) Start() error {
	if n.Running() {
		return nil
	}
	p := &process{endpoint: n.cluster.Network.newEndpoint(n.address)}
	return n.start(p, n.nodeSettings(nameServerAddress), p.endpoint)
}

func (n *Node) nodeSettings(nameServer string) config.Settings {
	settings := config.Settings{Role: config.BrokerOnly, DataDir: DataDir, BindAddress: loopback, Broker: n.Settings,
		Replication: config.Replication{Advertise: loopback, Bind: loopback}}
	settings.Broker.NameServers = []string{nameServer}
	return settings
}

func (n *Node) start(p *process, settings config.Settings, network node.Network) (err error) {
	env := n.cluster.env(n.Name, n.Disk, network)
	env.Runtime.Clock, env.Trace = clock{env.Runtime.Clock, n}, n.observe
	p.Node, err = node.Start(context.Background(), settings, env)
	if err != nil {
		return err
	}
	p.alive, p.end = context.WithCancel(context.Background())
	n.process.Store(p)
	return nil
}

// Addresses are those of a name server and a broker on real sockets.
type Addresses struct{ NameServer, Broker string }

// Listen starts a node that is down on free ports of loopback, in place of the simulated
// network, with a name server of its own there.
func (n *Node) Listen() (Addresses, error) {
	c := n.cluster
	machine, err := node.RealEnv(&nameServerSettings, c.log.With("node", "names"))
	if err != nil {
		return Addresses{}, err
	}
	nameServer, err := node.Start(context.Background(), nameServerSettings, c.env("names", memfs.New(), machine.Network))
	if err != nil {
		return Addresses{}, err
	}
	c.tcpNameServers = append(c.tcpNameServers, nameServer)
	settings, p := n.nodeSettings(nameServer.Settings.NameServerAddress()), new(process)
	settings.Broker.Port = 0
	machine, err = node.RealEnv(&settings, c.log.With("node", n.Name))
	if err == nil {
		err = n.start(p, settings, machine.Network)
	}
	if err != nil {
		return Addresses{}, err
	}
	return Addresses{nameServer.Settings.NameServerAddress(), p.Settings.BrokerAddress()}, nil
}

// Running reports whether the node has a process.
func (n *Node) Running() bool { return n.process.Load() != nil }

// Broker returns the node's actor system and its broker's PID there, or nils while it is down.
func (n *Node) Broker() (*actor.ActorSystem, *actor.PID) {
	if p := n.process.Load(); p != nil {
		return p.System, p.Broker.PID
	}
	return nil, nil
}

// Trace is actors.Trace for this process of the node and all later ones, from their first message.
func (n *Node) Trace(trace func(actor string, message any)) { n.trace.Store(&trace) }

func (n *Node) observe(actor string, message any) {
	if trace := n.trace.Load(); trace != nil && *trace != nil {
		(*trace)(actor, message)
	}
}

// clock is a node's runtime.Clock, whose wall clock and uptime can be moved.
type clock struct {
	runtime.Clock
	node *Node
}

func (c clock) Wall() time.Time { return c.node.now() }

func (c clock) Uptime() time.Duration {
	return time.Since(c.node.cluster.began) + time.Duration(c.node.uptimeOffset.Load())
}

func (n *Node) now() time.Time { return time.Now().Add(time.Duration(n.wallOffset.Load())) }

// SetClock moves the node's wall clock, though no time passes.
func (n *Node) SetClock(by time.Duration) { n.wallOffset.Add(int64(by)) }

// Kill ends the process as kill -9 does.
func (n *Node) Kill() { n.crash((*memfs.FS).Kill) }

// LosePower also loses some of what was not synced.
func (n *Node) LosePower() {
	n.crash(func(disk *memfs.FS) *memfs.FS { return disk.Crash(n.cluster.Random) })
}

// Wipe also gives the node an empty disk.
func (n *Node) Wipe() {
	n.Kill()
	n.Disk = memfs.New()
}

// crash ends the process at once, if there is one, and leaves the node with what remains of its disk.
func (n *Node) crash(remains func(*memfs.FS) *memfs.FS) {
	p, disk := n.process.Swap(nil), n.Disk
	if p != nil {
		p.end()
		p.endpoint.disconnect()
	}
	n.Disk = remains(disk)
	disk.SetHook(nil)
	if p != nil {
		n.cluster.stopping.Go(func() { _ = p.Stop() }) // its disk is gone
	}
}

// Stop ends the process as SIGTERM does.
func (n *Node) Stop() error {
	p := n.process.Load()
	if p == nil {
		return nil
	}
	defer p.end()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	_ = p.Broker.Leave(ctx) // clients reach it until then
	n.process.Store(nil)
	return p.Stop()
}

// A client waits this long for an answer, as RocketMQ's do.
const clientTimeout = 3 * time.Second

// Ask puts a request to a broker, as a client does.
func Ask[T proto.Message](n *Node, request proto.Message) (none T, _ *messages.Error) {
	p := n.process.Load()
	if p == nil {
		return none, messages.Errorf(messages.Error_UNAVAILABLE, "%s is down", n.Name)
	}
	began := time.Now()
	answer, refusal := call[T](p.alive, p.System, p.Broker.PID, request)
	if time.Since(began) >= clientTimeout {
		n.unanswered.CompareAndSwap(nil, new(string(proto.MessageName(request))))
	}
	return answer, refusal
}

// call asks an actor of a process, which says nothing once alive has ended.
func call[T proto.Message](alive context.Context, system *actor.ActorSystem, target *actor.PID, request proto.Message) (none T, _ *messages.Error) {
	ctx, cancel := context.WithTimeout(alive, clientTimeout)
	defer cancel()
	answer, err := rpc.Call[T](ctx, system, target, request)
	refusal, refused := errors.AsType[*messages.Error](err)
	if alive.Err() != nil || err != nil && !refused {
		return none, messages.Errorf(messages.Error_UNCERTAIN, "no answer")
	}
	return answer, refusal
}
