package stage

import (
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/messages"
)

const addressPrefix = "stage/"

// Network stands in for the link between actor systems in one process. Like the
// link it keeps order from one end to another, answers for an end that is
// down, and tells watchers of that. Unlike it, it can lose messages and say nothing.
type Network struct {
	mu      sync.Mutex
	random  *rand.Rand
	ends    map[string]*end
	cut     map[[2]string]bool
	loss    float64
	latency time.Duration
	lanes   map[[2]*end]*lane
}

// end is one run of a process.
type end struct {
	name   string
	system *actor.ActorSystem
	// served is the actor that others reach by dialling.
	served   *actor.PID
	down     bool
	watchers map[watch]*end
	// owes has the requests that it has not answered, by the sender that it sees.
	owes map[ticket]func()
}

type ticket struct {
	id      string
	request uint32
}

type watch struct{ watcher, address, id string }

// lane has the messages on their way from one end to another.
type lane struct{ queue []parcel }

type parcel struct {
	at      time.Time
	deliver func()
}

func newNetwork(seed uint64) *Network {
	return &Network{random: rand.New(rand.NewPCG(seed, 1)), ends: map[string]*end{}, cut: map[[2]string]bool{}, lanes: map[[2]*end]*lane{}}
}

// Degrade makes the network lose a share of all messages, and delay each by up to latency.
func (n *Network) Degrade(loss float64, latency time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.loss, n.latency = loss, latency
}

// Cut loses all that one node sends to another.
func (n *Network) Cut(from, to *Node) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cut[[2]string{from.address, to.address}] = true
}

// Heal ends every cut.
func (n *Network) Heal() {
	n.mu.Lock()
	defer n.mu.Unlock()
	clear(n.cut)
}

// attach lets a system send. Others reach it once it serves.
func (n *Network) attach(name string, system *actor.ActorSystem) *end {
	e := &end{name: name, system: system, watchers: map[watch]*end{}, owes: map[ticket]func(){}}
	system.ProcessRegistry.RegisterAddressResolver(func(pid *actor.PID) (actor.Process, bool) {
		to, ok := strings.CutPrefix(pid.Address, addressPrefix)
		return remote{n, e, to}, ok
	})
	return e
}

func (n *Network) serve(e *end, served *actor.PID) {
	n.mu.Lock()
	defer n.mu.Unlock()
	e.served, n.ends[e.name] = served, e
}

// detach ends a process's links, as the operating system does when it dies.
func (n *Network) detach(e *end) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if e.down = true; n.ends[e.name] == e {
		delete(n.ends, e.name)
	}
	for w, watcher := range e.watchers {
		n.post(e, watcher, func() { w.terminated(watcher) })
	}
	for _, abandon := range e.owes {
		abandon()
	}
	e.watchers, e.owes = nil, nil
}

func (w watch) terminated(watcher *end) {
	pid := watcher.system.NewLocalPID(strings.TrimPrefix(w.watcher, watcher.system.ID))
	if process, ok := watcher.system.ProcessRegistry.Get(pid); ok {
		process.SendSystemMessage(pid, &actor.Terminated{Who: actor.NewPID(w.address, w.id), Why: actor.TerminatedReason_AddressTerminated})
	}
}

// post is called with the lock held.
func (n *Network) post(from, to *end, deliver func()) {
	key := [2]*end{from, to}
	if n.lanes[key] == nil {
		n.lanes[key] = new(lane)
		go n.carry(key)
	}
	delay := time.Duration(n.random.Int64N(int64(n.latency) + 1))
	n.lanes[key].queue = append(n.lanes[key].queue, parcel{time.Now().Add(delay), deliver})
}

func (n *Network) carry(key [2]*end) {
	for {
		n.mu.Lock()
		queue := n.lanes[key].queue
		if n.lanes[key].queue = nil; len(queue) == 0 {
			delete(n.lanes, key)
			n.mu.Unlock()
			return
		}
		n.mu.Unlock()
		for _, p := range queue {
			time.Sleep(time.Until(p.at))
			p.deliver()
		}
	}
}

// dial addresses the actor that an end serves.
func dial(address string) *actor.PID { return actor.NewPID(addressPrefix+address, "") }

// remote is the process behind another end's PIDs. A sender's id carries the run of
// its process, so that no answer reaches a later one.
type remote struct {
	network *Network
	from    *end
	to      string
}

func (r remote) SendUserMessage(target *actor.PID, envelope any) {
	_, msg, sender := actor.UnwrapEnvelope(envelope)
	answer := sender != nil && sender.Address == target.Address && sender.Id == target.Id
	n := r.network
	n.mu.Lock()
	defer n.mu.Unlock()
	to := n.ends[r.to]
	if answer {
		delete(r.from.owes, ticket{target.Id, target.RequestId})
	}
	if r.from.down || n.cut[[2]string{r.from.name, r.to}] || n.random.Float64() < n.loss {
		return
	}
	var local *actor.PID
	if to != nil {
		if id, same := strings.CutPrefix(target.Id, to.system.ID); same {
			local = &actor.PID{Address: to.system.Address(), Id: id, RequestId: target.RequestId}
		} else if target.Id == "" {
			local = to.served
		}
	}
	switch {
	case local == nil && sender != nil && !answer:
		r.refuse(r.from, sender, messages.Errorf(messages.Error_UNAVAILABLE, "not sent to %s: it is down", r.to))
		return
	case local == nil:
		return
	case answer:
		sender = local
	case sender != nil:
		asker := sender
		sender = &actor.PID{Address: addressPrefix + r.from.name, Id: r.from.system.ID + asker.Id, RequestId: asker.RequestId}
		to.owes[ticket{sender.Id, sender.RequestId}] = func() {
			r.refuse(to, asker, messages.Errorf(messages.Error_UNCERTAIN, "no answer from %s: it has ended", r.to))
		}
	}
	n.post(r.from, to, func() { to.system.Root.RequestWithCustomSender(local, msg, sender) })
}

// refuse answers in the link's place, after all that an end has sent.
func (r remote) refuse(after *end, asker *actor.PID, refusal *messages.Error) {
	r.network.post(after, r.from, func() { r.from.system.Root.RequestWithCustomSender(asker, refusal, asker) })
}

func (r remote) SendSystemMessage(target *actor.PID, msg any) {
	watching, ok := msg.(*actor.Watch)
	if !ok {
		return
	}
	r.network.mu.Lock()
	defer r.network.mu.Unlock()
	w := watch{watching.Watcher.Id, target.Address, target.Id}
	if to := r.network.ends[r.to]; to != nil {
		w.watcher = r.from.system.ID + w.watcher // several ends have actors of one name
		to.watchers[w] = r.from
	} else {
		r.network.post(r.from, r.from, func() { w.terminated(r.from) })
	}
}

func (remote) Stop(*actor.PID) {}
