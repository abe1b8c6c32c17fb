package relay

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/edge"
)

const (
	// The pause before a request is repeated doubles from firstPause to longestPause.
	firstPause   = 5 * time.Millisecond
	longestPause = 200 * time.Millisecond
	// replyMargin is left of a call's time, so that the client hears why it has failed.
	replyMargin = 100 * time.Millisecond
	// retryLimit ends the repeats of a call that has a later deadline, or none.
	retryLimit = 30 * time.Second
	// handoverGrace is how long a replaced leader's answers are still awaited, as in the SDK.
	// One that has handed over has answered everything, but its answers may come after the new route.
	handoverGrace = 750 * time.Millisecond
)

// noRelay is the refusal of a node of release 1.
var noRelay = edge.NoTarget(edge.RelayTarget).Text

// Ask puts a client's request to the leader of a broker group, and waits for the answer.
//
// It repeats a request that had no effect, or that is safe to repeat, until shortly before ctx ends.
// It may change the request. After a refusal a broker may still be reading the request's records.
// Messages that are popped after ctx has ended are given back.
func Ask[T proto.Message](ctx context.Context, s *Session, caller Caller, brokerName string, request proto.Message) (T, *messages.Error) {
	return askChosen[T](ctx, s, caller, func(*messages.Error) (string, proto.Message) { return brokerName, request })
}

// AskAny is Ask for a question that any of some brokers could answer. It tries them in turn.
func AskAny[T proto.Message](ctx context.Context, s *Session, caller Caller, brokerNames []string, request proto.Message) (T, *messages.Error) {
	turn := -1
	return askChosen[T](ctx, s, caller, func(*messages.Error) (string, proto.Message) {
		turn++
		return brokerNames[turn%len(brokerNames)], request
	})
}

// chooser says what the next attempt asks, and of whom. last is the refusal of the one before it, or nil.
type chooser func(last *messages.Error) (brokerName string, request proto.Message)

func askChosen[T proto.Message](ctx context.Context, s *Session, caller Caller, choose chooser) (none T, _ *messages.Error) {
	switch answer := s.ask(ctx, caller, choose).(type) {
	case *messages.Error:
		return none, answer
	case T:
		return answer, nil
	default:
		return none, messages.Errorf(messages.Error_INTERNAL, "unexpected answer %T", answer)
	}
}

func (s *Session) ask(ctx context.Context, caller Caller, choose chooser) proto.Message {
	began, pause := time.Now(), firstPause
	var older []string
	var last *messages.Error
	for attempt := 0; ; attempt++ {
		outdated := s.relay.brokers.table.Load().outdated
		brokerName, request := choose(last)
		if attempt > 0 {
			request = forRepeat(request, time.Since(began))
		}
		answer := s.attempt(ctx, caller, brokerName, request, attempt)
		refusal, refused := answer.(*messages.Error)
		last = refusal
		if refused && refusal.Text == noRelay {
			if slices.Contains(older, brokerName) {
				return messages.Errorf(messages.Error_NOT_SUPPORTED, "broker %s must be upgraded before it can serve gRPC clients", brokerName)
			}
			older = append(older, brokerName) // the next choice may be another
			continue
		}
		if !refused || !mayRepeat(request, refusal) || !s.hasTime(ctx, began, pause) {
			return answer
		}
		s.relay.brokers.poll()
		select {
		case <-time.After(pause):
		case <-outdated:
		case <-ctx.Done():
			return refusal
		}
		pause = min(2*pause, longestPause)
	}
}

// hasTime reports whether another attempt may follow a pause.
func (s *Session) hasTime(ctx context.Context, began time.Time, pause time.Duration) bool {
	s.mu.Lock()
	closed := s.closed
	s.mu.Unlock()
	if closed || ctx.Err() != nil || s.relay.draining.Err() != nil {
		return false
	}
	deadline, _ := ctx.Deadline()
	return time.Until(edge.Earliest(deadline, began.Add(retryLimit))) > pause+replyMargin
}

// mayRepeat reports whether a refused request may be made again without doing something twice.
func mayRepeat(request proto.Message, refusal *messages.Error) bool {
	if refusal.Code != messages.Error_UNCERTAIN {
		return refusal.Code == messages.Error_UNAVAILABLE
	}
	switch r := request.(type) {
	case *messages.Send:
		return isStoredOnce(r)
	case *messages.Heartbeat, *messages.Goodbye, *messages.SettleReceipts, *messages.CommitOffset, *messages.EndTransaction:
		return true
	case *messages.Pop: // what the first one may have taken returns by itself
		return true
	case *messages.Peek, *messages.Pull, *messages.GetTopics, *messages.GetGroups, *messages.GetQueue, *messages.GetOffset, *messages.SearchOffset:
		return true
	}
	return false
}

// forRepeat copies a request, since the last broker may still read it, and takes the time that has passed off its wait.
func forRepeat(request proto.Message, passed time.Duration) proto.Message {
	holdMS := max(edge.Hold(request)-passed, 0).Milliseconds()
	request = proto.Clone(request)
	switch r := request.(type) {
	case *messages.Pop:
		r.HoldMs = holdMS
	case *messages.Peek:
		r.HoldMs = holdMS
	case *messages.Pull:
		r.HoldMs = holdMS
	}
	return request
}

// attempt asks a group's leader once.
func (s *Session) attempt(ctx context.Context, caller Caller, brokerName string, request proto.Message, attempt int) proto.Message {
	to, refusal := s.relay.brokers.find(ctx, brokerName, attempt)
	if refusal != nil {
		return refusal
	}
	switch r := request.(type) {
	case *messages.Send: // it needs no heartbeat, and is not to wait for one
	case *messages.Heartbeat:
		return s.announce(ctx, caller, to, r)
	case *messages.Goodbye:
		s.retract(brokerName, r)
	default:
		s.ensureAnnounced(ctx, to)
	}
	return s.exchange(ctx, caller, to, request)
}

// exchange sends a request to one broker, and waits for as long as an answer is of use.
func (s *Session) exchange(ctx context.Context, caller Caller, to *leader, request proto.Message) proto.Message {
	var draining <-chan struct{}
	if edge.KindOf(request) == edge.HeldPull {
		if s.relay.draining.Err() != nil {
			return shuttingDown()
		}
		draining = s.relay.Draining()
	}
	c, refusal := s.start(ctx, caller, to, request)
	if refusal != nil {
		return refusal
	}
	replaced := to.replaced
	var graceEnds <-chan time.Time
	for refusal == nil {
		select {
		case answer := <-c.answers:
			return c.amend.Apply(answer)
		case <-replaced:
			replaced, graceEnds = nil, time.After(handoverGrace)
		case <-graceEnds:
			refusal = messages.Errorf(messages.Error_UNCERTAIN, "no answer from %s, and another has become the leader", to.address)
		case <-draining:
			refusal = shuttingDown()
		case <-ctx.Done():
			refusal = noAnswer()
		}
	}
	s.abandon(c, func(answer proto.Message) {
		messages.LeaseOf(answer).Release()
		if popped, ok := c.amend.Apply(answer).(*messages.Popped); ok {
			s.GiveBack(caller, to.group, request.(*messages.Pop), popped)
		}
	})
	return refusal
}

// GiveBack returns popped messages that never reached their consumer, so that another gets
// them at once, as the same attempt. It does not wait. If it fails, they return in their time.
func (s *Session) GiveBack(caller Caller, brokerName string, pop *messages.Pop, popped *messages.Popped) {
	settle := popped.GiveBack(pop)
	if len(settle.Receipts) == 0 {
		return
	}
	r := s.relay
	r.spawn(func() {
		if _, refusal := Ask[*messages.ReceiptsSettled](r.closing, r.own, caller, brokerName, settle); refusal != nil {
			r.config.Log.Debug("popped messages were not given back", "group", settle.Group, "topic", settle.Topic, "reason", refusal.Text)
		}
	})
}
