// Package knowngroups has the rules of subscriber records, which say which consumer groups the cluster knows on which
// topics, so that such a group reads every queue that is new to it from the start.
//
// A record is made by the first broker that sees the group on the topic. Records pass
// through the name servers to every broker, and Merge makes the order of their arrival
// irrelevant. No broker's clock is compared with another's to decide what a group reads.
package knowngroups

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

const (
	// MaxRecords bounds the records of a broker, and of a name server.
	MaxRecords = 500_000
	// PageRecords bounds the records in one request or answer.
	PageRecords = 1024
	// deletionMemory is how long the record of a deletion is kept.
	deletionMemory = 30 * 24 * time.Hour
)

// Key names a record.
type Key struct{ Group, Topic string }

func KeyOf(record *messages.Subscriber) Key { return Key{record.Group, record.Topic} }

// Compare orders keys by group and topic.
func (k Key) Compare(other Key) int {
	return cmp.Or(strings.Compare(k.Group, other.Group), strings.Compare(k.Topic, other.Topic))
}

// Compare orders records by their keys.
func Compare(a, b *messages.Subscriber) int { return KeyOf(a).Compare(KeyOf(b)) }

// Tracked reports whether a group on a topic gets a record. The groups that tools read as
// get none, and neither does a retry topic, which is always read from its start.
func (k Key) Tracked() bool {
	return !messages.IsRetryTopic(k.Topic) && !catalog.IsToolGroup(k.Group)
}

// Valid reports whether the key is tracked, and has names that a group and a topic can have.
func (k Key) Valid() bool {
	return k.Tracked() && messages.CheckGroupName(k.Group) == nil && messages.CheckTopicName(k.Topic) == nil
}

// ChoiceOf is what a heartbeat tells of where its consumer starts. Only a push consumer's
// "last" is certain: pull consumers and older Go clients send a constant.
func ChoiceOf(consumer *messages.Consumer) messages.Subscriber_Choice {
	if consumer.Start == messages.Consumer_LAST && !consumer.Pulls {
		return messages.Subscriber_LAST
	}
	return messages.Subscriber_OWN
}

// Covers reports whether a record, which may be nil, already says all that a note does.
func Covers(record *messages.Subscriber, choice messages.Subscriber_Choice, startsByTime bool) bool {
	if !record.Active() || startsByTime && !record.StartsByTime {
		return false
	}
	return choice == messages.Subscriber_UNSTATED || choice <= record.Choice
}

// Expired reports whether a record is that of a deletion which need no longer be remembered.
func Expired(record *messages.Subscriber, now time.Time) bool {
	return !record.Known() && now.Sub(time.UnixMilli(record.DeletedMs)) > deletionMemory
}

// Portable is a record without its placement, as it is passed to others.
func Portable(record *messages.Subscriber) *messages.Subscriber {
	return &messages.Subscriber{Group: record.Group, Topic: record.Topic, Life: record.Life,
		DeletedMs: record.DeletedMs, Pauses: record.Pauses, Choice: record.Choice, StartsByTime: record.StartsByTime, Shares: record.Shares, Filters: record.Filters}
}

// Merge combines two records of one key, of which either may be nil. Where two of one life
// disagree, the group reads more: a queue is old only if both say so. Only own's placement is kept.
func Merge(own, other *messages.Subscriber) *messages.Subscriber {
	switch {
	case other == nil || own != nil && own.Life > other.Life:
		return own
	case own == nil || other.Life > own.Life:
		return Portable(other)
	case !own.Known() || !other.Known():
		return Deleted(own, max(own.DeletedMs, other.DeletedMs))
	}
	return &messages.Subscriber{Group: own.Group, Topic: own.Topic, Life: own.Life, Placement: own.Placement,
		Pauses: max(own.Pauses, other.Pauses), Choice: max(own.Choice, other.Choice), Shares: commonShares(own, other),
		StartsByTime: own.StartsByTime || other.StartsByTime, Filters: mergeFilters(own.Filters, other.Filters)}
}

// Deleted is the record that ends a life.
func Deleted(record *messages.Subscriber, timeMS int64) *messages.Subscriber {
	return &messages.Subscriber{Group: record.Group, Topic: record.Topic, Life: record.Life, DeletedMs: timeMS}
}

func commonShares(a, b *messages.Subscriber) (common []*messages.Subscriber_Share) {
	for _, one := range a.Shares {
		other := b.ShareOf(one.BrokerName)
		if other != nil {
			common = append(common, &messages.Subscriber_Share{BrokerName: one.BrokerName,
				ReadQueues: min(one.ReadQueues, other.ReadQueues), SinceMs: min(one.SinceMs, other.SinceMs)})
		}
	}
	slices.SortFunc(common, CompareShares)
	return common
}

// CompareShares orders shares by broker name.
func CompareShares(a, b *messages.Subscriber_Share) int {
	return strings.Compare(a.BrokerName, b.BrokerName)
}

// A filter is added to a record only within these limits, which keep a page of records small.
const (
	maxFilters     = 32
	maxFilterBytes = 4 << 10
)

func compareFilters(a, b *messages.Subscriber_Filter) int {
	return cmp.Or(cmp.Compare(a.Language, b.Language), strings.Compare(a.Expression, b.Expression))
}

// mergeFilters combines two lists, of which either may be nil. A filter that is lost to
// a later version is noted again by the brokers on which it has members.
func mergeFilters(a, b *messages.Subscriber_Filters) *messages.Subscriber_Filters {
	switch {
	case b == nil || a.GetVersion() > b.Version:
		return a
	case a == nil || b.Version > a.Version:
		return b
	}
	all := slices.Clone(a.All)
	for _, filter := range b.All {
		at, found := slices.BinarySearchFunc(all, filter, compareFilters)
		if !found {
			all = slices.Insert(all, at, filter)
		} else if !filter.Retired {
			all[at] = filter
		}
	}
	return &messages.Subscriber_Filters{Version: a.Version, All: all}
}

// AmendFilters is the list after a note, or nil if that changes nothing. The list may be nil.
func AmendFilters(filters *messages.Subscriber_Filters, note *local.NoteFilter) *messages.Subscriber_Filters {
	all := slices.Clone(filters.GetAll())
	at, found := slices.BinarySearchFunc(all, note.Filter, compareFilters)
	switch {
	case found && note.Forgotten:
		all = slices.Delete(all, at, at+1)
	case found && all[at].Retired != note.Filter.Retired:
		all[at] = note.Filter
	case !found && !note.Forgotten && !note.Filter.Retired && fits(all, note.Filter):
		all = slices.Insert(all, at, note.Filter)
	default:
		return nil
	}
	return &messages.Subscriber_Filters{Version: filters.GetVersion() + 1, All: all}
}

func fits(all []*messages.Subscriber_Filter, another *messages.Subscriber_Filter) bool {
	size := len(another.Expression)
	for _, filter := range all {
		size += len(filter.Expression)
	}
	return len(all) < maxFilters && size <= maxFilterBytes
}
