package clusteradmin

import (
	"slices"

	"github.com/troupemq/troupe/messages"
)

// This file says what a group has done with a message, and claims no more than the brokers know.
// They are told of a failure and of a popped message's acknowledgement. A group that pulls only moves its offset.

// attempts are one group's retries and dead letters of a message, oldest first.
type attempts []storedMessage

// due lists the retries that are in a queue.
func (a attempts) due() []storedMessage {
	return without(a, func(m storedMessage) bool { return !m.InRetryTopic() || m.hold() != nil })
}

// dead lists the dead letters.
func (a attempts) dead() []storedMessage { return without(a, storedMessage.InRetryTopic) }

// lastDue returns the last retry that is in a queue, or else the message itself.
func (a attempts) lastDue(m storedMessage) storedMessage {
	if due := a.due(); len(due) > 0 {
		return due[len(due)-1]
	}
	return m
}

// heldRetry returns the last retry that waits or, if none does, the last attempt if that never reached a queue.
func (a attempts) heldRetry() (held storedMessage, found bool) {
	for _, m := range slices.Backward(a) {
		if m.hold().GetState() == messages.Hold_DELAYED {
			return m, true
		}
	}
	if len(a) > 0 && a[len(a)-1].hold() != nil {
		return a[len(a)-1], true
	}
	return held, false
}

// evidence is what the brokers have said of one message and one group.
type evidence struct {
	group   string
	message storedMessage
	// progress is the group's in the queue of probed. It and state are nil if the broker has not answered.
	probed   storedMessage
	progress *messages.Progress_Queue
	state    *messages.GroupState
	// attempts were read after those.
	attempts       attempts
	attemptsUnseen bool
	// deadLetters describe the dead letters among them.
	deadLetters []*messages.Letter
}

func (e *evidence) judge() messages.Life_Reader_State {
	held, hasHeld := e.attempts.heldRetry()
	switch {
	case e.progress.GetPops().GetProbe().GetClaim() != nil:
		return stateByPops(e.progress.Pops, e.probed)
	case slices.ContainsFunc(e.deadLetters, func(letter *messages.Letter) bool { return !letter.Redriven && !letter.DeadCopy }):
		return messages.Life_Reader_DEAD
	case held.hold().GetState() == messages.Hold_DELAYED:
		return messages.Life_Reader_RETRYING
	case held.hold().GetState() == messages.Hold_SKIPPED:
		return messages.Life_Reader_SKIPPED
	case !e.attempts.lastDue(e.message).is(e.probed): // one has just become due
		return messages.Life_Reader_RETRYING
	case e.onlyBroadcasts():
		return messages.Life_Reader_BROADCAST
	case e.lacksRedrive() || hasHeld || e.progress == nil || e.state == nil:
		return messages.Life_Reader_UNKNOWN
	}
	return e.judgeByProgress()
}

// lacksRedrive reports whether a dead letter is settled, and the retry that has come of it was not seen.
func (e *evidence) lacksRedrive() bool {
	if len(e.deadLetters) == 0 {
		return false
	}
	isLast := e.attempts[len(e.attempts)-1].InDeadLetterTopic() && e.deadLetters[len(e.deadLetters)-1].Redriven
	return isLast || !e.probed.InRetryTopic()
}

// onlyBroadcasts reports whether no member shares the topic. That is known while they are away too.
func (e *evidence) onlyBroadcasts() bool {
	return slices.Contains(e.state.GetBroadcastTopics(), string(e.probed.Topic()))
}

// judgeByProgress is for a message, or its last retry, that has no claim and no later attempt.
func (e *evidence) judgeByProgress() messages.Life_Reader_State {
	popState, offset := stateByPops(e.progress.Pops, e.probed), e.probed.QueueOffset()
	passed := e.progress.GetCommitted() > offset
	// A claim also ends with a dead letter, and a cursor also passes what has expired.
	inDoubt := e.attemptsUnseen || e.probed.match.GetPastRetention()
	switch {
	case popState == messages.Life_Reader_ACKNOWLEDGED && inDoubt:
		return messages.Life_Reader_UNKNOWN
	case popState == messages.Life_Reader_ACKNOWLEDGED:
		return popState
	case e.probed.InGroupTopic() && !passed:
		return messages.Life_Reader_RETRYING
	case e.probed.InGroupTopic():
		return messages.Life_Reader_PASSED
	case popState != messages.Life_Reader_PASSED:
		return popState
	case passed && filteredOut(e.state, e.message):
		return messages.Life_Reader_FILTERED
	case passed:
		return messages.Life_Reader_PASSED
	case e.progress.Committed == nil && e.progress.Position > offset:
		return messages.Life_Reader_BEFORE_START
	}
	return messages.Life_Reader_WAITING
}

// filteredOut reports whether a group has filters on a message's topic, and each rules it out. Those of members that are away count too.
func filteredOut(state *messages.GroupState, m storedMessage) bool {
	var filters []*messages.Subscription
	for _, member := range state.Members {
		filters = append(filters, member.Consumer.GetSubscriptions()...)
	}
	for _, filter := range state.Filters {
		if filter.Topic == string(m.Topic()) {
			filters = append(filters, filter.Subscription)
		}
	}
	filters = without(filters, func(filter *messages.Subscription) bool { return filter.Topic != string(m.Topic()) })
	return len(filters) > 0 && !slices.ContainsFunc(filters, m.isFor)
}
