package link

import (
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/buffer"
)

const typePrefix = "troupe.v1."

// The numbers of the field records in send.proto and consume.proto.
const fieldSendRecords, fieldPulledRecords = 1, 6

// payload is an encoded message: fields, and then the records of a message that has given
// the link its buffer. Those go to the socket from where they are.
type payload struct{ fields, records buffer.Buffer }

func (p *payload) len() int { return len(p.fields.Bytes) + len(p.records.Bytes) }

func (p *payload) release() {
	p.fields.Release()
	p.records.Release()
}

// cut takes the first bytes off a payload. They are only lent, and must be written before the rest is released.
func (p *payload) cut(bytes int) (first payload) {
	inFields := min(bytes, len(p.fields.Bytes))
	first.fields.Bytes, p.fields.Bytes = p.fields.Bytes[:inFields], p.fields.Bytes[inFields:]
	first.records.Bytes, p.records.Bytes = p.records.Bytes[:bytes-inFields], p.records.Bytes[bytes-inFields:]
	return first
}

// recordsOf finds the records of the two messages that carry most of a link's bytes. For any other they are nil.
func recordsOf(m proto.Message) (records *[]byte, field protowire.Number) {
	switch m := m.(type) {
	case *messages.Send:
		return &m.Records, fieldSendRecords
	case *messages.Pulled:
		return &m.Records, fieldPulledRecords
	}
	return nil, 0
}

// takeRecords takes the records out of a message that owns their buffer. It leaves any other as it is.
func takeRecords(m proto.Message) (taken buffer.Buffer, field protowire.Number) {
	owner, ok := m.(interface{ TakeBuffer() buffer.Buffer })
	if !ok || !m.ProtoReflect().IsValid() {
		return buffer.Buffer{}, 0
	}
	taken = owner.TakeBuffer()
	if taken.Bytes == nil {
		return taken, 0
	}
	records, field := recordsOf(m)
	taken.Bytes, *records = *records, nil
	return taken, field
}

// encode copies a message into an envelope, so that what its sender has lent is free at once.
func encode(message any) (e envelope, _ *messages.Error) {
	m, ok := message.(proto.Message)
	if !ok || !strings.HasPrefix(string(proto.MessageName(m)), typePrefix) {
		return envelope{}, messages.Errorf(messages.Error_NOT_SUPPORTED, "a %T cannot cross a link", message)
	}
	e.typeName = string(proto.MessageName(m))
	records, field := takeRecords(m)
	var tag []byte
	if len(records.Bytes) > 0 {
		tag = protowire.AppendVarint(protowire.AppendTag(make([]byte, 0, 16), field, protowire.BytesType), uint64(len(records.Bytes)))
	}
	e.payload.records = records
	size := proto.Size(m) + len(tag)
	if size+len(records.Bytes) > maxPayloadBytes {
		e.payload.release()
		return envelope{}, tooLarge(e.typeName)
	}
	e.payload.fields = buffer.Get(size)
	fields, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(e.payload.fields.Bytes, m)
	if err != nil {
		e.payload.release()
		return envelope{}, messages.Errorf(messages.Error_BAD_REQUEST, "cannot encode a %s: %v", e.typeName, err)
	}
	e.payload.fields.Bytes = append(fields, tag...)
	return e, nil
}

// decode makes one of Troupe's messages. The records of a Send or a Pulled stay where they were read to,
// so whoever passes such a message on must take the buffer too. Nothing else shares memory with it.
func decode(typeName string, encoded []byte) (proto.Message, *messages.Error) {
	kind, err := protoregistry.GlobalTypes.FindMessageByName(protoreflect.FullName(typeName))
	if err != nil || !strings.HasPrefix(typeName, typePrefix) {
		return nil, messages.Errorf(messages.Error_NOT_SUPPORTED, "the message type %.80q is not supported", typeName)
	}
	m := kind.New().Interface()
	if err := unmarshal(encoded, m); err != nil {
		return nil, messages.Errorf(messages.Error_BAD_REQUEST, "cannot decode a %s: %v", typeName, err)
	}
	return m, nil
}

// unmarshal decodes the fields round a message's records, and points the message at those.
func unmarshal(encoded []byte, m proto.Message) error {
	records, recordsField := recordsOf(m)
	merge := proto.UnmarshalOptions{Merge: true}
	for at := 0; records != nil && at < len(encoded); {
		field, kind, length := protowire.ConsumeField(encoded[at:])
		if length < 0 {
			return protowire.ParseError(length)
		}
		if field != recordsField || kind != protowire.BytesType {
			at += length
			continue
		}
		if err := merge.Unmarshal(encoded[:at], m); err != nil {
			return err
		}
		_, _, tagLength := protowire.ConsumeTag(encoded[at:])
		value, _ := protowire.ConsumeBytes(encoded[at+tagLength:])
		*records = value[:len(value):len(value)]
		encoded, at = encoded[at+length:], 0
	}
	return merge.Unmarshal(encoded, m)
}

// handOver takes the buffer that a message's records point into from the reader, which would otherwise use it again.
func handOver(read *buffer.Buffer, records []byte) buffer.Buffer {
	taken := *read
	taken.Bytes, *read = records, buffer.Buffer{}
	return taken
}

func tooLarge(typeName string) *messages.Error {
	return messages.Errorf(messages.Error_BAD_REQUEST, "a message of type %.80q is over the link's limit of %d bytes", typeName, maxPayloadBytes)
}
