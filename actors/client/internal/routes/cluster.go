// Package routes is how the SDK finds brokers. It merges what the name servers say into
// one route for each topic, pushes that to the actors that watch it, and makes the
// calls that must follow a broker group's master.
package routes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/client/internal/core"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/runtime"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/messages/rpc"
	"github.com/troupemq/troupe/remote/link"
)

// rocketMQVersion is the client version that the SDK reports: 5.3.3, whose rules it follows.
const rocketMQVersion = 479

// Cluster is one client's access to the servers. Any goroutine may use it once it has started.
type Cluster struct {
	System   *actor.ActorSystem
	Log      *slog.Logger
	ClientID string
	// Dial names an actor of the node at an address.
	Dial func(address, target string) *actor.PID
	// DialsMembers: it is inside a node, which reaches a group's members and passes over its group address.
	DialsMembers bool
	// Calls admits sends and other requests. Timeout bounds one whose context has no deadline.
	Calls   *core.Gate
	Timeout time.Duration

	// Start sets these. Watcher answers GetRoute and GetCluster for all the name servers together.
	Clock   runtime.Clock
	Watcher *actor.PID
	brokers atomic.Pointer[brokerTable]

	mu     sync.Mutex
	actors []*actor.PID
}

// Start spawns the route watcher.
func (c *Cluster) Start(nameServers []string) {
	c.Clock = actorkit.RuntimeOf(c.System).Clock
	c.brokers.Store(new(brokerTable).next(nil, nil))
	c.Watcher = c.Spawn("routes", newWatcher(c, nameServers), actorkit.Parent)
}

// Spawn starts an actor that lasts until Stop. Its one object serves all its instances.
func (c *Cluster) Spawn(name string, a actorkit.Actor, option actorkit.Option) *actor.PID {
	pid := c.System.Root.SpawnPrefix(actorkit.Props(c.Log, func() actorkit.Actor { return a }, actorkit.TopLevel, option), name)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.actors = append(c.actors, pid)
	return pid
}

// Stop ends the actors that Spawn has started, the latest first.
func (c *Cluster) Stop() (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, pid := range slices.Backward(c.actors) {
		err = errors.Join(err, actorkit.Stop(context.Background(), c.System, pid))
	}
	return err
}

// Broker names the broker at an address.
func (c *Cluster) Broker(address string) *actor.PID { return c.Dial(address, link.BrokerTarget) }

// Identity is this client as its heartbeats describe it.
func (c *Cluster) Identity() *messages.Client {
	return &messages.Client{Id: c.ClientID, Language: "GO", Version: rocketMQVersion}
}

// Watch has the calling actor sent a topic's Route, once it is known and whenever it changes.
func (c *Cluster) Watch(ctx *actorkit.Context, topic string) {
	ctx.Send(c.Watcher, &local.WatchTopicRoute{Topic: topic, WatcherId: ctx.Self().Id})
}

// Begin admits a call. Its context ends when the client closes and, if the caller
// has set no deadline, after the timeout.
func (c *Cluster) Begin(ctx context.Context) (_ context.Context, end func(), _ error) {
	ctx, leave, err := c.Calls.Begin(ctx)
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithDeadline(ctx, c.Deadline(ctx, c.Clock.Now()))
	return ctx, func() {
		cancel()
		leave()
	}, nil
}

// Deadline is when a call that begins now must end.
func (c *Cluster) Deadline(ctx context.Context, now time.Time) time.Time {
	if deadline, ok := ctx.Deadline(); ok {
		return deadline
	}
	return now.Add(c.Timeout)
}

// Call makes one request from outside any actor, and classifies a refusal.
func Call[T proto.Message](ctx context.Context, c *Cluster, target *actor.PID, request proto.Message) (T, error) {
	answer, err := rpc.Call[T](ctx, c.System, target, request)
	return answer, core.Classify(err)
}

// Do is Call for a request without a result.
func (c *Cluster) Do(ctx context.Context, target *actor.PID, request proto.Message) error {
	_, err := Call[*messages.Done](ctx, c, target, request)
	return err
}

// Route asks the name servers for a topic's route.
func (c *Cluster) Route(ctx context.Context, topic string) (*messages.Route, error) {
	if err := c.Calls.Enter(); err != nil {
		return nil, err
	}
	defer c.Calls.Leave()
	return Call[*messages.Route](ctx, c, c.Watcher, &messages.GetRoute{Topic: topic})
}

// BrokerGroups asks the name servers for the broker groups that they know.
func (c *Cluster) BrokerGroups(ctx context.Context) ([]*messages.BrokerGroup, error) {
	cluster, err := Call[*messages.Cluster](ctx, c, c.Watcher, &messages.GetCluster{})
	return cluster.GetBrokers(), err
}

// GroupsWithIDHost asks the name servers for the groups that have ever put an address in their offset ids.
func (c *Cluster) GroupsWithIDHost(ctx context.Context, host string) ([]*messages.BrokerGroup, error) {
	cluster, err := Call[*messages.Cluster](ctx, c, c.Watcher, &messages.GetCluster{WithIdHosts: true})
	lastSeen := c.brokers.Load().names[host]
	return slices.DeleteFunc(cluster.GetBrokers(), func(group *messages.BrokerGroup) bool {
		if len(group.IdHosts) == 0 { // a name server of release 1 does not tell
			return group.Name != lastSeen
		}
		return !slices.Contains(group.IdHosts, host)
	}), err
}

const (
	// HandoverGrace is how long requests to a replaced master are still awaited, so that none is repeated.
	// A master that has handed over has answered everything, but its answers may come after the new route.
	HandoverGrace = 750 * time.Millisecond
	// maxRemembered bounds the addresses whose broker groups a client remembers.
	maxRemembered = 4096
)

var errReplaced = errors.New("another has become the master")

// brokerTable is what the route watcher publishes of the broker groups, for calls made
// outside any actor. It never changes; outdated is closed when there is a later one.
type brokerTable struct {
	// groups are those in the routes that are watched.
	groups map[string]*messages.BrokerGroup
	// names has the group of every address that has been seen, by now perhaps that of no broker.
	names    map[string]string
	outdated chan struct{}
}

// next is the table with these groups, which has also seen some others.
func (t *brokerTable) next(groups map[string]*messages.BrokerGroup, seen []*messages.BrokerGroup) *brokerTable {
	names := map[string]string{}
	if len(t.names) < maxRemembered {
		maps.Copy(names, t.names)
	}
	for _, group := range slices.AppendSeq(slices.Clip(seen), maps.Values(groups)) {
		for _, address := range group.Addresses {
			names[address] = group.Name
		}
		if group.GroupAddress != "" {
			names[group.GroupAddress] = group.Name
		}
	}
	return &brokerTable{groups, names, make(chan struct{})}
}

// Origin is the broker group that something has come from, and the address that it had then.
// Without a name, which a broker of release 1 may not give, it is the group that was last seen at the address.
type Origin struct{ Name, Address string }

// CallMaster makes one request of a group's master, wherever that is now. It stops waiting
// soon after the routes name another master.
func CallMaster[T proto.Message](ctx context.Context, c *Cluster, origin Origin, request proto.Message) (answer T, err error) {
	address := origin.Address
	name := cmp.Or(origin.Name, c.brokers.Load().names[address])
	group := c.reachable(c.brokers.Load().groups[name])
	if group == nil && name != "" {
		groups, _ := c.BrokerGroups(ctx) // if no name server tells, the address is tried as it is
		group = Group(groups, name)
	}
	if group != nil {
		address = Master(group)
		if address == "" {
			return answer, fmt.Errorf("%w: broker %s has no master", core.ErrUnavailable, name)
		}
	}
	attempt, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		if c.awaitNewMaster(attempt, name, cmp.Or(Leader(group), address)) && rpc.Sleep(attempt, HandoverGrace) {
			cancel(errReplaced)
		}
	}()
	answer, err = Call[T](attempt, c, c.Broker(address), request)
	if errors.Is(err, errReplaced) {
		err = fmt.Errorf("%w: no answer from %s, and %w", core.ErrUncertain, address, err)
	}
	return answer, err
}

// awaitNewMaster returns true once a group has another master, or false when ctx ends.
func (c *Cluster) awaitNewMaster(ctx context.Context, name, master string) bool {
	for {
		table := c.brokers.Load()
		if now := Master(table.groups[name]); now != "" && now != master {
			return true
		}
		select {
		case <-table.outdated:
		case <-ctx.Done():
			return false
		}
	}
}

// CallAny reads from the first member of a group that answers, beginning with the master.
func CallAny[T proto.Message](ctx context.Context, c *Cluster, group *messages.BrokerGroup, request proto.Message) (answer T, err error) {
	err = fmt.Errorf("%w: broker %s has no address", core.ErrUnavailable, group.GetName())
	ids := slices.Sorted(maps.Keys(group.GetAddresses()))
	for i, id := range ids {
		broker := c.Broker(group.Addresses[id])
		if i == len(ids)-1 {
			return Call[T](ctx, c, broker, request)
		}
		attempt, cancel := context.WithTimeout(ctx, core.AskTimeout)
		answer, err = Call[T](attempt, c, broker, request)
		cancel()
		unreachable := errors.Is(err, core.ErrUnavailable) || errors.Is(err, context.DeadlineExceeded)
		if ctx.Err() != nil || !unreachable {
			break
		}
	}
	return answer, err
}

// Sessions has the brokers that an actor sends heartbeats to, by address, and whether each knows of it now.
type Sessions map[string]bool

// Addresses lists the brokers in order.
func (s Sessions) Addresses() []string { return slices.Sorted(maps.Keys(s)) }

// Open returns the PID to send a heartbeat to. It watches a broker that does not know of the actor yet.
func (s Sessions) Open(ctx *actorkit.Context, c *Cluster, address string) *actor.PID {
	broker := c.Broker(address)
	if !s[address] {
		s[address] = false
		ctx.Watch(broker)
	}
	return broker
}

// End notes that a watched PID has terminated, and reports whether it was one of the brokers.
// A broker forgets a client whose link has ended.
func (s Sessions) End(c *Cluster, who *actor.PID) (found bool) {
	for address := range s {
		if c.Broker(address).Equal(who) {
			s[address], found = false, true
		}
	}
	return found
}
