package clusteradmin

import (
	"cmp"
	"slices"

	"github.com/troupemq/troupe/messages"
)

// A retry waits as a timer, and once it is due it is a message of the group's retry topic.

// retry is a retry as a broker has served it.
type retry struct {
	storedMessage
	dueMS int64
	due   bool
}

func (j *job) listRetries(msg *messages.ListRetries) (*messages.RetryList, error) {
	g, err := j.group(msg.Group)
	if err != nil {
		return nil, err
	}
	list, limit := &messages.RetryList{Pops: g.Summary.Pops, DueUpTo: g.Summary.RetriesUpTo}, pageSize(msg.MaxLetters)
	var found []retry
	for _, b := range g.brokers {
		found = append(found, j.readDueRetries(b, msg.Group, limit, list)...)
		found = append(found, j.readWaitingRetries(b, msg.Group, limit, list)...)
	}
	slices.SortStableFunc(found, func(a, b retry) int { return cmp.Compare(a.dueMS, b.dueMS) })
	for _, r := range found[:min(len(found), limit)] {
		list.Retries = append(list.Retries, &messages.RetryList_Retry{Letter: j.describe(r.storedMessage), DueMs: r.dueMS, Due: r.due})
	}
	list.More, list.Missing = list.Due+list.Waiting > int64(len(list.Retries)), j.missingOrStale()
	return list, nil
}

// retryQueues says how far a group has read the queues of its retry topic.
func (j *job) retryQueues(b *broker, group string) (queues []*messages.Progress_Queue) {
	request := &messages.GetProgress{Group: group, Topics: []string{messages.RetryTopic(group)}}
	for _, reading := range read[*messages.Progress](j, b, request).GetReadings() {
		queues = append(queues, reading.Queues...)
	}
	return queues
}

// readDueRetries counts a broker's due retries into a list, and returns the first of them.
func (j *job) readDueRetries(b *broker, group string, limit int, list *messages.RetryList) (found []retry) {
	for _, progress := range j.retryQueues(b, group) {
		list.Due += progress.Lag
		from := max(progress.Position, progress.Pops.GetNext()) // a consumer has, or has had, those that are popped
		if progress.Lag == 0 || len(found) >= limit {
			continue
		}
		j.scan(queue{b, messages.RetryTopic(group), progress.QueueId}, from, progress.State.GetMaxOffset(), noBody, func(m storedMessage) bool {
			kept := j.keep(m.keptBytes())
			if kept {
				found = append(found, retry{m, m.StoreTimeMS(), true})
			}
			return kept && len(found) < limit
		})
	}
	return found
}

// readWaitingRetries is readDueRetries for those that are not due.
func (j *job) readWaitingRetries(b *broker, group string, limit int, list *messages.RetryList) (found []retry) {
	room := j.reserve()
	defer room.Release()
	if room == nil {
		return nil
	}
	answer, release1 := readIfKnown[*messages.WaitingRetries](j, b, &messages.GetWaitingRetries{Group: group, MaxRetries: int32(limit)})
	if release1 {
		list.Waiting += j.retriesOfRelease1(b, group)
		return nil
	}
	list.Waiting += answer.GetWaiting()
	for _, waiting := range answer.GetNext() {
		record, _, err := messages.CutRecord(waiting.Record)
		if m := (storedMessage{broker: b, Record: record}); err == nil && j.keep(m.keptBytes()) {
			found = append(found, retry{m, waiting.DueMs, false})
		}
	}
	return found
}

// retriesInReset counts a group's retries, and says whether a reset skips them. A group's topics share its retries,
// and those have no place in any topic's time. So they are skipped only by a reset to the end of all that the group reads.
func (j *job) retriesInReset(msg *messages.ResetGroup, g *group) *messages.GroupReset_Retries {
	knowsAllTopics := len(j.missingOrStale()) == 0
	ofAllTopics := msg.Topic == "" || knowsAllTopics && slices.Equal(g.Summary.Topics, []string{msg.Topic})
	skips := msg.TimeMs == -1 && !msg.KeepRetries && (ofAllTopics || isOfRetryTopic(msg))
	total := &messages.GroupReset_Retries{Due: g.Summary.Retries, DueUpTo: g.Summary.RetriesUpTo, Waiting: g.Summary.RetriesWaiting, Skipped: skips}
	if isOfRetryTopic(msg) {
		total.Due = 0
	}
	return total
}

// isOfRetryTopic reports whether a reset names the retry topic. It then moves past, and counts, the due retries as it does any messages.
func isOfRetryTopic(msg *messages.ResetGroup) bool {
	return msg.Topic == messages.RetryTopic(msg.Group)
}

// skipRetries skips a group's retries, and sets the counts in total to those that it has skipped.
func (j *job) skipRetries(msg *messages.ResetGroup, g *group, total *messages.GroupReset_Retries) {
	total.Due, total.Waiting = 0, 0
	for _, part := range each(j, g.brokers, func(b *broker) *messages.GroupReset_Retries { return j.skipRetriesOn(b, msg) }) {
		total.Due, total.Waiting = total.Due+part.Due, total.Waiting+part.Waiting
	}
}

// skipRetriesOn skips them on one broker. Those that wait go first, so that none comes due in between.
func (j *job) skipRetriesOn(b *broker, msg *messages.ResetGroup) *messages.GroupReset_Retries {
	group := msg.Group
	skipped := new(messages.GroupReset_Retries)
	if j.unreachable[b.String()] {
		return skipped
	}
	waiting, refusal := ask[*messages.RetriesSkipped](j, b, &messages.SkipRetries{Group: group})
	hasNone := refusal.GetCode() == messages.Error_NOT_SUPPORTED && j.retriesOfRelease1(b, group) == 0
	if refusal != nil && !hasNone {
		j.noteRefusal(b, messages.Errorf(messages.Error_INTERNAL, "the retries that are not due may still come: %v", refusal))
	}
	skipped.Waiting = waiting.GetRetries()
	if isOfRetryTopic(msg) {
		return skipped
	}
	var due int64
	for _, progress := range j.retryQueues(b, group) {
		due += progress.Lag
	}
	if due > 0 && read[*messages.Moved](j, b, &messages.ResetOffsets{Group: group, Topic: messages.RetryTopic(group), TimeMs: -1}) != nil {
		skipped.Due = due
	}
	return skipped
}
