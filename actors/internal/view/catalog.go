package view

import (
	"iter"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/actors/internal/meters"
	"github.com/troupemq/troupe/messages"
)

// CatalogPublisher publishes the settings, topics, groups and subscriber records. The broker actor has it.
type CatalogPublisher struct{ view *View }

// PutTopic publishes a topic under its name and its generation.
func (p CatalogPublisher) PutTopic(topic *Topic) {
	p.view.memory.replaceTopic(p.configOf(topic.Config.Generation), topic.Config)
	p.view.Generations.put(topic.Config.Generation, topic)
	p.view.Topics.put(topic.Config.Name, topic)
}

func (p CatalogPublisher) DeleteTopic(topic *Topic) {
	p.view.memory.replaceTopic(p.configOf(topic.Config.Generation), nil)
	p.view.Topics.delete(topic.Config.Name)
	p.view.Generations.delete(topic.Config.Generation)
}

// configOf returns nil for a topic that is not published.
func (p CatalogPublisher) configOf(generation uint32) *messages.Topic {
	if topic := p.view.Generations.Get(generation); topic != nil {
		return topic.Config
	}
	return nil
}

func (p CatalogPublisher) PutGroup(name string, group *Group) {
	if p.view.Groups.Get(name) == nil {
		p.view.memory.addGroups(+1)
	}
	p.view.Groups.put(name, group)
}

func (p CatalogPublisher) DeleteGroup(name string) {
	if p.view.Groups.Get(name) != nil {
		p.view.memory.addGroups(-1)
	}
	p.view.Groups.delete(name)
}

func (p CatalogPublisher) PutPolicy(policy *messages.GroupPolicy) {
	p.view.Policies.put(policy.Group, policy)
}

func (p CatalogPublisher) DeletePolicy(group string) { p.view.Policies.delete(group) }

// PopPublisher publishes the groups' dispatchers. The broker actor hands it to the pops actor.
type PopPublisher struct{ view *View }

func (p CatalogPublisher) ForPops() PopPublisher { return PopPublisher(p) }

func (p PopPublisher) Put(group string, pid *actor.PID) { p.view.Dispatchers.put(group, pid) }

func (p PopPublisher) Delete(group string) { p.view.Dispatchers.delete(group) }

// Topic is a topic with the actors of its stored queues.
type Topic struct {
	Config *messages.Topic
	Queues []*actor.PID
	// Stored counts what has entered the topic's queues.
	Stored *meters.Traffic
	// Retention is that of Config.
	Retention time.Duration
	// Withdrawn says when its route last offered producers less than before.
	Withdrawn Withdrawals
}

// Queue returns a queue's actor, or nil.
func (v *View) Queue(id messages.QueueID) *actor.PID {
	return v.Generations.Get(id.Generation).Queue(id.Queue)
}

// Queue returns a queue's actor, or nil if the topic, which may be nil, has no such queue.
func (t *Topic) Queue(queueID int32) *actor.PID {
	if t == nil || queueID < 0 || int(queueID) >= len(t.Queues) {
		return nil
	}
	return t.Queues[queueID]
}

// Subscribers are the log's records of which groups are known on which topics. Some may be of deleted groups.
type Subscribers struct {
	byGroup Table[string, Table[string, messages.Subscriber]]
}

// Get returns the record of a group on a topic, or nil.
func (s *Subscribers) Get(group, topic string) *messages.Subscriber {
	return s.byGroup.Get(group).Get(topic)
}

// OfGroup yields the records of a group by topic, in no order.
func (s *Subscribers) OfGroup(group string) iter.Seq2[string, *messages.Subscriber] {
	return s.byGroup.Get(group).All()
}

// All yields every record, in no order.
func (s *Subscribers) All() iter.Seq[*messages.Subscriber] {
	return func(yield func(*messages.Subscriber) bool) {
		for _, records := range s.byGroup.All() {
			for _, record := range records.All() {
				if !yield(record) {
					return
				}
			}
		}
	}
}

func (p CatalogPublisher) PutSubscriber(record *messages.Subscriber) {
	p.view.memory.replaceSubscriber(p.view.Subscribers.Get(record.Group, record.Topic), record)
	groups := &p.view.Subscribers.byGroup
	if groups.Get(record.Group) == nil {
		groups.put(record.Group, new(Table[string, messages.Subscriber]))
	}
	groups.Get(record.Group).put(record.Topic, record)
}

func (p CatalogPublisher) DeleteSubscriber(group, topic string) {
	records := p.view.Subscribers.byGroup.Get(group)
	if records == nil {
		return
	}
	p.view.memory.replaceSubscriber(records.Get(topic), nil)
	records.delete(topic)
	for range records.All() {
		return // others are left
	}
	p.view.Subscribers.byGroup.delete(group)
}
