package registry

import (
	"cmp"
	"math"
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
	// bytes is what the entries count as.
	bytes int64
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

// merge takes records in, and reports whether there was room for all. One that has grown
// only a little always passes, since the deletion or the return of a group must.
func (t *subscriberTable) merge(records []*messages.Subscriber, now time.Time, limitBytes int64) (all bool) {
	all = true
	for _, record := range records {
		key := knowngroups.KeyOf(record)
		present := t.get(key)
		if present == nil && (!key.Valid() || knowngroups.Expired(record, now) || len(t.entries) >= knowngroups.MaxRecords) {
			continue
		}
		merged := knowngroups.Merge(present, record)
		if proto.Equal(merged, present) {
			continue
		}
		growth := bytesOfSubscriber(merged) - bytesOfSubscriber(present)
		if growth >= subscriberBytes && t.bytes+growth > limitBytes {
			all = false
			continue
		}
		t.serial++
		t.entries[key] = subscriberEntry{merged, t.serial}
		t.bytes += growth
	}
	return all
}

// nextPage gives a broker the next page of the changes that it has not had.
func (t *subscriberTable) nextPage(msg *messages.SyncSubscribers) *messages.SubscribersSynced {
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
		t.merge(stored.Put, now, math.MaxInt64)
	}
	return err
}

func (t *subscriberTable) forgetDeletions(now time.Time) {
	for key, entry := range t.entries {
		if knowngroups.Expired(entry.record, now) {
			delete(t.entries, key)
			t.bytes -= bytesOfSubscriber(entry.record)
		}
	}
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
