package decide

import (
	"maps"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/actors/internal/livesettings"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/ledger"
)

// nextVersion is the data version after a change to the topics or the groups.
func (d *Decider) nextVersion(version *messages.DataVersion) *messages.DataVersion {
	return &messages.DataVersion{TimestampMs: d.openEntry().TimeMS(), Counter: version.GetCounter() + 1}
}

func (d *Decider) recordTopics(change *messages.Change) *messages.Error {
	version, _ := d.ledger.Versions()
	change.TopicsVersion = d.nextVersion(version)
	return d.record(change)
}

func (d *Decider) recordGroups(change *messages.Change) *messages.Error {
	_, version := d.ledger.Versions()
	change.GroupsVersion = d.nextVersion(version)
	return d.record(change)
}

// putTopic creates or changes a topic. A topic keeps its generation, its stored queues and the attributes that are not named.
func (d *Decider) putTopic(msg *messages.PutTopic) *messages.Error {
	if refusal := msg.Topic.Check(); refusal != nil {
		return refusal
	}
	topic := proto.CloneOf(msg.Topic)
	topic.Generation, topic.StoredQueues = d.ledger.NextGeneration(), max(topic.ReadQueues, topic.WriteQueues)
	topic.FirstOffset = d.ledger.FirstOffset(topic.Name)
	topics, _, queues := d.ledger.Size()
	present := d.ledger.Topic(topic.Name)
	if msg.Replaces != nil && (present == nil || !proto.Equal(msg.Replaces, present.Config)) {
		return messages.Errorf(messages.Error_UNAVAILABLE, "topic %s has been changed or deleted meanwhile", topic.Name)
	}
	if present != nil {
		topic.Generation, topic.StoredQueues = present.Config.Generation, max(topic.StoredQueues, present.Config.StoredQueues)
		topic.FirstOffset = present.Config.FirstOffset
		topic.Attributes = map[string]string{}
		maps.Copy(topic.Attributes, present.Config.Attributes)
		maps.Copy(topic.Attributes, msg.Topic.Attributes)
		for _, name := range msg.RemovedAttributes {
			delete(topic.Attributes, name)
		}
		if proto.Equal(topic, present.Config) {
			return nil
		}
		topics, queues = topics-1, queues-int(present.Config.StoredQueues)
	}
	if refusal := topic.Check(); refusal != nil {
		return refusal
	}
	if topics >= catalog.MaxTopics || queues+int(topic.StoredQueues) > catalog.MaxQueues {
		return messages.Errorf(messages.Error_BAD_REQUEST, "topic %s would take the broker past its limit of %d topics or %d queues", topic.Name, catalog.MaxTopics, catalog.MaxQueues)
	}
	if refusal := d.checkRoomForTopic(present, topic); refusal != nil {
		return refusal
	}
	refusal := d.recordTopics(&messages.Change{Topics: []*messages.Topic{topic}})
	if present == nil {
		d.createForSubscribers(topic.Name)
	}
	return refusal
}

// room says how full the memory for the catalog is, with all that has been decided.
func (d *Decider) room() catalog.Room {
	topics, groups, queues := d.ledger.Size()
	return d.broker.RoomWith(catalog.Size{Topics: topics, Queues: queues, Groups: groups})
}

// checkRoomForTopic refuses a new or larger topic that the node's memory has no room for. present may be nil.
func (d *Decider) checkRoomForTopic(present *ledger.Topic, topic *messages.Topic) *messages.Error {
	growth := catalog.SizeOf(topic).Bytes() + catalog.TextBytes(topic)
	if present != nil {
		growth -= catalog.SizeOf(present.Config).Bytes() + catalog.TextBytes(present.Config)
	}
	// An operator must be able to close a topic or shorten its retention, which adds a few bytes at most.
	small := growth < catalog.QueueBytes
	if room := d.room(); !small && !d.isNeeded(topic) && !room.FitsNew(growth) {
		return room.Refusal("topic " + topic.Name)
	}
	return nil
}

// isNeeded reports whether the broker or one of its groups cannot work without a topic.
func (d *Decider) isNeeded(topic *messages.Topic) bool {
	for _, prefix := range []string{messages.RetryTopic(""), messages.DeadLetterTopic("")} {
		if group, isGroups := strings.CutPrefix(topic.Name, prefix); isGroups {
			return topic.StoredQueues == 1 && (d.broker.HasGroup(group) || d.ledger.Group(group) != nil)
		}
	}
	return d.settings.IsSystemTopic(topic.Name)
}

func (d *Decider) deleteTopic(name string) *messages.Error {
	topic := d.ledger.Topic(name)
	if topic == nil {
		return nil
	}
	return d.recordTopics(&messages.Change{DeletedTopics: []uint32{topic.Config.Generation}})
}

func (d *Decider) putGroup(group *messages.Group) *messages.Error {
	if refusal := group.Check(); refusal != nil {
		return refusal
	}
	present := d.ledger.Group(group.Name)
	if proto.Equal(group, present) {
		return nil
	}
	_, groups, _ := d.ledger.Size()
	if present == nil && groups >= catalog.MaxGroups {
		return catalog.TooManyGroups(group.Name)
	}
	// A group that has an actor is counted already.
	if room := d.room(); present == nil && !d.broker.HasGroup(group.Name) && !room.FitsNew(catalog.GroupBytes) {
		return room.Refusal("group " + group.Name)
	}
	return d.recordGroups(&messages.Change{Groups: []*messages.Group{group}})
}

func (d *Decider) deleteGroup(msg *messages.DeleteGroup) *messages.Error {
	change := &messages.Change{DeletedGroups: []string{msg.Name}, Subscribers: d.endSubscribers(msg)}
	if msg.WithOffsets {
		change.ClearedOffsets = change.DeletedGroups
	}
	return d.recordGroups(change)
}

// ensure creates those of some groups and topics that do not exist.
func (d *Decider) ensure(msg *local.Ensure) *messages.Error {
	for _, group := range msg.Groups {
		if d.ledger.Group(group.Name) == nil {
			if refusal := d.putGroup(group); refusal != nil {
				return refusal
			}
		}
	}
	for _, topic := range msg.Topics {
		if _, refusal := d.ensureTopic(topic); refusal != nil {
			return refusal
		}
	}
	return nil
}

func (d *Decider) ensureTopic(config *messages.Topic) (*ledger.Topic, *messages.Error) {
	if topic := d.ledger.Topic(config.Name); topic != nil {
		return topic, nil
	}
	refusal := d.putTopic(&messages.PutTopic{Topic: config})
	return d.ledger.Topic(config.Name), refusal
}

// changeLiveSettings records the live settings whole, unless the changes leave them as they are.
func (d *Decider) changeLiveSettings(msg *messages.ChangeLiveSettings) *messages.Error {
	values := livesettings.Apply(d.ledger.LiveSettings(), msg.Changes)
	if maps.Equal(values, d.ledger.LiveSettings()) {
		return nil
	}
	return d.record(&messages.Change{LiveSettings: &messages.LiveSettings{Values: values}})
}
