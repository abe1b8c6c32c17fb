package consume

import (
	"cmp"
	"slices"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/client/internal/core"
	"github.com/troupemq/troupe/actors/client/internal/routes"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
	"github.com/troupemq/troupe/messages/local"
)

// member is this client in one consumer group. It takes AddSubscription and RemoveSubscription,
// sends heartbeats to every broker of the group's topics, learns who the other members are, and
// has one topicConsumer for each topic and one for the retry topic. A restart leaves those
// running; if it keeps failing, it gets the routes anew and joins the brokers again.
type member struct {
	*Consumers
	group  string
	topics map[string]*subscribed
	// retries is nil unless a topic is shared. It is made anew when the topics change,
	// and while the last one stops, renewing has those who wait for that.
	retries  *subscribed
	renewing []func(proto.Message)
	routes   map[string]*messages.Route
	brokers  routes.Sessions
	masters  map[string]bool

	ctx          *actorkit.Context
	retry, timer *actorkit.Timer
	// lastRebalance numbers the requests for the member list, so that a late answer cannot undo a newer one.
	lastRebalance int
}

// subscribed is a subscription with its topicConsumer.
type subscribed struct {
	*Subscription
	pid *actor.PID
	// remover waits for the answer to RemoveSubscription.
	remover *actor.PID
}

func (m *member) Receive(ctx *actorkit.Context) {
	m.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		m.start()
	case *local.AddSubscription:
		s, _ := m.subscriptions.Load(msg.Id)
		ctx.Respond(m.add(s.(*Subscription)))
	case *local.RemoveSubscription:
		m.topics[msg.Topic].remover = ctx.Sender()
		m.remove(m.topics[msg.Topic])
	case *messages.Route:
		m.routes[msg.Topic] = msg
		m.heartbeat()
	case *messages.MembersChanged:
		m.rebalance()
	case *actor.Terminated:
		if m.brokers.End(m.Cluster, msg.Who) {
			m.retrySoon()
		}
	}
}

// start takes up what the last instance was waiting for, since its questions have ended with it.
func (m *member) start() {
	if m.routes == nil || m.ctx.KeepsFailing() {
		m.routes, m.brokers = map[string]*messages.Route{}, routes.Sessions{}
		for _, s := range m.all() {
			m.Cluster.Watch(m.ctx, s.Topic)
		}
	}
	if len(m.renewing) > 0 {
		m.renewing = nil
		m.renewRetries(func(proto.Message) {})
	}
	for _, s := range m.all() {
		if s.remover != nil {
			m.remove(s)
		}
	}
	m.heartbeat()
}

func (m *member) add(s *Subscription) proto.Message {
	for topic, other := range m.topics {
		if topic == s.Topic {
			return messages.Errorf(messages.Error_BAD_REQUEST, "this client already consumes %s in group %s; raise Concurrency, or dial another client", topic, m.group)
		}
		if other.Broadcast != s.Broadcast {
			return messages.Errorf(messages.Error_BAD_REQUEST, "group %s cannot broadcast one topic and share another", m.group)
		}
	}
	m.topics[s.Topic] = m.spawn(s)
	m.renewRetries(func(proto.Message) {})
	return &messages.Done{}
}

func (m *member) spawn(s *Subscription) *subscribed {
	m.Cluster.Watch(m.ctx, s.Topic)
	return &subscribed{Subscription: s, pid: m.ctx.SpawnPrefix(topicConsumerProps(s, 0), s.Topic)}
}

func (m *member) remove(s *subscribed) {
	removed := new(local.SubscriptionRemoved)
	actorkit.Gather(func(expect func() func(proto.Message)) {
		topicStopped, retriesStopped := expect(), expect()
		m.stop(s, func(answer proto.Message) {
			removed.TopicFailure = actorkit.Refusal(answer)
			topicStopped(answer)
		})
		m.renewRetries(func(answer proto.Message) {
			removed.RetryTopicFailure = actorkit.Refusal(answer)
			retriesStopped(answer)
		})
	}, func(proto.Message) {
		delete(m.topics, s.Topic)
		m.heartbeatThen(func(proto.Message) { m.ctx.Answer(s.remover, removed) })
	})
}

// stop ends a topicConsumer. The time limit is for one that was already stopping when this actor restarted.
func (m *member) stop(s *subscribed, then func(proto.Message)) {
	m.ctx.Ask(s.pid, &local.StopConsuming{}, 2*drainTimeout, then)
}

// renewRetries reads the retry topic for the subscriptions that are running now.
func (m *member) renewRetries(then func(proto.Message)) {
	m.renewing = append(m.renewing, then)
	if m.retries == nil {
		m.startRetries(&messages.Done{})
	} else if len(m.renewing) == 1 {
		m.retries.replaced.Store(true)
		m.stop(m.retries, m.startRetries)
	}
}

func (m *member) startRetries(stopped proto.Message) {
	var targets []*Subscription
	m.retries = nil
	for _, s := range m.all() {
		if s.shared() && s.pool.running.Err() == nil {
			targets = append(targets, s.Subscription)
		}
	}
	if len(targets) > 0 && canRetry(m.group) {
		m.retries = m.spawn(retrySubscription(targets))
	}
	waiting := m.renewing
	m.renewing = nil
	for _, then := range waiting {
		then(stopped)
	}
}

// all lists the topics in order, and then the retry topic.
func (m *member) all() []*subscribed {
	all := collect.ValuesByKey(m.topics)
	if m.retries != nil {
		all = append(all, m.retries)
	}
	return all
}

func (m *member) retrySoon() {
	if !m.retry.Pending() {
		m.retry = m.ctx.After(core.RetryPause, m.heartbeat)
	}
}

func (m *member) describe() *messages.Heartbeat {
	consumer := &messages.Consumer{Group: m.group}
	for _, s := range slices.Backward(m.all()) { // the first topic has the last word
		consumer.Broadcast, consumer.Start = s.Broadcast, s.Start
		consumer.StartsByTime = consumer.StartsByTime || s.StartMS != nil && s.Start != messages.Consumer_FIRST
		consumer.Subscriptions = append(consumer.Subscriptions, s.Filter)
	}
	return &messages.Heartbeat{Client: m.Cluster.Identity(), Consumers: []*messages.Consumer{consumer}}
}

func (m *member) heartbeat() { m.heartbeatThen(func(proto.Message) {}) }

// heartbeatThen joins the group on the brokers of its topics, and leaves it on any others.
func (m *member) heartbeatThen(then func(proto.Message)) {
	needed := routes.Sessions{}
	m.masters = map[string]bool{}
	for _, s := range m.all() {
		for _, group := range m.routes[s.Topic].GetBrokers() {
			m.masters[routes.Master(group)] = true
			for _, address := range group.Addresses {
				needed[address] = true
			}
		}
	}
	actorkit.Gather(func(expect func() func(proto.Message)) {
		for _, address := range m.brokers.Addresses() {
			if !needed[address] {
				delete(m.brokers, address)
				m.ctx.Unwatch(m.Cluster.Broker(address))
				m.ctx.Ask(m.Cluster.Broker(address), &messages.Goodbye{ConsumerGroup: m.group}, core.AskTimeout, expect())
			}
		}
		for _, address := range needed.Addresses() {
			m.join(address, expect())
		}
	}, then)
	m.timer.Stop()
	if len(m.topics) > 0 {
		m.timer = m.ctx.After(core.HeartbeatInterval, m.heartbeat)
	}
}

func (m *member) join(address string, arrived func(proto.Message)) {
	m.ctx.Ask(m.brokers.Open(m.ctx, m.Cluster, address), m.describe(), core.AskTimeout, func(answer proto.Message) {
		if _, needed := m.brokers[address]; needed {
			m.brokers[address] = actorkit.Refusal(answer) == nil
			if !m.brokers[address] {
				m.onJoinRefused(address, actorkit.Refusal(answer))
				m.retrySoon()
			} else if address == m.coordinator() {
				m.rebalance()
			}
		}
		arrived(answer)
	})
}

// onJoinRefused ends the subscriptions that are to stop when they are denied.
// A follower counts only where there is no master, since it may not have the newest users yet.
func (m *member) onJoinRefused(address string, refusal *messages.Error) {
	if m.masters[address] || m.masters[""] {
		for _, s := range collect.ValuesByKey(m.topics) {
			s.stopIfDenied(refusal)
		}
	}
}

// coordinator is the broker whose list of members counts: the first master that has this
// one, so that all ask the same, or else the first follower.
func (m *member) coordinator() (follower string) {
	for _, address := range m.brokers.Addresses() {
		if m.brokers[address] && m.masters[address] {
			return address
		} else if m.brokers[address] {
			follower = cmp.Or(follower, address)
		}
	}
	return follower
}

// rebalance divides the queues among the members. The shares stay as they are unless it gets a list with this client in it.
func (m *member) rebalance() {
	address := m.coordinator()
	if address == "" {
		return
	}
	m.lastRebalance++
	number := m.lastRebalance
	m.ctx.Ask(m.Cluster.Broker(address), &messages.GetMembers{Group: m.group}, core.AskTimeout, func(answer proto.Message) {
		members, refusal := actorkit.As[*messages.Members](answer)
		switch {
		case number != m.lastRebalance:
		case refusal != nil || !slices.Contains(members.ClientIds, m.Cluster.ClientID):
			m.checkAllowed(address)
			m.retrySoon()
		default:
			for _, s := range m.all() {
				m.ctx.Send(s.pid, &local.ShareQueues{ClientIds: members.ClientIds})
			}
		}
	})
}

// checkAllowed ends the subscriptions if a master will not give the group its offsets. A heartbeat
// does not tell of a group that is not allowed, and GetGroups also misses one that may be made again.
func (m *member) checkAllowed(address string) {
	for _, s := range m.all() {
		m.ctx.Ask(m.Cluster.Broker(address), &messages.GetOffset{Group: m.group, Topic: s.Topic, CommittedOnly: true}, core.AskTimeout, func(answer proto.Message) {
			if refusal := actorkit.Refusal(answer); refusal.GetCode() == messages.Error_NO_GROUP && m.masters[address] {
				s.end(core.Classify(refusal))
			}
		})
	}
}
