package consume

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/client/internal/core"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
)

// errOtherTopic is the failure of a retry whose topic this client does not consume.
var errOtherTopic = errors.New("this client does not consume its topic")

const (
	// yieldPause is how long a retry queue is left to the group's other clients.
	yieldPause = time.Second
	// maxOrderedRetries bounds how long an ordered handler holds back the retry topic, which all the group's topics share.
	maxOrderedRetries = 16
)

// retrySubscription reads a group's retry topic for some of its subscriptions, whose pools handle its messages.
func retrySubscription(targets []*Subscription) *Subscription {
	first := targets[0]
	s := first.NewSubscription(first.Group, messages.RetryTopic(first.Group))
	s.Start, s.StartMS, s.Allocate, s.Limits = messages.Consumer_FIRST, new(int64), first.Allocate, first.Limits
	s.targets = map[string]*Subscription{}
	for _, target := range targets {
		s.targets[target.Topic] = target
		s.orderedTarget = s.orderedTarget || target.Ordered
	}
	s.end = func(cause error) {
		for _, target := range targets {
			target.end(cause)
		}
	}
	return s
}

// canRetry is false for a group whose name is too long to be part of a topic's.
func canRetry(group string) bool { return messages.CheckTopicName(messages.RetryTopic(group)) == nil }

// owner is the subscription whose handler a message is for. It is nil for a retry of a topic that this client lacks.
func (s *Subscription) owner(m *Message) *Subscription {
	if s.targets == nil {
		return s
	}
	return s.targets[s.FullTopic(string(m.Record.Properties().Get(messages.PropertyRetryTopic)))]
}

// isOrdered reports whether a message is for an ordered handler, as one in the retry topic may be.
func (s *Subscription) isOrdered(m *Message) bool {
	owner := s.owner(m)
	return owner != nil && owner.Ordered
}

// keepsOrder reports whether any of the subscription's messages may be for an ordered handler.
func (s *Subscription) keepsOrder() bool { return s.Ordered || s.orderedTarget }

// submit hands messages to their handlers.
func (s *Subscription) submit(msgs ...*Message) {
	for _, m := range msgs {
		m.alone = m.Failures > 0 || s.targets != nil
	}
	if s.targets == nil {
		s.pool.add(msgs...)
		return
	}
	for _, m := range msgs {
		if owner := s.owner(m); owner != nil {
			owner.pool.add(m)
		} else {
			m.finish(errOtherTopic)
		}
	}
}

// withdraw takes back those of a queue's messages that have not started.
func (s *Subscription) withdraw(from *source) {
	if s.targets == nil {
		s.pool.withdraw(from)
	}
	for _, target := range s.targets {
		target.pool.withdraw(from)
	}
}

// onFailure passes a message to the broker, to come back or to be a dead letter, or
// else keeps it for another attempt here. The offset passes it only once the broker has it.
func (l *pullLoop) onFailure(m *Message) {
	m.Failures++
	m.state.Store(backingOff)
	l.Cluster.Log.Debug("troupe: a handler failed", "topic", l.Topic, "queue", l.source.queue, "offset", m.offset, "error", m.err)
	request := &messages.SendBack{Group: l.Group, LogOffset: m.Record.LogOffset(), Reason: strings.ToValidUTF8(fmt.Sprintf("%.1024v", m.err), "?")}
	owner := l.owner(m)
	switch {
	case owner == nil && m.Failures == 1: // this client may be about to consume its topic
		l.retryLocally(m)
	case owner == nil:
		l.yielding = true
		l.sendBack(m, request)
	case owner.outOfRetries(m) && l.Broadcast:
		l.Cluster.Log.Warn("troupe: passing over a broadcast message", "topic", l.Topic, "queue", l.source.queue, "offset", m.offset, "error", m.err)
		m.finish(nil)
	case owner.pool.running.Err() != nil && !errors.Is(m.err, core.ErrGiveUp): // the stop may be why it failed
	case owner.outOfRetries(m), owner.Ordered && l.targets != nil && m.Failures > maxOrderedRetries:
		request.DelayLevel = -1
		l.sendBack(m, request)
	case owner.Ordered || l.Broadcast || !canRetry(l.Group) || l.returnsToOtherTopic(m):
		l.retryLocally(m)
	default:
		request.MaxRetries = owner.MaxRetries
		l.sendBack(m, request)
	}
}

// outOfRetries reports whether a message that has failed is to get no more attempts.
func (s *Subscription) outOfRetries(m *Message) bool {
	return errors.Is(m.err, core.ErrGiveUp) || s.MaxRetries != nil && int(m.Record.Retries())+m.Failures > int(*s.MaxRetries)
}

// returnsToOtherTopic reports whether a message would come back under another topic, as a dead letter would.
func (l *pullLoop) returnsToOtherTopic(m *Message) bool {
	origin := m.Record.Properties().Get(messages.PropertyRetryTopic)
	return l.targets == nil && origin != nil && string(origin) != l.Topic
}

func (l *pullLoop) sendBack(m *Message, request *messages.SendBack) {
	if !l.positioned { // the position is dropped, and the message counts for nothing
		return
	}
	m.state.Store(sendingBack)
	l.callThroughFailover(request, l.ctx.Now().Add(core.AskTimeout), func(answer proto.Message) {
		refusal := actorkit.Refusal(answer)
		if refusal == nil {
			l.sendBackFailureLogged = false
			m.finish(nil)
			return
		}
		if !l.sendBackFailureLogged {
			l.Cluster.Log.Warn("troupe: the broker does not take a failed message back; trying it again here", "topic", l.Topic, "queue", l.source.queue, "error", refusal)
		}
		l.sendBackFailureLogged = true
		l.retryLocally(m)
		l.advance()
	})
}

// retryLocally gives a message to its handler again later, and meanwhile keeps the offset from passing it.
func (l *pullLoop) retryLocally(m *Message) {
	m.state.Store(backingOff)
	delay := l.AttemptPause
	if !l.isOrdered(m) {
		delay <<= min(m.Failures-1, 6)
	}
	l.ctx.After(delay, func() {
		if l.releasing || !l.positioned || !slices.Contains(l.pulled.msgs, m) { // a new position empties the process queue
			return
		}
		m.state.Store(idle)
		if !l.isOrdered(m) {
			l.submit(m)
		}
		l.advance()
	})
}
