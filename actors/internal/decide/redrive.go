package decide

import (
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// maxDismissed bounds the fingerprints of one request.
const maxDismissed = 10_000

// checkRedrive lets each dead letter be redriven once. It returns the letter's queue.
func (d *Decider) checkRedrive(letter messages.Record, request *messages.SendBack) (messages.QueueID, *messages.Error) {
	topic := d.ledger.TopicOf(letter)
	if topic == nil {
		return messages.QueueID{}, messages.Errorf(messages.Error_NOT_FOUND, "the dead letters of group %s have been deleted", request.Group)
	}
	id := messages.QueueID{Generation: topic.Config.Generation, Queue: letter.QueueID()}
	if !d.ledger.DeadLetterWaits(id, letter.QueueOffset()) {
		return id, messages.Errorf(messages.Error_ALREADY_DONE, "the dead letter at log offset %d has been redriven already, or another stands for it", request.LogOffset)
	}
	return id, nil
}

// withoutRedriven takes the mark of a redrive off a message that a client sends to a retry topic.
// RocketMQ's clients copy it with the other properties, and on this broker it may name another letter.
func withoutRedriven(record messages.Record) messages.Record {
	if record.Properties().Get(messages.PropertyRedriven) == nil {
		return record
	}
	return record.WithProperties(record.Properties().Without(messages.PropertyRedriven))
}

// dismissDeadCopies settles the dead letters whose messages another broker has redriven.
func (d *Decider) dismissDeadCopies(msg *messages.DismissDeadCopies) proto.Message {
	if len(msg.Fingerprints) > maxDismissed {
		return messages.Errorf(messages.Error_BAD_REQUEST, "name at most %d dead letters at a time", maxDismissed)
	}
	topic := d.ledger.Topic(messages.DeadLetterTopic(msg.Group))
	change, seen := new(messages.Change), map[uint64]bool{}
	for _, fingerprint := range msg.Fingerprints {
		place := d.ledger.WaitingDeadLetter(fingerprint)
		ofGroup := place != nil && topic != nil && place.Generation == topic.Config.Generation
		if ofGroup && place.Offset < msg.Ends[place.QueueId] && !seen[fingerprint] {
			change.DeadCopies, seen[fingerprint] = append(change.DeadCopies, place), true
		}
	}
	if len(change.DeadCopies) > 0 {
		if refusal := d.record(change); refusal != nil {
			return refusal
		}
	}
	return &messages.DeadCopiesDismissed{Letters: int64(len(change.DeadCopies))}
}
