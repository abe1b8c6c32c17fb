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

	"github.com/troupemq/troupe/actors"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

// fleet is name servers and the brokers of one group, each in its own actor system.
type fleet struct {
	*rig
	// hosts has the endpoint of each host that runs, by its address.
	hosts sync.Map
	all   []*host
}

// host is a name server, or a broker with all the helpers of a rig.
type host struct {
	*rig
	fleet       *fleet
	address     string
	nameServers []*actor.PID
	// cutOff loses all that it sends and is sent.
	cutOff atomic.Bool
}

// runFleet takes its brokers' settings and its log from a plain rig.
func runFleet(t *testing.T, test func(*fleet)) {
	run(t, func(r *rig) {
		require.NoError(r, r.stop())
		f := &fleet{rig: r}
		defer func() {
			for _, h := range f.all {
				_ = h.halt()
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
	found, running := w.from.fleet.hosts.Load(pid.Address)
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

func (f *fleet) newHost(address string) *host {
	h := &host{rig: &rig{T: f.T, settings: f.settings, disk: memfs.New()}, fleet: f, address: address}
	f.all = append(f.all, h)
	return h
}

func (h *host) connect() *slog.Logger {
	h.system = actors.NewSystem()
	h.system.ProcessRegistry.Address = h.address
	h.system.ProcessRegistry.RegisterAddressResolver(func(*actor.PID) (actor.Process, bool) { return wire{h}, true })
	h.fleet.hosts.Store(h.address, endpoint{h, h.system.ProcessRegistry})
	return slog.New(slog.NewTextHandler(&h.fleet.log, nil)).With("host", h.address)
}

func (h *host) halt() (err error) {
	if h.broker != nil {
		err = h.broker.Stop(context.Background())
	} else if h.registry != nil {
		err = h.registry.Stop(context.Background())
	} else {
		return nil
	}
	h.fleet.hosts.Delete(h.address)
	h.system.Shutdown()
	h.broker, h.registry = nil, nil
	return err
}

func (f *fleet) nameServer() *host {
	h := f.newHost(fmt.Sprint("names-", len(f.all)))
	h.startNames()
	return h
}

func (h *host) startNames() {
	log := h.connect()
	var err error
	h.registry, err = actors.StartRegistry(h.system, actors.RegistryConfig{FS: h.disk, ValuesPath: "/kvConfig.json", Log: log})
	require.NoError(h, err)
}

func registries(nameServers ...*host) (pids []*actor.PID) {
	for _, h := range nameServers {
		pids = append(pids, actor.NewPID(h.address, "registry"))
	}
	return pids
}

// newBroker does not start it. Its address is 127.0.0.1 with the port given.
func (f *fleet) newBroker(port int, role storage.Role, id int64, nameServers ...*host) *host {
	h := f.newHost(fmt.Sprint("127.0.0.1:", port))
	h.settings.Port, h.settings.Role, h.settings.ID, h.settings.ReplicaAddress = port, role, id, h.address
	h.nameServers = registries(nameServers...)
	return h
}

func (h *host) startBroker() *host {
	h.Helper()
	log := h.connect()
	folder, err := storage.Claim(h.disk, "/data")
	require.NoError(h, err)
	h.broker, err = actors.StartBroker(h.Context(), h.system, actors.BrokerConfig{Settings: h.settings, Folder: folder, Now: h.clock.now,
		MemoryBytes: 1 << 20, NameServers: h.nameServers, Log: log,
		Dial: func(address string) *actor.PID { return actor.NewPID(address, "broker/persistence/replica") }})
	require.NoError(h, err)
	return h
}

// pair starts a master with the rig's topic, and a slave that has caught up.
func (f *fleet) pair() (names, master, slave *host) {
	names = f.nameServer()
	master = f.newBroker(1, storage.Master, 0, names).startBroker()
	master.putTopic(topic, 1)
	slave = f.newBroker(2, storage.Slave, 1, names).startBroker()
	settle()
	return names, master, slave
}

// voters starts a voting group of three with the rig's topic.
func (f *fleet) voters() (names *host, members []*host) {
	names = f.nameServer()
	var peers []actors.Peer
	for port := 1; port <= 3; port++ {
		members = append(members, f.newBroker(port, storage.Voter, 0, names))
		peers = append(peers, actors.Peer{Name: fmt.Sprint("n", port), Address: members[port-1].address})
	}
	for i, h := range members {
		h.settings.Member, h.settings.Peers = peers[i].Name, peers
		h.startBroker()
	}
	settle()
	names.leaderOf(members).putTopic(topic, 1)
	return names, members
}

// settle outlasts elections, time-outs and leases in the routes.
func settle() { time.Sleep(12 * time.Second) }

// listed asks a name server for the addresses of the brokers that have a topic.
func (h *host) listed(topic string) map[int64]string {
	h.Helper()
	if route, ok := h.beginAt(h.registry.PID, &messages.GetRoute{Topic: topic}).wait().(*messages.Route); ok {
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
