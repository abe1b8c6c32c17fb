// Package catalog has the rules on topics and groups that brokers, name servers and tools
// share: their limits, their reserved names, and the answers for one that is missing.
package catalog

import (
	"slices"
	"strings"

	"github.com/troupemq/troupe/messages"
)

// Limits on what one broker holds.
const (
	MaxTopics = 200_000
	MaxGroups = 100_000
	MaxQueues = 1_000_000
)

// Limits on the claims of groups that pop.
const (
	// MaxClaims is for one group and queue, and MaxHeldBack for those among them that wait behind their message group.
	MaxClaims   = 1_000_000
	MaxHeldBack = 100_000
	// Past MaxBrokerClaims in all, each group and queue may have only AssuredClaims.
	MaxBrokerClaims = 4_000_000
	AssuredClaims   = 1000
)

// ReadWrite is the permission of an ordinary topic.
const ReadWrite = messages.PermRead | messages.PermWrite

// RedriveChosenGroup's offset, which only a broker of release 1 needs, is past the last dead letter that was
// redriven by its id. It says nothing of the messages before that one.
const RedriveChosenGroup = "CID_RMQ_SYS_REDRIVE_CHOSEN"

// ClosedTopics are those that RocketMQ keeps for itself. Clients cannot send to them.
var ClosedTopics = []string{"SCHEDULE_TOPIC_XXXX", "RMQ_SYS_TRANS_HALF_TOPIC", "RMQ_SYS_TRANS_OP_HALF_TOPIC",
	"TRANS_CHECK_MAX_TIME_TOPIC", "SELF_TEST_TOPIC", "OFFSET_MOVED_EVENT"}

// ClosedToSends reports whether a topic is one that only the broker may write.
func ClosedToSends(topic string) bool { return slices.Contains(ClosedTopics, topic) }

// IsToolGroup reports whether a group is one that tools read as.
func IsToolGroup(group string) bool {
	return strings.HasPrefix(group, "CID_RMQ_SYS_") || group == "TOOLS_CONSUMER"
}

// NewTopic is the configuration of a topic that the broker creates by itself.
func NewTopic(name string, queues, perm int32) *messages.Topic {
	return &messages.Topic{Name: name, ReadQueues: queues, WriteQueues: queues, Perm: perm}
}

// NoTopic is the answer for a topic that this broker does not have.
func NoTopic(topic string) *messages.Error {
	return messages.Errorf(messages.Error_NO_TOPIC, "topic %.200q does not exist on this broker", topic)
}

// NoQueue is the answer for a queue id outside a topic.
func NoQueue(topic *messages.Topic, queueID int32) *messages.Error {
	return messages.Errorf(messages.Error_BAD_REQUEST, "topic %s has no queue %d: it has %d to read and %d to write",
		topic.Name, queueID, topic.ReadQueues, topic.WriteQueues)
}

// NoGroup is the answer for a group that this broker does not have.
func NoGroup(group string) *messages.Error {
	return messages.Errorf(messages.Error_NO_GROUP, "consumer group %.300q does not exist on this broker", group)
}

// NoTransaction is the answer for a handle that names no undecided transaction.
func NoTransaction(handle int64) *messages.Error {
	return messages.Errorf(messages.Error_NOT_FOUND, "transaction %d is decided already, or there never was one", handle)
}

// TooManyGroups is the answer for a group that there is no room for.
func TooManyGroups(group string) *messages.Error {
	return messages.Errorf(messages.Error_BAD_REQUEST, "group %s would take the broker past its limit of %d groups", group, MaxGroups)
}

// Offline is the answer for a group that has no members.
func Offline(group string) *messages.Error {
	return messages.Errorf(messages.Error_OFFLINE, "no consumer of group %.300q is online", group)
}

// BroadcastersOffline is the answer to a reset that has nothing to move. It is not OFFLINE,
// at which mqadmin commits the offsets by itself and reports success.
func BroadcastersOffline(group, topic string) *messages.Error {
	return messages.Errorf(messages.Error_BAD_REQUEST, "group %s broadcasts topic %s, so its members keep their own offsets, and none is connected; start them, and then reset it", group, topic)
}

// NoOffset is the answer that leaves the choice of where to start to the client.
func NoOffset(msg *messages.GetOffset) *messages.Error {
	return messages.Errorf(messages.Error_NOT_FOUND, "group %s has no offset on queue %d of topic %.200q", msg.Group, msg.QueueId, msg.Topic)
}
