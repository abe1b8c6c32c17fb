package broker

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/actors/internal/group"
	"github.com/troupemq/troupe/actors/internal/knowngroups"
	"github.com/troupemq/troupe/actors/internal/meters"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

// apply publishes a change in the view. Applying it again does nothing.
func (b *broker) apply(change *messages.Change) {
	if change.LiveSettings != nil {
		b.publishSettings(change.LiveSettings.Values)
	}
	b.noteVersions(change)
	b.publishUsers(change.Users)
	news := &local.Announce{Version: b.topicsVersion}
	for _, generation := range change.DeletedTopics {
		if topic := b.View.Generations.Get(generation); topic != nil {
			b.removeTopic(topic)
			news.Topics = append(news.Topics, topic.Config.Name)
		}
	}
	for _, config := range change.Topics {
		changed := b.publishTopic(config)
		if changed {
			news.Topics = append(news.Topics, config.Name)
		}
	}
	if len(news.Topics) > 0 {
		b.ctx.Send(b.registrar, news)
	}
	if change.Subscribers != nil {
		b.publishSubscribers(change.Subscribers)
	}
	b.publishPolicies(change)
	for _, name := range change.DeletedGroups {
		b.publishGroup(name, nil, nil)
		b.retireLater(name)
		delete(b.unsaved, name)
	}
	for _, config := range change.Groups {
		b.publishGroup(config.Name, config, nil)
		delete(b.unsaved, config.Name)
	}
}

// onCatalogChanged publishes the log's changes, and gives the groups those that another broker wrote.
func (b *broker) onCatalogChanged(msg *local.CatalogChanged) {
	if msg.Foreign {
		b.setTenure(0)
	}
	for _, change := range msg.Changes {
		b.apply(change)
		if msg.Foreign {
			b.passToGroups(change)
		}
	}
}

// onRecovered makes the view hold exactly what a newly opened store does, and tells the children.
func (b *broker) onRecovered(msg *local.Recovered) {
	for _, topic := range b.reconcile(msg.State) {
		for _, queue := range topic.Queues {
			b.ctx.Send(queue, msg)
		}
	}
	b.ctx.Send(b.router.subscribers, msg)
	b.ctx.Send(b.router.lookup, msg)

	store, tenure := b.View.Opened().Reader, b.View.Leadership().Tenure()
	stored := group.SplitChanges(msg.State.State...)
	if tenure != b.tenure {
		b.setTenure(0)
	}
	if b.tenure == 0 { // a master's groups stay as they are, since they are ahead of its log
		var ends []*messages.QueueOffset
		for _, part := range msg.State.State {
			if store.Log.ID() == b.logID {
				ends = append(ends, part.QueueEnds...)
			}
		}
		for name, published := range b.View.Groups.Sorted() {
			b.ctx.Send(published.PID, &local.ReloadGroup{State: stored[name], QueueEnds: ends})
		}
	}
	b.opening, b.logID = msg.Opening, store.Log.ID()
	b.setTenure(tenure)
	b.reconcileGroups(msg.State, stored)
	if b.tenure != 0 && msg.Opening > 1 && store.TailLost() {
		b.tellGroups(&local.TailLost{})
	}
	b.ctx.Send(b.router.pops, &local.ReloadPops{})
}

// rebuild publishes the catalog again. If reput is halted, the recovery under way will.
func (b *broker) rebuild() {
	b.ctx.Ask(b.Persistence.Reput, &local.GetLedger{}, askTimeout, func(answer proto.Message) {
		if ledger, ok := answer.(*messages.Checkpoint); ok {
			b.reconcile(ledger)
			b.reconcileGroups(ledger, group.SplitChanges(ledger.State...))
		}
	})
}

// reconcile publishes a ledger's settings, subscriber records and topics, and withdraws
// all others. It returns the topics that were published already, and stay.
func (b *broker) reconcile(ledger *messages.Checkpoint) (staying []*view.Topic) {
	b.reconcileUsers(ledger)
	b.publishSettings(loggedIn(ledger))
	b.reconcileSubscribers(ledger)
	b.reconcilePolicies(ledger)
	var configs []*messages.Topic
	names := map[uint32]string{}
	for _, part := range ledger.State {
		b.noteVersions(part)
		configs = append(configs, part.Topics...)
		for _, config := range part.Topics {
			names[config.Generation] = config.Name
		}
	}
	for generation, topic := range b.View.Generations.Sorted() {
		if names[generation] == topic.Config.Name {
			staying = append(staying, topic)
		} else {
			b.removeTopic(topic)
		}
	}
	for _, config := range configs {
		b.publishTopic(config)
	}
	b.ctx.Send(b.registrar, &local.Announce{All: true, Version: b.topicsVersion})
	return staying
}

// reconcileGroups gives every group the ledger's configuration, and an actor if it has none.
func (b *broker) reconcileGroups(ledger *messages.Checkpoint, stored map[string]*messages.Change) {
	configs := maps.Clone(b.unsaved)
	for _, part := range ledger.State {
		for _, config := range part.Groups {
			configs[config.Name] = config
		}
	}
	names := slices.AppendSeq(b.View.Groups.Keys(), maps.Keys(configs))
	names = slices.AppendSeq(names, maps.Keys(stored))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		b.publishGroup(name, configs[name], stored[name])
	}
	b.groupCount = len(configs)
}

func (b *broker) noteVersions(change *messages.Change) {
	b.topicsVersion = cmp.Or(change.TopicsVersion, b.topicsVersion)
	b.groupsVersion = cmp.Or(change.GroupsVersion, b.groupsVersion)
}

// publishSubscribers puts the log's changes in the view, and has them passed to the name servers.
func (b *broker) publishSubscribers(changes *messages.SubscriberChanges) {
	for _, record := range changes.Put {
		b.Publisher.PutSubscriber(record)
	}
	for _, record := range changes.Removed {
		b.Publisher.DeleteSubscriber(record.Group, record.Topic)
	}
	b.ctx.Send(b.router.subscribers, &local.SubscribersLogged{Changes: changes})
}

// reconcileSubscribers makes the view hold exactly the records of a ledger.
func (b *broker) reconcileSubscribers(ledger *messages.Checkpoint) {
	stored := map[knowngroups.Key]bool{}
	for _, part := range ledger.State {
		for _, record := range part.Subscribers.GetPut() {
			b.Publisher.PutSubscriber(record)
			stored[knowngroups.KeyOf(record)] = true
		}
	}
	for record := range b.View.Subscribers.All() {
		if !stored[knowngroups.KeyOf(record)] {
			b.Publisher.DeleteSubscriber(record.Group, record.Topic)
		}
	}
}

// publishTopic puts a topic in the view, with an actor for each queue that is new.
func (b *broker) publishTopic(config *messages.Topic) (changed bool) {
	topic := &view.Topic{Config: config, Stored: new(meters.Traffic), Retention: config.Retention()}
	if present := b.View.Generations.Get(config.Generation); present != nil {
		if proto.Equal(present.Config, config) {
			return false
		}
		topic.Queues, topic.Stored = slices.Clip(present.Queues), present.Stored
		topic.Withdrawn = present.After(config, b.ctx.Now())
	}
	if older := b.View.Topics.Get(config.Name); older != nil && older.Config.Generation != config.Generation {
		b.removeTopic(older) // this log does not have its deletion
	}
	// The last part of the name keeps it apart from a queue that lingers after deletion.
	serial := b.ctx.ActorSystem().ProcessRegistry.NextId()
	for queueID := int32(len(topic.Queues)); queueID < config.StoredQueues; queueID++ {
		props := b.queues.Props(config.Name, messages.QueueID{Generation: config.Generation, Queue: queueID})
		topic.Queues = append(topic.Queues, b.spawn(props, fmt.Sprintf("queue/%s/%d%s", config.Name, queueID, serial)))
	}
	b.Publisher.PutTopic(topic)
	return true
}

// topicSweepDelay is how long after a deletion the groups are told of it, and of all others since.
// A group without members has no sweep of its own.
const topicSweepDelay = 30 * time.Second

// removeTopic takes a topic out of the view, and ends its queues.
func (b *broker) removeTopic(topic *view.Topic) {
	b.Publisher.DeleteTopic(topic)
	for _, queue := range topic.Queues {
		b.ctx.Send(queue, &local.RetireQueue{})
	}
	if !b.topicSweep.Pending() {
		b.topicSweep = b.ctx.After(topicSweepDelay, b.sweepDeletedTopics)
	}
}

// sweepDeletedTopics has the groups forget the topics that are gone. A deleted group may then have nothing left.
func (b *broker) sweepDeletedTopics() {
	for name, published := range b.View.Groups.Sorted() {
		b.ctx.Send(published.PID, &local.TopicsDeleted{})
		if published.Config == nil && !b.retiring[name].Pending() {
			b.retireLater(name)
		}
	}
}

// changeTopic has the writer put or delete a topic, and answers once the routes show that.
func (b *broker) changeTopic(name string, request proto.Message) proto.Message {
	if b.View.Settings().IsSystemTopic(name) {
		return messages.Errorf(messages.Error_BAD_REQUEST, "%s is a system topic, and cannot be changed or deleted", name)
	}
	answer := b.replies.Defer(b.ctx)
	b.ctx.Ask(b.Persistence.Writer, request, askTimeout, actorkit.Expect(answer, func(proto.Message) {
		b.awaitRoutes(answer)
	}))
	return nil
}

func (b *broker) listTopics(msg *messages.GetTopics) proto.Message {
	if msg.Name != nil {
		topic := b.View.Topics.Get(*msg.Name)
		if topic == nil {
			return catalog.NoTopic(*msg.Name)
		}
		return &messages.Topics{Version: b.topicsVersion, Topics: []*messages.Topic{topic.Config}}
	}
	list := &messages.Topics{Version: b.topicsVersion}
	for _, topic := range b.View.Topics.Sorted() {
		list.Topics = append(list.Topics, topic.Config)
	}
	return list
}

func (b *broker) listTopicNames(msg *messages.ListTopicNames) proto.Message {
	if !msg.System {
		return &messages.TopicNames{Names: b.View.Topics.Keys()}
	}
	names := slices.Sorted(slices.Values(b.View.Settings().SystemTopicNames()))
	return &messages.TopicNames{Names: slices.Compact(names)}
}
