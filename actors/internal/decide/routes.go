package decide

import (
	"cmp"

	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/ledger"
)

// This file finds the topic and the queue that a message goes to, and says whether they take it.
// A client goes by its last route until it reads the next, and one that sends one-way
// hears of no refusal. So what leaves the routes stays open for view.RouteGrace.

// topicFor checks the topic that a record is sent to. If none was found, it creates one if that is allowed.
func (d *Decider) topicFor(msg *messages.Send, record messages.Record, found *ledger.Topic) (topic *ledger.Topic, refusal *messages.Error) {
	topic = found
	if topic == nil {
		topic, refusal = d.createTopic(msg, string(record.Topic()))
		if refusal != nil {
			return nil, refusal
		}
	}
	if !d.topicWritable(topic.Config, msg) || catalog.ClosedToSends(topic.Config.Name) {
		return nil, notWritable(topic.Config.Name)
	}
	return topic, nil
}

// queueFor returns the queue for a send that asks for one, or for any if that is negative. msg is nil for a retry.
func (d *Decider) queueFor(topic *messages.Topic, asked int32, msg *messages.Send) (int32, *messages.Error) {
	queues := max(topic.ReadQueues, topic.WriteQueues)
	switch {
	case asked < 0 && topic.WriteQueues > 0:
		return d.rand.Int32N(topic.WriteQueues), nil
	case asked >= 0 && asked < queues:
		return asked, nil
	}
	// The send may follow a route that still had the queue.
	removed := asked >= 0 && asked < topic.StoredQueues
	_, justShrunk := d.broker.JustWithdrawn(topic)
	if removed && queues > 0 && (justShrunk || d.oneWayAfterStart(msg)) {
		return remainingQueue(topic, asked), nil
	}
	return 0, catalog.NoQueue(topic, asked)
}

func notWritable(topic string) *messages.Error {
	return messages.Errorf(messages.Error_NO_PERMISSION, "topic %s is not writable", topic)
}

// createTopic creates a retry topic, or a copy of the template topic that a send names.
func (d *Decider) createTopic(msg *messages.Send, name string) (*ledger.Topic, *messages.Error) {
	if refusal := messages.CheckTopicName(name); refusal != nil {
		return nil, messages.Errorf(messages.Error_BAD_MESSAGE, "%v", refusal)
	}
	if catalog.ClosedToSends(name) {
		return nil, notWritable(name)
	}
	group, retry := messages.RetryGroup(name)
	if retry && (d.ledger.Group(group) != nil || d.settings.MayCreateGroup(group)) {
		return d.ensureTopic(catalog.NewTopic(name, 1, catalog.ReadWrite))
	}
	template := d.ledger.Topic(msg.TemplateTopic)
	if !d.settings.AutoCreateTopics || template == nil || template.Config.Perm&messages.PermInherit == 0 {
		return nil, catalog.NoTopic(name)
	}
	queues := template.Config.WriteQueues
	if msg.TemplateQueues > 0 {
		queues = min(queues, msg.TemplateQueues)
	}
	return d.ensureTopic(catalog.NewTopic(name, queues, template.Config.Perm&^messages.PermInherit))
}

// oneWayAfterStart reports whether a send may follow a route from before the broker's start, and
// would be lost if it were refused. Any other send is told, and goes elsewhere.
func (d *Decider) oneWayAfterStart(msg *messages.Send) bool {
	return msg.GetOneWay() && d.broker.JustStarted()
}

// topicWritable reports whether a topic takes a send, which is nil for a retry.
func (d *Decider) topicWritable(topic *messages.Topic, msg *messages.Send) bool {
	if topic.Perm&messages.PermWrite != 0 {
		return true
	}
	justClosed, _ := d.broker.JustWithdrawn(topic)
	return justClosed || d.oneWayAfterStart(msg)
}

// remainingQueue replaces a queue that a topic no longer has, and so nobody reads, with
// one that it still has. The messages for one queue stay together.
func remainingQueue(topic *messages.Topic, queueID int32) int32 {
	queues := max(topic.ReadQueues, topic.WriteQueues)
	if queueID < queues || queues == 0 {
		return queueID
	}
	readAndWritten := min(topic.ReadQueues, topic.WriteQueues)
	return queueID % cmp.Or(readAndWritten, queues)
}

// inRemainingQueue returns a timer, or a copy of it if its queue was removed while it waited.
func inRemainingQueue(topic *messages.Topic, timer *local.PendingMessage) *local.PendingMessage {
	record := messages.Record(timer.Record)
	queueID := remainingQueue(topic, record.QueueID())
	if queueID == record.QueueID() {
		return timer
	}
	return &local.PendingMessage{Generation: timer.Generation, Handle: timer.Handle, DueMs: timer.DueMs, LogOffset: timer.LogOffset,
		Record: record.AppendStored(nil, queueID, 0, record.StoreTimeMS(), nil)}
}
