package link

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/buffer"
)

// method is the gRPC method of link.proto.
const method = "/troupe.v1.Link/Open"

// copyBelowBytes is the size under which copying a payload costs less than another slice in a write.
const copyBelowBytes = 2 << 10

// The field numbers of link.proto. Parcels are written and read by hand because
// the generated code would copy every payload once more in each direction.
const (
	fieldEnvelopes = 1

	fieldTarget    = 1
	fieldSender    = 2
	fieldRequestID = 3
	fieldReply     = 4
	fieldType      = 5
	fieldPayload   = 6
	fieldPart      = 7

	fieldClientAddress   = 8
	fieldClientAccessKey = 9
	fieldClientProof     = 10
)

var errBadParcel = errors.New("malformed parcel")

// header is a messages.Envelope without its payload.
type header struct {
	target, sender string
	requestID      uint64
	reply          bool
	typeName       string
	part           messages.Envelope_Part
	client         claim
	// skipped: there was no memory for the payload. This is no field of the wire.
	skipped bool
}

// envelope is an encoded message, or a part of one. It owns its payload.
type envelope struct {
	header
	payload payload
	// heldBytes of the budget are returned once it is written. The last part has those of all.
	heldBytes int64
}

func (e envelope) size() int64 {
	client := len(e.client.address) + len(e.client.accessKey) + len(e.client.proof)
	return int64(entryBytes + len(e.target) + len(e.sender) + client + e.payload.len())
}

func (h *header) append(dst []byte) []byte {
	text := func(field protowire.Number, value string) {
		if value != "" {
			dst = protowire.AppendString(protowire.AppendTag(dst, field, protowire.BytesType), value)
		}
	}
	number := func(field protowire.Number, value uint64) {
		if value != 0 {
			dst = protowire.AppendVarint(protowire.AppendTag(dst, field, protowire.VarintType), value)
		}
	}
	text(fieldTarget, h.target)
	text(fieldSender, h.sender)
	number(fieldRequestID, h.requestID)
	number(fieldReply, protowire.EncodeBool(h.reply))
	text(fieldType, h.typeName)
	number(fieldPart, uint64(h.part))
	text(fieldClientAddress, h.client.address)
	text(fieldClientAccessKey, h.client.accessKey)
	text(fieldClientProof, h.client.proof)
	return dst
}

// transport is either end of the gRPC call. Next begins a parcel, which is then read.
type transport interface {
	Send(pieces ...[]byte) error
	Next() (length int, err error)
	io.Reader
	io.ByteReader
}

// sendParcel writes a messages.Parcel, and releases the payloads. Only small ones are copied.
func sendParcel(t transport, envelopes []envelope) error {
	var scratch [128]byte
	copied := buffer.Get(copiedBytes(envelopes))
	defer copied.Release()
	pieces := make([][]byte, 0, 8)
	run := copied.Bytes
	for i := range envelopes {
		e := &envelopes[i]
		head := protowire.AppendTag(e.append(scratch[:0]), fieldPayload, protowire.BytesType)
		head = protowire.AppendVarint(head, uint64(e.payload.len()))
		run = protowire.AppendTag(run, fieldEnvelopes, protowire.BytesType)
		run = append(protowire.AppendVarint(run, uint64(len(head)+e.payload.len())), head...)
		for _, piece := range [][]byte{e.payload.fields.Bytes, e.payload.records.Bytes} {
			if len(piece) < copyBelowBytes {
				run = append(run, piece...)
			} else {
				pieces, run = append(pieces, run, piece), run[len(run):]
			}
		}
	}
	err := t.Send(append(pieces, run)...)
	for i := range envelopes {
		envelopes[i].payload.release()
	}
	return err
}

// copiedBytes is about how much of a parcel sendParcel copies.
func copiedBytes(envelopes []envelope) (bytes int) {
	for i := range envelopes {
		bytes += entryBytes + min(envelopes[i].payload.len(), copyBelowBytes)
	}
	return bytes
}

// parcelReader reads each envelope into a buffer of its own, which its message can then keep.
type parcelReader struct {
	transport
	// left is what is unread of the current parcel.
	left    int
	payload buffer.Buffer
	// memory is nil on the dialling side.
	memory *streamMemory
}

// readParcel visits the envelopes of the next messages.Parcel. It releases a payload that its visit has not taken.
func (r *parcelReader) readParcel(visit func(header, *buffer.Buffer)) (err error) {
	r.left, err = r.Next()
	if errors.Is(err, io.EOF) {
		return errPeerClosed
	}
	if err != nil {
		return err
	}
	if r.left < 0 || r.left > maxParcelBytes {
		return fmt.Errorf("a parcel of %d bytes is over the link's limit of %d", uint32(r.left), maxParcelBytes)
	}
	for r.left > 0 && err == nil {
		err = r.readField(visit)
	}
	return err
}

// readField reads one field of a parcel, and passes over any but an envelope.
func (r *parcelReader) readField(visit func(header, *buffer.Buffer)) error {
	tag, err := binary.ReadUvarint(r)
	if err != nil {
		return err
	}
	field, kind := protowire.DecodeTag(tag)
	length, err := r.readLength(kind)
	if err != nil {
		return err
	}
	if field < protowire.MinValidNumber || length > uint64(r.left) {
		return errBadParcel
	}
	isEnvelope := field == fieldEnvelopes && kind == protowire.BytesType
	if !isEnvelope {
		return r.discard(length)
	}
	taken, hasRoom := r.memory.takeEnvelope(int(length))
	if !hasRoom {
		return r.skipPayload(int(length), visit)
	}
	defer r.memory.returnEnvelope(taken)
	r.left -= int(length)
	r.payload = buffer.Get(int(length))
	defer r.payload.Release()
	encoded := r.payload.Bytes[:length]
	if _, err := io.ReadFull(r.transport, encoded); err != nil {
		return err
	}
	r.memory.arrived(taken, int(length))
	var h header
	h, r.payload.Bytes, err = unpackEnvelope(encoded)
	if err == nil {
		visit(h, &r.payload)
	}
	return err
}

// discard reads past so many bytes of the parcel.
func (r *parcelReader) discard(length uint64) error {
	if length > uint64(r.left) {
		return errBadParcel
	}
	r.left -= int(length)
	_, err := io.CopyN(io.Discard, r.transport, int64(length))
	return err
}

// skipPayload reads an envelope for whose payload there is no memory. It keeps the other fields, so that the sender can be told.
func (r *parcelReader) skipPayload(length int, visit func(header, *buffer.Buffer)) error {
	after := r.left - length
	r.left = length
	var kept []byte
	for r.left > 0 {
		tag, err := binary.ReadUvarint(r)
		if err != nil {
			return err
		}
		number, err := binary.ReadUvarint(r) // a value, or the length of one
		if err != nil {
			return err
		}
		field, kind := protowire.DecodeTag(tag)
		switch {
		case kind != protowire.VarintType && kind != protowire.BytesType, len(kept) > maxHeaderBytes:
			return errBadParcel
		case kind == protowire.VarintType:
			kept = protowire.AppendVarint(protowire.AppendVarint(kept, tag), number)
		case field == fieldPayload || number > maxIDBytes:
			err = r.discard(number)
		default:
			kept, err = r.keep(protowire.AppendVarint(protowire.AppendVarint(kept, tag), number), int(number))
		}
		if err != nil {
			return err
		}
	}
	r.left = after
	h, _, err := unpackEnvelope(kept)
	if err == nil {
		h.skipped = true
		visit(h, new(buffer.Buffer))
	}
	return err
}

// keep appends so many bytes of the parcel.
func (r *parcelReader) keep(dst []byte, length int) ([]byte, error) {
	if length > r.left {
		return nil, errBadParcel
	}
	r.left -= length
	dst = append(dst, make([]byte, length)...)
	_, err := io.ReadFull(r.transport, dst[len(dst)-length:])
	return dst, err
}

// readLength returns how many bytes of a field's value are still to be read.
func (r *parcelReader) readLength(kind protowire.Type) (uint64, error) {
	switch kind {
	case protowire.BytesType:
		return binary.ReadUvarint(r)
	case protowire.VarintType:
		_, err := binary.ReadUvarint(r)
		return 0, err
	case protowire.Fixed32Type:
		return 4, nil
	case protowire.Fixed64Type:
		return 8, nil
	}
	return 0, errBadParcel
}

// ReadByte reads within the current parcel.
func (r *parcelReader) ReadByte() (byte, error) {
	if r.left == 0 {
		return 0, errBadParcel
	}
	r.left--
	return r.transport.ReadByte()
}

// unpackEnvelope decodes a messages.Envelope. The payload points into it.
func unpackEnvelope(encoded []byte) (h header, payload []byte, err error) {
	err = eachField(encoded, func(field protowire.Number, number uint64, bytes []byte) {
		switch field {
		case fieldTarget:
			h.target = string(bytes)
		case fieldSender:
			h.sender = string(bytes)
		case fieldRequestID:
			h.requestID = number
		case fieldReply:
			h.reply = number != 0
		case fieldType:
			h.typeName = string(bytes)
		case fieldPayload:
			payload = bytes
		case fieldPart:
			h.part = messages.Envelope_Part(number)
		case fieldClientAddress:
			h.client.address = string(bytes)
		case fieldClientAccessKey:
			h.client.accessKey = string(bytes)
		case fieldClientProof:
			h.client.proof = string(bytes)
		}
	})
	return h, payload, err
}

func eachField(rest []byte, visit func(field protowire.Number, number uint64, bytes []byte)) error {
	for len(rest) > 0 {
		field, kind, n := protowire.ConsumeTag(rest)
		if n < 0 {
			return errBadParcel
		}
		rest = rest[n:]
		var number uint64
		var bytes []byte
		switch kind {
		case protowire.VarintType:
			number, n = protowire.ConsumeVarint(rest)
		case protowire.BytesType:
			bytes, n = protowire.ConsumeBytes(rest)
		default:
			n = protowire.ConsumeFieldValue(field, kind, rest)
		}
		if n < 0 {
			return errBadParcel
		}
		rest = rest[n:]
		visit(field, number, bytes)
	}
	return nil
}
