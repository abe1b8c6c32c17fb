package overseer

import (
	"slices"
	"strconv"

	"github.com/troupemq/troupe/messages"
)

const (
	// redriveGroup's offset in a dead-letter queue is at the first letter that has not
	// been redriven. Those after it that have been are known by their copies in the retry topic.
	redriveGroup = "CID_RMQ_SYS_REDRIVE"
	maxRedriven  = 10_000
)

// deadQueue is one queue of a dead-letter topic.
type deadQueue struct {
	broker             *broker
	group              string
	id                 int32
	start, cursor, end int64
}

func (q deadQueue) topic() string { return messages.DeadLetterTopic(q.group) }

func (s *survey) deadQueues(b *broker, group string) (queues []deadQueue) {
	topic := messages.DeadLetterTopic(group)
	for i, state := range read[*messages.TopicState](s, b, &messages.GetTopicState{Topic: topic}).GetQueues() {
		cursor := read[*messages.Offset](s, b, &messages.GetOffset{Group: redriveGroup, Topic: topic, QueueId: int32(i), CommittedOnly: true}).GetOffset()
		queues = append(queues, deadQueue{b, group, int32(i), state.MinOffset, min(max(cursor, state.MinOffset), state.MaxOffset), state.MaxOffset})
	}
	return queues
}

func (s *survey) allDeadQueues(group string) ([]deadQueue, error) {
	queues := slices.Concat(each(s.brokers, func(b *broker) []deadQueue { return s.deadQueues(b, group) })...)
	if len(queues) == 0 && !slices.Contains(each(s.brokers, func(b *broker) bool {
		return read[*messages.Groups](s, b, &messages.GetGroups{Name: &group}) != nil
	}), true) {
		return nil, s.noGroup(group)
	}
	return queues, nil
}

func (m stored) redrivenAs(retry stored) bool {
	return retry.broker.name == m.broker.name && retry.property(messages.PropertyRedriven) == strconv.FormatInt(m.LogOffset(), 10)
}

// redriven takes a letter that cannot be looked up, as on a broker with no key index, for one that is not.
func (s *survey) redriven(q deadQueue, m stored) bool {
	if m.QueueOffset() < q.cursor {
		return true
	}
	found, _ := ask[*messages.Found](s, q.broker, &messages.FindMessages{Topic: messages.RetryTopic(q.group), Key: m.id(), Unique: true, MaxMessages: maxLetters})
	return slices.ContainsFunc(cut(q.broker, found.GetRecords()), m.redrivenAs)
}

func (s *survey) listDeadLetters(msg *messages.ListDeadLetters) (*messages.Letters, error) {
	queues, err := s.allDeadQueues(msg.Group)
	list, limit := new(messages.Letters), wanted(msg.MaxLetters)
	for _, q := range queues {
		first := q.cursor
		if msg.WithRedriven {
			first = q.start
		}
		for end, listed := q.end, 0; end > first; end -= int64(limit) {
			if listed >= limit || s.life.Err() != nil {
				list.More = true
				break
			}
			s.scan(q.broker, q.topic(), q.id, max(first, end-int64(limit)), end, func(m stored) bool {
				letter := s.letter(m, previewBytes)
				if letter.Redriven = s.redriven(q, m); msg.WithRedriven || !letter.Redriven {
					list.Letters, listed = append(list.Letters, letter), listed+1
				}
				return true
			})
		}
	}
	slices.SortFunc(list.Letters, func(a, b *messages.Letter) int {
		return slices.Compare([]int64{b.StoredMs, b.QueueOffset}, []int64{a.StoredMs, a.QueueOffset})
	})
	list.More, list.Letters, list.Missing = list.More || len(list.Letters) > limit, list.Letters[:min(len(list.Letters), limit)], s.missing()
	return list, err
}

func (s *survey) redrive(msg *messages.Redrive) (*messages.Redriven, error) {
	queues, err := s.allDeadQueues(msg.Group)
	if err != nil {
		return nil, err
	}
	chosen, err := s.chooseLetters(msg)
	if err != nil {
		return nil, err
	}
	result := new(messages.Redriven)
	for _, q := range queues {
		for _, m := range chosen {
			if m.broker.name == q.broker.name && m.QueueID() == q.id {
				s.redriveOne(q, m, result)
			}
		}
		// The cursor moves over all that is done. With no ids that is every letter, as it goes.
		cursor := q.cursor
		s.scan(q.broker, q.topic(), q.id, q.cursor, q.end, func(m stored) bool {
			result.More = result.More || len(msg.Ids) == 0 && result.Letters >= maxRedriven
			done := !result.More && (len(msg.Ids) == 0 && s.redriveOne(q, m, result) || len(msg.Ids) > 0 && s.redriven(q, m))
			if done {
				cursor = m.QueueOffset() + 1
			}
			return done
		})
		if cursor > q.cursor {
			read[*messages.Done](s, q.broker, &messages.CommitOffset{Group: redriveGroup, Topic: q.topic(), QueueId: q.id, Offset: cursor})
		}
	}
	result.Missing = s.missing()
	return result, nil
}

// chooseLetters finds all the letters named, or none.
func (s *survey) chooseLetters(msg *messages.Redrive) (chosen []stored, _ error) {
	if len(msg.Ids) > maxLetters {
		return nil, messages.Errorf(messages.Error_BAD_REQUEST, "name at most %d dead letters at a time", maxLetters)
	}
	topic := messages.DeadLetterTopic(msg.Group)
	for _, id := range msg.Ids {
		found, _ := s.byID(topic, id)
		if len(found) == 1 && string(found[0].Topic()) != topic { // the offset id of the message that it came from
			found, _ = s.search(topic, &messages.FindMessages{Key: found[0].id(), Unique: true})
		}
		if len(found) == 0 {
			return nil, s.notFound(messages.Error_NOT_FOUND, "group %s has no dead letter with the id %.100q", msg.Group, id)
		}
		chosen = append(chosen, found...)
	}
	return chosen, nil
}

// redriveOne reports whether the letter has now been redriven.
func (s *survey) redriveOne(q deadQueue, m stored, result *messages.Redriven) bool {
	if s.redriven(q, m) {
		return true
	}
	done := read[*messages.Done](s, q.broker, &messages.SendBack{Group: q.group, LogOffset: m.LogOffset(), Redrive: true}) != nil
	if done {
		result.Letters++
	}
	return done
}
