package link

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/edge"
)

// manyRequests is how many unanswered requests make a stream one of the heavy users of memory.
const manyRequests = 64

func shuttingDown() *messages.Error {
	return messages.Errorf(messages.Error_UNAVAILABLE, "the node is shutting down")
}

func congested() *messages.Error {
	return messages.Errorf(messages.Error_UNAVAILABLE, "too many pulled messages are waiting for this connection to read them")
}

// admit counts a request in, or refuses it. A server takes requests until it shuts down, and
// Sends only on credit. admit runs on the stream's reader, so waiting for credit stops the reading.
// A relayed Send never waits, since the requests behind it are other clients'. Its node repeats it.
func (s *stream) admit(h header, call inboundCall, request proto.Message) *messages.Error {
	// A Pop is refused before it takes messages. Refusing its answer, as with a pull, would strand them.
	if _, pops := request.(*messages.Pop); pops && s.isCongested() {
		return congested()
	}
	if call.Kind != edge.Send {
		return s.admitOther(call)
	}
	for {
		verdict, refusal := s.server.tryAdmit(s.credit, call)
		if verdict == edge.Admitted || refusal != nil {
			return refusal
		}
		if h.target == RelayTarget {
			return messages.Errorf(messages.Error_UNAVAILABLE, "the broker is busy: it has no room for more sends")
		}
		if verdict == edge.Refused || s.ctx.Err() != nil || s.ended() {
			return messages.Errorf(messages.Error_UNAVAILABLE, "the broker is busy: it has had no room for more sends for %v", s.hub.limits.SendWait)
		}
		s.pause(time.Until(s.credit.WaitEnds()), s.creditReturned, s.server.draining)
	}
}

// admitOther admits a request that is not a Send, if there is memory for it. A stream that has many under way leaves the last of that to others.
func (s *stream) admitOther(call inboundCall) *messages.Error {
	memory := s.server.budget
	s.mu.Lock()
	many := s.inbound.Count(edge.Plain) >= manyRequests
	s.mu.Unlock()
	if s.memory.vital.Load() {
		edge.AddForCall(memory, call.Kind, call.Bytes)
	} else if many && call.Kind == edge.Plain && !memory.Work.HasSpareRoom() {
		return edge.Busy(memory.Work)
	} else if refusal := edge.TakeForCall(memory, call.Kind, call.Bytes); refusal != nil {
		return refusal
	}
	_, refusal := s.server.tryAdmit(s.credit, call)
	if refusal != nil {
		edge.ReturnForCall(memory, call.Kind, call.Bytes)
	}
	return refusal
}

func (s *stream) isCongested() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.out.backlog.Congested(0)
}

// tryAdmit decides and takes the credit under one lock, so that a limit is passed by one Send at most.
func (s *Server) tryAdmit(credit *edge.Credit, call inboundCall) (edge.Admission, *messages.Error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return edge.Refused, shuttingDown()
	}
	if call.Kind == edge.Send {
		if verdict := credit.Admit(time.Now(), 0); verdict != edge.Admitted {
			return verdict, nil
		}
		credit.Take(call.Bytes)
	}
	if call.Kind != edge.HeldPull {
		s.inFlight++
	}
	return edge.Admitted, nil
}

// release undoes admit, for a request that is answered or given up.
func (s *stream) release(call inboundCall) {
	server := s.server
	if server == nil {
		return
	}
	if call.Kind == edge.Send {
		s.credit.Return(call.Bytes)
	} else {
		edge.ReturnForCall(server.budget, call.Kind, call.Bytes)
	}
	if call.Kind == edge.HeldPull {
		return
	}
	server.mu.Lock()
	defer server.mu.Unlock()
	server.inFlight--
	if server.closed && server.inFlight == 0 {
		close(server.idle)
	}
}

// refuseAll refuses new connections, streams and requests, and those that wait for credit.
// It returns the connections that there are.
func (s *Server) refuseAll() []*servedConn {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.closed = true
		close(s.draining)
		if s.inFlight == 0 {
			close(s.idle)
		}
	}
	return slices.Collect(maps.Keys(s.conns))
}

// pause stops the reader for a time, or until a signal comes on either channel, which may be nil.
func (s *stream) pause(limit time.Duration, retry, giveUp <-chan struct{}) {
	if limit <= 0 {
		return
	}
	s.paused.Store(true)
	defer s.paused.Store(false)
	select {
	case <-retry:
	case <-giveUp:
	case <-time.After(limit):
	case <-s.ctx.Done():
	case <-s.done:
	}
}
