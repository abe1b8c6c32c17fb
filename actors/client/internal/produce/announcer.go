package produce

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/client/internal/core"
	"github.com/troupemq/troupe/actors/client/internal/routes"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

// requesterGroup is the producer group under which a client waits for replies. RocketMQ's clients all announce it.
const requesterGroup = "CLIENT_INNER_PRODUCER"

// ReplyTopic is the topic of a cluster's replies.
func ReplyTopic(cluster string) string { return cluster + "_REPLY_TOPIC" }

// Announcer has the tables of those who wait for what brokers push: replies, and
// checks of transactions. Any goroutine may use it.
type Announcer struct {
	cluster  *routes.Cluster
	pid      *actor.PID
	checkers sync.Map // producer group to func(*messages.CheckTransaction)
	replies  sync.Map // correlation id to chan messages.Record
}

func StartAnnouncer(c *routes.Cluster) *Announcer {
	a := &Announcer{cluster: c}
	a.pid = c.Spawn("announcer", &announcerActor{Announcer: a}, 0)
	return a
}

// ExpectReply waits until a broker can push a reply. The caller must ForgetReply, even after an error.
func (a *Announcer) ExpectReply(ctx context.Context, correlationID string) (<-chan messages.Record, error) {
	reply := make(chan messages.Record, 1)
	a.replies.Store(correlationID, reply)
	return reply, core.Retry(ctx, func() error { return a.cluster.Do(ctx, a.pid, &local.AnnounceRequester{}) })
}

func (a *Announcer) ForgetReply(correlationID string) { a.replies.Delete(correlationID) }

// AddChecker has a group's checks given to a function, which must not wait.
func (a *Announcer) AddChecker(group string, offer func(*messages.CheckTransaction)) error {
	if _, taken := a.checkers.LoadOrStore(group, offer); taken {
		return fmt.Errorf("%w: this client already checks the transactions of group %s", core.ErrInvalid, group)
	}
	a.cluster.System.Root.Send(a.pid, &local.AnnounceProducerGroups{})
	return nil
}

// RemoveChecker returns once the brokers know.
func (a *Announcer) RemoveChecker(group string) error {
	a.checkers.Delete(group)
	return a.cluster.Do(context.Background(), a.pid, &local.WithdrawProducerGroup{Group: group})
}

// announcerActor is this client as brokers find it when they push a PushReply or a CheckTransaction.
// It announces its producer groups to every broker, so that a new master has them already, and is
// idle while it has none. A restart announces them again; if it keeps failing, it learns the brokers anew.
type announcerActor struct {
	*Announcer
	// requester: a request has been made. repliable: the brokers have heard of that.
	requester, repliable bool
	waiting              []*actor.PID
	// Nobody waits for the answers of the followers among the brokers.
	brokers             routes.Sessions
	followers, clusters map[string]bool

	ctx          *actorkit.Context
	retry, timer *actorkit.Timer
}

func (a *announcerActor) Receive(ctx *actorkit.Context) {
	a.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		if a.brokers == nil || ctx.KeepsFailing() {
			a.brokers, a.followers, a.clusters = routes.Sessions{}, map[string]bool{}, map[string]bool{}
		}
		a.refresh()
	case *messages.Route, *local.AnnounceProducerGroups:
		a.refresh()
	case *local.AnnounceRequester:
		a.onRequester()
	case *local.WithdrawProducerGroup:
		a.withdraw(msg.Group, ctx.Sender())
	case *messages.PushReply:
		a.onReply(msg)
		ctx.Respond(&messages.Done{})
	case *messages.CheckTransaction:
		if offer, ok := a.checkers.Load(msg.ProducerGroup); ok {
			offer.(func(*messages.CheckTransaction))(msg)
		}
	case *actor.Terminated:
		if a.brokers.End(a.cluster, msg.Who) {
			a.retrySoon()
		}
	}
}

func (a *announcerActor) reachable() bool {
	return slices.Contains(slices.Collect(maps.Values(a.brokers)), true)
}

func (a *announcerActor) onRequester() {
	a.requester = true
	if a.repliable && a.reachable() {
		a.ctx.Respond(&messages.Done{})
		return
	}
	a.waiting = append(a.waiting, a.ctx.Sender())
	if len(a.waiting) == 1 {
		a.refresh()
	}
}

// onReply hands a reply to its requester. It passes over one that is late, or the second.
func (a *announcerActor) onReply(msg *messages.PushReply) {
	record, _, err := messages.CutRecord(msg.Record)
	if err != nil {
		return
	}
	if reply, ok := a.replies.Load(string(record.Properties().Get(messages.PropertyCorrelationID))); ok {
		select {
		case reply.(chan messages.Record) <- slices.Clone(record): // a request only lends its bytes
		default:
		}
	}
}

func (a *announcerActor) withdraw(group string, asker *actor.PID) {
	actorkit.Gather(func(expect func() func(proto.Message)) {
		for _, address := range a.brokers.Addresses() {
			a.ctx.Ask(a.cluster.Broker(address), &messages.Goodbye{ProducerGroup: group}, core.AskTimeout, expect())
		}
	}, func(proto.Message) { a.ctx.Answer(asker, &messages.Done{}) })
}

func (a *announcerActor) groups() (groups []string) {
	for group := range a.checkers.Range {
		groups = append(groups, group.(string))
	}
	slices.Sort(groups)
	if a.requester {
		groups = append(groups, requesterGroup)
	}
	return groups
}

func (a *announcerActor) retrySoon() {
	if !a.retry.Pending() {
		a.retry = a.ctx.After(core.RetryPause, a.refresh)
	}
}

// refresh learns who the brokers are, and tells them all. With no name server it goes by those known.
func (a *announcerActor) refresh() {
	a.timer.Stop()
	if len(a.groups()) == 0 {
		return
	}
	a.timer = a.ctx.After(core.HeartbeatInterval, a.refresh)
	a.ctx.Ask(a.cluster.Watcher, &messages.GetCluster{}, core.AskTimeout, func(answer proto.Message) {
		if cluster, refusal := actorkit.As[*messages.Cluster](answer); refusal == nil {
			a.learn(cluster)
		}
		a.announce()
	})
}

// learn takes the cluster's brokers. It keeps one that still answers, since a name server that has just started lists none.
func (a *announcerActor) learn(cluster *messages.Cluster) {
	maps.DeleteFunc(a.brokers, func(_ string, announced bool) bool { return !announced })
	clear(a.followers)
	for _, group := range cluster.Brokers {
		for id, address := range group.Addresses {
			a.followers[address] = id != 0
			if !a.brokers[address] {
				a.brokers[address] = false
			}
		}
		// Every broker has the reply topic, so its route tells of one that joins.
		if topic := ReplyTopic(group.Cluster); !a.clusters[group.Cluster] && messages.CheckTopicName(topic) == nil {
			a.clusters[group.Cluster] = true
			a.cluster.Watch(a.ctx, topic)
		}
	}
}

func (a *announcerActor) announce() {
	heartbeat, requester := &messages.Heartbeat{Client: a.cluster.Identity(), ProducerGroups: a.groups()}, a.requester
	actorkit.Gather(func(expect func() func(proto.Message)) {
		for _, address := range a.brokers.Addresses() {
			arrived := func(proto.Message) {}
			if !a.followers[address] {
				arrived = expect()
			}
			a.ctx.Ask(a.brokers.Open(a.ctx, a.cluster, address), heartbeat, core.AskTimeout, func(answer proto.Message) {
				a.brokers[address] = actorkit.Refusal(answer) == nil
				if !a.brokers[address] {
					a.retrySoon()
				}
				arrived(answer)
			})
		}
	}, func(proto.Message) {
		var outcome proto.Message = &messages.Done{}
		if !a.reachable() {
			outcome = messages.Errorf(messages.Error_UNAVAILABLE, "no broker answers")
			a.retrySoon()
		}
		if requester {
			for _, asker := range a.waiting {
				a.ctx.Answer(asker, outcome)
			}
			a.waiting, a.repliable = nil, a.reachable()
		}
	})
}
