package clusteradmin

import (
	"cmp"
	"slices"

	"github.com/troupemq/troupe/messages"
)

// deadQueue is one queue of a dead-letter topic, with the letters that wait in it.
type deadQueue struct {
	queue
	*messages.Failures_DeadQueue
	// release1: the broker runs that release. uncounted: some letters that seem to wait may then have been redriven.
	release1, uncounted bool
}

// failuresOf counts a group's waiting retries and dead letters on one broker. It gives nil if there can be none.
func (j *job) failuresOf(b *broker, group string) *messages.Failures_Group {
	failures, release1 := j.askFailures(b, &messages.GetFailures{Group: group})
	if release1 {
		return j.failuresOfRelease1(b, group)
	}
	return failures
}

// askFailures is read for one group, and tells a broker that does not know the request.
func (j *job) askFailures(b *broker, request *messages.GetFailures) (_ *messages.Failures_Group, release1 bool) {
	answer, release1 := readIfKnown[*messages.Failures](j, b, request)
	if len(answer.GetGroups()) == 0 {
		return nil, release1
	}
	return answer.Groups[0], false
}

func (j *job) deadQueues(b *broker, group string) (queues []deadQueue) {
	failures, release1 := j.askFailures(b, &messages.GetFailures{Group: group, WithQueues: true})
	if release1 {
		return j.deadQueuesOfRelease1(b, group)
	}
	for _, described := range failures.GetDeadQueues() {
		queues = append(queues, deadQueue{queue: queue{b, messages.DeadLetterTopic(group), described.QueueId}, Failures_DeadQueue: described})
	}
	return queues
}

func (j *job) allDeadQueues(group string) ([]deadQueue, error) {
	if messages.CheckGroupName(group) != nil {
		return nil, j.noGroup(group)
	}
	queues := slices.Concat(each(j, j.brokers, func(b *broker) []deadQueue { return j.deadQueues(b, group) })...)
	if len(queues) == 0 && cmp.Or(readEach[*messages.Groups](j, j.brokers, &messages.GetGroups{Name: &group})...) == nil {
		return nil, j.noGroup(group)
	}
	return queues, nil
}

// countWaiting counts the letters that wait for a redrive.
func countWaiting(queues []deadQueue) (count int64) {
	for _, q := range queues {
		for _, run := range q.Waiting {
			count += q.State.Count(run.From, run.To)
		}
	}
	return count
}

// whole is the queue as one run.
func (q deadQueue) whole() []*messages.Failures_Run {
	return []*messages.Failures_Run{{From: q.State.MinOffset, To: q.State.MaxOffset}}
}

// holds reports whether a message is in the queue.
func (q deadQueue) holds(m storedMessage) bool { return m.queue() == q.queue }

// describeDead describes dead letters, with what their queues say has become of them.
func (j *job) describeDead(queues []deadQueue, dead []storedMessage) []*messages.Letter {
	letters := j.previews(dead)
	for i, m := range dead {
		at := slices.IndexFunc(queues, func(q deadQueue) bool { return q.holds(m) && m.QueueOffset() < q.State.MaxOffset })
		if at >= 0 && !queues[at].Waits(m.QueueOffset()) {
			letters[i].DeadCopy = queues[at].IsCopy(m.QueueOffset())
			letters[i].Redriven = !letters[i].DeadCopy
		}
	}
	return letters
}

func (j *job) listDeadLetters(msg *messages.ListDeadLetters) (*messages.Letters, error) {
	queues, err := j.allDeadQueues(msg.Group)
	if err != nil {
		return nil, err
	}
	j.noteUncounted(queues)
	limit, listable := pageSize(msg.MaxLetters), int64(0)
	var found []storedMessage
	for _, q := range queues {
		runs := q.Waiting
		if msg.WithRedriven {
			runs = q.whole()
		}
		left := int64(limit)
		for _, run := range slices.Backward(runs) {
			count := q.State.Count(run.From, run.To)
			if left > 0 {
				found = append(found, j.readLetters(q, max(run.From, q.State.Before(run.To, left)), run.To)...)
			}
			listable, left = listable+count, left-count
		}
		slices.SortFunc(found, newestFirst)
		found = j.keepFirst(found, limit)
	}
	return &messages.Letters{Letters: j.describeDead(queues, found), More: listable > int64(limit), DeadLetters: countWaiting(queues), Missing: j.missingOrStale()}, nil
}

// readLetters keeps a queue's messages between two offsets.
func (j *job) readLetters(q deadQueue, from, to int64) (found []storedMessage) {
	j.scan(q.queue, from, to, previewBytes, func(m storedMessage) bool {
		kept := j.keep(m.keptBytes())
		if kept {
			found = append(found, m)
		}
		return kept
	})
	return found
}
