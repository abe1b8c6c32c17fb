package grpcapi

import (
	"bytes"
	"cmp"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode"

	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/buffer"
)

// This file checks a message that is sent, and makes a record of it.

// The limits of RocketMQ's proxy.
const (
	maxUserProperties = 128
	// maxUserPropertyBytes counts the tag and the keys too.
	maxUserPropertyBytes = 16 << 10
	maxMessageGroupBytes = 63
	maxRecoveryDuration  = time.Hour
)

// maxSystemTextBytes bounds each of a message's id, born host and trace context.
const maxSystemTextBytes = 1024

// recordOverheadBytes is the most that a record has beside body, topic and properties.
const recordOverheadBytes = 91 + 12

// kindOf deduces a message's type from its properties, as RocketMQ's proxy does. Node declares priority 0 as NORMAL.
func kindOf(system *v2.SystemProperties) v2.MessageType {
	switch {
	case system.MessageType == v2.MessageType_LITE || system.GetLiteTopic() != "":
		return v2.MessageType_LITE
	case system.MessageType == v2.MessageType_TRANSACTION:
		return v2.MessageType_TRANSACTION
	case system.DeliveryTimestamp != nil:
		return v2.MessageType_DELAY
	case system.GetMessageGroup() != "":
		return v2.MessageType_FIFO
	case system.Priority != nil:
		return v2.MessageType_PRIORITY
	}
	return v2.MessageType_NORMAL
}

func isBlank(text string) bool    { return text != "" && strings.TrimSpace(text) == "" }
func hasControl(text string) bool { return strings.ContainsFunc(text, unicode.IsControl) }

// checkMessage checks all but a message's topic and body.
func checkMessage(message *v2.Message) *v2.Status {
	system := message.GetSystemProperties()
	id := system.GetMessageId()
	if id == "" || isBlank(id) || hasControl(id) || len(id) > maxSystemTextBytes {
		return failure(v2.Code_ILLEGAL_MESSAGE_ID, "a message needs an id of 1 to %d bytes, with no control character", maxSystemTextBytes)
	}
	return cmp.Or(checkUserProperties(message), checkSystemProperties(system))
}

func checkUserProperties(message *v2.Message) *v2.Status {
	if count := len(message.UserProperties); count > maxUserProperties {
		return failure(v2.Code_MESSAGE_PROPERTIES_TOO_LARGE, "the message has %d properties; the limit is %d", count, maxUserProperties)
	}
	tag := message.SystemProperties.GetTag()
	if isBlank(tag) || hasControl(tag) || strings.Contains(tag, "|") {
		return failure(v2.Code_ILLEGAL_MESSAGE_TAG, "the tag %.60q is blank, or has | or a control character", tag)
	}
	size := len(tag)
	for _, key := range message.SystemProperties.Keys {
		if isBlank(key) || hasControl(key) {
			return failure(v2.Code_ILLEGAL_MESSAGE_KEY, "the key %.60q is blank, or has a control character", key)
		}
		size += max(len(key), 1)
	}
	for name, value := range message.UserProperties {
		if reservedProperties[name] {
			return failure(v2.Code_ILLEGAL_MESSAGE_PROPERTY_KEY, "the property name %s is reserved", name)
		}
		if hasControl(name) || hasControl(value) {
			return failure(v2.Code_ILLEGAL_MESSAGE_PROPERTY_KEY, "the property %.60q has a control character", name)
		}
		size += len(name) + len(value)
	}
	if size > maxUserPropertyBytes {
		return failure(v2.Code_MESSAGE_PROPERTIES_TOO_LARGE, "the tag, keys and properties have %d bytes; the limit is %d", size, maxUserPropertyBytes)
	}
	return nil
}

func checkSystemProperties(system *v2.SystemProperties) *v2.Status {
	group, trace := system.GetMessageGroup(), system.GetTraceContext()
	recovery := system.OrphanedTransactionRecoveryDuration.AsDuration()
	switch {
	case kindOf(system) == v2.MessageType_LITE:
		return noLiteTopics()
	case isBlank(group) || hasControl(group) || len(group) > maxMessageGroupBytes:
		return failure(v2.Code_ILLEGAL_MESSAGE_GROUP, "the message group %.70q is blank, has a control character or has more than %d bytes", group, maxMessageGroupBytes)
	case system.DeliveryTimestamp != nil && !system.DeliveryTimestamp.IsValid():
		return failure(v2.Code_ILLEGAL_DELIVERY_TIME, "the delivery timestamp is not a time")
	case recovery < 0 || recovery > maxRecoveryDuration:
		return failure(v2.Code_BAD_REQUEST, "the transaction's recovery duration is %v; it may be 0 to %v", recovery, maxRecoveryDuration)
	case system.GetPriority() < 0:
		return failure(v2.Code_BAD_REQUEST, "the priority is %d; it may be 0 or more", system.GetPriority())
	case hasControl(trace) || hasControl(system.BornHost):
		return failure(v2.Code_ILLEGAL_MESSAGE_PROPERTY_KEY, "the trace context or the born host has a control character")
	case max(len(trace), len(system.BornHost)) > maxSystemTextBytes:
		return failure(v2.Code_MESSAGE_PROPERTIES_TOO_LARGE, "the trace context or the born host has more than %d bytes", maxSystemTextBytes)
	}
	return nil
}

// plainBody returns a message's body with no compression. RocketMQ's other clients cannot read gzip.
func plainBody(message *v2.Message, maxBytes int) ([]byte, *v2.Status) {
	body := message.Body
	if message.SystemProperties.BodyEncoding == v2.Encoding_GZIP && len(body) > 0 {
		var err error
		body, err = inflate(body, maxBytes+1)
		if err != nil {
			return nil, failure(v2.Code_MESSAGE_CORRUPTED, "the body is marked as compressed, and cannot be decompressed: %v", err)
		}
	}
	switch {
	case len(body) == 0:
		return nil, failure(v2.Code_MESSAGE_BODY_EMPTY, "the body is empty; a message needs at least one byte")
	case len(body) > maxBytes:
		return nil, failure(v2.Code_MESSAGE_BODY_TOO_LARGE, "the body, or a batch's bodies together, are over the limit (maxMessageSize)")
	}
	return body, nil
}

// openPacked reads gzip, or zlib, which the C++ client sends under the same name.
func openPacked(packed []byte) (io.Reader, error) {
	if bytes.HasPrefix(packed, []byte{0x1F, 0x8B}) {
		return gzip.NewReader(bytes.NewReader(packed))
	}
	return zlib.NewReader(bytes.NewReader(packed))
}

// inflate unpacks up to maxBytes.
func inflate(packed []byte, maxBytes int) (plain []byte, err error) {
	reader, err := openPacked(packed)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(reader, int64(maxBytes)))
}

// inflatedBytes measures what a batch's compressed bodies unpack to, up to maxBytes, and keeps none of it.
func (b batch) inflatedBytes(maxBytes int) (sum int64) {
	for _, message := range b.messages {
		if message.SystemProperties.BodyEncoding != v2.Encoding_GZIP || sum >= int64(maxBytes) {
			continue
		}
		if reader, err := openPacked(message.Body); err == nil {
			size, _ := io.Copy(io.Discard, io.LimitReader(reader, int64(maxBytes)-sum)) // plainBody reports a damaged one
			sum += size
		}
	}
	return sum
}

const usualPropertiesBytes = 512

// appendRecord encodes a message that has been checked.
func appendRecord(dst *buffer.Buffer, message *v2.Message, body []byte, queueID int32, mark messages.SendMark) {
	scratch := buffer.Get(usualPropertiesBytes)
	defer scratch.Release()
	system := message.SystemProperties
	fields := messages.Fields{Topic: message.Topic.Name, QueueID: queueID, Mark: mark, Body: body, Properties: appendProperties(scratch.Bytes, message)}
	if system.BornTimestamp.IsValid() {
		fields.BornTimeMS = system.BornTimestamp.AsTime().UnixMilli()
	} else {
		fields.BornTimeMS = time.Now().UnixMilli()
	}
	if system.MessageType == v2.MessageType_TRANSACTION {
		fields.SysFlag = messages.FlagPrepared
	}
	dst.Grow(recordOverheadBytes + len(fields.Topic) + len(fields.Properties) + len(body))
	dst.Bytes = messages.AppendRecord(dst.Bytes, &fields)
}

func appendProperties(dst messages.Properties, message *v2.Message) messages.Properties {
	system := message.SystemProperties
	dst = appendProperty(dst, messages.PropertyUniqueID, system.MessageId)
	dst = appendProperty(dst, messages.PropertyTags, system.GetTag())
	dst = appendProperty(dst, messages.PropertyKeys, strings.Join(system.Keys, " "))
	dst = appendProperty(dst, messages.PropertyMessageGroup, system.GetMessageGroup())
	dst = appendProperty(dst, messages.PropertyBornHost, system.BornHost)
	dst = appendProperty(dst, messages.PropertyTraceContext, system.GetTraceContext())
	if system.DeliveryTimestamp != nil {
		// This rounds up, so that no delay is cut short.
		dueMS := system.DeliveryTimestamp.AsTime().Add(time.Millisecond - 1).UnixMilli()
		dst = dst.Append(messages.PropertyDeliverMS, strconv.FormatInt(dueMS, 10))
	}
	if system.Priority != nil {
		dst = dst.Append(messages.PropertyPriority, strconv.Itoa(int(*system.Priority)))
	}
	if system.MessageType == v2.MessageType_TRANSACTION {
		dst = dst.Append(messages.PropertyTransactional, "true")
		dst = dst.Append(messages.PropertyProducerGroup, message.Topic.Name)
		if seconds := system.OrphanedTransactionRecoveryDuration.GetSeconds(); seconds > 0 {
			dst = dst.Append(messages.PropertyImmunitySeconds, strconv.FormatInt(seconds, 10))
		}
	}
	for name, value := range message.UserProperties {
		dst = appendProperty(dst, name, value)
	}
	return dst
}

// appendProperty leaves out a pair with an empty part, which RocketMQ's format cannot carry.
func appendProperty(dst messages.Properties, name, value string) messages.Properties {
	if name == "" || value == "" {
		return dst
	}
	return dst.Append(name, value)
}
