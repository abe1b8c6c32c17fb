package clusteradmin

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/messages"
)

// traceMessage finds a message, its copies, and how far each of its groups has got with it.
func (j *job) traceMessage(msg *messages.ShowLetter) (*messages.Life, error) {
	found, err := j.findByID(msg.Topic, msg.Id)
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, j.noMessage(strings.TrimSpace(msg.Id))
	}
	m := slices.MinFunc(found, originalFirst)
	if origin := m.property(messages.PropertyRetryTopic); origin != "" && m.InGroupTopic() {
		originals, _ := j.findByID(origin, m.id()) // its topic may be gone
		if slices.ContainsFunc(originals, m.hasOriginal) {
			originals = without(originals, func(other storedMessage) bool { return !m.hasOriginal(other) })
		}
		m = slices.MinFunc(append(originals, m), originalFirst)
	}
	life := &messages.Life{Letter: j.show(m), Held: m.hold() != nil}
	if !m.InGroupTopic() {
		copies := j.searchAll(&messages.SearchMessages{Topic: text(m.Topic()), Id: m.id()})
		isNoCopy := func(other storedMessage) bool { return other.is(m) || other.InGroupTopic() || other.id() != m.id() }
		life.Copies = j.previews(slices.DeleteFunc(copies, isNoCopy))
	}
	if !life.Held || m.InGroupTopic() {
		life.Readers, life.TimersUnseen = j.readers(m)
	}
	life.Missing = j.missingOrStale()
	return life, nil
}

// noMessage is the refusal for an id that has found nothing. It claims that there is none only if every broker has looked.
func (j *job) noMessage(id string) *messages.Error {
	if missing := j.missingOrStale(); len(missing) > 0 {
		return messages.Errorf(messages.Error_UNAVAILABLE, "cannot tell whether a message has the id %.100q: %s", id, strings.Join(missing, "; "))
	}
	return j.notFound(messages.Error_NOT_FOUND, "no message has the id %.100q", id)
}

// originalFirst orders the messages that share an id: first those that a producer sent, and of those first the ones in a queue.
func originalFirst(a, b storedMessage) int {
	rank := func(m storedMessage) int {
		switch {
		case m.InGroupTopic():
			return 2
		case m.hold() != nil:
			return 1
		}
		return 0
	}
	return cmp.Or(cmp.Compare(rank(a), rank(b)), oldestFirst(a, b))
}

// readers says what has become of a message in each group, and whether some retries or dead letters may be unseen.
//
// A consumer's failure is stored before its offset moves. So the attempts are read again after
// the offsets, and a message that fails meanwhile is never taken for one that was passed.
func (j *job) readers(m storedMessage) (readers []*messages.Life_Reader, unseen bool) {
	earlier, _ := j.attemptsOf(m)
	groups := slices.Collect(maps.Keys(earlier))
	if !m.InGroupTopic() {
		groups = append(groups, read[*messages.Readers](j, m.broker, &messages.GetReaders{Topic: text(m.Topic())}).GetGroups()...)
	}
	slices.Sort(groups)
	groups = without(slices.Compact(groups), catalog.IsToolGroup)
	all := each(j, groups, func(group string) *evidence { return j.gatherEvidence(group, m, earlier[group]) })
	attempts, unseen := j.attemptsOf(m)
	return each(j, all, func(e *evidence) *messages.Life_Reader {
		e.attempts, e.attemptsUnseen = attempts[e.group], unseen
		return j.describeReader(e)
	}), unseen
}

// attemptsOf finds each group's retries and dead letters of a message, and says whether there may be more.
func (j *job) attemptsOf(m storedMessage) (byGroup map[string]attempts, unseen bool) {
	var all []storedMessage
	for _, id := range m.ids() {
		query := &messages.SearchMessages{Id: id, Attempts: true}
		for _, found := range each(j, j.brokers, func(b *broker) fetched { return j.searchOn(b, query, noBody) }) {
			unseen = unseen || found.full || found.unsearched != ""
			all = append(all, j.keepAll(found)...)
		}
	}
	all = j.withoutOthersAttempts(m, all)
	if m.InGroupTopic() {
		all = append(all, m)
	}
	slices.SortStableFunc(all, oldestFirst)
	byGroup = map[string]attempts{}
	for _, attempt := range slices.CompactFunc(all, storedMessage.is) {
		if slices.Contains(m.ids(), attempt.id()) { // and not another's, which differs only in case
			attempt.body = m.body
			byGroup[attempt.Group()] = append(byGroup[attempt.Group()], attempt)
		}
	}
	return byGroup, unseen || len(j.gone) > 0
}

// withoutOthersAttempts drops the attempts of other messages with the same id, as a producer makes by
// sending one Message again. An attempt that is like none of them stays: its consumer may have changed it.
func (j *job) withoutOthersAttempts(m storedMessage, all []storedMessage) []storedMessage {
	differs := func(attempt storedMessage) bool { return !attempt.SameContents(m.Record) }
	if !slices.ContainsFunc(all, differs) {
		return all
	}
	others := j.searchAll(&messages.SearchMessages{Id: m.id()})
	return without(all, func(attempt storedMessage) bool {
		return differs(attempt) && slices.ContainsFunc(others, attempt.hasOriginal)
	})
}

// hasOriginal reports whether a retry or a dead letter may have come of another message with its id.
func (m storedMessage) hasOriginal(other storedMessage) bool {
	return !other.InGroupTopic() && m.SameContents(other.Record)
}

// gatherEvidence asks how far a group has got with a message or, if that has failed, with its last retry.
func (j *job) gatherEvidence(group string, m storedMessage, known attempts) *evidence {
	e := &evidence{group: group, message: m, probed: known.lastDue(m)}
	if e.probed.hold() != nil { // it has no offset to ask about
		return e
	}
	b, topic := e.probed.broker, text(e.probed.Topic())
	e.state = read[*messages.GroupState](j, b, &messages.GetGroupState{Group: group})
	request := &messages.GetProgress{Group: group, Topics: []string{topic}, WithRemovedQueues: true, Probes: map[int32]int64{e.probed.QueueID(): e.probed.QueueOffset()}}
	for _, reading := range read[*messages.Progress](j, b, request).GetReadings() {
		for _, queue := range reading.Queues {
			if reading.Topic == topic && queue.QueueId == e.probed.QueueID() {
				e.progress = queue
			}
		}
	}
	return e
}

func (j *job) describeReader(e *evidence) *messages.Life_Reader {
	if dead := e.attempts.dead(); len(dead) > 0 {
		queues := slices.Concat(each(j, j.brokers, func(b *broker) []deadQueue { return j.deadQueues(b, e.group) })...)
		e.deadLetters = j.describeDead(queues, dead)
	}
	pops := e.progress.GetPops()
	reader := &messages.Life_Reader{Group: e.group, State: e.judge(), Pops: pops != nil, Claim: pops.GetProbe().GetClaim(),
		Retries: j.previews(e.attempts.due()), DeadLetters: e.deadLetters}
	if held, found := e.attempts.heldRetry(); found {
		reader.HeldRetry = j.describe(held)
		if held.hold().State == messages.Hold_DELAYED {
			reader.NextRetryMs = held.hold().DueMs
		}
	}
	return reader
}
