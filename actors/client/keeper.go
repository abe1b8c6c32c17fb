package client

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/kit"
	"github.com/troupemq/troupe/messages"
)

// What a member or a Reader asks of a keeper. All but share are answered once the
// queues that they take away have been given up.
type (
	// share gives the group's client ids, sorted.
	share struct{ clients []string }
	// assign chooses a Reader's queues.
	assign struct{ queues []Queue }
	seek   struct {
		queue  Queue
		offset int64
	}
	// retire gives up every queue and stops. The answer is an error if a commit failed.
	retire struct{}
)

// What a Reader has a keeper pass on to brokers.
type (
	commit     struct{ offsets map[Queue]int64 }
	searchTime struct {
		queue  Queue
		timeMS int64
		// route serves if the keeper has none yet.
		route *messages.Route
	}
)

// keeper runs one pull loop for each queue of a topic that is this client's to
// read. A restart leaves the loops running.
type keeper struct {
	*subscription
	route   *messages.Route
	clients []string
	// assigned is nil until a Reader chooses.
	assigned []Queue
	seeks    map[Queue]int64
	// parked has the positions, which no broker keeps, in queues that have left the route.
	parked map[Queue]position
	// yielded has the queues that are left to the group's other clients for a while.
	yielded  map[Queue]bool
	loops    map[Queue]*loop
	byActor  map[string]Queue
	waiting  []*actor.PID
	retiring bool
	failure  error

	ctx *kit.Context
}

type position struct {
	offset     int64
	generation uint32
}

type loop struct {
	// place is the keeper's to look at only once the loop has ended.
	place     *place
	pid       *actor.PID
	group     *messages.BrokerGroup
	releasing bool
}

func keeperProps(s *subscription) *actor.Props {
	k := &keeper{subscription: s, seeks: map[Queue]int64{}, parked: map[Queue]position{}, yielded: map[Queue]bool{},
		loops: map[Queue]*loop{}, byActor: map[string]Queue{}}
	return kit.Props(s.client.log, func() kit.Actor { return k }, kit.Parent)
}

func (k *keeper) Receive(ctx *kit.Context) {
	k.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		ctx.Request(k.client.routes, watchRoute{k.topic})
	case *messages.Route:
		k.route = msg
	case share:
		k.clients = msg.clients
	case assign:
		k.assigned, k.waiting = append([]Queue{}, msg.queues...), append(k.waiting, ctx.Sender())
		maps.DeleteFunc(k.parked, func(q Queue, _ position) bool { return !slices.Contains(k.assigned, q) })
	case seek:
		k.seeks[msg.queue], k.waiting = msg.offset, append(k.waiting, ctx.Sender())
	case retire:
		k.retiring, k.waiting = true, append(k.waiting, ctx.Sender())
	case uncommitted:
		k.failure = fmt.Errorf("the last offsets of %s are not committed, so some messages will come again: %w", k.topic, publicError(msg.error))
	case *actor.Terminated:
		if queue, ok := k.byActor[msg.Who.Id]; ok {
			delete(k.byActor, msg.Who.Id)
			k.onEnded(queue)
		}
		if len(k.loops) > 64 && k.releasing() {
			return // a look at every queue for each that ends would be quadratic
		}
	case commit:
		k.commit(msg.offsets)
		return
	case searchTime:
		k.route = cmp.Or(k.route, msg.route)
		k.search(msg)
		return
	default:
		return
	}
	k.reconcile()
}

// onEnded carries on with the work of a loop that was stopped from outside.
func (k *keeper) onEnded(queue Queue) {
	l := k.loops[queue]
	if p := l.place; !p.left {
		p.home, p.releasing = l.group, l.releasing
		k.run(l)
		return
	}
	delete(k.loops, queue)
	k.yielded[queue] = l.place.yielding
	if k.shared() || k.assigned != nil && !slices.Contains(k.assigned, queue) {
		return
	}
	if p := l.place; p.located {
		k.parked[queue] = position{p.window.committable(), p.generation}
	} else if p.seek != nil {
		k.parked[queue] = position{*p.seek, p.generation}
	}
}

func (k *keeper) releasing() bool {
	for _, l := range k.loops {
		if l.releasing {
			return true
		}
	}
	return false
}

func (k *keeper) wanted() []Queue {
	queues := queuesOf(k.route, messages.PermRead)
	switch index := slices.Index(k.clients, k.client.id); {
	case k.retiring || k.shared() && index < 0:
		return nil
	case k.shared():
		return k.allocate(queues, index, len(k.clients))
	case k.assigned != nil:
		return slices.DeleteFunc(queues, func(q Queue) bool { return !slices.Contains(k.assigned, q) })
	}
	return queues
}

func (k *keeper) reconcile() {
	wanted := k.wanted()
	for queue, l := range k.loops {
		_, keep := slices.BinarySearchFunc(wanted, queue, Queue.compare)
		if _, moved := k.seeks[queue]; (moved || !keep) && !l.releasing {
			l.releasing = true
			k.ctx.Send(l.pid, release{})
		}
		if group := brokerGroup(k.route, queue.Broker); addressOf(group) != "" && !maps.Equal(group.Addresses, l.group.GetAddresses()) {
			l.group = group
			k.ctx.Send(l.pid, relocate{group})
		}
	}
	for _, queue := range wanted {
		if k.loops[queue] == nil {
			k.spawn(queue)
		}
	}
	if k.releasing() {
		return
	}
	if !k.retiring && k.failure != nil {
		k.client.log.Warn("troupe: gave up a queue", "error", k.failure)
		k.failure = nil
	}
	for _, asker := range k.waiting {
		reply(k.ctx, asker, k.failure)
	}
	if k.waiting = nil; k.retiring {
		k.ctx.Stop(k.ctx.Self())
	}
}

func (k *keeper) spawn(queue Queue) {
	p := &place{subscription: k.subscription, source: &source{queue: queue}, home: brokerGroup(k.route, queue.Broker), committed: -1}
	if offset, ok := k.seeks[queue]; ok {
		p.seek = &offset
	} else if at, ok := k.parked[queue]; ok {
		p.seek, p.generation = &at.offset, at.generation
	}
	if k.yielded[queue] {
		p.wait = yieldPause
	}
	delete(k.yielded, queue)
	delete(k.seeks, queue)
	delete(k.parked, queue)
	k.loops[queue] = &loop{place: p, group: p.home}
	k.run(k.loops[queue])
}

func (k *keeper) run(l *loop) {
	queue := l.place.source.queue
	l.pid = k.ctx.SpawnPrefix(loopProps(l.place), "pull/"+queue.String())
	k.byActor[l.pid.Id] = queue
}

func (k *keeper) askBroker(queue Queue, request proto.Message, then func(proto.Message)) {
	if address := addressOf(brokerGroup(k.route, queue.Broker)); address != "" {
		k.ctx.Ask(k.client.broker(address), request, askTimeout, then)
	} else {
		then(messages.Errorf(messages.Error_UNAVAILABLE, "the route of %s has no broker %s", k.topic, queue.Broker))
	}
}

func (k *keeper) commit(offsets map[Queue]int64) {
	asker := k.ctx.Sender()
	kit.Gather(func(expect func() func(proto.Message)) {
		for queue, offset := range offsets {
			k.askBroker(queue, &messages.CommitOffset{Group: k.group, Topic: k.topic, QueueId: int32(queue.ID), Offset: offset}, expect())
		}
	}, func(outcome proto.Message) { reply(k.ctx, asker, outcome) })
}

func (k *keeper) search(msg searchTime) {
	asker := k.ctx.Sender()
	k.askBroker(msg.queue, &messages.SearchOffset{Topic: k.topic, QueueId: int32(msg.queue.ID), TimeMs: msg.timeMS},
		func(answer proto.Message) { reply(k.ctx, asker, answer) })
}
