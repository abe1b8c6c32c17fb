package clusteradmin

import (
	"fmt"

	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/messages"
)

// unreadable is the queues of one topic on one broker that lie beyond readQueueNums, where no consumer looks.
type unreadable struct {
	topic  *messages.Topic
	broker *broker
	// stored counts their messages, and queues is the readQueueNums that would reach them all.
	stored int64
	queues int32
	// readings are those of the topic's groups, with every queue.
	readings []*messages.Progress_Reading
}

// unreadableQueues measures each topic that has such queues.
func (j *job) unreadableQueues(topics []*topic) []*unreadable {
	var found []*unreadable
	for _, t := range topics {
		for _, b := range t.brokers {
			if config := t.configs[b]; max(config.StoredQueues, config.WriteQueues) > config.ReadQueues {
				found = append(found, &unreadable{topic: config, broker: b})
			}
		}
	}
	return each(j, found, func(u *unreadable) *unreadable {
		state := read[*messages.TopicState](j, u.broker, &messages.GetTopicState{Topic: u.topic.Name, WithRemovedQueues: true})
		for id, queue := range state.GetQueues() {
			if int32(id) >= u.topic.ReadQueues && queue.Messages() > 0 {
				u.stored += queue.Messages()
				u.queues = int32(id) + 1
			}
		}
		if u.stored > 0 {
			progress := read[*messages.Progress](j, u.broker, &messages.GetProgress{Topics: []string{u.topic.Name}, WithRemovedQueues: true})
			u.readings = without(progress.GetReadings(), func(r *messages.Progress_Reading) bool { return catalog.IsToolGroup(r.Group) })
			if progress == nil { // who has read them is unknown, and the broker is missing
				u.stored = 0
			}
		}
		return u
	})
}

// checkUnreadable is silent once every group has read those queues, as after a topic was shrunk with care.
func (d *doctor) checkUnreadable(u *unreadable) {
	d.subject = "topic " + u.topic.Name
	fix := fmt.Sprintf("Run `troupe topic update %s --read-queues %d --broker %s`. To have fewer queues, lower the write queues first, and the read queues once the others are read.",
		u.topic.Name, max(u.queues, u.topic.WriteQueues), u.broker.name)
	if u.stored > 0 && len(u.readings) == 0 {
		d.find(messages.Diagnosis_Finding_QUEUES_NOT_READABLE, false,
			fmt.Sprintf("On %s it has %s in queues beyond its readQueueNums of %d, which no consumer can read.", u.broker.name, plural(u.stored, "message"), u.topic.ReadQueues), fix)
	}
	for _, reading := range u.readings {
		unread, upTo := int64(0), false
		for _, queue := range reading.Queues {
			if queue.QueueId >= u.topic.ReadQueues {
				unread += queue.Lag
				upTo = upTo || queue.LagUpTo
			}
		}
		problem := "On %s, group %s has not had %s in queues beyond the readQueueNums of %d, which no consumer can read."
		if upTo {
			problem = "On %s, group %s has not had up to %s in queues beyond the readQueueNums of %d, which no consumer can read."
		}
		if unread > 0 {
			d.find(messages.Diagnosis_Finding_QUEUES_NOT_READABLE, true, fmt.Sprintf(problem, u.broker.name, reading.Group, plural(unread, "message"), u.topic.ReadQueues), fix)
		}
	}
}
