package overseer

import (
	"slices"

	"github.com/troupemq/troupe/actors/internal/filter"
	"github.com/troupemq/troupe/messages"
)

func (s *survey) showLetter(msg *messages.ShowLetter) (*messages.Life, error) {
	found, err := s.anywhere(msg.Topic, msg.Id)
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, s.notFound(messages.Error_NOT_FOUND, "no message has the id %.100q (one that is delayed or undecided is found only by its offset id)", msg.Id)
	}
	m := slices.MaxFunc(found, newestFirst)
	topic := text(m.Topic())
	if origin := m.property(messages.PropertyRetryTopic); origin != "" && ofGroup(topic) {
		topic = origin
		if first, _ := s.byID(origin, m.id()); len(first) > 0 {
			m = slices.MaxFunc(first, newestFirst)
		}
	}
	life := &messages.Life{Letter: s.letter(m, shownBytes), Held: true}
	s.scan(m.broker, text(m.Topic()), m.QueueID(), m.QueueOffset(), m.QueueOffset()+1, func(queued stored) bool {
		life.Held = queued.LogOffset() != m.LogOffset()
		return false
	})
	copies, _ := s.search(topic, &messages.FindMessages{Key: m.id(), Unique: true})
	copies = slices.DeleteFunc(copies, func(other stored) bool {
		return other.broker.name == m.broker.name && other.LogOffset() == m.LogOffset()
	})
	if life.Held && len(copies) > 0 { // it has been delivered since
		m, copies = copies[0], copies[1:]
		life.Letter, life.Held = s.letter(m, shownBytes), false
	}
	life.Copies = s.letters(copies)
	if !life.Held {
		// A retry that is not due is in no queue, and only the broker's next timers can be searched.
		timers := read[*messages.Timers](s, m.broker, &messages.GetTimers{MaxTimers: maxLetters})
		life.TimersUnseen = len(timers.GetNext()) == maxLetters && timers.Pending > maxLetters
		life.Readers = each(s.readersOf(m), func(group string) *messages.Life_Reader { return s.reader(group, m, timers.GetNext()) })
	}
	life.Missing = s.missing()
	return life, nil
}

// readersOf lists the groups that a message is for. A retry or a dead letter is for one.
func (s *survey) readersOf(m stored) []string {
	topic := text(m.Topic())
	if group, ok := messages.RetryGroup(topic); ok {
		return []string{group}
	} else if group, ok := messages.DeadLetterGroup(topic); ok {
		return []string{group}
	}
	return slices.DeleteFunc(slices.Clone(read[*messages.Readers](s, m.broker, &messages.GetReaders{Topic: topic}).GetGroups()), isInternal)
}

// reader looks on every broker for retries, since a client that cannot send a message back sends it anew.
func (s *survey) reader(group string, m stored, timers []*messages.Timers_Waiting) *messages.Life_Reader {
	copiesIn := func(topic string) []stored {
		found := slices.Concat(each(s.brokers, func(b *broker) []stored {
			return s.lookUp(b, topic, &messages.FindMessages{Key: m.id(), Unique: true, MaxMessages: maxLetters})
		})...)
		slices.SortFunc(found, func(a, b stored) int { return newestFirst(b, a) })
		return found
	}
	retries, dead := copiesIn(messages.RetryTopic(group)), copiesIn(messages.DeadLetterTopic(group))
	reader := &messages.Life_Reader{Group: group, Retries: s.letters(retries), DeadLetters: s.letters(dead)}
	for i, letter := range dead {
		reader.DeadLetters[i].Redriven = slices.ContainsFunc(retries, letter.redrivenAs)
	}
	for _, timer := range timers {
		if timer.Topic == messages.RetryTopic(group) && timer.UniqueId == m.id() {
			reader.NextRetryMs = timer.DueMs
		}
	}
	state := read[*messages.GroupState](s, m.broker, &messages.GetGroupState{Group: group})
	switch {
	case slices.ContainsFunc(reader.DeadLetters, func(letter *messages.Letter) bool { return !letter.Redriven }):
		reader.State = messages.Life_Reader_DEAD
	case len(retries) > 0 && !s.passed(group, retries[len(retries)-1]), reader.NextRetryMs != 0:
		reader.State = messages.Life_Reader_RETRYING
	case broadcasts(state):
		reader.State = messages.Life_Reader_BROADCAST
	case len(retries) == 0 && !s.passed(group, m):
		reader.State = messages.Life_Reader_WAITING
	case len(retries) == 0 && unwanted(state, m):
		reader.State = messages.Life_Reader_FILTERED
	default:
		reader.State = messages.Life_Reader_PASSED
	}
	return reader
}

func (s *survey) passed(group string, m stored) bool {
	request := &messages.GetOffset{Group: group, Topic: text(m.Topic()), QueueId: m.QueueID(), CommittedOnly: true}
	return read[*messages.Offset](s, m.broker, request).GetOffset() > m.QueueOffset()
}

// unwanted reports whether the group has members for the topic, and the filter of each rules the message out.
func unwanted(state *messages.GroupState, m stored) (ruledOut bool) {
	for _, member := range state.GetMembers() {
		for _, subscription := range member.Consumer.GetSubscriptions() {
			if subscription.Topic != string(m.Topic()) {
				continue
			}
			if compiled, _ := filter.Compile(subscription); compiled == nil || compiled.Matches(m.Record) {
				return false
			}
			ruledOut = true
		}
	}
	return ruledOut
}
