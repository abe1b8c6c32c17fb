package messages

import (
	"bytes"
	"strconv"
)

// InGroupTopic reports whether a record is a retry or a dead letter.
func (r Record) InGroupTopic() bool {
	topic := r.Topic()
	return len(topic) > 0 && topic[0] == '%' && (r.InRetryTopic() || r.InDeadLetterTopic())
}

// Group returns the group that a retry or a dead letter is for. It is empty for any other message.
func (r Record) Group() string {
	for _, prefix := range []string{retryPrefix, deadLetterPrefix} {
		if group, found := bytes.CutPrefix(r.Topic(), []byte(prefix)); found {
			return string(group)
		}
	}
	return ""
}

// Cancels returns the unique id and the due time of the timers that a stored timer cancels. The id is nil if it is a message.
// RocketMQ's releases differ on whether the topic and a plus sign come before the id.
func (r Record) Cancels() (uniqueID []byte, dueMS int64) {
	key := r.Properties().Get(PropertyCancels)
	if key == nil {
		return nil, 0
	}
	dueMS, err := strconv.ParseInt(string(r.Properties().Get(PropertyDueMS)), 10, 64)
	if err != nil { // it waits for a delay level
		return nil, 0
	}
	return bytes.TrimPrefix(key, []byte(string(r.Topic())+"+")), dueMS
}
