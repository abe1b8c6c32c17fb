package link

import (
	"fmt"
	"math"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/buffer"
	"github.com/troupemq/troupe/remote/internal/edge"
)

// waiter is a local actor whose request awaits the peer's answer.
type waiter struct {
	asker *actor.PID
	// sent is set once the request has left the outbox, and so may have had its effect.
	sent bool
}

// send queues a local actor's message for the peer, or answers why it cannot. The asker may be nil.
func (s *stream) send(target string, message any, asker *actor.PID) {
	var client claim
	if relayed, ok := message.(*edge.Relayed); ok && takesRelayed(target) { // for another target it cannot be encoded
		message, client = relayed.Request, claimOf(relayed.Client)
	}
	if push, ok := message.(proto.Message); ok {
		if refusal := s.authorizePush(target, push); refusal != nil {
			s.hub.answer(asker, refusal)
			return
		}
	}
	e, refusal := encode(message)
	if refusal == nil {
		e.target, e.client = target, client
		refusal = s.enqueue(e, isBulk(message, e), asker)
	}
	if refusal == nil {
		return
	}
	if asker == nil {
		s.hub.log.Debug("link dropped a one-way message", "peer", s.peer, "cause", refusal.Text)
	}
	s.hub.answer(asker, refusal)
}

func (s *stream) enqueue(e envelope, bulk bool, asker *actor.PID) *messages.Error {
	limits := &s.hub.limits
	room := limits.smallQueueBytes
	if bulk {
		room = limits.bulkQueueBytes
	}
	if asker != nil {
		e.sender = asker.Id
		if !s.hub.isLocal(asker) {
			e.sender = asker.Address + "/" + asker.Id
		}
	}
	if refusal := checkIDs(e.header); refusal != nil {
		return refusal
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.cause != nil:
		return notSent(s.peer, s.cause)
	case s.finishing:
		return notSent(s.peer, errClosed)
	case s.out.backlog.Bytes()+e.size() > room, bulk && !s.memory.hasRoomToPush():
		return notSent(s.peer, errQueueFull)
	case asker != nil && s.outbound.Len() >= limits.pending:
		return notSent(s.peer, fmt.Errorf("%d requests await their answers", s.outbound.Len()))
	}
	if asker != nil {
		e.requestID = uint64(s.outbound.Add(edge.Call[waiter]{Deadline: time.Now().Add(limits.expiry), State: waiter{asker: asker}}))
		if s.server == nil && s.senders[asker.Id] == nil && s.hub.isLocal(asker) {
			s.prune()
			s.senders[asker.Id] = actor.NewPID(asker.Address, asker.Id)
		}
	}
	s.out.push(s.memory.charge(e), bulk)
	signal(s.wakeWriter)
	return nil
}

func checkIDs(h header) *messages.Error {
	if len(h.target) > maxIDBytes || len(h.sender) > maxIDBytes {
		return messages.Errorf(messages.Error_BAD_REQUEST, "an actor's id is over the link's limit of %d bytes", maxIDBytes)
	}
	if len(h.client.address)+len(h.client.accessKey)+len(h.client.proof) > maxIDBytes {
		return messages.Errorf(messages.Error_BAD_REQUEST, "a client's address and account are over the link's limit of %d bytes", maxIDBytes)
	}
	return nil
}

// receiveAnswer hands an answer to its asker. It drops one to anything that this stream has not sent.
func (s *stream) receiveAnswer(h header, payload *buffer.Buffer, unreadable *messages.Error) {
	if h.requestID > math.MaxUint32 {
		return
	}
	s.mu.Lock()
	w := s.outbound.State(uint32(h.requestID))
	if w.sent {
		s.outbound.Remove(uint32(h.requestID))
	}
	s.mu.Unlock()
	if !w.sent {
		return
	}
	var answer proto.Message
	if unreadable == nil {
		answer, unreadable = decode(h.typeName, payload.Bytes)
	}
	if unreadable != nil {
		answer = notAnswered(s.peer, unreadable)
	}
	if owner, ok := answer.(interface{ SetRecords(buffer.Buffer) }); ok {
		records, _ := recordsOf(answer)
		owner.SetRecords(handOver(payload, *records))
	}
	s.hub.answer(w.asker, answer)
}
