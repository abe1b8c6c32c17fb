package registry

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/knowngroups"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

// subscriberTable has the records that brokers pass to each other. It is kept in a file,
// for a broker that joins while all those that know a group are down.
type subscriberTable struct {
	// instance tells this table from that of an earlier start. serial counts its changes.
	instance, serial uint64
	entries          map[knowngroups.Key]subscriberEntry
}

// subscriberEntry is a record, which is replaced and never changed, with the serial of its last change.
type subscriberEntry struct {
	record *messages.Subscriber
	serial uint64
}

func newSubscriberTable(random uint64) *subscriberTable {
	return &subscriberTable{instance: random | 1, entries: map[knowngroups.Key]subscriberEntry{}}
}

func (t *subscriberTable) get(key knowngroups.Key) *messages.Subscriber { return t.entries[key].record }

func (t *subscriberTable) merge(records []*messages.Subscriber, now time.Time) {
	for _, record := range records {
		key := knowngroups.KeyOf(record)
		present := t.get(key)
		if present == nil && (!key.Valid() || knowngroups.Expired(record, now) || len(t.entries) >= knowngroups.MaxRecords) {
			continue
		}
		merged := knowngroups.Merge(present, record)
		if !proto.Equal(merged, present) {
			t.serial++
			t.entries[key] = subscriberEntry{merged, t.serial}
		}
	}
}

// sync takes a broker's records, and gives it the next page of the changes that it has not had.
func (t *subscriberTable) sync(msg *messages.SyncSubscribers, now time.Time) *messages.SubscribersSynced {
	t.merge(msg.Subscribers, now)
	answer := &messages.SubscribersSynced{Instance: t.instance, Serial: t.serial}
	after := msg.Serial
	if msg.Instance != t.instance {
		after = 0
	}
	if after == t.serial {
		return answer
	}
	changed := t.since(after)
	if len(changed) > knowngroups.PageRecords {
		changed = changed[:knowngroups.PageRecords]
		answer.Serial, answer.More = changed[len(changed)-1].serial, true
	}
	for _, entry := range changed {
		answer.Subscribers = append(answer.Subscribers, entry.record)
	}
	return answer
}

// since lists the entries that have changed after a serial, oldest first.
func (t *subscriberTable) since(serial uint64) (changed []subscriberEntry) {
	for _, entry := range t.entries {
		if entry.serial > serial {
			changed = append(changed, entry)
		}
	}
	slices.SortFunc(changed, func(a, b subscriberEntry) int { return cmp.Compare(a.serial, b.serial) })
	return changed
}

func (t *subscriberTable) changes() uint64 { return t.serial }

func (t *subscriberTable) snapshot() proto.Message {
	stored := new(messages.SubscriberChanges)
	for _, entry := range t.since(0) {
		stored.Put = append(stored.Put, entry.record)
	}
	return stored
}

func (t *subscriberTable) restore(data []byte, now time.Time) error {
	stored := new(messages.SubscriberChanges)
	err := proto.Unmarshal(data, stored)
	if err == nil {
		t.merge(stored.Put, now)
	}
	return err
}

func (t *subscriberTable) forgetDeletions(now time.Time) {
	maps.DeleteFunc(t.entries, func(_ knowngroups.Key, entry subscriberEntry) bool { return knowngroups.Expired(entry.record, now) })
}

// shares lists a topic's readable queues, each broker's with the present time on its own clock.
func (r *routes) shares(topic string, now time.Time) (shares []*messages.Subscriber_Share) {
	for _, group := range collect.ValuesByKey(r.byTopic[topic]) {
		config := group.topics[topic]
		m := group.first()
		if config.perm&messages.PermRead == 0 || m.clockMS == 0 {
			continue
		}
		sinceMS := m.clockMS + now.Sub(m.clockRead).Milliseconds() + 1
		shares = append(shares, &messages.Subscriber_Share{BrokerName: group.name, ReadQueues: config.read, SinceMs: sinceMS})
	}
	return shares
}
