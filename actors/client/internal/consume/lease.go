package consume

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/client/internal/core"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
)

const leaseRetry = 100 * time.Millisecond

// leased reports whether the queue is surely this client's.
func (l *pullLoop) leased() bool { return !l.shared() || l.ctx.Now().Before(l.leaseExpires) }

// lease takes the queue's lease, and goes on renewing it. The last reader holds it
// until it has committed, so a hand-over repeats nothing. With no master to grant it,
// only a loop that keeps order waits.
func (l *pullLoop) lease() {
	asked, address := l.ctx.Now(), l.address()
	request := &messages.LockQueues{Group: l.Group, ClientId: l.Cluster.ClientID, Queues: []*messages.QueueName{l.queueName(l.source.queue)},
		LeaseMs: l.LeaseLength.Milliseconds(), Handover: !l.keepsOrder()}
	l.call(request, func(answer proto.Message) {
		switch locked, refusal := actorkit.As[*messages.Locked](answer); {
		case address != l.address():
			l.leaseAfter(0)
		case refusal.GetCode() == messages.Error_NO_GROUP && !l.masterless():
			l.end(core.Classify(refusal))
			l.leaseAfter(core.RetryPause)
		case refusal != nil && (l.keepsOrder() || !l.masterless()):
			l.leaseAfter(core.RetryPause)
		case refusal == nil && len(locked.Queues) == 0: // another client has the queue
			l.leaseExpires, l.seek = time.Time{}, nil
			l.dropPosition()
			l.leaseAfter(leaseRetry)
		case l.positioned && !l.leased():
			l.resumeLease(asked)
		default:
			l.onLeased(asked)
		}
	})
}

func (l *pullLoop) leaseAfter(pause time.Duration) {
	if !l.finishing {
		l.renew = l.ctx.After(pause, l.lease)
		l.advance()
	}
}

func (l *pullLoop) onLeased(asked time.Time) {
	l.leaseExpires = asked.Add(l.LeaseLength * 2 / 3)
	l.source.leaseExpires.Store(new(l.leaseExpires))
	l.leaseAfter(l.LeaseLength / 5)
}

// resumeLease takes up a lease that had lapsed. Another client may have had the queue meanwhile.
func (l *pullLoop) resumeLease(asked time.Time) {
	request := &messages.GetOffset{Group: l.Group, Topic: l.Topic, QueueId: l.queueID(), CommittedOnly: true}
	l.call(request, func(answer proto.Message) {
		committed, refusal := actorkit.As[*messages.Offset](answer)
		if refusal != nil && refusal.Code != messages.Error_NOT_FOUND {
			l.leaseAfter(core.RetryPause)
			return
		}
		if committed.GetOffset() > l.pulled.committable() {
			l.dropPosition()
		}
		l.onLeased(asked)
	})
}

func (l *pullLoop) beginRelease() {
	l.releasing = true
	l.source.draining.Store(true)
	l.withdraw(l.source)
	l.ignoreAnswers()
	l.ctx.After(drainTimeout, l.finishRelease)
}

// finishRelease commits, unlocks and stops. It keeps trying the commit for as long as a request may take.
func (l *pullLoop) finishRelease() {
	if l.finishing {
		return
	}
	l.finishing = true
	l.renew.Stop()
	l.finalCommit(l.ctx.Now().Add(core.AskTimeout))
}

func (l *pullLoop) finalCommit(deadline time.Time) {
	switch {
	case l.commitRequest() == nil:
		l.unlock()
	case !l.leased(): // another client may have moved the offset on
		l.commitFailure = messages.Errorf(messages.Error_UNAVAILABLE, "the lease of queue %v has lapsed", l.source.queue)
		l.unlock()
	default:
		l.commit(func(refusal *messages.Error) {
			switch inTime := l.ctx.Now().Before(deadline); {
			case refusal == nil && inTime:
				l.finalCommit(deadline) // a reset may have come meanwhile
			case !core.Transient(refusal):
				l.unlock()
			case inTime:
				l.ctx.After(core.RetryPause, func() { l.finalCommit(deadline) })
			default:
				l.commitFailure = refusal
				l.unlock()
			}
		})
	}
}

func (l *pullLoop) unlock() {
	stop := func(proto.Message) {
		l.released = true
		l.ctx.Stop(l.ctx.Self())
	}
	if !l.shared() || l.pulled.in(running) { // a handler that overran keeps the lease until it lapses
		stop(nil)
		return
	}
	l.call(&messages.UnlockQueues{Group: l.Group, ClientId: l.Cluster.ClientID, Queues: []*messages.QueueName{l.queueName(l.source.queue)}}, stop)
}

func (l *pullLoop) commitRequest() *messages.CommitOffset {
	offset, known := l.position()
	if !known || !l.shared() || offset == l.committed {
		return nil
	}
	return &messages.CommitOffset{Group: l.Group, Topic: l.Topic, QueueId: l.queueID(), Offset: offset}
}

func (l *pullLoop) scheduleCommit() {
	if l.commitTimer.Pending() || l.commitRequest() == nil {
		return
	}
	l.commitTimer = l.ctx.After(commitDelay, func() {
		// Without the lease, another client may have moved the offset on.
		if l.commitRequest() != nil && !l.releasing && l.leased() {
			l.commit(func(*messages.Error) { l.advance() })
		}
	})
}

// commit stores the offset, unless the topic is another by now: its messages would be passed over.
func (l *pullLoop) commit(then func(*messages.Error)) {
	l.call(&messages.GetTopics{Name: &l.Topic}, func(answer proto.Message) {
		refusal := l.checkGeneration(answer)
		request := l.commitRequest()
		if refusal != nil || request == nil {
			then(refusal)
			return
		}
		address := l.address()
		l.call(request, func(answer proto.Message) {
			if actorkit.Refusal(answer) == nil && address == l.address() {
				l.committed = request.Offset
			}
			then(actorkit.Refusal(answer))
		})
	})
}
