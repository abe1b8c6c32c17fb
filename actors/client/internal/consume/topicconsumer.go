package consume

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/client/internal/core"
	"github.com/troupemq/troupe/actors/client/internal/routes"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

// topicConsumer runs one pull loop for each queue of a topic that is this client's to read.
// It takes ShareQueues from a member, a Reader's requests, and StopConsuming. A restart leaves
// the loops running; if it keeps failing, it releases every queue and starts from a new route.
type topicConsumer struct {
	*Subscription
	route   *messages.Route
	clients []string
	// assigned is nil until a Reader chooses.
	assigned map[routes.Queue]bool
	// starts says how the next loop of a queue begins, where that is not as usual.
	starts  map[routes.Queue]start
	loops   map[routes.Queue]*child
	byActor map[string]routes.Queue
	// waiting has the askers who are answered once no queue is being released.
	waiting       []*actor.PID
	stopping      bool
	commitFailure *messages.Error

	ctx *actorkit.Context
}

type start struct {
	// offset is where a Reader has sought, or else the last loop's position if no broker keeps it.
	offset     *int64
	sought     bool
	generation uint32
	// leaseDelay leaves the queue to the group's other clients for a while.
	leaseDelay time.Duration
}

// child is a pull loop as its parent knows it.
type child struct {
	// state is the parent's to look at only once the loop has ended.
	state     *queueState
	pid       *actor.PID
	brokers   *messages.BrokerGroup
	releasing bool
}

func topicConsumerProps(s *Subscription, option actorkit.Option) *actor.Props {
	t := &topicConsumer{Subscription: s, starts: map[routes.Queue]start{}, loops: map[routes.Queue]*child{}, byActor: map[string]routes.Queue{}}
	return actorkit.Props(s.Cluster.Log, func() actorkit.Actor { return t }, actorkit.Parent, option)
}

func (t *topicConsumer) Receive(ctx *actorkit.Context) {
	t.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		if ctx.KeepsFailing() {
			t.route = nil
		}
		t.Cluster.Watch(ctx, t.Topic)
	case *messages.Route:
		t.route = msg
	case *local.ShareQueues:
		t.clients = msg.ClientIds
	case *local.AssignQueues:
		t.assign(msg.Queues)
		t.waiting = append(t.waiting, ctx.Sender())
	case *local.SeekQueue:
		t.starts[queueOf(msg.Queue)] = start{offset: &msg.Offset, sought: true}
		t.waiting = append(t.waiting, ctx.Sender())
	case *local.StopConsuming:
		t.stopping = true
		t.waiting = append(t.waiting, ctx.Sender())
	case *actor.Terminated:
		t.onLoopEnded(msg.Who)
		if len(t.loops) > 64 && t.releasing() {
			return // a look at every queue for each that ends would be quadratic
		}
	case *local.CommitPositions:
		t.commit(msg, ctx.Sender())
		return
	case *local.SearchQueue:
		t.search(msg, ctx.Sender())
		return
	default:
		return
	}
	t.reconcile()
}

func (t *topicConsumer) assign(names []*messages.QueueName) {
	t.assigned = map[routes.Queue]bool{}
	for _, name := range names {
		t.assigned[queueOf(name)] = true
	}
	maps.DeleteFunc(t.starts, func(q routes.Queue, s start) bool { return !s.sought && t.unassigned(q) })
}

func (t *topicConsumer) unassigned(q routes.Queue) bool { return t.assigned != nil && !t.assigned[q] }

// onLoopEnded notes where a loop has got to, or carries on with the work of one that was stopped from outside.
func (t *topicConsumer) onLoopEnded(pid *actor.PID) {
	queue, ok := t.byActor[pid.Id]
	if !ok {
		return
	}
	delete(t.byActor, pid.Id)
	loop := t.loops[queue]
	state := loop.state
	if !state.released {
		state.brokers, state.releasing = loop.brokers, loop.releasing
		t.spawn(loop)
		return
	}
	delete(t.loops, queue)
	t.commitFailure = cmp.Or(state.commitFailure, t.commitFailure)
	switch offset, known := state.position(); {
	case state.yielding:
		t.starts[queue] = start{leaseDelay: yieldPause}
	case known && !t.shared() && !t.unassigned(queue) && !t.starts[queue].sought:
		t.starts[queue] = start{offset: &offset, generation: state.generation}
	}
}

func (t *topicConsumer) releasing() bool {
	for _, loop := range t.loops {
		if loop.releasing {
			return true
		}
	}
	return false
}

// wanted lists, in order, the queues that this client should be reading.
func (t *topicConsumer) wanted() []routes.Queue {
	queues := routes.Queues(t.route, messages.PermRead)
	switch index := slices.Index(t.clients, t.Cluster.ClientID); {
	case t.stopping || t.shared() && index < 0:
		return nil
	case t.shared():
		return t.Allocate(queues, index, len(t.clients))
	}
	return slices.DeleteFunc(queues, t.unassigned)
}

func (t *topicConsumer) brokersOf(queue routes.Queue) *messages.BrokerGroup {
	return routes.Group(t.route.GetBrokers(), queue.Broker)
}

// reconcile releases and starts loops until they are those wanted, and then answers those who wait.
func (t *topicConsumer) reconcile() {
	wanted := t.wanted()
	for _, queue := range slices.SortedFunc(maps.Keys(t.loops), routes.Queue.Compare) {
		loop := t.loops[queue]
		_, keep := slices.BinarySearchFunc(wanted, queue, routes.Queue.Compare)
		if (t.starts[queue].sought || !keep) && !loop.releasing {
			loop.releasing = true
			t.ctx.Send(loop.pid, &local.ReleaseQueue{})
		}
		brokers := t.brokersOf(queue)
		changed := !maps.Equal(brokers.GetAddresses(), loop.brokers.GetAddresses()) || routes.Leader(brokers) != routes.Leader(loop.brokers)
		if changed && routes.Preferred(brokers) != "" {
			loop.brokers = brokers
			t.ctx.Send(loop.pid, &local.BrokerGroupChanged{Brokers: brokers})
		}
	}
	for _, queue := range wanted {
		if t.loops[queue] == nil {
			t.startLoop(queue)
		}
	}
	if t.releasing() {
		return
	}
	var outcome proto.Message = &messages.Done{}
	if t.commitFailure != nil && t.stopping {
		outcome = t.commitFailure
	} else if t.commitFailure != nil {
		t.Cluster.Log.Warn("troupe: gave up a queue", "error", commitError(t.Topic, t.commitFailure))
		t.commitFailure = nil
	}
	for _, asker := range t.waiting {
		t.ctx.Answer(asker, outcome)
	}
	t.waiting = nil
	if t.stopping {
		t.ctx.Stop(t.ctx.Self())
	}
}

func (t *topicConsumer) startLoop(queue routes.Queue) {
	from := t.starts[queue]
	delete(t.starts, queue)
	state := &queueState{Subscription: t.Subscription, source: &source{queue: queue}, brokers: t.brokersOf(queue), committed: -1,
		seek: from.offset, generation: from.generation, leaseDelay: from.leaseDelay}
	t.loops[queue] = &child{state: state, brokers: state.brokers}
	t.spawn(t.loops[queue])
}

func (t *topicConsumer) spawn(loop *child) {
	state, queue := loop.state, loop.state.source.queue
	props := actorkit.Props(t.Cluster.Log, func() actorkit.Actor { return &pullLoop{queueState: state} })
	loop.pid = t.ctx.SpawnPrefix(props, "pull/"+queue.String())
	t.byActor[loop.pid.Id] = queue
}

func (t *topicConsumer) askBroker(name *messages.QueueName, request proto.Message, then func(proto.Message)) {
	if address := routes.Preferred(t.brokersOf(queueOf(name))); address != "" {
		t.ctx.Ask(t.Cluster.Broker(address), request, core.AskTimeout, then)
	} else {
		then(messages.Errorf(messages.Error_UNAVAILABLE, "the route of %s has no broker %s", t.Topic, name.BrokerName))
	}
}

func (t *topicConsumer) commit(msg *local.CommitPositions, asker *actor.PID) {
	actorkit.Gather(func(expect func() func(proto.Message)) {
		for _, at := range msg.Positions {
			t.askBroker(at.Queue, &messages.CommitOffset{Group: t.Group, Topic: t.Topic, QueueId: at.Queue.QueueId, Offset: at.Offset}, expect())
		}
	}, func(outcome proto.Message) { t.ctx.Answer(asker, outcome) })
}

func (t *topicConsumer) search(msg *local.SearchQueue, asker *actor.PID) {
	t.route = cmp.Or(t.route, msg.Route)
	t.askBroker(msg.Queue, &messages.SearchOffset{Topic: t.Topic, QueueId: msg.Queue.QueueId, TimeMs: msg.TimeMs},
		func(answer proto.Message) { t.ctx.Answer(asker, answer) })
}

// Allocation gives member index of count its share of the sorted queues. Members
// written in other languages work out the same, so these follow the Java client exactly.
type Allocation func(queues []routes.Queue, index, count int) []routes.Queue

// AllocateAverage is AllocateMessageQueueAveragely: runs, the longer ones first.
func AllocateAverage(queues []routes.Queue, index, count int) []routes.Queue {
	size, longer := len(queues)/count, len(queues)%count
	start := index*size + min(index, longer)
	if index < longer {
		size++
	}
	return queues[start : start+size]
}

// AllocateCircular is AllocateMessageQueueAveragelyByCircle.
func AllocateCircular(queues []routes.Queue, index, count int) []routes.Queue {
	var share []routes.Queue
	for i := index; i < len(queues); i += count {
		share = append(share, queues[i])
	}
	return share
}
