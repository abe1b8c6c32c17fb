package catalog

import (
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
)

// What each thing in the catalog counts as, with its actor and its copies in the ledgers and the view.
const (
	topicBytes = 2 << 10
	QueueBytes = 3 << 10
	// GroupBytes leaves something over for a retry and a dead-letter topic, which are never refused.
	GroupBytes      = 12 << 10
	SubscriberBytes = 1 << 10
	// Text of any length, such as a topic's attributes, counts this many times.
	copies = 4
)

// Size is how many things a catalog has.
type Size struct{ Topics, Queues, Groups int }

// Bytes is what they count as, without their text.
func (s Size) Bytes() int64 {
	return int64(s.Topics)*topicBytes + int64(s.Queues)*QueueBytes + int64(s.Groups)*GroupBytes
}

// SizeOf is the size of one topic, which may be nil.
func SizeOf(topic *messages.Topic) Size {
	if topic == nil {
		return Size{}
	}
	return Size{Topics: 1, Queues: int(topic.StoredQueues)}
}

// TextBytes is what the names and values in a topic or a record, which may be nil, count as.
func TextBytes(stored proto.Message) int64 { return copies * int64(proto.Size(stored)) }

// Room is how full a node's memory for its catalog is.
//
// What a store has, and what a leader has written, is counted and never refused. What is new may fill
// three quarters of the limit. The rest is for the offsets, locks and filters of the groups that exist.
type Room struct {
	UsedBytes, LimitBytes int64
	// GroupStateBytes and SubscribersBytes are parts of UsedBytes.
	GroupStateBytes, SubscribersBytes int64
	// Share, if set, counts the refusals.
	Share *budget.Share
}

// FitsNew reports whether there is room for a new topic or group.
func (r Room) FitsNew(bytes int64) bool { return r.UsedBytes+bytes <= r.LimitBytes/4*3 }

// FitsSubscribers reports whether there is room for more records. Those outlast
// their topics and groups, so they must leave room for new ones.
func (r Room) FitsSubscribers(bytes int64) bool {
	return r.FitsNew(bytes) && r.SubscribersBytes+bytes <= r.LimitBytes/2
}

// FitsGroupState reports whether a group may have more offsets, locks or
// filters. Groups have their quarter even where the store is past the limit.
func (r Room) FitsGroupState(bytes int64) bool {
	return r.UsedBytes+bytes <= r.LimitBytes || r.GroupStateBytes+bytes <= r.LimitBytes/4
}

// Refusal is the answer for something that does not fit.
func (r Room) Refusal(what string) *messages.Error {
	if r.Share != nil {
		r.Share.CountRefusal()
	}
	return messages.Errorf(messages.Error_BAD_REQUEST,
		"the node's memory for topics and groups has no room for %s, with %d MiB in use; delete some, or give the node more memory", what, r.UsedBytes>>20)
}
