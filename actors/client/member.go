package client

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/kit"
	"github.com/troupemq/troupe/messages"
)

const rebalanceInterval = 10 * time.Second

// rocketMQVersion is the client version that the SDK reports: 5.3.3, whose rules it follows.
const rocketMQVersion = 479

// What Consume asks of its group's member.
type (
	subscribe struct{ *subscription }
	// unsubscribe is answered once the queues are given up and the brokers know.
	unsubscribe struct{ *subscription }
)

// member is this client in one consumer group. It sends heartbeats to every broker
// of the group's topics, learns who the other members are, and has one keeper for
// each topic and one for the retry topic. A restart leaves the keepers running.
type member struct {
	client *Client
	group  string
	topics map[string]*membership
	// retries is nil unless a topic is shared. It is made anew when the topics change,
	// and while the last one retires, renewed has those who wait for that.
	retries *membership
	renewed []func(error)
	routes  map[string]*messages.Route
	// brokers has the addresses that have been told of this member, and whether they have it now.
	brokers map[string]bool
	masters map[string]bool

	ctx          *kit.Context
	retry, timer *kit.Timer
	// question numbers the requests for the member list, so that a late answer cannot undo a newer one.
	question int
}

type membership struct {
	*subscription
	keeper *actor.PID
}

func memberProps(c *Client, group string) *actor.Props {
	m := &member{client: c, group: group, topics: map[string]*membership{}, routes: map[string]*messages.Route{}, brokers: map[string]bool{}}
	return kit.Props(c.log, func() kit.Actor { return m }, kit.Parent)
}

func (m *member) Receive(ctx *kit.Context) {
	m.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		m.heartbeat(nil)
	case subscribe:
		reply(ctx, ctx.Sender(), m.subscribe(msg.subscription))
	case unsubscribe:
		m.unsubscribe(msg.subscription, ctx.Sender())
	case *messages.Route:
		m.routes[msg.Topic] = msg
		m.heartbeat(nil)
	case *messages.MembersChanged:
		m.rebalance()
	case *actor.Terminated: // a broker forgets a member whose link has ended
		for address := range m.brokers {
			if m.client.broker(address).Address == msg.Who.Address {
				m.brokers[address] = false
				m.retrySoon()
			}
		}
	}
}

func (m *member) subscribe(s *subscription) error {
	for topic, other := range m.topics {
		if topic == s.topic {
			return fmt.Errorf("%w: this client already consumes %s in group %s; raise Concurrency, or dial another client", ErrInvalid, topic, m.group)
		}
		if other.broadcast != s.broadcast {
			return fmt.Errorf("%w: group %s cannot broadcast one topic and share another", ErrInvalid, m.group)
		}
	}
	m.topics[s.topic] = &membership{s, m.ctx.SpawnPrefix(keeperProps(s), s.topic)}
	m.ctx.Request(m.client.routes, watchRoute{s.topic})
	m.renewRetries(func(error) {})
	return nil
}

func (m *member) unsubscribe(s *subscription, asker *actor.PID) {
	var outcomes []error
	retired := func(err error) {
		if outcomes = append(outcomes, err); len(outcomes) == 2 {
			delete(m.topics, s.topic)
			m.heartbeat(func() { reply(m.ctx, asker, errors.Join(outcomes...)) })
		}
	}
	m.retire(m.topics[s.topic], retired)
	m.renewRetries(retired)
}

func (m *member) retire(s *membership, then func(error)) {
	m.ctx.Go(func() error {
		_, err := m.client.ask(m.client.sends.closing, s.keeper, retire{})
		return err
	}, then)
}

// renewRetries reads the retry topic for the subscriptions that are running now.
func (m *member) renewRetries(then func(error)) {
	if m.renewed = append(m.renewed, then); m.retries == nil {
		m.startRetries(nil)
	} else if len(m.renewed) == 1 {
		m.retire(m.retries, m.startRetries)
	}
}

func (m *member) startRetries(retired error) {
	targets := map[string]*subscription{}
	for topic, s := range m.topics {
		if s.shared() && s.pool.running.Err() == nil {
			targets[topic] = s.subscription
		}
	}
	m.retries = nil
	if s := retrySubscription(m.client, m.group, targets); s != nil {
		m.retries = &membership{s, m.ctx.SpawnPrefix(keeperProps(s), s.topic)}
		m.ctx.Request(m.client.routes, watchRoute{s.topic})
	}
	renewed := m.renewed
	m.renewed = nil
	for _, then := range renewed {
		then(retired)
	}
}

// all lists the topics in order, and then the retry topic.
func (m *member) all() []*membership {
	var all []*membership
	for _, topic := range slices.Sorted(maps.Keys(m.topics)) {
		all = append(all, m.topics[topic])
	}
	if m.retries != nil {
		all = append(all, m.retries)
	}
	return all
}

func (m *member) retrySoon() {
	if !m.retry.Pending() {
		m.retry = m.ctx.After(retryPause, func() { m.heartbeat(nil) })
	}
}

func (m *member) describe() *messages.Heartbeat {
	consumer := &messages.Consumer{Group: m.group}
	for _, s := range slices.Backward(m.all()) { // the first topic has the last word
		consumer.Broadcast, consumer.Start, consumer.Subscriptions = s.broadcast, s.start, append(consumer.Subscriptions, s.filter)
	}
	return &messages.Heartbeat{Client: m.client.describe(), Consumers: []*messages.Consumer{consumer}}
}

func (c *Client) describe() *messages.Client {
	return &messages.Client{Id: c.id, Language: "GO", Version: rocketMQVersion}
}

// heartbeat joins the group on the brokers of its topics, and leaves it on any others.
func (m *member) heartbeat(then func()) {
	needed := map[string]bool{}
	m.masters = map[string]bool{}
	for _, s := range m.all() {
		for _, group := range m.routes[s.topic].GetBrokers() {
			m.masters[masterOf(group)] = true
			for _, address := range group.Addresses {
				needed[address] = true
			}
		}
	}
	kit.Gather(func(expect func() func(proto.Message)) {
		for address := range m.brokers {
			if !needed[address] {
				delete(m.brokers, address)
				m.ctx.Unwatch(m.client.broker(address))
				m.ctx.Ask(m.client.broker(address), &messages.Goodbye{ConsumerGroup: m.group}, askTimeout, expect())
			}
		}
		for address := range needed {
			m.join(address, expect())
		}
	}, func(proto.Message) {
		if then != nil {
			then()
		}
	})
	if m.timer.Stop(); len(m.topics) > 0 {
		m.timer = m.ctx.After(rebalanceInterval, func() { m.heartbeat(nil) })
	}
}

func (m *member) join(address string, arrived func(proto.Message)) {
	broker := m.client.broker(address)
	if !m.brokers[address] {
		m.brokers[address] = false
		m.ctx.Watch(broker)
	}
	m.ctx.Ask(broker, m.describe(), askTimeout, func(answer proto.Message) {
		if _, needed := m.brokers[address]; needed {
			if m.brokers[address] = kit.Refusal(answer) == nil; !m.brokers[address] {
				m.retrySoon()
			} else if address == m.authority() {
				m.rebalance()
			}
		}
		arrived(answer)
	})
}

// authority is the broker whose list of members counts: the first master that has this
// one, so that all ask the same, or else the first follower.
func (m *member) authority() (follower string) {
	for _, address := range slices.Sorted(maps.Keys(m.brokers)) {
		if m.brokers[address] && m.masters[address] {
			return address
		} else if m.brokers[address] && follower == "" {
			follower = address
		}
	}
	return follower
}

// rebalance keeps the shares as they are unless it gets a list with this client in it.
func (m *member) rebalance() {
	address := m.authority()
	if address == "" {
		return
	}
	m.question++
	question := m.question
	m.ctx.Ask(m.client.broker(address), &messages.GetMembers{Group: m.group}, askTimeout, func(answer proto.Message) {
		members, refusal := kit.As[*messages.Members](answer)
		switch {
		case question != m.question:
		case refusal != nil || !slices.Contains(members.ClientIds, m.client.id):
			m.checkAllowed(address)
			m.retrySoon()
		default:
			for _, s := range m.all() {
				m.ctx.Send(s.keeper, share{members.ClientIds})
			}
		}
	})
}

// checkAllowed ends the subscriptions if the broker will not have the group. A
// heartbeat does not say so, but a request for no leases does.
func (m *member) checkAllowed(address string) {
	m.ctx.Ask(m.client.broker(address), &messages.LockQueues{Group: m.group, ClientId: m.client.id}, askTimeout, func(answer proto.Message) {
		if refusal := kit.Refusal(answer); refusal.GetCode() == messages.Error_NO_GROUP && m.masters[address] {
			for _, s := range m.topics {
				s.end(publicError(refusal))
			}
		}
	})
}
