package clusteradmin

import (
	"time"

	"github.com/troupemq/troupe/messages"
)

// One request redrives this many, or for this long, which leaves it time to move the cursor.
const (
	maxRedriven = 10_000
	redriveTime = 10 * time.Second
)

// redrive is one request to deliver dead letters to their group again. Each broker's writer lets
// a letter be redriven once, so a redrive may be repeated, or run beside another.
type redrive struct {
	*job
	request *messages.Redrive
	result  *messages.Redriven
	began   time.Time
	// queues are as they were before any letter was redriven.
	queues []deadQueue
	// fingerprints are those of the letters that the queue in hand has had redriven.
	fingerprints []uint64
}

// redrive takes the letters named, or else the oldest that wait.
func (j *job) redrive(msg *messages.Redrive) (*messages.Redriven, error) {
	queues, err := j.allDeadQueues(msg.Group)
	if err != nil {
		return nil, err
	}
	chosen, err := j.findDeadLetters(msg, queues)
	if j.shortage != nil {
		return nil, j.shortage
	}
	if err != nil {
		return nil, err
	}
	r := &redrive{job: j, request: msg, result: new(messages.Redriven), began: j.ctx.Now(), queues: queues}
	doneTo := map[queue]int64{}
	for _, q := range queues {
		if len(msg.Ids) == 0 {
			doneTo[q.queue] = r.takeOldest(q)
		}
		for _, m := range chosen {
			if q.holds(m) {
				r.take(q, m)
			}
		}
		r.dismissCopies(q.broker)
	}
	for _, left := range each(j, j.brokers, func(b *broker) int64 { return r.moveCursors(b, doneTo) }) {
		r.result.Left += left
	}
	r.result.Missing = j.missing()
	return r.result, nil
}

// takeOldest redrives a queue's letters in order, and returns the offset before which none waits any more.
func (r *redrive) takeOldest(q deadQueue) (doneTo int64) {
	goOn := true
	for _, run := range q.Waiting {
		r.scan(q.queue, run.From, run.To, noBody, func(m storedMessage) bool {
			switch {
			case r.request.ToMs != 0 && m.StoreTimeMS() > r.request.ToMs:
				goOn = false
			case r.result.Letters >= maxRedriven || r.ctx.Since(r.began) > redriveTime:
				goOn, r.result.More = false, true
			default:
				goOn = r.take(q, m)
			}
			if goOn {
				doneTo = m.QueueOffset() + 1
			}
			return goOn
		})
		if !goOn || r.failed(q.broker) {
			break
		}
	}
	return doneTo
}

// take redrives one letter, and reports whether it is now settled.
func (r *redrive) take(q deadQueue, m storedMessage) bool {
	if q.release1 {
		return r.takeOnRelease1(q, m)
	}
	return r.sendBack(m)
}

func (r *redrive) sendBack(m storedMessage) bool {
	if r.failed(m.broker) {
		return false
	}
	_, refusal := ask[*messages.Done](r.job, m.broker, &messages.SendBack{Group: r.request.Group, LogOffset: m.LogOffset(), Redrive: true})
	if refusal.GetCode() == messages.Error_ALREADY_DONE {
		return true
	}
	if refusal != nil { // whatever its code, since the message is there and stays behind
		r.noteRefusal(m.broker, messages.Errorf(messages.Error_INTERNAL, "the dead letter %.100q: %v", m.id(), refusal))
		return false
	}
	r.result.Letters++
	if m.fingerprint != 0 {
		r.fingerprints = append(r.fingerprints, m.fingerprint)
	}
	return true
}

// dismissCopies has the other brokers settle their own letters of the messages that one has just redriven.
// RocketMQ's ordered consumers give a message up to any broker, so one that died twice may be on two.
// A broker that cannot do so keeps its letters, and they are still counted and listed.
func (r *redrive) dismissCopies(source *broker) {
	fingerprints := r.fingerprints
	r.fingerprints = nil
	if len(fingerprints) == 0 {
		return
	}
	for _, b := range r.brokers {
		request := &messages.DismissDeadCopies{Group: r.request.Group, Fingerprints: fingerprints, Ends: map[int32]int64{}}
		for _, q := range r.queues {
			if q.broker == b && len(q.Waiting) > 0 {
				request.Ends[q.id] = q.State.MaxOffset
			}
		}
		if b != source && len(request.Ends) > 0 && !r.failed(b) {
			dismissed, _ := ask[*messages.DeadCopiesDismissed](r.job, b, request)
			r.result.Copies += dismissed.GetLetters()
		}
	}
}

// moveCursors moves the offsets of messages.RedriveGroup up to the first letters that wait, so that
// retention may free the disk before them. It returns how many letters wait on the broker.
func (r *redrive) moveCursors(b *broker, doneTo map[queue]int64) (left int64) {
	for _, q := range r.deadQueues(b, r.request.Group) {
		cursor := q.State.MaxOffset
		if len(q.Waiting) > 0 {
			cursor = max(q.Waiting[0].From, doneTo[q.queue]) // a letter that is damaged cannot be redriven, and is passed
		}
		isMaster := b.id == 0
		if isMaster && cursor > max(r.groupOffset(q.queue, messages.RedriveGroup), q.State.MinOffset) {
			read[*messages.Done](r.job, b, &messages.CommitOffset{Group: messages.RedriveGroup, Topic: q.topic, QueueId: q.id, Offset: cursor})
		}
		for _, run := range q.Waiting {
			left += q.State.Count(max(run.From, cursor), run.To)
		}
	}
	return left
}
