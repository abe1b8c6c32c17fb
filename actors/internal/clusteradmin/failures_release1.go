package clusteradmin

import (
	"slices"
	"strconv"

	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/messages"
)

// Name servers are upgraded first, and a broker of release 1 counts neither retries nor dead letters.
// This file works both out from what such a broker does say, and reports it where that is not enough.

// maxLookedUp bounds the dead letters of one queue whose redriven copies a count looks for.
const maxLookedUp = 1000

// failuresOfRelease1 is failuresOf for a broker of release 1.
func (j *job) failuresOfRelease1(b *broker, group string) *messages.Failures_Group {
	queues := j.deadQueuesOfRelease1(b, group)
	j.noteUncounted(queues)
	return &messages.Failures_Group{Name: group, DeadLetters: countWaiting(queues), RetriesWaiting: j.retriesOfRelease1(b, group)}
}

// retriesOfRelease1 counts a group's retries among the broker's next timers.
func (j *job) retriesOfRelease1(b *broker, group string) (waiting int64) {
	if j.timersOfRelease1 == nil {
		j.timersOfRelease1 = map[*broker]*messages.Timers{}
	}
	timers := j.timersOfRelease1[b]
	if timers == nil {
		timers = read[*messages.Timers](j, b, &messages.GetTimers{MaxTimers: maxMessages})
		j.timersOfRelease1[b] = timers
	}
	if len(timers.GetNext()) == maxMessages && timers.Pending > maxMessages {
		j.noteRefusal(b, messages.Errorf(messages.Error_NOT_SUPPORTED, "it runs release 1, and has too many delayed messages for its retries to be counted"))
	}
	for _, timer := range timers.GetNext() {
		if timer.Topic == messages.RetryTopic(group) {
			waiting++
		}
	}
	return waiting
}

// deadQueuesOfRelease1 goes by the cursor, and by the key index for the letters that may have been redriven by their ids.
func (j *job) deadQueuesOfRelease1(b *broker, group string) (queues []deadQueue) {
	topic := messages.DeadLetterTopic(group)
	for i, state := range read[*messages.TopicState](j, b, &messages.GetTopicState{Topic: topic}).GetQueues() {
		q := deadQueue{queue: queue{b, topic, int32(i)}, Failures_DeadQueue: &messages.Failures_DeadQueue{QueueId: int32(i)}, release1: true}
		from, lookedUp := max(j.groupOffset(q.queue, messages.RedriveGroup), state.MinOffset), 0
		j.scan(q.queue, from, min(j.groupOffset(q.queue, catalog.RedriveChosenGroup), state.MaxOffset), noBody, func(m storedMessage) bool {
			lookedUp++
			redriven, known := j.hasRedrivenCopy(group, m)
			if redriven {
				q.Waiting, from = append(q.Waiting, &messages.Failures_Run{From: from, To: m.QueueOffset()}), m.QueueOffset()+1
			}
			q.uncounted = !known || lookedUp > maxLookedUp
			return !q.uncounted
		})
		q.Waiting = append(q.Waiting, &messages.Failures_Run{From: from, To: state.MaxOffset})
		q.SetState(state)
		queues = append(queues, q)
	}
	return queues
}

// noteUncounted reports the brokers whose counts may have letters that have been redriven.
func (j *job) noteUncounted(queues []deadQueue) {
	for _, q := range queues {
		if q.uncounted {
			j.noteRefusal(q.broker, messages.Errorf(messages.Error_NOT_SUPPORTED, "it runs release 1, and may count dead letters that have been redriven"))
		}
	}
}

// hasRedrivenCopy looks in the key index, which the broker may not have.
func (j *job) hasRedrivenCopy(group string, m storedMessage) (redriven, known bool) {
	isCopy := func(retry storedMessage) bool {
		return retry.property(messages.PropertyRedriven) == strconv.FormatInt(m.LogOffset(), 10)
	}
	for _, id := range m.ids() {
		found, refusal := j.tryFetch(m.broker, &messages.FindMessages{Topic: messages.RetryTopic(group), Key: id, Unique: true, MaxMessages: maxMessages}, noBody)
		if refusal.GetCode() == messages.Error_NOT_SUPPORTED {
			return false, false
		}
		j.noteRefusal(m.broker, refusal)
		if slices.ContainsFunc(found.messages, isCopy) {
			return true, true
		}
	}
	return false, true
}

// takeOnRelease1 is take for a broker that would redrive a letter twice, so the letter is looked up first.
func (r *redrive) takeOnRelease1(q deadQueue, m storedMessage) bool {
	if !q.Waits(m.QueueOffset()) {
		return true
	}
	if redriven, _ := r.hasRedrivenCopy(r.request.Group, m); redriven {
		return true
	}
	settled := r.sendBack(m)
	if settled && len(r.request.Ids) > 0 && m.QueueOffset() >= r.groupOffset(q.queue, catalog.RedriveChosenGroup) {
		read[*messages.Done](r.job, q.broker, &messages.CommitOffset{Group: catalog.RedriveChosenGroup, Topic: q.topic, QueueId: q.id, Offset: m.QueueOffset() + 1})
	}
	return settled
}
