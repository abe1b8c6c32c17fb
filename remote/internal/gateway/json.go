package gateway

import (
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/fastjson"
)

type object = fastjson.Object

// list keeps an empty list from being written as null, which clients do not expect.
func list[T any](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}

// table does the same for a map.
func table[K comparable, V any](items map[K]V) map[K]V {
	if items == nil {
		return map[K]V{}
	}
	return items
}

// versionJSON is DataVersion.
type versionJSON struct {
	Counter     int64 `json:"counter"`
	TimestampMS int64 `json:"timestamp"`
}

func versionToJSON(v *messages.DataVersion) versionJSON {
	return versionJSON{Counter: v.GetCounter(), TimestampMS: v.GetTimestampMs()}
}

func (v versionJSON) message() *messages.DataVersion {
	return &messages.DataVersion{Counter: v.Counter, TimestampMs: v.TimestampMS}
}

// queueJSON is MessageQueue, which also serves as a key.
type queueJSON struct {
	BrokerName string `json:"brokerName"`
	QueueID    int32  `json:"queueId"`
	Topic      string `json:"topic"`
}

func queueToJSON(q *messages.QueueName) queueJSON {
	return queueJSON{BrokerName: q.GetBrokerName(), QueueID: q.GetQueueId(), Topic: q.GetTopic()}
}

func (q queueJSON) message() *messages.QueueName {
	return &messages.QueueName{BrokerName: q.BrokerName, QueueId: q.QueueID, Topic: q.Topic}
}
