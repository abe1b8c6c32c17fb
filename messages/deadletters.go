package messages

import (
	"bytes"
	"slices"
	"sort"
)

// RedriveGroup's offset in a dead-letter queue is at or before the first letter that waits for a redrive.
// It tells retention, and RocketMQ's tools, that those before it are done with.
const RedriveGroup = "CID_RMQ_SYS_REDRIVE"

// InRetryTopic reports whether a message is in some group's retry topic.
func (r Record) InRetryTopic() bool { return bytes.HasPrefix(r.Topic(), []byte(retryPrefix)) }

// InDeadLetterTopic reports whether a message is in some group's dead-letter topic.
func (r Record) InDeadLetterTopic() bool { return bytes.HasPrefix(r.Topic(), []byte(deadLetterPrefix)) }

// Waits reports whether the dead letter at an offset waits for a redrive.
func (q *Failures_DeadQueue) Waits(offset int64) bool { return runsHave(q.GetWaiting(), offset) }

// IsCopy reports whether another dead letter stands for the one at an offset.
func (q *Failures_DeadQueue) IsCopy(offset int64) bool { return runsHave(q.GetCopies(), offset) }

func runsHave(runs []*Failures_Run, offset int64) bool {
	at := sort.Search(len(runs), func(i int) bool { return runs[i].To > offset })
	return at < len(runs) && runs[at].From <= offset
}

// SetState gives a dead-letter queue its state, leaves out the letters that have expired, and counts those that wait.
func (q *Failures_DeadQueue) SetState(state *QueueState) (waiting int64) {
	q.State = state
	for _, run := range q.Waiting {
		run.From, run.To = max(run.From, state.MinOffset), min(run.To, state.MaxOffset)
		waiting += state.Count(run.From, run.To)
	}
	q.Waiting = slices.DeleteFunc(q.Waiting, func(run *Failures_Run) bool { return state.Count(run.From, run.To) == 0 })
	return waiting
}
