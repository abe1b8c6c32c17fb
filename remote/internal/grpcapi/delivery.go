package grpcapi

import (
	"bytes"
	"cmp"
	"crypto/md5"
	"fmt"
	"strconv"
	"strings"
	"time"

	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
	"github.com/klauspost/compress/gzip"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/troupemq/troupe/messages"
)

// delivery is a message for a client, with all that its optional fields point to, so that one allocation serves a whole reply.
type delivery struct {
	message           v2.Message
	system            v2.SystemProperties
	digest            v2.Digest
	born, stored      timestamppb.Timestamp
	handle, tag       string
	offset            int64
	attempt           int32
	origin            string
	group, otherGroup string
}

// fill makes the message that a client gets for a served record. That points into the record, and is good until the next fill.
// It fails if the body, which has no compression, is too large for that client.
func (d *delivery) fill(record messages.Record, body []byte, topic *v2.Resource, handle string, client language) (*v2.Message, error) {
	*d = delivery{handle: handle, offset: record.QueueOffset(), attempt: max(record.Retries()+1, 1)}
	d.message.Topic, d.message.SystemProperties = topic, &d.system
	d.system.BodyDigest, d.system.QueueId, d.system.QueueOffset = &d.digest, record.QueueID(), &d.offset
	d.system.BornTimestamp = setTime(&d.born, record.BornTimeMS())
	d.system.StoreTimestamp = setTime(&d.stored, record.StoreTimeMS())
	d.system.StoreHost = record.StoreHost().String()
	d.system.DeliveryAttempt = &d.attempt
	if handle != "" {
		d.system.ReceiptHandle = &d.handle
	}
	d.takeProperties(record)
	d.setBody(body, v2.Encoding_IDENTITY)
	return &d.message, d.fit(client)
}

func setTime(timestamp *timestamppb.Timestamp, ms int64) *timestamppb.Timestamp {
	const lastMS = 253402300799999 // the end of the year 9999; Java fails a receive on a later time
	ms = min(max(ms, 0), lastMS)
	timestamp.Seconds, timestamp.Nanos = ms/1000, int32(ms%1000*1e6)
	return timestamp
}

func (d *delivery) takeProperties(record messages.Record) {
	// All names and values are parts of this one string.
	for pair := range strings.SplitSeq(validText(string(record.Properties())), "\x02") {
		name, value, _ := strings.Cut(pair, "\x01")
		if name != "" && value != "" {
			d.take(name, value)
		}
	}
	system := &d.system
	if system.MessageId == "" {
		system.MessageId = cmp.Or(
			validText(string(record.Properties().Get(messages.PropertyOriginID))),
			string(messages.AppendOffsetID(nil, record.StoreHost(), record.LogOffset())))
	}
	if system.BornHost == "" {
		system.BornHost = record.Fields().BornHost.Addr().String()
	}
	d.group = cmp.Or(d.group, d.otherGroup)
	if d.group != "" {
		system.MessageGroup = &d.group
	}
	if _, dead := messages.DeadLetterGroup(d.message.Topic.Name); dead && d.origin != "" {
		system.DeadLetterQueue = &v2.DeadLetterQueue{Topic: d.origin, MessageId: system.MessageId}
	}
	system.MessageType = kindOf(system)
}

// take puts a property where it belongs.
func (d *delivery) take(name, value string) {
	system := &d.system
	switch name {
	case messages.PropertyUniqueID:
		system.MessageId = value
	case messages.PropertyTags:
		d.tag, system.Tag = value, &d.tag
	case messages.PropertyKeys:
		system.Keys = strings.FieldsFunc(value, func(c rune) bool { return c == ' ' })
	case messages.PropertyBornHost:
		system.BornHost = value
	case messages.PropertyMessageGroup:
		d.group = value
	case messages.PropertyShardingKey:
		d.otherGroup = value
	case messages.PropertyRetryTopic:
		d.origin = value
	case messages.PropertyTraceContext:
		system.TraceContext = new(value)
	case messages.PropertyTransactional:
		if strings.EqualFold(value, "true") {
			system.MessageType = v2.MessageType_TRANSACTION
		}
	case messages.PropertyDeliverMS, messages.PropertyDueMS:
		ms, err := strconv.ParseInt(value, 10, 64)
		if err == nil {
			system.DeliveryTimestamp = setTime(new(timestamppb.Timestamp), ms)
		}
	case messages.PropertyPriority:
		priority, err := strconv.ParseInt(value, 10, 32)
		if err == nil {
			system.Priority = new(int32(priority))
		}
	default:
		if reservedProperties[name] {
			return
		}
		if d.message.UserProperties == nil {
			d.message.UserProperties = map[string]string{}
		}
		d.message.UserProperties[name] = value
	}
}

// setBody adds the digest too. It is MD5 in upper case, since clients compare texts and each writes a CRC32 differently.
func (d *delivery) setBody(body []byte, encoding v2.Encoding) {
	const digits = "0123456789ABCDEF"
	var text [2 * md5.Size]byte
	for i, b := range md5.Sum(body) {
		text[2*i], text[2*i+1] = digits[b>>4], digits[b&15]
	}
	d.message.Body, d.system.BodyEncoding = body, encoding
	d.digest.Type, d.digest.Checksum = v2.DigestType_MD5, string(text[:])
}

// fit compresses a message that is too large for a client, and fails if that does not help.
func (d *delivery) fit(client language) error {
	limit := client.maxMessageBytes()
	if len(d.message.Body) < limit/2 || proto.Size(&d.message) <= limit {
		return nil
	}
	plainBytes := len(d.message.Body)
	if client.readsGzip() {
		var packed bytes.Buffer
		writer := gzip.NewWriter(&packed)
		_, _ = writer.Write(d.message.Body) // writing to a buffer does not fail
		_ = writer.Close()
		d.setBody(packed.Bytes(), v2.Encoding_GZIP)
	}
	if proto.Size(&d.message) > limit {
		return fmt.Errorf("its body has %d bytes, and a %s client takes no message above 4 MiB", plainBytes, client)
	}
	return nil
}

// warnUndeliverable logs at most once a second.
func (c call) warnUndeliverable(record messages.Record, reason error) {
	now := time.Now().Unix()
	if c.warnedAt.Swap(now) != now {
		c.log.Warn("a message cannot be given to a gRPC client, which counts as a failed attempt", "client", c.client.key.id,
			"topic", string(record.Topic()), "queue", record.QueueID(), "offset", record.QueueOffset(), "reason", reason)
	}
}
