package client

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/troupemq/troupe/messages"
)

// Message is what a producer sends. A send copies it, so its parts may be reused at once.
type Message struct {
	Topic string
	Body  []byte
	// Tag is what subscriptions filter by most cheaply.
	Tag string
	// Keys are what the message can be looked up by. A key has no spaces.
	Keys []string
	// Properties are the application's own. An empty value is the same as none.
	Properties map[string]string
	// OrderKey sends all messages that have the same one to one queue, in the order
	// of the calls. It picks the queue as Java's SelectMessageQueueByHash does.
	OrderKey string
}

// Queue is one of a topic's queues.
type Queue struct {
	// Broker is the broker's name.
	Broker string
	ID     int
}

func (q Queue) String() string { return fmt.Sprintf("%s/%d", q.Broker, q.ID) }

// compare is the order of Java's MessageQueue, in which a group's members must agree.
func (q Queue) compare(other Queue) int {
	return cmp.Or(strings.Compare(q.Broker, other.Broker), cmp.Compare(q.ID, other.ID))
}

// Receipt says where a message is stored.
type Receipt struct {
	// ID is the message's unique id. A copy that a retry has stored twice has the same.
	ID     string
	Queue  Queue
	Offset int64
}

// Delivery is a message as a consumer gets it. The consumer may keep it.
type Delivery struct {
	Message
	// ID is the one on the sender's receipt.
	ID     string
	Queue  Queue
	Offset int64
	// Retries counts the earlier deliveries that failed.
	Retries          int
	SentAt, StoredAt time.Time
}

// propertyOrderKey is the name that RocketMQ's clients give to an ordering key.
const propertyOrderKey = "SHARDING_KEY"

// reservedProperties are set through a Message's fields, or by the broker.
var reservedProperties = map[string]bool{
	messages.PropertyTags: true, messages.PropertyKeys: true, messages.PropertyUniqueID: true, messages.PropertyCluster: true,
	propertyOrderKey: true, "WAIT": true, "DELAY": true, "TRAN_MSG": true, "PGROUP": true,
	"TIMER_DELAY_SEC": true, "TIMER_DELAY_MS": true, "TIMER_DELIVER_MS": true,
}

// properties encodes all of a message but its topic and body.
func (m *Message) properties(dst messages.Properties, id string) (messages.Properties, error) {
	var err error
	add := func(name, value string) {
		if strings.ContainsAny(name, "\x01\x02") || strings.ContainsAny(value, "\x01\x02") {
			err = fmt.Errorf("%w: %.60q holds the byte 0x01 or 0x02, which RocketMQ's format cannot carry", ErrInvalid, name)
		} else if value != "" {
			dst = dst.Append(name, value)
		}
	}
	add(messages.PropertyUniqueID, id)
	add(messages.PropertyTags, m.Tag)
	add(messages.PropertyKeys, strings.Join(m.Keys, " "))
	add(propertyOrderKey, m.OrderKey)
	if i := slices.IndexFunc(m.Keys, func(key string) bool { return key == "" || strings.Contains(key, " ") }); i >= 0 {
		return nil, fmt.Errorf("%w: the key %.60q is empty or has a space", ErrInvalid, m.Keys[i])
	}
	if len(m.Properties) > 0 {
		for _, name := range slices.Sorted(maps.Keys(m.Properties)) {
			if name == "" || reservedProperties[name] {
				return nil, fmt.Errorf("%w: the property name %q is reserved", ErrInvalid, name)
			}
			add(name, m.Properties[name])
		}
	}
	return dst, err
}

// appendRecord encodes a message, with extra properties of the SDK's own.
func (c *Client) appendRecord(dst []byte, m *Message, id string, extra messages.Properties) ([]byte, error) {
	if refusal := messages.CheckTopicName(m.Topic); refusal != nil {
		return nil, publicError(refusal)
	}
	var scratch [256]byte
	properties, err := m.properties(append(scratch[:0], extra...), id)
	if err != nil {
		return nil, err
	}
	if len(properties) > messages.MaxPropertiesBytes {
		return nil, fmt.Errorf("%w: the tag, keys and properties have %d bytes; the limit is %d", ErrInvalid, len(properties), messages.MaxPropertiesBytes)
	}
	if len(m.Body) > maxBodyBytes {
		return nil, fmt.Errorf("%w: the body has %d bytes; the limit before compression is %d", ErrInvalid, len(m.Body), maxBodyBytes)
	}
	fields := messages.Fields{Topic: m.Topic, BornTimeMS: time.Now().UnixMilli(), Properties: properties}
	if fields.Body, fields.SysFlag, err = c.codecs.compress(c.compression, m.Body); err != nil {
		return nil, err
	}
	const recordOverhead = 91
	return messages.AppendRecord(slices.Grow(dst, recordOverhead+len(m.Topic)+len(properties)+len(fields.Body)), &fields), nil
}

// decode makes a Delivery of a record. With an error, its body is still compressed.
func (c *Client) decode(record messages.Record, topic string, queue Queue) (*Delivery, error) {
	d := &Delivery{Message: Message{Topic: topic, Body: record.Body()}, Queue: queue, Offset: record.QueueOffset(), Retries: int(record.Retries()),
		SentAt: time.UnixMilli(record.BornTimeMS()), StoredAt: time.UnixMilli(record.StoreTimeMS())}
	for name, value := range record.Properties().All() {
		switch string(name) {
		case messages.PropertyUniqueID:
			d.ID = string(value)
		case messages.PropertyTags:
			d.Tag = string(value)
		case messages.PropertyKeys:
			d.Keys = strings.FieldsFunc(string(value), func(c rune) bool { return c == ' ' })
		case propertyOrderKey:
			d.OrderKey = string(value)
		default:
			if reservedProperties[string(name)] {
				continue
			}
			if d.Properties == nil {
				d.Properties = map[string]string{}
			}
			d.Properties[string(name)] = string(value)
		}
	}
	if d.ID == "" {
		d.ID = string(messages.AppendOffsetID(nil, record.StoreHost(), record.LogOffset()))
	}
	body, err := c.codecs.decompress(record.SysFlag(), d.Body)
	if err != nil {
		return d, fmt.Errorf("%w: the body of message %s cannot be decompressed: %w", ErrInvalid, d.ID, err)
	}
	if d.Body = body; record.SysFlag()&messages.FlagCompressed == 0 {
		d.Body = bytes.Clone(body) // the record may be delivered again, and shares its memory with a whole pull
	}
	return d, nil
}
