package messages

import (
	"cmp"
	"strings"
	"time"
)

// The bits of Topic.Perm.
const (
	PermInherit = 1
	PermWrite   = 2
	PermRead    = 4
)

// Limits on names, topics and messages. The body's limit is a setting of the broker.
const (
	MaxTopicBytes      = 127
	MaxGroupBytes      = 255
	MaxPropertiesBytes = 32767
	MaxQueuesPerTopic  = 131072
	maxAttributesBytes = 4096
	// MaxBatchMessages and MaxSendBytes bound one batch and the records of one Send.
	MaxBatchMessages = 65536
	MaxSendBytes     = 16 << 20
)

// TemplateTopic is the topic that RocketMQ's clients name as the one to copy
// when they send to a topic that does not exist.
const TemplateTopic = "TBW102"

// TraceTopic is where RocketMQ's clients send their traces, unless they are given another.
const TraceTopic = "RMQ_SYS_TRACE_TOPIC"

const (
	retryPrefix      = "%RETRY%"
	deadLetterPrefix = "%DLQ%"
)

// RetryTopic names the topic on which a group's failed messages come back.
func RetryTopic(group string) string { return retryPrefix + group }

// DeadLetterTopic names the topic that takes the messages a group has given up on.
func DeadLetterTopic(group string) string { return deadLetterPrefix + group }

// RetryGroup returns the group whose retry topic this is.
func RetryGroup(topic string) (group string, ok bool) { return strings.CutPrefix(topic, retryPrefix) }

// DeadLetterGroup returns the group whose dead-letter topic this is.
func DeadLetterGroup(topic string) (group string, ok bool) {
	return strings.CutPrefix(topic, deadLetterPrefix)
}

// IsRetryTopic reports whether a topic is some group's retry topic.
func IsRetryTopic(topic string) bool { return strings.HasPrefix(topic, retryPrefix) }

// IsPopRetryTopic reports whether a topic is named as those in which RocketMQ keeps what a group has failed
// to pop: %RETRY%group_topic. Troupe has none, since a popped message returns in its own queue.
func IsPopRetryTopic(topic, group string) bool {
	return strings.HasPrefix(topic, RetryTopic(group)+"_")
}

// IsGroupTopic reports whether a topic is some group's retry topic or dead-letter topic.
func IsGroupTopic(topic string) bool {
	return IsRetryTopic(topic) || strings.HasPrefix(topic, deadLetterPrefix)
}

// CheckTopicName returns a BAD_REQUEST error unless name is one that RocketMQ allows.
func CheckTopicName(name string) *Error { return checkName("topic", name, MaxTopicBytes) }

// CheckGroupName returns a BAD_REQUEST error unless name is one that RocketMQ allows.
func CheckGroupName(name string) *Error { return checkName("group", name, MaxGroupBytes) }

func checkName(kind, name string, maxBytes int) *Error {
	if name == "" {
		return Errorf(Error_BAD_REQUEST, "the %s name is empty", kind)
	}
	if len(name) > maxBytes {
		return Errorf(Error_BAD_REQUEST, "the %s name %.40q... has %d bytes; the limit is %d", kind, name, len(name), maxBytes)
	}
	for _, c := range name {
		letter := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
		if !letter && !strings.ContainsRune("_-%|", c) {
			return Errorf(Error_BAD_REQUEST, "the %s name %q contains %q; allowed are a-z A-Z 0-9 _ - %% and |", kind, name, c)
		}
	}
	return nil
}

// DefaultGroup is the configuration of a group that nobody has configured.
func DefaultGroup(name string) *Group {
	return &Group{Name: name, ConsumeEnabled: true, ConsumeFromMinEnabled: true, BroadcastEnabled: true,
		RetryQueues: 1, MaxRetries: 16, SlowBrokerId: 1, NotifyMembers: true}
}

// RetentionAttribute is the topic attribute that shortens a topic's retention. Its value is a Go duration, such as 90m.
const RetentionAttribute = "retention"

// Retention is the topic's own retention, or 0 if it has the broker's.
func (t *Topic) Retention() time.Duration {
	retention, _ := time.ParseDuration(t.GetAttributes()[RetentionAttribute])
	return max(retention, 0)
}

// MessageTypeAttribute is the topic attribute that says which messages a topic is for.
const MessageTypeAttribute = "message.type"

// MessageType is a value of MessageTypeAttribute.
type MessageType string

// The values of MessageTypeAttribute. TypeMixed stands for normal, FIFO, delayed and transactional messages.
const (
	TypeUnspecified MessageType = "UNSPECIFIED"
	TypeNormal      MessageType = "NORMAL"
	TypeFIFO        MessageType = "FIFO"
	TypeDelay       MessageType = "DELAY"
	TypeTransaction MessageType = "TRANSACTION"
	TypePriority    MessageType = "PRIORITY"
	TypeLite        MessageType = "LITE"
	TypeMixed       MessageType = "MIXED"
)

// MessageType is the topic's MessageTypeAttribute in upper case, or TypeUnspecified if it has none.
func (t *Topic) MessageType() MessageType {
	text := strings.ToUpper(strings.TrimSpace(t.GetAttributes()[MessageTypeAttribute]))
	return cmp.Or(MessageType(text), TypeUnspecified)
}

// Check returns a BAD_REQUEST error unless a broker can hold the topic.
func (t *Topic) Check() *Error {
	if err := CheckTopicName(t.GetName()); err != nil {
		return err
	}
	for _, queues := range []int32{t.ReadQueues, t.WriteQueues} {
		if queues < 0 || queues > MaxQueuesPerTopic {
			return Errorf(Error_BAD_REQUEST, "topic %s: %d queues is outside the range 0 to %d", t.Name, queues, MaxQueuesPerTopic)
		}
	}
	if text, set := t.Attributes[RetentionAttribute]; set && t.Retention() < time.Second {
		return Errorf(Error_BAD_REQUEST, "topic %s: the retention %.40q is not a duration of a second or more, such as 90m or 24h", t.Name, text)
	}
	if text, set := t.Attributes[DedupWindowAttribute]; set && t.DedupWindow() == 0 {
		return Errorf(Error_BAD_REQUEST, "topic %s: the %s %.40q is not a duration from 1s to %.0fm, such as 30s or 2m", t.Name, DedupWindowAttribute, text, MaxDedupWindow.Minutes())
	}
	if t.Perm < 0 || t.Perm > 15 {
		return Errorf(Error_BAD_REQUEST, "topic %s: %d is no permission; 2 is write, 4 is read and 6 is both", t.Name, t.Perm)
	}
	size := 0
	for name, value := range t.Attributes {
		size += len(name) + len(value)
	}
	if size > maxAttributesBytes {
		return Errorf(Error_BAD_REQUEST, "topic %s: its attributes have %d bytes; the limit is %d", t.Name, size, maxAttributesBytes)
	}
	return nil
}

// Check returns a BAD_REQUEST error unless a broker can hold the group.
func (g *Group) Check() *Error {
	if err := CheckGroupName(g.GetName()); err != nil {
		return err
	}
	if g.RetryQueues > MaxQueuesPerTopic {
		return Errorf(Error_BAD_REQUEST, "group %s: %d retry queues is over the limit of %d", g.Name, g.RetryQueues, MaxQueuesPerTopic)
	}
	return nil
}
