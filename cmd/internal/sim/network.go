package sim

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/cluster/config"
	"github.com/troupemq/troupe/cluster/node"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote"
	"github.com/troupemq/troupe/remote/link"
)

// Network stands in for the link between actor systems in one process. Like the link it
// serialises messages, keeps their order from one endpoint to another, answers for an
// endpoint that is down, and tells watchers of that. Unlike it, it can lose messages and say nothing.
type Network struct {
	mu     sync.Mutex
	random *rand.Rand
	// endpoints has those that are up, by each of their addresses.
	endpoints map[string]*endpoint
	cut       map[[2]string]bool
	// clientPortsBlocked loses the requests to the brokers' client ports.
	clientPortsBlocked bool
	// loses, if set, sees each message between two addresses, under the lock, and says whether it is lost.
	loses   func(from, to string, msg proto.Message) bool
	loss    float64
	latency time.Duration
	// inFlight has a key for each two endpoints between which a goroutine carries packets.
	inFlight map[[2]*endpoint][]packet
}

type packet struct {
	at      time.Time
	deliver func()
}

func newNetwork(seed uint64) *Network {
	return &Network{random: rand.New(rand.NewPCG(seed, 1)), endpoints: map[string]*endpoint{}, cut: map[[2]string]bool{}, inFlight: map[[2]*endpoint][]packet{}}
}

// Cut loses all that one node sends to another.
func (n *Network) Cut(from, to *Node) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cut[[2]string{from.address, to.address}] = true
}

// BlockClientPorts keeps the name server from asking the brokers, which still reach it, as NAT does.
func (n *Network) BlockClientPorts() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.clientPortsBlocked = true
}

// Heal ends every cut, and every choice of messages to lose.
func (n *Network) Heal() {
	n.mu.Lock()
	defer n.mu.Unlock()
	clear(n.cut)
	n.loses = nil
}

// post has deliver called after a delay, and after what was posted before. The lock must be held.
func (n *Network) post(from, to *endpoint, deliver func()) {
	key := [2]*endpoint{from, to}
	queue, carried := n.inFlight[key]
	if !carried {
		go n.carry(key)
	}
	delay := time.Duration(n.random.Int64N(int64(n.latency) + 1))
	n.inFlight[key] = append(queue, packet{time.Now().Add(delay), deliver})
}

func (n *Network) carry(key [2]*endpoint) {
	for {
		n.mu.Lock()
		queue := n.inFlight[key]
		if len(queue) == 0 {
			delete(n.inFlight, key)
			n.mu.Unlock()
			return
		}
		n.inFlight[key] = nil
		n.mu.Unlock()
		for _, p := range queue {
			time.Sleep(time.Until(p.at))
			p.deliver()
		}
	}
}

const addressPrefix = "sim/"

// endpoint is one process's node.Network. The Network's lock guards it.
type endpoint struct {
	network *Network
	address string
	system  *actor.ActorSystem
	// targets are the actors that others reach by dialling.
	targets  map[string]*actor.PID
	down     bool
	watchers map[watch]*endpoint
	// pending has what fails each request that it has not answered, by the sender that it sees.
	pending map[requestKey]func()
}

type requestKey struct {
	sender string
	number uint32
}

type watch struct{ watcher, address, id string }

func (n *Network) newEndpoint(address string) *endpoint {
	return &endpoint{network: n, address: address, targets: map[string]*actor.PID{}, watchers: map[watch]*endpoint{}, pending: map[requestKey]func(){}}
}

// Open lets the system send, and answers reach it. Requests do once it serves.
func (e *endpoint) Open(_ context.Context, system *actor.ActorSystem, _ *config.Settings) error {
	system.ProcessRegistry.RegisterAddressResolver(func(pid *actor.PID) (actor.Process, bool) {
		to, ok := strings.CutPrefix(pid.Address, addressPrefix)
		return remoteProcess{e, to}, ok
	})
	e.network.mu.Lock()
	defer e.network.mu.Unlock()
	e.system, e.network.endpoints[e.address] = system, e
	return nil
}

func (*endpoint) Dial(address, target string) *actor.PID {
	return actor.NewPID(addressPrefix+address, target)
}

func (e *endpoint) Serve(n *node.Node) {
	e.network.mu.Lock()
	defer e.network.mu.Unlock()
	e.targets[link.RegistryTarget] = n.Registry
	if n.Broker != nil {
		e.targets[link.BrokerTarget], e.targets[remote.ReplicaTarget] = n.Broker.PID, n.Broker.Replica
		e.network.endpoints[n.Settings.BrokerAddress()] = e
	}
}

func (*endpoint) Shutdown(context.Context, node.Traffic) {}

func (e *endpoint) Close() error {
	e.disconnect()
	return nil
}

// disconnect ends the links, as the operating system does when a process dies. e may be nil.
func (e *endpoint) disconnect() {
	if e == nil {
		return
	}
	n := e.network
	n.mu.Lock()
	defer n.mu.Unlock()
	e.down = true
	maps.DeleteFunc(n.endpoints, func(_ string, other *endpoint) bool { return other == e })
	for w, watcher := range e.watchers {
		n.post(e, watcher, func() { w.terminated(watcher) })
	}
	for _, fail := range e.pending {
		fail()
	}
	e.watchers, e.pending = nil, nil
}

// resolve returns the actor here that another endpoint's PID names, or nil. e may be nil.
func (e *endpoint) resolve(pid *actor.PID) *actor.PID {
	if e == nil {
		return nil
	}
	if id, ours := strings.CutPrefix(pid.Id, e.system.ID); ours {
		return &actor.PID{Address: e.system.Address(), Id: id, RequestId: pid.RequestId}
	}
	return e.targets[pid.Id]
}

func (w watch) terminated(watcher *endpoint) {
	pid := watcher.system.NewLocalPID(strings.TrimPrefix(w.watcher, watcher.system.ID))
	if process, ok := watcher.system.ProcessRegistry.Get(pid); ok {
		process.SendSystemMessage(pid, &actor.Terminated{Who: actor.NewPID(w.address, w.id), Why: actor.TerminatedReason_AddressTerminated})
	}
}

// remoteProcess is what stands behind the PIDs of another endpoint. A sender's id carries
// that of its actor system, so that no answer reaches a later process.
type remoteProcess struct {
	from *endpoint
	to   string
}

func (r remoteProcess) SendUserMessage(target *actor.PID, envelope any) {
	_, sent, sender := actor.UnwrapEnvelope(envelope)
	isAnswer := sender != nil && sender.Address == target.Address && sender.Id == target.Id
	isRequest := sender != nil && !isAnswer
	msg, err := reencode(sent)
	n := r.from.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if err != nil {
		if isRequest {
			r.refuse(r.from, sender, messages.Errorf(messages.Error_NOT_SUPPORTED, "%v", err))
		}
		return
	}
	if isAnswer {
		delete(r.from.pending, requestKey{target.Id, target.RequestId})
	}
	blocked := n.cut[[2]string{r.from.address, r.to}] || n.clientPortsBlocked && target.Id == link.BrokerTarget
	blocked = blocked || n.loses != nil && n.loses(r.from.address, r.to, msg)
	if r.from.down || blocked || n.random.Float64() < n.loss {
		return
	}
	to := n.endpoints[r.to]
	local := to.resolve(target)
	switch {
	case local == nil && isRequest:
		r.refuse(r.from, sender, messages.Errorf(messages.Error_UNAVAILABLE, "not sent to %s: it is down", r.to))
		return
	case local == nil:
		return
	case isAnswer:
		sender = local
	case isRequest:
		asker := sender
		sender = &actor.PID{Address: addressPrefix + r.from.address, Id: r.from.system.ID + asker.Id, RequestId: asker.RequestId}
		to.pending[requestKey{sender.Id, sender.RequestId}] = func() {
			r.refuse(to, asker, messages.Errorf(messages.Error_UNCERTAIN, "no answer from %s: it has ended", r.to))
		}
	}
	n.post(r.from, to, func() { to.system.Root.RequestWithCustomSender(local, msg, sender) })
}

// reencode returns a message as the other side of a link would get it, sharing no memory with the sender.
func reencode(sent any) (proto.Message, error) {
	msg, ok := sent.(proto.Message)
	if !ok || proto.MessageName(msg).Parent() != "troupe.v1" {
		return nil, fmt.Errorf("a %T cannot cross a link", sent)
	}
	encoded, err := proto.Marshal(msg)
	if err != nil {
		return nil, err
	}
	decoded := msg.ProtoReflect().New().Interface()
	return decoded, proto.Unmarshal(encoded, decoded)
}

// refuse answers in the link's place, after all that an endpoint has sent.
func (r remoteProcess) refuse(after *endpoint, asker *actor.PID, refusal *messages.Error) {
	after.network.post(after, r.from, func() { r.from.system.Root.RequestWithCustomSender(asker, refusal, asker) })
}

func (r remoteProcess) SendSystemMessage(target *actor.PID, msg any) {
	watching, ok := msg.(*actor.Watch)
	if !ok {
		return
	}
	n := r.from.network
	n.mu.Lock()
	defer n.mu.Unlock()
	w := watch{watching.Watcher.Id, target.Address, target.Id}
	if to := n.endpoints[r.to]; to != nil {
		w.watcher = r.from.system.ID + w.watcher // several endpoints have actors of one name
		to.watchers[w] = r.from
	} else {
		n.post(r.from, r.from, func() { w.terminated(r.from) })
	}
}

func (remoteProcess) Stop(*actor.PID) {}
