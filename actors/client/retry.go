package client

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/kit"
	"github.com/troupemq/troupe/messages"
)

// ErrGiveUp is for a handler to return, or wrap, if trying again will not help.
// The message goes to the group's dead-letter topic at once.
var ErrGiveUp = errors.New("troupe: giving up on the message")

// errStranger is the failure of a retry whose topic this client does not consume.
var errStranger = errors.New("this client does not consume its topic")

const (
	// yieldPause is how long a retry queue is left to the group's other clients.
	yieldPause = time.Second
	// attemptPause comes before a message is tried again in the client.
	attemptPause = time.Second
	// sharedTurnRetries bounds how long an ordered handler holds back the retry topic, which all the group's topics share.
	sharedTurnRetries = 16
)

// retrySubscription reads a group's retry topic for the subscriptions given by topic,
// whose pools handle its messages. It is nil if the group can have no such topic.
func retrySubscription(c *Client, group string, targets map[string]*subscription) *subscription {
	if len(targets) == 0 || !canRetry(group) {
		return nil
	}
	s := defaultSubscription(c, group, messages.RetryTopic(group))
	FromFirst()(s)
	for _, target := range targets {
		s.allocate, s.limits = target.allocate, target.limits
	}
	s.targets, s.end = targets, func(cause error) {
		for _, target := range targets {
			target.end(cause)
		}
	}
	return s
}

// canRetry is false for a group whose name is too long to be part of a topic's.
func canRetry(group string) bool { return messages.CheckTopicName(messages.RetryTopic(group)) == nil }

// owner is the subscription whose handler a message is for. It is nil for a stranger.
func (s *subscription) owner(it *item) *subscription {
	if s.targets == nil {
		return s
	}
	return s.targets[s.client.namespace.wrap(string(it.record.Properties().Get(messages.PropertyRetryTopic)))]
}

// inTurn reports whether a message is for an ordered handler, as one in the retry topic may be.
func (s *subscription) inTurn(it *item) bool {
	owner := s.owner(it)
	return owner != nil && owner.ordered
}

// keepsOrder reports whether any of the subscription's messages may be for an ordered handler.
func (s *subscription) keepsOrder() bool {
	for _, target := range s.targets {
		if target.ordered {
			return true
		}
	}
	return s.ordered
}

// submit hands messages to their handlers.
func (s *subscription) submit(items ...*item) {
	if s.targets == nil {
		s.pool.add(items...)
		return
	}
	for _, it := range items {
		if owner := s.owner(it); owner != nil {
			owner.pool.add(it)
		} else {
			it.finish(errStranger)
		}
	}
}

// withdraw takes back those of a queue's messages that have not started.
func (s *subscription) withdraw(from *source) {
	if s.targets == nil {
		s.pool.withdraw(from)
	}
	for _, target := range s.targets {
		target.pool.withdraw(from)
	}
}

// onFailure passes a message to the broker, to come back or to be a dead letter, or
// else keeps it for another attempt here. The offset passes it only once the broker has it.
func (l *pullLoop) onFailure(it *item) {
	it.failures++
	it.state.Store(resting)
	l.client.log.Debug("troupe: a handler failed", "topic", l.topic, "queue", l.source.queue, "offset", it.offset, "error", it.err)
	request := &messages.SendBack{Group: l.group, LogOffset: it.record.LogOffset(), Reason: strings.ToValidUTF8(fmt.Sprintf("%.1024v", it.err), "?")}
	owner := l.owner(it)
	switch {
	case owner == nil && it.failures == 1: // this client may be about to consume its topic
		l.rest(it)
	case owner == nil:
		l.yielding = true
		l.sendBack(it, request)
	case owner.spent(it) && l.broadcast:
		l.client.log.Warn("troupe: passing over a broadcast message", "topic", l.topic, "queue", l.source.queue, "offset", it.offset, "error", it.err)
		it.finish(nil)
	case owner.pool.running.Err() != nil && !errors.Is(it.err, ErrGiveUp): // the stop may be why it failed
	case owner.spent(it), owner.ordered && l.targets != nil && it.failures > sharedTurnRetries:
		request.DelayLevel = -1
		l.sendBack(it, request)
	case owner.ordered || l.broadcast || !canRetry(l.group) || l.misdirected(it):
		l.rest(it)
	default:
		request.MaxRetries = owner.maxRetries
		l.sendBack(it, request)
	}
}

// spent reports whether a message that has failed is to get no more attempts.
func (s *subscription) spent(it *item) bool {
	return errors.Is(it.err, ErrGiveUp) || s.maxRetries != nil && int(it.record.Retries())+it.failures > int(*s.maxRetries)
}

// misdirected reports whether a message would come back under another topic, as a dead letter would.
func (l *pullLoop) misdirected(it *item) bool {
	origin := it.record.Properties().Get(messages.PropertyRetryTopic)
	return l.targets == nil && origin != nil && string(origin) != l.topic
}

func (l *pullLoop) sendBack(it *item, request *messages.SendBack) {
	if !l.located { // the position is dropped, and the message counts for nothing
		return
	}
	it.state.Store(returning)
	l.insist(request, time.Now().Add(askTimeout), func(answer proto.Message) {
		refusal := kit.Refusal(answer)
		if refusal == nil {
			l.unreturned = false
			it.finish(nil)
			return
		}
		if !l.unreturned {
			l.client.log.Warn("troupe: the broker does not take a failed message back; trying it again here", "topic", l.topic, "queue", l.source.queue, "error", refusal)
		}
		l.unreturned = true
		l.rest(it)
		l.advance()
	})
}

// rest brings a message back later, and meanwhile keeps the offset from passing it.
func (l *pullLoop) rest(it *item) {
	it.state.Store(resting)
	delay := l.client.attemptPause
	if !l.inTurn(it) {
		delay <<= min(it.failures-1, 6)
	}
	l.ctx.After(delay, func() {
		if l.releasing || !l.located || !l.window.holds(it) {
			return
		}
		if it.state.Store(held); !l.inTurn(it) {
			l.submit(it)
		}
		l.advance()
	})
}
