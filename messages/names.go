package messages

import "strings"

// The bits of Topic.Perm.
const (
	PermInherit = 1
	PermWrite   = 2
	PermRead    = 4
)

// Limits on names and messages. The body's limit is a setting of the broker.
const (
	MaxTopicBytes      = 127
	MaxGroupBytes      = 255
	MaxPropertiesBytes = 32767
	// MaxBatchMessages and MaxSendBytes bound one batch and the records of one Send.
	MaxBatchMessages = 65536
	MaxSendBytes     = 16 << 20
)

// TemplateTopic is the topic that RocketMQ's clients name as the one to copy
// when they send to a topic that does not exist.
const TemplateTopic = "TBW102"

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
