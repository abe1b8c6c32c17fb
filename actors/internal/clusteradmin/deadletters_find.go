package clusteradmin

import (
	"cmp"
	"slices"
	"strings"

	"github.com/troupemq/troupe/messages"
)

// wantedLetter is an id that a redrive names, with the unique ids that it may stand for and the dead letters that have one.
type wantedLetter struct {
	id        string
	uniqueIDs []string
	found     []storedMessage
}

// findDeadLetters finds all the letters named, or none, and gives each queue's oldest first.
func (j *job) findDeadLetters(msg *messages.Redrive, queues []deadQueue) (chosen []storedMessage, _ error) {
	if len(msg.Ids) > maxMessages {
		return nil, messages.Errorf(messages.Error_BAD_REQUEST, "name at most %d dead letters at a time", maxMessages)
	}
	var all []*wantedLetter
	for _, id := range msg.Ids {
		wanted, err := j.lookUpDeadLetter(messages.DeadLetterTopic(msg.Group), strings.TrimSpace(id))
		if err != nil {
			return nil, err
		}
		all = append(all, wanted)
	}
	// A broker may have no key index. The letters that wait come first, since they may be few among many.
	j.scanForLetters(all, queues, func(q deadQueue) []*messages.Failures_Run { return q.Waiting })
	j.scanForLetters(all, queues, deadQueue.whole)
	for _, wanted := range all {
		if len(wanted.found) == 0 {
			return nil, j.notFound(messages.Error_NOT_FOUND, "group %s has no dead letter with the id %.100q", msg.Group, wanted.id)
		}
		chosen = append(chosen, wanted.found...)
	}
	slices.SortFunc(chosen, func(a, b storedMessage) int { return cmp.Compare(a.QueueOffset(), b.QueueOffset()) })
	return chosen, nil
}

// lookUpDeadLetter looks for one id by its place in a log, and in the key indexes.
func (j *job) lookUpDeadLetter(topic, id string) (*wantedLetter, error) {
	wanted := &wantedLetter{id: id, uniqueIDs: []string{id}}
	if j.namesAPlace(id) {
		found, err := j.findByID(topic, id)
		if err != nil && messages.AsError(err).Code == messages.Error_BAD_REQUEST {
			return nil, err
		}
		if len(found) > 0 && text(found[0].Topic()) == topic {
			wanted.found = found
			return wanted, nil
		}
		if len(found) > 0 { // it is the message that the letter came from
			wanted.uniqueIDs = found[0].ids()
		}
	}
	for _, uniqueID := range wanted.uniqueIDs {
		request := &messages.FindMessages{Topic: topic, Key: uniqueID, Unique: true, MaxMessages: maxMessages}
		wanted.found = append(wanted.found, slices.Concat(each(j, j.brokers, func(b *broker) []storedMessage {
			found, refusal := j.tryFetch(b, request, noBody)
			if refusal.GetCode() != messages.Error_NOT_SUPPORTED {
				j.noteRefusal(b, refusal)
			}
			return j.keepAll(found)
		})...)...)
	}
	return wanted, nil
}

// namesAPlace reports whether an id is an offset id of one of the brokers. A unique id may look like an offset id.
func (j *job) namesAPlace(id string) bool {
	colon := strings.LastIndexByte(id, ':')
	host, _, err := messages.ParseOffsetID(id[colon+1:])
	if err != nil {
		return false
	}
	if colon >= 0 {
		return j.namedInID(id[:colon]) != nil
	}
	return slices.ContainsFunc(j.brokers, func(b *broker) bool { return slices.Contains(b.group.IdHosts, host.String()) })
}

// scanForLetters reads some runs of each queue for the ids that have not been found yet.
func (j *job) scanForLetters(all []*wantedLetter, queues []deadQueue, runsOf func(deadQueue) []*messages.Failures_Run) {
	lacking := map[string][]*wantedLetter{}
	for _, wanted := range without(all, func(wanted *wantedLetter) bool { return len(wanted.found) > 0 }) {
		for _, id := range wanted.uniqueIDs {
			lacking[strings.ToUpper(id)] = append(lacking[strings.ToUpper(id)], wanted)
		}
	}
	if len(lacking) == 0 {
		return
	}
	for _, q := range queues {
		for _, run := range runsOf(q) {
			j.scan(q.queue, run.From, run.To, noBody, func(m storedMessage) bool {
				for _, wanted := range lacking[strings.ToUpper(m.id())] {
					if j.keep(m.keptBytes()) {
						wanted.found = append(wanted.found, m)
					}
				}
				return j.shortage == nil
			})
		}
	}
}
