package link

import (
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/remote/internal/edge"
)

const (
	// An envelope of up to freeEnvelopeBytes is a part of its connection's own cost.
	freeEnvelopeBytes = 16 << 10
	// relayedClientBytes is what a stream keeps of a relayed client.
	relayedClientBytes = 1 << 10
	// encodedGrowth is how many times its size an answer's buffer may be.
	encodedGrowth = 2
	// maxVitalStreams is far more than a broker has replicas.
	maxVitalStreams = 32
	// behindPause is how often a reader that has stopped for its peer's unread answers looks again.
	behindPause = 10 * time.Millisecond
)

// streamMemory charges a served stream to its node's budget. On the dialling side it is nil, and then has room for everything.
//
// An envelope is read into memory for Work, and the payload that its parts make up into memory for Arriving.
// With both in one share, the envelopes that wait for their payloads could fill it.
type streamMemory struct {
	stream *stream
	budget *budget.Budget
	// vital: the stream serves a vital target, so it is counted but never held back.
	vital            atomic.Bool
	sending, reading *edge.StallWatch
	// queuedBytes are those of the envelopes that are not written yet.
	queuedBytes atomic.Int64
	// joining belongs to the reader. It is set while a payload has memory, and parts still to come.
	joining bool
}

func newStreamMemory(s *stream) *streamMemory {
	m := &streamMemory{stream: s, budget: s.server.budget}
	m.sending = edge.NewStallWatch(m.evict, m.budget.Arriving, m.budget.Work)
	m.reading = edge.NewStallWatch(m.evict, m.budget.Replies)
	return m
}

func (m *streamMemory) evict(cause error) {
	if !m.vital.Load() {
		m.stream.hub.log.Warn("link closed", "peer", m.stream.peer, "cause", cause)
		m.stream.abort(cause)
	}
}

func (m *streamMemory) close() {
	m.sending.Close()
	m.reading.Close()
	if m.vital.Load() {
		m.stream.server.vitalStreams.Add(-1)
	}
}

// noteTarget learns whether the stream is a vital one.
func (m *streamMemory) noteTarget(target string) {
	if m == nil || m.vital.Load() || !m.stream.server.targets[target].Vital {
		return
	}
	if count := &m.stream.server.vitalStreams; count.Add(1) > maxVitalStreams {
		count.Add(-1)
		return
	}
	m.vital.Store(true)
}

// await takes bytes, for which the reader may wait a little.
func (m *streamMemory) await(share *budget.Share, bytes int64) bool {
	if m.vital.Load() {
		share.Add(bytes)
		return true
	}
	m.sending.End() // it is not the peer that is waited for
	m.stream.paused.Store(true)
	defer m.stream.paused.Store(false)
	return edge.Await(m.stream.ctx, share, bytes, m.stream.hub.limits.roomWait)
}

// takeEnvelope comes before an envelope is read. A payload that has begun gets the rest of its parts without waiting.
func (m *streamMemory) takeEnvelope(length int) (takenBytes int64, hasRoom bool) {
	if m == nil || length <= freeEnvelopeBytes {
		return 0, true
	}
	takenBytes = budget.BufferBytes(length)
	if m.joining {
		m.budget.Work.Add(takenBytes)
	} else if !m.await(m.budget.Work, takenBytes) {
		return 0, false
	}
	m.sending.Begin()
	return takenBytes, true
}

// arrived follows the reading of an envelope.
func (m *streamMemory) arrived(takenBytes int64, length int) {
	switch {
	case takenBytes == 0:
	case m.joining:
		m.sending.Moved(length)
	default:
		m.sending.End()
	}
}

func (m *streamMemory) returnEnvelope(takenBytes int64) {
	if takenBytes > 0 {
		m.budget.Work.Return(takenBytes)
	}
}

// takePayload takes memory to join parts in.
func (m *streamMemory) takePayload(bytes int64) (takenBytes int64, hasRoom bool) {
	if m == nil {
		return 0, true
	}
	if !m.await(m.budget.Arriving, bytes) {
		return 0, false
	}
	m.joining = true
	m.sending.Begin()
	return bytes, true
}

func (m *streamMemory) payloadArrived() {
	if m != nil {
		m.joining = false
		m.sending.End()
	}
}

func (m *streamMemory) returnPayload(takenBytes int64) {
	if takenBytes > 0 {
		m.payloadArrived()
		m.budget.Arriving.Return(takenBytes)
	}
}

// takeDecoding takes the memory that a request will have once it is decoded. A Send has little but its records, which stay where they are.
func (m *streamMemory) takeDecoding(typeName string, encoded []byte) (takenBytes int64, _ *messages.Error) {
	if m == nil || m.vital.Load() || len(encoded) <= entryBytes || typeName == sendTypeName {
		return 0, nil
	}
	kind, err := protoregistry.GlobalTypes.FindMessageByName(protoreflect.FullName(typeName))
	if err != nil {
		return 0, nil // decode refuses it
	}
	bytes := int64(len(encoded)) + edge.CountElements(encoded, kind.Descriptor())*edge.ElementBytes
	if refusal := edge.Take(m.budget.Work, bytes); refusal != nil {
		return 0, refusal
	}
	return bytes, nil
}

const sendTypeName = typePrefix + "Send"

func (m *streamMemory) returnDecoding(takenBytes int64) { m.returnEnvelope(takenBytes) }

// reserveReply finds memory for an answer until it is queued.
func (m *streamMemory) reserveReply(answer any) (_ *budget.Lease, reserved bool) {
	message, ok := answer.(proto.Message)
	_, sent := answer.(*messages.Sent) // its messages are stored, so it must not become a refusal
	if m == nil || m.vital.Load() || !ok || sent {
		return nil, true
	}
	return edge.ReserveReply(m.budget.Replies, message, encodedGrowth)
}

func (m *streamMemory) hasRoomToPush() bool {
	return m == nil || m.vital.Load() || m.budget.Replies.HasSpareRoom()
}

// charge counts an envelope that is about to be queued.
func (m *streamMemory) charge(e envelope) envelope {
	if m != nil {
		e.heldBytes = int64(entryBytes + cap(e.payload.fields.Bytes) + cap(e.payload.records.Bytes))
		m.queuedBytes.Add(e.heldBytes)
		m.budget.Replies.Add(e.heldBytes)
	}
	return e
}

func (m *streamMemory) beginWrite() {
	if m != nil {
		m.reading.Begin()
	}
}

// endWrite follows the writing of a parcel.
func (m *streamMemory) endWrite(parcel []envelope) {
	if m != nil {
		m.reading.End()
		m.written(parcel)
	}
}

// written gives back the memory of envelopes that have been written, or never will be.
func (m *streamMemory) written(envelopes []envelope) {
	var bytes int64
	for i := range envelopes {
		bytes += envelopes[i].heldBytes
	}
	if bytes > 0 {
		m.queuedBytes.Add(-bytes)
		m.budget.Replies.Return(bytes)
	}
}

// awaitReader reads no more requests of a peer that is behind with its answers, while there is no memory for more of those.
func (m *streamMemory) awaitReader() {
	for m != nil && m.queuedBytes.Load() > smallBytes && !m.vital.Load() && !m.budget.Replies.HasRoom() && !m.stream.ended() && m.stream.ctx.Err() == nil {
		m.stream.pause(behindPause, nil, nil)
	}
}

func (m *streamMemory) forgetClients(count int) {
	if count > 0 {
		m.budget.Members.Return(int64(count) * relayedClientBytes)
	}
}
