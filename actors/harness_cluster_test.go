package actors_test

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/cluster/config"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

// testCluster is name servers and the brokers of one group, each in its own actor system.
type testCluster struct {
	*testNode
	// hosts has the endpoint of each host that runs, by its address.
	hosts sync.Map
	all   []*host
}

// host is a name server, or a broker with all the helpers of a testNode.
type host struct {
	*testNode
	testCluster *testCluster
	address     string
	// cutOff loses all that it sends and is sent.
	cutOff atomic.Bool
}

// runCluster takes its brokers' settings and its log from a plain testNode.
func runCluster(t *testing.T, test func(*testCluster)) {
	run(t, func(r *testNode) {
		require.NoError(r, r.stop())
		f := &testCluster{testNode: r}
		defer func() {
			for _, h := range f.all {
				_ = h.stopNode()
			}
		}()
		test(f)
	})
}

type endpoint struct {
	*host
	processes *actor.ProcessRegistryValue
}

// wire carries messages from one host to the actors of others.
type wire struct{ from *host }

func (w wire) process(pid *actor.PID) actor.Process {
	found, running := w.from.testCluster.hosts.Load(pid.Address)
	if !running || w.from.cutOff.Load() || found.(endpoint).cutOff.Load() {
		return nil
	}
	process, _ := found.(endpoint).processes.GetLocal(pid.Id)
	return process
}

func (w wire) SendUserMessage(pid *actor.PID, envelope any) {
	if process := w.process(pid); process != nil {
		_, msg, sender := actor.UnwrapEnvelope(envelope)
		if sender != nil { // a PID remembers its process
			sender = &actor.PID{Address: sender.Address, Id: sender.Id, RequestId: sender.RequestId}
		}
		process.SendUserMessage(pid, &actor.MessageEnvelope{Message: msg, Sender: sender})
	}
}
func (wire) SendSystemMessage(*actor.PID, any) {}
func (wire) Stop(*actor.PID)                   {}

func (f *testCluster) newHost(address string) *host {
	h := &host{testNode: &testNode{T: f.T, settings: f.settings, disk: memfs.New(), memoryBytes: 1 << 20}, testCluster: f, address: address}
	f.all = append(f.all, h)
	return h
}

// hostNetwork is a host's node.Network.
type hostNetwork struct {
	noNetwork
	host *host
}

func (n hostNetwork) Open(_ context.Context, system *actor.ActorSystem, _ *config.Settings) error {
	h := n.host
	system.ProcessRegistry.Address = h.address
	system.ProcessRegistry.RegisterAddressResolver(func(*actor.PID) (actor.Process, bool) { return wire{h}, true })
	h.testCluster.hosts.Store(h.address, endpoint{h, system.ProcessRegistry})
	return nil
}

func (hostNetwork) Dial(address, target string) *actor.PID {
	if target == remote.ReplicaTarget {
		target = "broker/persistence/replica"
	}
	return actor.NewPID(address, target)
}

func (n hostNetwork) Close() error {
	n.host.testCluster.hosts.Delete(n.host.address)
	return nil
}

func (h *host) startAs(role config.Role) {
	h.Helper()
	h.startNode(role, hostNetwork{host: h}, slog.New(slog.NewTextHandler(&h.testCluster.log, nil)).With("host", h.address))
}

func (f *testCluster) nameServer() *host {
	h := f.newHost(fmt.Sprint("names-", len(f.all)))
	h.startNames()
	return h
}

func (h *host) startNames() { h.startAs(config.NameServerOnly) }

func addressesOf(hosts ...*host) (addresses []string) {
	for _, h := range hosts {
		addresses = append(addresses, h.address)
	}
	return addresses
}

// newBroker does not start it. Its address is 127.0.0.1 with the port given.
func (f *testCluster) newBroker(port int, role commitlog.Role, id int64, nameServers ...*host) *host {
	h := f.newHost(fmt.Sprint("127.0.0.1:", port))
	h.settings.Port, h.settings.Role, h.settings.ID, h.settings.ReplicaAddress = port, role, id, h.address
	h.settings.NameServers = addressesOf(nameServers...)
	return h
}

func (h *host) startBroker() *host {
	h.Helper()
	h.startAs(config.BrokerOnly)
	return h
}

// pair starts a master with the node's topic, and a slave that has caught up.
func (f *testCluster) pair() (names, master, slave *host) {
	names = f.nameServer()
	master = f.newBroker(1, commitlog.Master, 0, names).startBroker()
	master.putTopic(topic, 1)
	slave = f.newBroker(2, commitlog.Slave, 1, names).startBroker()
	awaitStable()
	return names, master, slave
}

// voters starts a voting group of three with the node's topic.
func (f *testCluster) voters() (names *host, members []*host) {
	names = f.nameServer()
	var peers []brokerconfig.Peer
	for port := 1; port <= 3; port++ {
		members = append(members, f.newBroker(port, commitlog.Voter, 0, names))
		peers = append(peers, brokerconfig.Peer{Name: fmt.Sprint("n", port), Address: members[port-1].address})
	}
	for i, h := range members {
		h.settings.Member, h.settings.Peers = peers[i].Name, peers
		h.startBroker()
	}
	awaitStable()
	names.leaderOf(members).putTopic(topic, 1)
	return names, members
}

// awaitStable outlasts elections, time-outs and leases in the routes.
func awaitStable() { time.Sleep(12 * time.Second) }

// listed asks a name server for the addresses of the brokers that have a topic.
func (h *host) listed(topic string) map[int64]string {
	h.Helper()
	if route, ok := h.beginAt(h.registry, &messages.GetRoute{Topic: topic}).wait().(*messages.Route); ok {
		return route.Brokers[0].Addresses
	}
	return nil
}

func (h *host) leaderOf(members []*host) *host {
	h.Helper()
	for _, member := range members {
		if member.address == h.listed("DefaultCluster")[0] {
			return member
		}
	}
	require.FailNow(h, "the routes have no leader")
	return nil
}
