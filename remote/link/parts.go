package link

import (
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/messages/buffer"
	"github.com/troupemq/troupe/remote/internal/edge"
)

// parts joins the parts of a large payload. Once that has failed, the rest of its parts are dropped.
type parts struct {
	joined buffer.Buffer
	// takenBytes of the budget are for joined.
	takenBytes       int64
	tooLarge, noRoom bool
}

// addPart takes memory for the whole payload with its first part, so that payloads never wait for each other half way.
func (s *stream) addPart(h header, part []byte) {
	p := &s.parts
	size := len(p.joined.Bytes) + len(part)
	p.tooLarge = p.tooLarge || size > maxPayloadBytes
	p.noRoom = p.noRoom || h.skipped
	if !p.tooLarge && !p.noRoom && p.joined.Room() < len(part) {
		room := maxPayloadBytes
		if len(p.joined.Bytes) == 0 {
			room = expectedBytes(part)
		}
		p.noRoom = !s.growParts(room)
	}
	if p.tooLarge || p.noRoom {
		s.dropParts()
		return
	}
	p.joined.Bytes = append(p.joined.Bytes, part...)
}

// expectedBytes tells a payload's size from its start. Most are one long field of records, and a few short ones.
func expectedBytes(start []byte) int {
	for rest := start; len(rest) > 0; {
		if _, _, whole := protowire.ConsumeField(rest); whole > 0 {
			rest = rest[whole:]
			continue
		}
		_, _, tagBytes := protowire.ConsumeTag(rest)
		length, _ := protowire.ConsumeVarint(rest[max(tagBytes, 0):])
		if length > uint64(len(start)) && length < maxPayloadBytes {
			return min(len(start)-len(rest)+int(length)+smallBytes, maxPayloadBytes)
		}
		break
	}
	return min(4*len(start), maxPayloadBytes)
}

func (s *stream) growParts(room int) bool {
	taken, hasRoom := s.memory.takePayload(budget.BufferBytes(room) - s.parts.takenBytes)
	if hasRoom {
		s.parts.joined.Resize(room)
		s.parts.takenBytes += taken
	}
	return hasRoom
}

// joinParts returns the payload after its last part, or why there is none.
func (s *stream) joinParts(h header) (*buffer.Buffer, *messages.Error) {
	s.memory.payloadArrived()
	switch {
	case s.parts.tooLarge:
		return &s.parts.joined, tooLarge(h.typeName)
	case s.parts.noRoom:
		return &s.parts.joined, edge.Busy(s.server.budget.Arriving)
	}
	return &s.parts.joined, nil
}

func (s *stream) dropParts() {
	s.parts.joined.Release()
	s.memory.returnPayload(s.parts.takenBytes)
	s.parts.takenBytes = 0
}

// resetParts readies the stream for the next payload.
func (s *stream) resetParts() {
	s.dropParts()
	s.parts = parts{}
}
