package ledger

import (
	"iter"
	"maps"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

// subscribers is the section for which groups are known on which topics,
// including topics that this broker does not have. Each record is replaced, never changed.
type subscribers struct {
	byTopic collect.Table[string, string, *messages.Subscriber]
	count   int
}

func (s *subscribers) apply(change *messages.Change, _ *Ledger) {
	for _, record := range change.Subscribers.GetPut() {
		s.remove(record)
		s.byTopic.Put(record.Topic, record.Group, record)
		s.count++
	}
	for _, record := range change.Subscribers.GetRemoved() {
		s.remove(record)
	}
}

func (s *subscribers) remove(record *messages.Subscriber) {
	if s.byTopic[record.Topic][record.Group] != nil {
		s.byTopic.Delete(record.Topic, record.Group)
		s.count--
	}
}

func (s *subscribers) snapshot(out *snapshot) {
	var part *messages.SubscriberChanges
	items := 0
	for _, byGroup := range collect.ValuesByKey(s.byTopic) {
		for _, record := range collect.ValuesByKey(byGroup) {
			size := 1 + len(record.Shares) + len(record.Placement.GetEnds())
			for _, filter := range record.Filters.GetAll() {
				size += 1 + len(filter.Expression)/8 // an item is about eight bytes
			}
			if part == nil || items+size > snapshotPartItems {
				part, items = new(messages.SubscriberChanges), 0
				out.add(&messages.Change{Subscribers: part})
			}
			part.Put = append(part.Put, record)
			items += size
		}
	}
}

// Subscriber returns nil if the log has no record of the group on the topic.
func (l *Ledger) Subscriber(group, topic string) *messages.Subscriber {
	return l.subscribers.byTopic[topic][group]
}

// Subscribers yields the records of a topic, in no order. Some may be of deleted groups.
func (l *Ledger) Subscribers(topic string) iter.Seq[*messages.Subscriber] {
	return maps.Values(l.subscribers.byTopic[topic])
}

// AllSubscribers yields every record, in no order.
func (l *Ledger) AllSubscribers() iter.Seq[*messages.Subscriber] {
	return func(yield func(*messages.Subscriber) bool) {
		for _, groups := range l.subscribers.byTopic {
			for _, record := range groups {
				if !yield(record) {
					return
				}
			}
		}
	}
}

func (l *Ledger) SubscriberCount() int { return l.subscribers.count }
