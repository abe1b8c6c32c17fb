// Package sim runs real brokers in one process, on disks, clocks and a network
// that can be made to fail, and audits what they did with a load. Tests run it in a
// synctest bubble, where time is free, and the demos run it in real time.
//
//	c := sim.New(seed, log)
//	defer c.Close()
//	c.StartGroup(3)
//	load := c.StartLoad(sim.Mix{})
//	c.Leader().Kill()
package sim

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/actors/runtime"
	"github.com/troupemq/troupe/cluster/config"
	"github.com/troupemq/troupe/cluster/node"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/vfs"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

// DataDir is where each node has its store, on its own disk.
const DataDir = "/data"

const nameServerAddress = "names:9876"

// Cluster is a name server and one group of brokers. One goroutine controls it; loads run beside that.
type Cluster struct {
	Network    *Network
	NameServer *node.Node
	// Random is for the controlling goroutine.
	Random *rand.Rand

	seed uint64
	// nodeRandom is that of every node's runtime.
	nodeRandom *rand.Rand
	began      time.Time
	log        *slog.Logger
	nodes      atomic.Pointer[[]*Node]
	// tcpNameServers are those that Listen has started.
	tcpNameServers []*node.Node
	stopping       sync.WaitGroup
}

// New starts the name server.
func New(seed uint64, log *slog.Logger) *Cluster {
	c := &Cluster{Network: newNetwork(seed), Random: rand.New(rand.NewPCG(seed, 2)), seed: seed, nodeRandom: runtime.Seeded(seed), began: time.Now(), log: log}
	c.nodes.Store(new([]*Node))
	c.startNameServer()
	return c
}

func (c *Cluster) startNameServer() {
	var err error
	c.NameServer, err = node.Start(context.Background(), nameServerSettings, c.env("names", memfs.New(), c.Network.newEndpoint(nameServerAddress)))
	if err != nil {
		panic(err) // an empty disk in memory has nothing to fail on
	}
}

var (
	loopback           = netip.MustParseAddr("127.0.0.1")
	nameServerSettings = config.Settings{Role: config.NameServerOnly, BindAddress: loopback,
		NameServer: config.NameServer{KVConfigPath: "/values", ListsTopics: true, ListsAllTopics: true}}
)

func (c *Cluster) env(name string, disk vfs.FS, network node.Network) node.Env {
	rt := runtime.Real()
	rt.Random = c.nodeRandom
	return node.Env{Runtime: rt, Disk: disk, Network: network, MemoryBytes: 1 << 30, Log: c.log.With("node", name)}
}

// Close ends every node.
func (c *Cluster) Close() {
	for _, n := range c.Nodes() {
		n.Kill()
	}
	for _, nameServer := range append(c.tcpNameServers, c.NameServer) {
		_ = nameServer.Close() // it has nothing to save
	}
	c.stopping.Wait()
}

// Nodes lists the brokers, running or not.
func (c *Cluster) Nodes() []*Node { return *c.nodes.Load() }

// Add makes a node that is a standalone broker unless its settings are changed. It is not started.
func (c *Cluster) Add() *Node {
	number := len(c.Nodes())
	n := &Node{Name: fmt.Sprint("n", number), Disk: memfs.New(), cluster: c, address: fmt.Sprintf("n%d:40911", number)}
	n.Settings = brokerconfig.Settings{ClusterName: "DefaultCluster", Name: "broker-a", Advertise: loopback, Port: 10911 + 10*number,
		Permission: messages.PermRead | messages.PermWrite, ReplicaAddress: n.address, SlaveTimeout: 2500 * time.Millisecond,
		FlushInterval: 500 * time.Millisecond, SegmentBytes: 256 << 10, MaxMessageBytes: 15 << 20, Retention: 72 * time.Hour,
		DiskMaxUsedPercent: 75, CleanInterval: time.Second, AutoCreateTopics: true, AutoCreateGroups: true, DefaultQueues: 8,
		InMemoryPercent: 40, LongPolling: true, DelayLevels: []time.Duration{time.Second}, TimerMaxDelay: 366 * 24 * time.Hour,
		TransactionTimeout: 6 * time.Second, TransactionCheckInterval: 30 * time.Second, TransactionCheckMax: 15, PropertyFilter: true, KeyIndex: true}
	for hour := range 24 {
		n.Settings.DeleteHours = append(n.Settings.DeleteHours, hour)
	}
	c.nodes.Store(new(append(slices.Clip(c.Nodes()), n)))
	return n
}

// Vote configures nodes as the members of a voting group.
func Vote(nodes ...*Node) {
	peers := collect.Map(nodes, func(n *Node) brokerconfig.Peer { return brokerconfig.Peer{Name: n.Name, Address: n.address} })
	for _, n := range nodes {
		n.Settings.Role, n.Settings.Member, n.Settings.Peers = commitlog.Voter, n.Name, peers
	}
}

// StartGroup starts a new voting group.
func (c *Cluster) StartGroup(size int) error {
	for range size {
		c.Add()
	}
	Vote(c.Nodes()...)
	return c.StartAll()
}

// StartAll starts the nodes that are down.
func (c *Cluster) StartAll() (err error) {
	for _, n := range c.Nodes() {
		err = errors.Join(err, n.Start())
	}
	return err
}

// Isolate cuts a node off from the other brokers, in both directions. Clients still reach it.
func (c *Cluster) Isolate(n *Node) {
	for _, other := range c.Nodes() {
		c.Network.Cut(n, other)
		c.Network.Cut(other, n)
	}
}

// Await polls until a condition holds, and reports whether it did in time.
func Await(limit time.Duration, holds func() bool) bool {
	for deadline := time.Now().Add(limit); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// Leader returns the node of the highest term that takes writes, waiting a while for one, or nil.
func (c *Cluster) Leader() (leader *Node) {
	Await(20*time.Second, func() bool {
		var best []uint64
		for _, n := range c.Nodes() {
			state, err := Ask[*messages.Replicas](n, &messages.GetReplicas{})
			if err != nil || state.Self.Role != messages.Replica_LEADER && state.Self.Role != messages.Replica_MASTER {
				continue
			}
			if _, err := Ask[*messages.Transactions](n, &messages.ListTransactions{}); err == nil && slices.Compare([]uint64{state.Epoch, state.Term}, best) > 0 {
				leader, best = n, []uint64{state.Epoch, state.Term}
			}
		}
		return leader != nil
	})
	return leader
}
