package client

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/unpack"
)

// reservedProperties are set through a Message's fields, or by the broker.
var reservedProperties = map[string]bool{
	messages.PropertyTags: true, messages.PropertyKeys: true, messages.PropertyUniqueID: true, messages.PropertyCluster: true,
	messages.PropertyShardingKey: true, messages.PropertyMessageGroup: true, messages.PropertyBornHost: true, "WAIT": true, "REAL_TOPIC": true, "REAL_QID": true,
	messages.PropertyDelayLevel: true, messages.PropertyDelaySeconds: true, messages.PropertyDelayMS: true, messages.PropertyDeliverMS: true, "TIMER_OUT_MS": true,
	messages.PropertyRetryTopic: true, messages.PropertyOriginID: true, "RECONSUME_TIME": true, "MAX_RECONSUME_TIMES": true,
	messages.PropertyTransactional: true, messages.PropertyProducerGroup: true, messages.PropertyChecks: true, "__transactionId__": true,
	messages.PropertyCorrelationID: true, messages.PropertyReplyTo: true, propertyTTL: true, propertyType: true, "PUSH_REPLY_TIME": true,
	"MSG_REGION": true, "TRACE_ON": true, messages.PropertyFailure: true, messages.PropertyRedriven: true, messages.PropertyTransactionOwner: true,
}

// usualPropertiesBytes is room for the properties of most messages.
const usualPropertiesBytes = 512

// properties encodes all of a message but its topic and body.
func (m *Message) properties(dst messages.Properties, id uniqueID) (messages.Properties, error) {
	delayName, delay, err := m.delay()
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(m.Keys, func(key string) bool { return key == "" || strings.Contains(key, " ") }); i >= 0 {
		return nil, fmt.Errorf("%w: the key %.60q is empty or has a space", ErrInvalid, m.Keys[i])
	}
	dst = dst.Append(messages.PropertyUniqueID, string(id[:]))
	pairs := []struct{ name, value string }{
		{messages.PropertyTags, m.Tag}, {messages.PropertyKeys, strings.Join(m.Keys, " ")},
		{messages.PropertyShardingKey, m.OrderKey}, {delayName, delay},
	}
	for _, pair := range pairs {
		if pair.value == "" {
			continue
		}
		dst, err = appendProperty(dst, pair.name, pair.value)
		if err != nil {
			return nil, err
		}
	}
	if len(m.Properties) > 0 {
		for _, name := range slices.Sorted(maps.Keys(m.Properties)) {
			if name == "" || reservedProperties[name] {
				return nil, fmt.Errorf("%w: the property name %q is reserved", ErrInvalid, name)
			}
			dst, err = appendProperty(dst, name, m.Properties[name])
			if err != nil {
				return nil, err
			}
		}
	}
	return dst, nil
}

func appendProperty(dst messages.Properties, name, value string) (messages.Properties, error) {
	if hasSeparator(name) || hasSeparator(value) {
		return nil, fmt.Errorf("%w: %.60q holds the byte 0x01 or 0x02, which RocketMQ's format cannot carry", ErrInvalid, name)
	}
	if value == "" {
		return dst, nil
	}
	return dst.Append(name, value), nil
}

// hasSeparator is several times faster than strings.ContainsAny.
func hasSeparator(text string) bool {
	return strings.IndexByte(text, 1) >= 0 || strings.IndexByte(text, 2) >= 0
}

// fillFields fills in all of a record but its topic. The properties are appended to extra, which has the SDK's own.
func (c *Client) fillFields(fields *messages.Fields, m *Message, extra messages.Properties, id uniqueID) error {
	properties, err := m.properties(extra, id)
	if err != nil {
		return err
	}
	if len(properties) > messages.MaxPropertiesBytes {
		return fmt.Errorf("%w: the tag, keys and properties have %d bytes; the limit is %d", ErrInvalid, len(properties), messages.MaxPropertiesBytes)
	}
	if len(m.Body) > unpack.MaxBodyBytes {
		return fmt.Errorf("%w: the body has %d bytes; the limit before compression is %d", ErrInvalid, len(m.Body), unpack.MaxBodyBytes)
	}
	fields.Properties, fields.BornTimeMS, fields.Mark = properties, time.Now().UnixMilli(), messages.UniqueIDMark
	fields.Body, fields.SysFlag, err = c.compression.compress(m.Body)
	return err
}

// decode makes a Delivery of a record. With an error, its body is still compressed.
func (c *Client) decode(record messages.Record, queue Queue) (*Delivery, error) {
	return c.decodeAs(c.namespace.unwrap(string(record.Topic())), record, queue)
}

func (c *Client) decodeAs(topic string, record messages.Record, queue Queue) (*Delivery, error) {
	d := &Delivery{Message: Message{Topic: topic, Body: record.Body()},
		Queue: queue, Offset: record.QueueOffset(), Retries: int(record.Retries()),
		SentAt: time.UnixMilli(record.BornTimeMS()), StoredAt: time.UnixMilli(record.StoreTimeMS()), host: record.StoreHost(), logOffset: record.LogOffset()}
	for name, value := range record.Properties().All() {
		d.take(name, value)
	}
	d.OriginTopic = c.namespace.unwrap(d.OriginTopic)
	if d.replyTo.client != "" {
		d.replyTo.cluster = string(record.Properties().Get(messages.PropertyCluster))
	}
	if d.ID == "" {
		d.ID = cmp.Or(d.OriginID, d.OffsetID())
	}
	body, err := unpack.Body(record.SysFlag(), d.Body)
	if err != nil {
		return d, fmt.Errorf("%w: the body of message %s cannot be decompressed: %w", ErrInvalid, d.ID, err)
	}
	d.Body = body
	if record.SysFlag()&messages.FlagCompressed == 0 {
		d.Body = bytes.Clone(body) // the record may be delivered again, and shares its memory with a whole pull
	}
	return d, nil
}

// take puts a property where it belongs.
func (d *Delivery) take(name, value []byte) {
	switch string(name) {
	case messages.PropertyUniqueID:
		d.ID = string(value)
	case messages.PropertyTags:
		d.Tag = string(value)
	case messages.PropertyKeys:
		d.Keys = strings.FieldsFunc(string(value), func(c rune) bool { return c == ' ' })
	case messages.PropertyShardingKey, messages.PropertyMessageGroup:
		d.OrderKey = string(value)
	case messages.PropertyRetryTopic:
		d.OriginTopic = string(value)
	case messages.PropertyOriginID:
		d.OriginID = string(value)
	case messages.PropertyReplyTo:
		d.replyTo.client = string(value)
	case messages.PropertyCorrelationID:
		d.replyTo.correlationID = string(value)
	case propertyTTL:
		d.replyTo.ttl = string(value)
	case messages.PropertyCluster, "MSG_REGION", "TRACE_ON": // every message has these, and a case costs less than the map
	default:
		if reservedProperties[string(name)] {
			return
		}
		if d.Properties == nil {
			d.Properties = map[string]string{}
		}
		d.Properties[string(name)] = string(value)
	}
}

// Compression is a way to compress bodies. A Client reads all of them, whichever it writes.
type Compression int

const (
	NoCompression Compression = iota
	// Zlib can be read by every RocketMQ client.
	Zlib
	// LZ4 and Zstd can be read by the Java client from 4.9.4 on, and not by the official Go client.
	LZ4
	Zstd
)

// compressFromBytes is where RocketMQ's clients begin to compress.
const compressFromBytes = 4 << 10

// resettable is a compressor that can be used again, which spares its large tables.
type resettable interface {
	io.WriteCloser
	Reset(io.Writer)
}

// The writers' options are constant and valid, so making one cannot fail.
var compressors = [...]sync.Pool{
	Zlib: {New: func() any { return zlib.NewWriter(nil) }},
	LZ4: {New: func() any {
		writer := lz4.NewWriter(nil)
		_ = writer.Apply(lz4.BlockSizeOption(lz4.Block64Kb))
		return writer
	}},
	Zstd: {New: func() any {
		writer, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))
		return writer
	}},
}

// compress returns the body to send and its system flag. One that would not shrink is sent as it is.
func (compression Compression) compress(body []byte) (_ []byte, sysFlag int32, err error) {
	if compression == NoCompression || len(body) < compressFromBytes {
		return body, 0, nil
	}
	writer := compressors[compression].Get().(resettable)
	defer compressors[compression].Put(writer)
	var packed bytes.Buffer
	writer.Reset(&packed)
	_, err = writer.Write(body)
	err = errors.Join(err, writer.Close())
	if err != nil || packed.Len() >= len(body) {
		return body, 0, err
	}
	codec := [...]int32{Zlib: messages.FlagZlib, LZ4: messages.FlagLZ4, Zstd: messages.FlagZstd}[compression]
	return packed.Bytes(), messages.FlagCompressed | codec, nil
}
