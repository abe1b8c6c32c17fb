package client

import (
	"fmt"
	"maps"
	"slices"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/kit"
	"github.com/troupemq/troupe/messages"
)

// requesterGroup is the producer group under which a client waits for replies. RocketMQ's clients all announce it.
const requesterGroup = "CLIENT_INNER_PRODUCER"

// What the announcer is asked.
type (
	// expectReply is answered once a broker can push a reply, or with an error if none can yet.
	expectReply struct {
		correlationID string
		reply         chan<- messages.Record
	}
	forgetReply struct{ correlationID string }
	// addChecker is answered at once, and dropChecker when the brokers know.
	addChecker  struct{ *checker }
	dropChecker struct{ *checker }
)

// announcer is this client as brokers find it when they have something to push: a
// reply, or a question about a transaction. It announces its producer groups to
// every broker, so that a new master has them already, and is idle while it has none. A restart announces them again.
type announcer struct {
	client   *Client
	checkers map[string]*checker               // by producer group
	replies  map[string]chan<- messages.Record // by correlation id
	// requester: a request has been made. repliable: the brokers have heard of that.
	requester, repliable bool
	waiting              []*actor.PID
	// brokers has the addresses, and whether each has the announcement now. Nobody waits for the followers among them.
	brokers, followers map[string]bool
	clusters           map[string]bool

	ctx          *kit.Context
	retry, timer *kit.Timer
}

func announcerProps(c *Client) *actor.Props {
	a := &announcer{client: c, checkers: map[string]*checker{}, replies: map[string]chan<- messages.Record{}, brokers: map[string]bool{},
		followers: map[string]bool{}, clusters: map[string]bool{}}
	return kit.Props(c.log, func() kit.Actor { return a })
}

func (a *announcer) Receive(ctx *kit.Context) {
	a.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started, *messages.Route:
		a.refresh()
	case expectReply:
		a.expect(msg)
	case forgetReply:
		delete(a.replies, msg.correlationID)
	case *messages.PushReply:
		a.onReply(msg)
		ctx.Respond(&messages.Done{})
	case addChecker:
		reply(ctx, ctx.Sender(), a.add(msg.checker))
	case dropChecker:
		a.drop(msg.checker, ctx.Sender())
	case *messages.CheckTransaction:
		if checker := a.checkers[msg.ProducerGroup]; checker != nil {
			checker.offer(msg)
		}
	case *actor.Terminated: // a broker forgets a client whose link has ended
		for address := range a.brokers {
			if a.client.broker(address).Address == msg.Who.Address {
				a.brokers[address] = false
				a.retrySoon()
			}
		}
	}
}

func (a *announcer) reachable() bool {
	return slices.Contains(slices.Collect(maps.Values(a.brokers)), true)
}

func (a *announcer) expect(msg expectReply) {
	a.replies[msg.correlationID], a.requester = msg.reply, true
	if a.repliable && a.reachable() {
		reply(a.ctx, a.ctx.Sender(), nil)
	} else if a.waiting = append(a.waiting, a.ctx.Sender()); len(a.waiting) == 1 {
		a.refresh()
	}
}

// onReply passes over a reply that is late, or the second one.
func (a *announcer) onReply(msg *messages.PushReply) {
	if record, _, err := messages.CutRecord(msg.Record); err == nil {
		select {
		case a.replies[string(record.Properties().Get(messages.PropertyCorrelationID))] <- record:
		default:
		}
	}
}

func (a *announcer) add(checker *checker) error {
	if a.checkers[checker.group] != nil {
		return fmt.Errorf("%w: this client already checks the transactions of group %s", ErrInvalid, checker.group)
	}
	a.checkers[checker.group] = checker
	a.refresh()
	return nil
}

func (a *announcer) drop(checker *checker, asker *actor.PID) {
	delete(a.checkers, checker.group)
	kit.Gather(func(expect func() func(proto.Message)) {
		for address := range a.brokers {
			a.ctx.Ask(a.client.broker(address), &messages.Goodbye{ProducerGroup: checker.group}, askTimeout, expect())
		}
	}, func(proto.Message) { reply(a.ctx, asker, nil) })
}

func (a *announcer) groups() []string {
	groups := slices.Sorted(maps.Keys(a.checkers))
	if a.requester {
		groups = append(groups, requesterGroup)
	}
	return groups
}

func (a *announcer) retrySoon() {
	if !a.retry.Pending() {
		a.retry = a.ctx.After(retryPause, a.refresh)
	}
}

// refresh learns who the brokers are, and tells them all. With no name server it goes by those known.
func (a *announcer) refresh() {
	if a.timer.Stop(); len(a.groups()) == 0 {
		return
	}
	a.timer = a.ctx.After(rebalanceInterval, a.refresh)
	a.ctx.Ask(a.client.routes, &messages.GetCluster{}, askTimeout, func(answer proto.Message) {
		if cluster, refusal := kit.As[*messages.Cluster](answer); refusal == nil {
			a.learn(cluster)
		}
		a.announce()
	})
}

// learn keeps a broker that still answers, since a name server that has just started lists none.
func (a *announcer) learn(cluster *messages.Cluster) {
	maps.DeleteFunc(a.brokers, func(_ string, announced bool) bool { return !announced })
	clear(a.followers)
	for _, group := range cluster.Brokers {
		for id, address := range group.Addresses {
			if a.followers[address] = id != 0; !a.brokers[address] {
				a.brokers[address] = false
			}
		}
		// Every broker has the reply topic, so its route tells of one that joins.
		if topic := replyTopic(group.Cluster); !a.clusters[group.Cluster] && messages.CheckTopicName(topic) == nil {
			a.clusters[group.Cluster] = true
			a.ctx.Request(a.client.routes, watchRoute{topic})
		}
	}
}

func (a *announcer) announce() {
	heartbeat, requester := &messages.Heartbeat{Client: a.client.describe(), ProducerGroups: a.groups()}, a.requester
	kit.Gather(func(expect func() func(proto.Message)) {
		for address, announced := range a.brokers {
			broker, arrived := a.client.broker(address), func(proto.Message) {}
			if !a.followers[address] {
				arrived = expect()
			}
			if !announced {
				a.ctx.Watch(broker)
			}
			a.ctx.Ask(broker, heartbeat, askTimeout, func(answer proto.Message) {
				if a.brokers[address] = kit.Refusal(answer) == nil; !a.brokers[address] {
					a.retrySoon()
				}
				arrived(answer)
			})
		}
	}, func(proto.Message) {
		var err error
		if !a.reachable() {
			err = fmt.Errorf("%w: no broker answers", ErrUnavailable)
			a.retrySoon()
		}
		if requester {
			for _, asker := range a.waiting {
				reply(a.ctx, asker, err)
			}
			a.waiting, a.repliable = nil, err == nil
		}
	})
}
