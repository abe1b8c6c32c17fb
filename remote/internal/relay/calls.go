package relay

import (
	"context"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/edge"
)

const (
	// answerLimit is how long a broker's answer is waited for, beyond the time that it may hold the request.
	answerLimit = time.Minute
	// leastSendBytes is the credit that the smallest Send takes, for its bookkeeping.
	leastSendBytes = 512
)

// call is one request to one broker, until its answer.
type call struct {
	id    uint32
	amend edge.Amendment
	// answers has room for the one answer.
	answers chan proto.Message
	// late is set once nobody waits any more, and gets the answer in place of the channel.
	late func(answer proto.Message)
}

// start has a request authorized and admitted, and sends it. Only a Send may wait here, for credit.
func (s *Session) start(ctx context.Context, caller Caller, to *leader, request proto.Message) (*call, *messages.Error) {
	grant, refusal := caller.authorize(to, request)
	if refusal != nil {
		return nil, refusal
	}
	sender := s.pidFor(to)
	if sender == nil {
		return nil, sessionEnded()
	}
	c := &call{amend: grant.Amend, answers: make(chan proto.Message, 1)}
	pending := edge.Call[*call]{Kind: edge.KindOf(request), Deadline: time.Now().Add(answerLimit + edge.Hold(request)), State: c}
	if send, ok := request.(*messages.Send); ok {
		pending.Bytes = int64(max(len(send.Records), leastSendBytes))
	}
	if refusal := s.admit(ctx, pending); refusal != nil {
		return nil, refusal
	}
	s.relay.config.System.Root.RequestWithCustomSender(grant.To, grant.Message, &actor.PID{Address: sender.Address, Id: sender.Id, RequestId: c.id})
	return c, nil
}

// admit enters a call in the table, once there is credit for it.
func (s *Session) admit(ctx context.Context, pending edge.Call[*call]) *messages.Error {
	for {
		creditReturned, waitEnds, refusal := s.tryAdmit(pending)
		if creditReturned == nil {
			return refusal
		}
		select {
		case <-creditReturned:
		case <-time.After(time.Until(waitEnds)):
		case <-ctx.Done():
			return overloaded()
		}
	}
}

// tryAdmit enters a call, refuses it, or returns what to wait for before the next try.
func (s *Session) tryAdmit(pending edge.Call[*call]) (creditReturned <-chan struct{}, waitEnds time.Time, _ *messages.Error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, waitEnds, sessionEnded()
	}
	if s.calls.Count(pending.Kind) >= MaxSessionCalls {
		return nil, waitEnds, unavailable("this client has %d such requests under way, which is its limit", MaxSessionCalls)
	}
	if pending.Kind == edge.Send {
		switch s.credit.Admit(time.Now(), 0) {
		case edge.Admitted:
			s.credit.Take(pending.Bytes)
		case edge.Refused:
			return nil, waitEnds, overloaded()
		case edge.MustWait:
			if s.creditReturned == nil {
				s.creditReturned = make(chan struct{})
			}
			return s.creditReturned, s.credit.WaitEnds(), nil
		}
	}
	pending.State.id = s.calls.Add(pending)
	return nil, waitEnds, nil
}

func sessionEnded() *messages.Error { return unavailable("the client's session has ended") }

func overloaded() *messages.Error {
	return unavailable("the broker is overloaded; the message was not stored and may be sent again")
}

// wakeSenders ends the waits for credit.
func (s *Session) wakeSenders() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.creditReturned != nil {
		close(s.creditReturned)
		s.creditReturned = nil
	}
}

// complete gives a call its first answer, and drops any other.
func (s *Session) complete(id uint32, answer proto.Message) {
	s.mu.Lock()
	pending, found := s.calls.Remove(id)
	if !found {
		s.mu.Unlock()
		messages.LeaseOf(answer).Release()
		return
	}
	late, closed := pending.State.late, s.closed
	if late == nil {
		pending.State.answers <- answer
	}
	s.mu.Unlock()

	if pending.Kind == edge.Send {
		s.credit.Return(pending.Bytes)
	}
	if late != nil {
		late(answer)
	}
	if closed {
		s.releaseIfOver()
	}
}

// abandon has a call's answer go to late, which must not block, even if it has come already.
func (s *Session) abandon(c *call, late func(answer proto.Message)) {
	s.mu.Lock()
	c.late = late
	s.mu.Unlock()
	select {
	case answer := <-c.answers:
		late(answer)
	default:
	}
}

func (s *Session) expireCalls(now time.Time) {
	s.mu.Lock()
	overdue := s.calls.Overdue(now)
	s.mu.Unlock()
	for _, id := range overdue {
		s.complete(id, noAnswer())
	}
}

func (s *Session) failCalls(refusal *messages.Error) {
	s.mu.Lock()
	all := s.calls.IDs()
	s.mu.Unlock()
	for _, id := range all {
		s.complete(id, refusal)
	}
}

func noAnswer() *messages.Error {
	return messages.Errorf(messages.Error_UNCERTAIN, "no answer came in time; the request may still take effect")
}
