package client

import (
	"fmt"
	"math"
	"net/netip"
	"strconv"
	"time"

	"github.com/troupemq/troupe/actors/client/internal/routes"
	"github.com/troupemq/troupe/messages"
)

// Message is what a producer sends. A send copies it, so its parts may be reused at once.
type Message struct {
	Topic string
	// Body has at least one byte, except in a reply.
	Body []byte
	// Tag is what subscriptions filter by most cheaply.
	Tag string
	// Keys are what the message can be looked up by. A key has no spaces.
	Keys []string
	// Properties are the application's own. An empty value is the same as none.
	Properties map[string]string
	// OrderKey sends all messages that have the same one to one queue, in the order
	// of the calls. It picks the queue as Java's SelectMessageQueueByHash does.
	OrderKey string

	// One of these, at most, keeps the message from consumers: for a while, until a
	// time, or for one of the broker's delay levels, from 1. It is never early.
	Delay      time.Duration
	DeliverAt  time.Time
	DelayLevel int
}

func (m *Message) delayed() bool { return m.Delay != 0 || !m.DeliverAt.IsZero() || m.DelayLevel != 0 }

// delay gives the property that delays a message, rounded up to the millisecond. Both are empty for none.
func (m *Message) delay() (name, value string, err error) {
	const almost = time.Millisecond - 1
	timed := !m.DeliverAt.IsZero()
	switch {
	case !m.delayed():
		return "", "", nil
	case m.Delay > 0 && !timed && m.DelayLevel == 0:
		return messages.PropertyDelayMS, strconv.FormatInt(int64((m.Delay-1)/time.Millisecond)+1, 10), nil
	case m.Delay == 0 && timed && m.DelayLevel == 0:
		return messages.PropertyDeliverMS, strconv.FormatInt(max(m.DeliverAt.Add(almost).UnixMilli(), 1), 10), nil
	case m.Delay == 0 && !timed && m.DelayLevel > 0:
		return messages.PropertyDelayLevel, strconv.Itoa(min(m.DelayLevel, math.MaxInt32)), nil
	}
	return "", "", fmt.Errorf("%w: a message has at most one of Delay, DeliverAt and DelayLevel, and that is not negative", ErrInvalid)
}

// Queue is one of a topic's queues.
type Queue struct {
	// Broker is the broker's name.
	Broker string
	ID     int
}

func (q Queue) String() string { return routes.Queue(q).String() }

// Receipt says where a message is stored.
type Receipt struct {
	// ID is the message's unique id. If a retry has had to go to another broker group, both copies have it.
	ID    string
	Queue Queue
	// Offset is -1 for a message that enters its queue later: one with a delay, or in a transaction.
	Offset int64
}

// Delivery is a message as a consumer gets it. The consumer may keep it.
type Delivery struct {
	Message
	// ID is the one on the sender's receipt.
	ID string
	// For a message that the broker has brought back, Queue and Offset are in the group's retry topic.
	Queue  Queue
	Offset int64
	// Retries counts the earlier deliveries that failed.
	Retries int
	// OriginTopic and OriginID are the topic and offset id of the first delivery, for a
	// message that the broker has brought back or made a dead letter.
	OriginTopic, OriginID string
	SentAt, StoredAt      time.Time

	host      netip.AddrPort
	logOffset int64
	replyTo   returnAddress
}

// OffsetID names this copy of the message by its broker and its place in the log, for Get and mqadmin.
func (d *Delivery) OffsetID() string {
	return string(messages.AppendOffsetID(nil, d.host, d.logOffset))
}
