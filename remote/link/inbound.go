package link

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/buffer"
	"github.com/troupemq/troupe/remote/internal/edge"
)

// inboundCall is a peer's request that awaits a local actor's answer.
type inboundCall = edge.Call[replyTo]

// replyTo says where the answer to a peer's request goes.
type replyTo struct {
	asker     string
	requestID uint64 // 0 for a one-way Send, whose answer only returns its credit
	amend     edge.Amendment
	request   string // as incidents name it
	// lent has the records of a Send, until it is answered.
	lent buffer.Buffer
}

// receive takes one envelope from the peer. Whatever is wrong with it costs that
// message only.
func (s *stream) receive(h header, payload *buffer.Buffer) {
	if s.ended() {
		return
	}
	var refusal *messages.Error
	switch h.part {
	case messages.Envelope_WHOLE:
		if h.skipped {
			refusal = edge.Busy(s.server.budget.Work)
		}
	case messages.Envelope_MORE:
		s.addPart(h, payload.Bytes)
		return
	case messages.Envelope_LAST:
		defer s.resetParts()
		s.addPart(h, payload.Bytes)
		payload, refusal = s.joinParts(h)
	default:
		refusal = messages.Errorf(messages.Error_NOT_SUPPORTED, "an envelope's part %d is not supported", h.part)
	}
	s.memory.noteTarget(h.target)
	if h.reply {
		s.receiveAnswer(h, payload, refusal)
		return
	}
	if tooLong := checkIDs(h); tooLong != nil {
		h.sender, refusal = "", tooLong
	}
	if refusal == nil {
		refusal = s.receiveRequest(h, payload)
	}
	if refusal != nil {
		s.hub.log.Debug("link refused a message", "peer", s.peer, "cause", refusal.Text)
		s.noteAnswer(reportedAs(h), refusal)
		s.reply(h.sender, h.requestID, refusal)
	}
}

// receiveRequest decodes a request, has it authorized and admitted, and delivers it.
func (s *stream) receiveRequest(h header, payload *buffer.Buffer) *messages.Error {
	to, refusal := s.lookUp(h)
	if refusal != nil {
		return refusal
	}
	size := int64(entryBytes + len(payload.Bytes))
	decodingBytes, refusal := s.memory.takeDecoding(h.typeName, payload.Bytes)
	if refusal != nil {
		return refusal
	}
	request, refusal := decode(h.typeName, payload.Bytes)
	s.memory.returnDecoding(decodingBytes) // the call counts them from here
	size = max(size, decodingBytes)
	if refusal != nil {
		return refusal
	}
	if _, left := request.(*messages.ClientLeft); left && s.server != nil {
		s.forgetClient(h.sender)
		s.reply(h.sender, h.requestID, &messages.Done{})
		return nil
	}
	call := inboundCall{State: replyTo{asker: h.sender, requestID: h.requestID, request: reportedAs(h)}}
	if records, _ := recordsOf(request); records != nil {
		size = max(size, int64(cap(payload.Bytes)))
		call.State.lent = handOver(payload, *records)
	}
	grant := edge.Grant{To: to, Message: request}
	if s.server != nil {
		grant, refusal = s.authorize(h, to, request)
		if refusal != nil {
			return refusal
		}
		s.noteClientID(h, request)
		call.Kind, call.Bytes = edge.KindOf(request), size
		call.State.amend = grant.Amend
		if refusal := s.admit(h, call, request); refusal != nil {
			return refusal
		}
	}
	forwarder := s.forwarderFor(h.target)
	if h.requestID == 0 && call.Kind != edge.Send && forwarder == nil {
		s.hub.deliver(grant.To, grant.Message, nil)
		s.release(call)
		return nil
	}
	id, refusal := s.addInbound(call)
	if refusal != nil {
		s.release(call)
		return refusal
	}
	sender := &actor.PID{Address: s.address, Id: h.sender, RequestId: id}
	if forwarder != nil {
		forwarder.Ask(grant, request, sender)
	} else {
		s.hub.deliver(grant.To, grant.Message, sender)
	}
	return nil
}

// forwarderFor returns what takes the requests for a target, or nil if they go straight to it.
func (s *stream) forwarderFor(target string) edge.Forwarder {
	if target != BrokerTarget {
		return nil
	}
	return s.forwarder
}

// authorize notes where a request comes from, and puts it to that caller, at the pace that the caller sets.
func (s *stream) authorize(h header, to *actor.PID, request proto.Message) (_ edge.Grant, refusal *messages.Error) {
	from := origin{s.peer, s.peerHost, s.caller}
	if takesRelayed(h.target) {
		from, refusal = s.relayedOrigin(h, request)
		if refusal != nil {
			return edge.Grant{}, refusal
		}
	}
	edge.StampOrigin(request, from.peer, from.peerHost)
	if from.caller == nil {
		return edge.Grant{To: to, Message: request}, nil
	}
	wait, refusal := from.caller.Pace(request)
	s.pause(wait, nil, nil)
	if refusal != nil {
		return edge.Grant{}, refusal
	}
	return from.caller.Authorize(to, request)
}

// lookUp finds the local actor for a request, if the peer may address it.
func (s *stream) lookUp(h header) (*actor.PID, *messages.Error) {
	if s.server != nil {
		target, served := s.server.targets[h.target]
		if !served {
			return nil, edge.NoTarget(h.target)
		}
		if !s.server.accepted[requestKind{h.target, h.typeName}] {
			return nil, messages.Errorf(messages.Error_NOT_SUPPORTED, "the %s does not take messages of type %.80q", h.target, h.typeName)
		}
		return target.PID, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if pid := s.senders[h.target]; pid != nil {
		return pid, nil
	}
	return nil, messages.Errorf(messages.Error_UNAVAILABLE, "no actor %.80q is using this link", h.target)
}

func (s *stream) addInbound(call inboundCall) (id uint32, refusal *messages.Error) {
	call.Deadline = time.Now().Add(s.hub.limits.expiry)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cause != nil {
		return 0, notSent(s.peer, s.cause)
	}
	if s.inbound.Len() >= s.hub.limits.pending {
		return 0, messages.Errorf(messages.Error_UNAVAILABLE, "%d requests on this connection await their answers", s.inbound.Len())
	}
	return s.inbound.Add(call), nil
}

func (s *stream) hasInbound() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.inbound.Len() > 0
}

// answerInbound sends the first answer to a peer's request, and drops any other.
func (s *stream) answerInbound(id uint32, answer any) {
	defer messages.LeaseOf(answer).Release()
	if _, dead := answer.(*actor.DeadLetterResponse); dead {
		answer = messages.Errorf(messages.Error_UNAVAILABLE, "the actor that takes this request has stopped")
	}
	given, _ := answer.(proto.Message)
	if s.forwarder != nil && !s.forwarder.Answered(id, given) {
		return
	}
	s.mu.Lock()
	call, pending := s.inbound.Remove(id)
	s.mu.Unlock()
	if !pending {
		return
	}
	if given != nil {
		answer = call.State.amend.Apply(given)
	}
	s.noteAnswer(call.State.request, answer)
	// In this order, so that a shutdown that has waited for the request flushes its answer.
	s.reply(call.State.asker, call.State.requestID, answer)
	s.release(call)
	call.State.lent.ReleaseAfter(given)
}

// refuseHeldPulls answers the requests that a shutdown does not wait for.
func (s *stream) refuseHeldPulls() {
	s.mu.Lock()
	held := s.inbound.IDs(edge.HeldPull)
	s.mu.Unlock()
	for _, id := range held {
		s.answerInbound(id, shuttingDown())
	}
}

// reply queues an answer. An answer is never dropped from a live stream, so a
// peer that lets too many pile up loses the stream.
func (s *stream) reply(asker string, requestID uint64, answer any) {
	if requestID == 0 {
		return
	}
	lease, reserved := s.memory.reserveReply(answer)
	defer lease.Release()
	if !reserved {
		answer = edge.InPlaceOf(answer, s.server.budget.Replies)
	}
	e, refusal := encode(answer)
	if refusal != nil {
		s.hub.log.Error("link cannot carry an answer", "peer", s.peer, "cause", refusal.Text)
		s.reply(asker, requestID, messages.Errorf(messages.Error_INTERNAL, "the answer was lost: %s", refusal.Text))
		return
	}
	e.target, e.requestID, e.reply = asker, requestID, true

	s.mu.Lock()
	// A lone answer goes out whatever its size, or a small node could never deliver the largest message.
	replace := hasPulledRecords(answer, e) && s.out.backlog.Congested(e.size()) && s.out.backlog.Bytes() > 0
	overflow := s.out.backlog.Overflows(e.size())
	if !replace && !overflow && s.cause == nil {
		s.out.push(s.memory.charge(e), isBulk(answer, e))
		signal(s.wakeWriter)
	}
	s.mu.Unlock()

	if replace {
		e.payload.release()
		s.reply(asker, requestID, congested())
	} else if overflow {
		s.hub.log.Warn("link closed", "peer", s.peer, "cause", errNotRead)
		s.abort(errNotRead)
	}
}
