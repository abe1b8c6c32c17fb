package consume

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/client/internal/core"
	"github.com/troupemq/troupe/actors/client/internal/routes"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

const (
	pullHold        = 15 * time.Second
	pullTimeout     = pullHold + 2*core.AskTimeout
	commitDelay     = 200 * time.Millisecond
	resetCheckPause = time.Second
	// collectPause is how long a success may go unnoticed, if its message is not one that wakes the loop.
	collectPause = 100 * time.Millisecond
)

var handlersFinished = new(local.HandlersFinished)

// queueState is the part of a pull loop that outlives a restart.
type queueState struct {
	*Subscription
	source  *source
	brokers *messages.BrokerGroup
	pulled  processQueue
	// positioned: the offsets in pulled are valid. Until then seek, if it is set, says where to start.
	positioned bool
	seek       *int64
	committed  int64
	// finishedBefore is a copy of the last committable offset, which serves if pulled is in doubt.
	finishedBefore int64
	// generation tells the topic that the offsets belong to from one made later with its name. 0 is unknown.
	generation   uint32
	leaseExpires time.Time
	// yielding: it has met a retry of a topic that this client lacks, and will release
	// the queue for a while. leaseDelay is that while, before a loop first asks for the lease.
	yielding   bool
	leaseDelay time.Duration
	// released: the loop has stopped of its own accord.
	releasing, released bool
	// commitFailure is why the last offset is not committed. A message about it could be overtaken by Terminated.
	commitFailure *messages.Error
}

// position is the offset before which every message is finished, if that is known.
func (s *queueState) position() (offset int64, known bool) {
	if !s.positioned && s.seek != nil {
		return *s.seek, true
	}
	return s.pulled.committable(), s.positioned
}

// pullLoop owns one queue while this client reads it: its lease, the messages pulled and not
// finished, and the offset to commit. It takes HandlersFinished, BrokerGroupChanged and ReleaseQueue.
// A restart keeps the messages and asks the broker again for whatever was unanswered.
// If it keeps failing, it pulls them again from the committed offset.
type pullLoop struct {
	*queueState
	ctx *actorkit.Context
	// epoch changes whenever answers that are on their way stop mattering.
	epoch                                    int
	asking, finishing                        bool
	readFailureLogged, sendBackFailureLogged bool
	// verified: the generation is checked, and a pull has been under way ever since, which a deletion would end.
	verified                                            bool
	pause, commitTimer, collectTimer, renew, resetCheck *actorkit.Timer
	// suggested is the broker that the last answer has named instead of the usual one, if
	// any. No suggestion is taken before suggestionsFrom.
	suggested       string
	suggestionsFrom time.Time
	calls           []*pendingCall
}

func (l *pullLoop) Receive(ctx *actorkit.Context) {
	l.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		l.start()
	case *local.HandlersFinished:
	case *local.BrokerGroupChanged:
		l.onBrokersChanged(msg.Brokers)
	case *local.ReleaseQueue:
		l.beginRelease()
	default:
		return
	}
	l.advance()
}

func (l *pullLoop) start() {
	root, self := l.ctx.ActorSystem().Root, l.ctx.Self()
	l.source.notify.Store(new(func() { root.Send(self, handlersFinished) }))
	if l.ctx.KeepsFailing() {
		l.rebuild()
	}
	for _, m := range l.pulled.msgs {
		m.state.CompareAndSwap(backingOff, failed) // its timer has gone with the last instance
		m.state.CompareAndSwap(sendingBack, failed)
		if l.positioned && !l.releasing && m.state.Load() == idle && !l.isOrdered(m) {
			l.submit(m)
		}
	}
	if l.releasing {
		l.beginRelease()
	}
	if l.shared() {
		l.renew = l.ctx.After(l.leaseDelay, l.lease)
	}
}

// rebuild forgets the messages, and goes back to the committed offset or, where the broker keeps none,
// to the oldest unfinished message. Only running handlers are remembered, so that none is overtaken.
func (l *pullLoop) rebuild() {
	if l.positioned && !l.shared() {
		l.seek = new(l.finishedBefore)
	}
	l.dropPosition()
	l.pulled = processQueue{msgs: slices.DeleteFunc(l.pulled.msgs, func(m *Message) bool { return m == nil || m.state.Load() != running })}
}

func (l *pullLoop) queueID() int32 { return int32(l.source.queue.ID) }

func (l *pullLoop) ignoreAnswers() {
	l.epoch, l.asking, l.verified = l.epoch+1, false, false
	l.pause.Stop()
}

// advance does whatever the loop's state now calls for.
func (l *pullLoop) advance() {
	l.source.notified.Store(false)
	for _, m := range l.pulled.collect(l.targets == nil) {
		l.onFailure(m)
	}
	if len(l.pulled.msgs) > 0 && !l.manual && !l.collectTimer.Pending() {
		l.collectTimer = l.ctx.After(collectPause, l.advance)
	}
	l.finishedBefore = l.pulled.committable()
	if l.yielding && !l.releasing && len(l.pulled.msgs) == 0 {
		l.beginRelease()
	}
	if l.releasing {
		if !l.pulled.in(running, succeeded, failed, sendingBack) {
			l.finishRelease()
		}
		return
	}
	l.scheduleCommit()
	if !l.leased() {
		return
	}
	if l.positioned && (l.Ordered || l.targets != nil) {
		l.submitNextOrdered()
	}
	switch {
	case l.asking || l.pause.Pending():
	case !l.positioned && l.pulled.in(running):
	case l.positioned && l.pulled.full(l.Limits):
		l.verified = false
		if !l.manual && !l.resetCheck.Pending() {
			l.resetCheck = l.ctx.After(resetCheckPause, l.checkForReset)
		}
	case !l.verified:
		l.ask(&messages.GetTopics{Name: &l.Topic}, func(answer proto.Message) {
			if refusal := l.checkGeneration(answer); refusal != nil {
				l.onRefusal(refusal)
			} else {
				l.verified = true
			}
		})
	case !l.positioned:
		l.findStart()
	default:
		l.pull()
	}
}

// submitNextOrdered starts the first of the messages that go one batch at a time, unless it is under way.
func (l *pullLoop) submitNextOrdered() {
	first := slices.IndexFunc(l.pulled.msgs, func(m *Message) bool { return m.state.Load() != done && l.isOrdered(m) })
	if first < 0 || l.pulled.msgs[first].state.Load() != idle {
		return
	}
	batch := l.pulled.msgs[first:]
	batch = batch[:min(len(batch), l.MaxBatch)]
	// A message that has failed goes alone, and a second batch would run beside the first.
	if end := slices.IndexFunc(batch, func(m *Message) bool { return m.Failures > 0 || m.state.Load() != idle }); end >= 0 {
		batch = batch[:max(end, 1)]
	}
	l.submit(batch...)
}

// checkGeneration takes the answer to GetTopics. If the topic has been made anew, it drops the position.
func (l *pullLoop) checkGeneration(answer proto.Message) *messages.Error {
	topics, refusal := actorkit.As[*messages.Topics](answer)
	if refusal != nil {
		return refusal
	}
	if len(topics.Topics) != 1 {
		return messages.Errorf(messages.Error_INTERNAL, "the broker's answer does not fit the request")
	}
	before := l.generation
	if before > topics.Topics[0].Generation && l.masterless() {
		return messages.Errorf(messages.Error_UNAVAILABLE, "the slave has an earlier topic %s", l.Topic)
	}
	l.generation = topics.Topics[0].Generation
	if before != 0 && before != l.generation {
		l.dropPosition()
		l.seek = nil
		return messages.Errorf(messages.Error_NO_TOPIC, "topic %s was deleted and made again", l.Topic)
	}
	return nil
}

// askAt makes the one request at a time that moves the loop on. Once the subscription is replaced, the
// answer may be meant for its successor, and following it would repeat what this loop has finished.
func (l *pullLoop) askAt(address string, request proto.Message, timeout time.Duration, then func(proto.Message)) {
	epoch := l.epoch
	l.asking = true
	l.ctx.Ask(l.Cluster.Broker(address), request, timeout, func(answer proto.Message) {
		if epoch != l.epoch {
			return
		}
		l.asking = false
		if l.replaced.Load() {
			l.beginRelease()
		} else {
			then(answer)
		}
		l.advance()
	})
}

// ask puts that request to the usual broker. A refusal other than NOT_FOUND pauses the loop.
func (l *pullLoop) ask(request proto.Message, then func(proto.Message)) {
	l.askAt(l.address(), request, pullTimeout, func(answer proto.Message) {
		if refusal := actorkit.Refusal(answer); refusal != nil && refusal.Code != messages.Error_NOT_FOUND {
			l.onRefusal(refusal)
		} else {
			then(answer)
		}
	})
}

func (l *pullLoop) onRefusal(refusal *messages.Error) {
	switch code := refusal.Code; {
	case l.stopIfDenied(refusal):
		l.readFailureLogged = true // the caller is told
	case l.masterless() && code != messages.Error_BAD_FILTER: // a slave may only be behind
	case code == messages.Error_BAD_FILTER, code == messages.Error_NOT_SUPPORTED, code == messages.Error_NO_GROUP:
		l.end(core.Classify(refusal))
		l.readFailureLogged = true
	case code == messages.Error_NO_TOPIC: // if it is made again, its offsets are not these
		l.dropPosition()
		if l.shared() {
			l.seek = nil
		}
	}
	if !l.readFailureLogged {
		l.Cluster.Log.Warn("troupe: cannot read a queue; trying again", "topic", l.Topic, "queue", l.source.queue, "error", refusal)
	}
	l.readFailureLogged, l.verified = true, false
	l.pause = l.ctx.After(core.RetryPause, l.advance)
}

// dropPosition forgets the loop's position. Handlers that are running finish, and count for nothing.
func (l *pullLoop) dropPosition() {
	l.withdraw(l.source)
	l.positioned = false
	l.ignoreAnswers()
}

func (l *pullLoop) startAt(offset int64) {
	l.pulled, l.positioned, l.seek, l.committed = processQueue{next: offset}, true, nil, -1
	l.finishedBefore = offset
}

// findStart positions the loop: where it was told to seek, at the group's offset, or else by time.
func (l *pullLoop) findStart() {
	fromMS := *cmp.Or(l.StartMS, &l.calledMS)
	found := func(answer proto.Message) {
		if offset, refusal := actorkit.As[*messages.Offset](answer); refusal == nil {
			l.startAt(offset.Offset)
		}
	}
	search := &messages.SearchOffset{Topic: l.Topic, QueueId: l.queueID(), TimeMs: fromMS}
	switch {
	case l.seek != nil:
		l.startAt(*l.seek)
		l.advance()
	case l.Broadcast || l.Group == ReaderGroup && l.StartMS != nil:
		l.ask(search, found)
	default:
		request := &messages.GetOffset{Group: l.Group, Topic: l.Topic, QueueId: l.queueID(), CommittedOnly: l.StartMS != nil, Starting: true, FromTimeMs: &fromMS}
		l.ask(request, func(answer proto.Message) {
			found(answer)
			if !l.positioned {
				l.ask(search, found)
			}
		})
	}
}

func (l *pullLoop) pull() {
	count, bytes := l.pulled.room(l.Limits)
	request := &messages.Pull{Group: l.Group, Topic: l.Topic, QueueId: l.queueID(), Offset: l.pulled.next,
		MaxMessages: int32(min(count, 1<<20)), MaxBytes: int32(bytes), HoldMs: pullHold.Milliseconds(), Subscription: l.Filter, Resumes: true}
	if l.suggested != "" {
		l.pullSuggested(request)
		return
	}
	l.askAt(l.address(), request, pullTimeout, func(answer proto.Message) {
		if pulled, refusal := actorkit.As[*messages.Pulled](answer); refusal != nil {
			l.onRefusal(refusal)
		} else {
			l.onPulled(pulled)
		}
	})
}

func (l *pullLoop) onPulled(pulled *messages.Pulled) {
	asked := l.pulled.next
	l.readFailureLogged = false
	l.takeSuggestion(pulled.SuggestedBrokerId)
	switch pulled.Status {
	case messages.Pulled_OFFSET_TOO_SMALL:
		l.Cluster.Log.Warn("troupe: messages expired before they were read", "topic", l.Topic, "queue", l.source.queue, "from", asked, "to", pulled.NextOffset)
	case messages.Pulled_OFFSET_RESET, messages.Pulled_OFFSET_OVERFLOW_BADLY, messages.Pulled_NO_MESSAGE_IN_QUEUE:
		if pulled.NextOffset != asked || pulled.Status == messages.Pulled_OFFSET_RESET {
			l.resetTo(pulled.NextOffset)
			return
		}
	}
	if l.manual { // a Reader decodes a message after it has finished it, so the buffer cannot be used again
		pulled.TakeBuffer()
	}
	msgs, err := l.pulled.add(l.source, pulled, l.Limits)
	if l.targets != nil {
		msgs = slices.DeleteFunc(slices.Clone(msgs), l.isOrdered)
	}
	if !l.Ordered {
		l.submit(msgs...)
	}
	if err != nil {
		l.onRefusal(messages.AsError(err))
	}
}

// resetTo goes where the broker has sent the loop. What it has in hand is never committed.
func (l *pullLoop) resetTo(offset int64) {
	l.source.resets.Add(1)
	l.dropPosition()
	l.seek = &offset
}

// checkForReset pulls nothing, to hear of a reset while there is no room to pull: a
// reset is how an operator frees a consumer that is stuck.
func (l *pullLoop) checkForReset() {
	if !l.positioned || l.asking || l.releasing || !l.leased() {
		return
	}
	l.ask(&messages.Pull{Group: l.Group, Topic: l.Topic, QueueId: l.queueID(), Offset: -1, Subscription: l.Filter}, func(answer proto.Message) {
		if pulled, _ := answer.(*messages.Pulled); pulled.GetStatus() == messages.Pulled_OFFSET_RESET {
			l.resetTo(pulled.NextOffset)
		}
	})
}

const (
	// A suggested member that has nothing for this long may be behind, so the usual one is asked.
	suggestedHold = time.Second
	// After a suggested member has failed, suggestions are passed over for this long.
	suggestionPause = 5 * time.Second
)

// pendingCall is a request made by call that has no answer yet.
type pendingCall struct{ then func(proto.Message) }

// address is the usual broker: the master, or else the first slave.
func (l *pullLoop) address() string { return routes.Preferred(l.brokers) }

func (l *pullLoop) masterless() bool { return routes.Master(l.brokers) == "" }

// replicated reports whether another broker may take the usual one's place.
func (l *pullLoop) replicated() bool {
	return len(l.brokers.Addresses) > 1 || l.brokers.GroupAddress != ""
}

// onBrokersChanged turns to the group's new members. It keeps the position, which means the same on all of them.
func (l *pullLoop) onBrokersChanged(group *messages.BrokerGroup) {
	moved := routes.Preferred(group) != l.address() || routes.Leader(group) != routes.Leader(l.brokers)
	l.brokers = group
	suggestedGone := l.suggested != "" && !slices.Contains(slices.Collect(maps.Values(group.Addresses)), l.suggested)
	if moved || suggestedGone {
		l.suggested = ""
		l.ignoreAnswers()
	}
	if !moved {
		return
	}
	l.committed = -1 // the last broker may not have passed the offset on
	if l.renew.Pending() && !l.leaseExpires.IsZero() {
		l.renew.Stop()
		l.lease()
	}
	stuck := slices.Clone(l.calls)
	l.ctx.After(routes.HandoverGrace, func() {
		for _, c := range stuck {
			l.endCall(c, messages.Errorf(messages.Error_UNCERTAIN, "the broker's master has changed"))
		}
	})
}

// call makes a request of the usual broker. It stops waiting soon after that is another.
func (l *pullLoop) call(request proto.Message, then func(proto.Message)) {
	c := &pendingCall{then}
	l.calls = append(l.calls, c)
	l.ctx.Ask(l.Cluster.Broker(l.address()), request, core.AskTimeout, func(answer proto.Message) { l.endCall(c, answer) })
}

func (l *pullLoop) endCall(c *pendingCall, answer proto.Message) {
	if i := slices.Index(l.calls, c); i >= 0 {
		l.calls = slices.Delete(l.calls, i, i+1)
		c.then(answer)
	}
}

// callThroughFailover repeats a request through a change of master, until a deadline.
func (l *pullLoop) callThroughFailover(request proto.Message, deadline time.Time, then func(proto.Message)) {
	l.call(request, func(answer proto.Message) {
		if core.Transient(actorkit.Refusal(answer)) && l.replicated() && l.ctx.Now().Before(deadline) {
			l.ctx.After(core.RetryPause, func() { l.callThroughFailover(request, deadline, then) })
		} else {
			then(answer)
		}
	})
}

// takeSuggestion takes a broker's word on which member to pull from next.
func (l *pullLoop) takeSuggestion(brokerID int64) {
	l.suggested = l.brokers.Addresses[brokerID]
	if l.suggested == l.address() || l.ctx.Now().Before(l.suggestionsFrom) {
		l.suggested = ""
	}
}

// pullSuggested pulls from the suggested member, and takes only messages from it. Anything else is for the usual one to say.
func (l *pullLoop) pullSuggested(request *messages.Pull) {
	request.HoldMs = suggestedHold.Milliseconds()
	l.askAt(l.suggested, request, suggestedHold+core.AskTimeout, func(answer proto.Message) {
		l.suggested = ""
		switch pulled, refusal := actorkit.As[*messages.Pulled](answer); {
		case refusal != nil:
			l.suggestionsFrom, l.verified = l.ctx.Now().Add(suggestionPause), false
		case pulled.Status == messages.Pulled_FOUND || pulled.Status == messages.Pulled_NO_MATCHED_MESSAGE:
			l.onPulled(pulled)
		default:
			l.verified = false
		}
	})
}
