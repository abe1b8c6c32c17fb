package clusteradmin

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/messages"
)

const (
	// redriveGroup's offset in a dead-letter queue is at the first message that has not
	// been redriven. Those after it that have been are known by their copies in the retry topic.
	redriveGroup = "CID_RMQ_SYS_REDRIVE"
	// chosenGroup's offset is past the last message that was redriven by its id. It only
	// saves a count from looking for the copies of later ones.
	chosenGroup = catalog.RedriveChosenGroup
	// A count looks for the copies of this many messages.
	maxCounted = 200
	// One request redrives this many, or for this long, which leaves it time to move the cursor.
	maxRedriven = 10_000
	redriveTime = 10 * time.Second
)

// deadQueue is one queue of a dead-letter topic.
type deadQueue struct {
	queue
	*messages.QueueState
	group  string
	cursor int64
}

func (j *job) deadQueues(b *broker, group string) (queues []deadQueue) {
	topic := messages.DeadLetterTopic(group)
	for i, state := range read[*messages.TopicState](j, b, &messages.GetTopicState{Topic: topic}).GetQueues() {
		q := deadQueue{queue: queue{b, topic, int32(i)}, QueueState: state, group: group}
		q.cursor = j.committed(q, redriveGroup)
		queues = append(queues, q)
	}
	return queues
}

// committed is the offset of redriveGroup or chosenGroup, brought inside the queue.
func (j *job) committed(q deadQueue, group string) int64 {
	return min(max(j.groupOffset(q.queue, group), q.MinOffset), q.MaxOffset)
}

func (j *job) advance(q deadQueue, group string, offset int64) {
	if offset > j.committed(q, group) {
		read[*messages.Done](j, q.broker, &messages.CommitOffset{Group: group, Topic: q.topic, QueueId: q.id, Offset: offset})
	}
}

// countDead counts the messages that have not been redriven.
func (j *job) countDead(q deadQueue) int64 {
	dead := q.Count(q.cursor, q.MaxOffset)
	if dead > 0 {
		counted := 0
		j.scan(q.queue, q.cursor, j.committed(q, chosenGroup), noBody, func(m storedMessage) bool {
			if j.redriven(q, m) {
				dead--
			}
			counted++
			return counted < maxCounted
		})
	}
	return dead
}

func (j *job) allDeadQueues(group string) ([]deadQueue, error) {
	queues := slices.Concat(each(j, j.brokers, func(b *broker) []deadQueue { return j.deadQueues(b, group) })...)
	if len(queues) == 0 && cmp.Or(readEach[*messages.Groups](j, j.brokers, &messages.GetGroups{Name: &group})...) == nil {
		return nil, j.noGroup(group)
	}
	return queues, nil
}

func (m storedMessage) redrivenAs(retry storedMessage) bool {
	return retry.broker.name == m.broker.name && retry.property(messages.PropertyRedriven) == strconv.FormatInt(m.LogOffset(), 10)
}

// redriven reports whether a dead letter has been redriven. On a broker with no key index only the cursor tells.
func (j *job) redriven(q deadQueue, m storedMessage) bool {
	if m.QueueOffset() < q.cursor {
		return true
	}
	return slices.ContainsFunc(m.ids(), func(id string) bool {
		found, refusal := j.tryFetch(q.broker, &messages.FindMessages{Topic: messages.RetryTopic(q.group), Key: id, Unique: true, MaxMessages: maxMessages}, noBody)
		if refusal.GetCode() != messages.Error_NOT_SUPPORTED {
			j.noteRefusal(q.broker, refusal)
		}
		return slices.ContainsFunc(found.messages, m.redrivenAs)
	})
}

func (j *job) listDeadLetters(msg *messages.ListDeadLetters) (*messages.Letters, error) {
	queues, err := j.allDeadQueues(msg.Group)
	list, limit := new(messages.Letters), pageSize(msg.MaxLetters)
	var found []storedMessage
	for _, q := range queues {
		first := q.cursor
		if msg.WithRedriven {
			first = q.MinOffset
		}
		for end, listed := q.MaxOffset, 0; end > first; end = q.Before(end, int64(limit)) {
			if listed >= limit || j.ctx.Since(j.deadline) >= 0 {
				list.More = true
				break
			}
			j.scan(q.queue, max(first, q.Before(end, int64(limit))), end, previewBytes, func(m storedMessage) bool {
				m.wasRedriven = j.redriven(q, m)
				if (msg.WithRedriven || !m.wasRedriven) && j.keep(m.keptBytes()) {
					found = append(found, m)
					listed++
				}
				return !j.failed(q.broker)
			})
		}
		slices.SortFunc(found, newestFirst)
		list.More = list.More || len(found) > limit
		found = j.keepFirst(found, limit)
	}
	list.Letters, list.Missing = j.previews(found), j.missing()
	return list, err
}

// redrive delivers dead letters to their group again: those named, or else the oldest that wait.
func (j *job) redrive(msg *messages.Redrive) (*messages.Redriven, error) {
	queues, err := j.allDeadQueues(msg.Group)
	if err != nil {
		return nil, err
	}
	chosen, err := j.findDeadLetters(msg)
	if j.shortage != nil {
		return nil, j.shortage
	}
	if err != nil {
		return nil, err
	}
	result, began := new(messages.Redriven), j.ctx.Now()
	for _, q := range queues {
		for _, m := range chosen {
			if m.broker.name == q.broker.name && m.QueueID() == q.id {
				if done := j.redriveOne(q, m, result); done {
					j.advance(q, chosenGroup, m.QueueOffset()+1)
				}
			}
		}
		// The cursor moves over all that is done. With no ids that is every message, as it goes.
		cursor := q.cursor
		j.scan(q.queue, q.cursor, q.MaxOffset, noBody, func(m storedMessage) bool {
			var done bool
			switch {
			case len(msg.Ids) > 0:
				done = j.redriven(q, m)
			case msg.ToMs != 0 && m.StoreTimeMS() > msg.ToMs:
			case result.Letters >= maxRedriven || j.ctx.Since(began) > redriveTime:
				result.More = true
			default:
				done = j.redriveOne(q, m, result)
			}
			if done {
				cursor = m.QueueOffset() + 1
			}
			return done
		})
		j.advance(q, redriveGroup, cursor)
	}
	result.Missing = j.missing()
	return result, nil
}

// findDeadLetters finds all the messages named, or none, and gives each queue's oldest first.
func (j *job) findDeadLetters(msg *messages.Redrive) (chosen []storedMessage, _ error) {
	if len(msg.Ids) > maxMessages {
		return nil, messages.Errorf(messages.Error_BAD_REQUEST, "name at most %d dead letters at a time", maxMessages)
	}
	topic := messages.DeadLetterTopic(msg.Group)
	for _, id := range msg.Ids {
		found, err := j.findByID(topic, id)
		if err != nil && messages.AsError(err).Code == messages.Error_BAD_REQUEST {
			return nil, err
		}
		if len(found) == 1 && string(found[0].Topic()) != topic { // the offset id of the message that it came from
			found = slices.Concat(each(j, found[0].ids(), func(key string) []storedMessage {
				return j.lookUp(j.brokers, topic, &messages.FindMessages{Key: key, Unique: true})
			})...)
		}
		if len(found) == 0 {
			return nil, j.notFound(messages.Error_NOT_FOUND, "group %s has no dead letter with the id %.100q", msg.Group, id)
		}
		chosen = append(chosen, found...)
	}
	slices.SortFunc(chosen, func(a, b storedMessage) int { return cmp.Compare(a.QueueOffset(), b.QueueOffset()) })
	return chosen, nil
}

// redriveOne reports whether the message has now been redriven. The broker's writer refuses to
// redrive a message twice, but one of release 1 does not. So the message is looked up first, and
// left alone if the broker cannot say.
func (j *job) redriveOne(q deadQueue, m storedMessage, result *messages.Redriven) bool {
	if j.redriven(q, m) {
		return true
	}
	if j.failed(q.broker) {
		return false
	}
	_, refusal := ask[*messages.Done](j, q.broker, &messages.SendBack{Group: q.group, LogOffset: m.LogOffset(), Redrive: true})
	if refusal.GetCode() == messages.Error_ALREADY_DONE {
		return true
	}
	if refusal != nil { // whatever its code, since the message is there and stays behind
		j.noteRefusal(q.broker, messages.Errorf(messages.Error_INTERNAL, "the dead letter %.100q: %v", m.id(), refusal))
		return false
	}
	result.Letters++
	return true
}
