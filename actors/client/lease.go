package client

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/kit"
	"github.com/troupemq/troupe/messages"
)

const (
	// A lease is renewed after a fifth of its length, and trusted for two thirds.
	leaseLength = 15 * time.Second
	leaseRetry  = 100 * time.Millisecond
)

func (l *pullLoop) names() []*messages.QueueName {
	return []*messages.QueueName{{Topic: l.topic, BrokerName: l.source.queue.Broker, QueueId: int32(l.source.queue.ID)}}
}

// leased reports whether the queue is surely this client's.
func (l *pullLoop) leased() bool { return !l.shared() || time.Now().Before(l.trusted) }

// lease takes the queue's lease, and goes on renewing it. The last reader holds it
// until it has committed, so a hand-over repeats nothing. With no master to grant it,
// only a loop that keeps order waits.
func (l *pullLoop) lease() {
	asked, address := time.Now(), addressOf(l.home)
	request := &messages.LockQueues{Group: l.group, ClientId: l.client.id, Queues: l.names(), LeaseMs: l.client.leaseLength.Milliseconds(), Handover: !l.keepsOrder()}
	l.tell(request, func(answer proto.Message) {
		switch locked, refusal := kit.As[*messages.Locked](answer); {
		case address != addressOf(l.home):
			l.leaseAfter(0)
		case refusal.GetCode() == messages.Error_NO_GROUP && !l.masterless():
			l.end(publicError(refusal))
			l.leaseAfter(retryPause)
		case refusal != nil && (l.keepsOrder() || !l.masterless()):
			l.leaseAfter(retryPause)
		case refusal == nil && len(locked.Queues) == 0: // another client has the queue
			l.trusted, l.seek = time.Time{}, nil
			l.drop()
			l.leaseAfter(leaseRetry)
		case l.located && !l.leased():
			l.catchUp(asked)
		default:
			l.trust(asked)
		}
	})
}

func (l *pullLoop) leaseAfter(pause time.Duration) {
	if !l.leaving {
		l.renew = l.ctx.After(pause, l.lease)
		l.advance()
	}
}

func (l *pullLoop) trust(asked time.Time) {
	l.trusted = asked.Add(l.client.leaseLength * 2 / 3)
	l.source.startBy.Store(new(l.trusted))
	l.leaseAfter(l.client.leaseLength / 5)
}

// catchUp takes up a lease that had lapsed. Another client may have had the queue meanwhile.
func (l *pullLoop) catchUp(asked time.Time) {
	request := &messages.GetOffset{Group: l.group, Topic: l.topic, QueueId: int32(l.source.queue.ID), CommittedOnly: true}
	l.tell(request, func(answer proto.Message) {
		committed, refusal := kit.As[*messages.Offset](answer)
		if refusal != nil && refusal.Code != messages.Error_NOT_FOUND {
			l.leaseAfter(retryPause)
			return
		}
		if committed.GetOffset() > l.window.committable() {
			l.drop()
		}
		l.trust(asked)
	})
}

func (l *pullLoop) beginRelease() {
	l.releasing = true
	l.withdraw(l.source)
	l.forgetAsked()
	l.ctx.After(drainTimeout, l.leave)
}

// leave commits, unlocks and stops. It keeps trying the commit for as long as a request may take.
func (l *pullLoop) leave() {
	if l.leaving {
		return
	}
	l.leaving = true
	l.renew.Stop()
	l.finalCommit(time.Now().Add(askTimeout))
}

func (l *pullLoop) finalCommit(deadline time.Time) {
	switch {
	case l.commitRequest() == nil:
		l.unlock()
		return
	case !l.leased(): // another client may have moved the offset on
		l.ctx.Send(l.ctx.Parent(), uncommitted{messages.Errorf(messages.Error_UNAVAILABLE, "the lease of queue %v has lapsed", l.source.queue)})
		l.unlock()
		return
	}
	l.commit(func(refusal *messages.Error) {
		switch {
		case refusal == nil && time.Now().Before(deadline):
			l.finalCommit(deadline) // a reset may have come meanwhile
			return
		case refusal == nil || !passing(refusal):
		case time.Now().Before(deadline):
			l.ctx.After(retryPause, func() { l.finalCommit(deadline) })
			return
		default:
			l.ctx.Send(l.ctx.Parent(), uncommitted{refusal})
		}
		l.unlock()
	})
}

func (l *pullLoop) unlock() {
	stop := func(proto.Message) {
		l.left = true
		l.ctx.Stop(l.ctx.Self())
	}
	if !l.shared() || l.window.in(started) { // a handler that overran keeps the lease until it lapses
		stop(nil)
		return
	}
	l.tell(&messages.UnlockQueues{Group: l.group, ClientId: l.client.id, Queues: l.names()}, stop)
}
