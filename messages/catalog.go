package messages

import "time"

// Limits on a topic's configuration.
const (
	MaxQueuesPerTopic  = 131072
	maxAttributesBytes = 4096
)

// DefaultGroup is the configuration of a group that nobody has configured.
func DefaultGroup(name string) *Group {
	return &Group{Name: name, ConsumeEnabled: true, ConsumeFromMinEnabled: true, BroadcastEnabled: true,
		RetryQueues: 1, MaxRetries: 16, SlowBrokerId: 1, NotifyMembers: true}
}

// RetentionAttribute is the topic attribute that shortens a topic's retention. Its value is a Go duration, such as 90m.
const RetentionAttribute = "retention"

// Retention is 0 for a topic that has the broker's.
func (t *Topic) Retention() time.Duration {
	retention, _ := time.ParseDuration(t.GetAttributes()[RetentionAttribute])
	return max(retention, 0)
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
