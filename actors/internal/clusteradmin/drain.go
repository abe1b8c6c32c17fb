package clusteradmin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

// A refusal names this many topics.
const maxNamedTopics = 10

// drain starts or ends a group's drain, which is its live setting draining, and says what it still holds.
func (j *job) drain(msg *messages.DrainBroker) (*messages.BrokerDrain, error) {
	b := j.named(msg.BrokerName)
	if b == nil {
		return nil, j.notInRoutes(msg.BrokerName)
	}
	j.gone = nil // what they hold is no part of the answer
	topics := j.usersTopics()
	report := &messages.BrokerDrain{BrokerName: b.name, Draining: b.node.Draining, SoleTopics: j.soleTopics(b, topics)}
	wanted := !msg.Undo
	if !msg.DryRun && (wanted != report.Draining || b.id != 0) {
		if wanted && !report.Draining && !msg.Force {
			if err := j.refuseDrain(b, report.SoleTopics); err != nil {
				return nil, err
			}
		}
		if err := j.setDraining(b, wanted); err != nil {
			return nil, err
		}
		report.Draining = wanted
	}
	j.lookAt(b, topics, report)
	return report, nil
}

// lookAt completes a report with what a broker holds. A draining master then tells its name servers whether that is nothing.
func (j *job) lookAt(b *broker, topics []*topic, report *messages.BrokerDrain) {
	var look *messages.Look
	if report.Draining && b.id == 0 {
		look = read[*messages.Look](j, b, &messages.BeginLook{})
	}
	j.countLeft(b, topics, report)
	// A follower may be behind, and knows of no pops.
	report.Empty = b.id == 0 && !j.failed(b) && len(report.Groups)+len(report.UnreadTopics) == 0 && report.Timers+report.Transactions == 0
	if look != nil {
		read[*messages.Done](j, b, &messages.EndLook{Look: &messages.Look{Id: look.Id, StoredMessages: look.StoredMessages, Empty: report.Empty}})
	}
	report.Missing = j.missing()
	if b.id != 0 {
		report.Missing = append(report.Missing, b.name+": it has no master")
	}
}

func (j *job) notInRoutes(name string) error {
	if slices.ContainsFunc(j.gone, func(gone *local.Roster_Departed) bool { return gone.Node.Name == name }) {
		return messages.Errorf(messages.Error_NOT_FOUND, "broker %s has left the routes; start it, or end it with `troupe broker forget %[1]s`", name)
	}
	return messages.Errorf(messages.Error_NOT_FOUND, "no broker named %.130q is registered with this name server", name)
}

// soleTopics lists the topics that a broker takes messages for, and no other does.
func (j *job) soleTopics(b *broker, topics []*topic) (names []string) {
	readOnly := map[*broker]bool{}
	for i, runtime := range readEach[*messages.Runtime](j, j.brokers, &messages.GetRuntime{}) {
		readOnly[j.brokers[i]] = runtime != nil && runtime.BrokerPermission != nil && *runtime.BrokerPermission&messages.PermWrite == 0
	}
	for _, t := range topics {
		writable := func(on *broker) bool {
			return t.configs[on].GetPerm()&messages.PermWrite != 0 && t.configs[on].WriteQueues > 0
		}
		takesOver := func(other *broker) bool {
			return other != b && writable(other) && other.id == 0 && !other.node.Draining && !other.group.Wiped && !readOnly[other]
		}
		if writable(b) && !slices.ContainsFunc(t.brokers, takesOver) {
			names = append(names, t.name)
		}
	}
	return names
}

// refuseDrain returns an error if a drain would, or might, leave some topic with no broker to send to.
func (j *job) refuseDrain(b *broker, sole []string) error {
	if j.failed(b) {
		return messages.Errorf(messages.Error_UNAVAILABLE, "%s", j.refusals[b.String()])
	}
	if len(sole) == 0 {
		return nil
	}
	names := strings.Join(sole[:min(len(sole), maxNamedTopics)], ", ")
	if len(sole) > maxNamedTopics {
		names = fmt.Sprintf("%s and %d more", names, len(sole)-maxNamedTopics)
	}
	return messages.Errorf(messages.Error_BAD_REQUEST,
		"no other broker takes messages for %s, so sends would fail; spread each to another broker with `troupe topic create TOPIC`, or pass --force", names)
}

func (j *job) setDraining(b *broker, draining bool) error {
	if _, refusal := ask[*messages.Look](j, b, &messages.BeginLook{}); refusal != nil && draining {
		return messages.Errorf(refusal.Code, "%v cannot be drained unless every broker of that name is upgraded and answers: %s", b, refusal.Text)
	}
	_, refusal := ask[*messages.Done](j, b, &messages.UpdateSettings{Properties: fmt.Sprint("draining=", draining)})
	if refusal != nil {
		return messages.Errorf(refusal.Code, "%v: %s", b, refusal.Text)
	}
	return nil
}

// countLeft fills in what a broker holds. It follows the way that messages take, from transactions
// and timers to queues, and from there to timers again, so that none slips between two counts.
func (j *job) countLeft(b *broker, topics []*topic, report *messages.BrokerDrain) {
	report.Transactions = read[*messages.Transactions](j, b, &messages.ListTransactions{}).GetUndecided()
	timersBefore := read[*messages.Timers](j, b, &messages.GetTimers{}).GetPending()
	hasReader := map[string]bool{}
	for _, part := range j.readersOn(b) {
		left := &messages.BrokerDrain_Group{Name: part.config.Name, DeadLetters: part.failures.GetDeadLetters()}
		for _, reading := range part.progress.GetReadings() {
			hasReader[reading.Topic] = hasReader[reading.Topic] || !reading.Broadcast
			for _, queue := range reading.Queues {
				left.Unread += max(0, queue.Lag-queue.Pops.GetInFlight())
				left.UnreadUpTo = left.UnreadUpTo || queue.LagUpTo
				left.InFlight += queue.Pops.GetInFlight()
			}
		}
		if left.Unread+left.InFlight+left.DeadLetters > 0 {
			report.Groups = append(report.Groups, left)
		}
	}
	timers := read[*messages.Timers](j, b, &messages.GetTimers{MaxTimers: maxMessages})
	report.Timers = cmp.Or(timers.GetPending(), timersBefore)
	if next := timers.GetNext(); len(next) > 0 && int64(len(next)) == timers.Pending {
		report.LastTimerMs = next[len(next)-1].DueMs
	}
	own := without(topics, func(t *topic) bool { return t.configs[b] == nil })
	states := each(j, own, func(t *topic) *messages.TopicState {
		return read[*messages.TopicState](j, b, &messages.GetTopicState{Topic: t.name, WithRemovedQueues: true})
	})
	for i, state := range states {
		unread := &messages.BrokerDrain_Topic{Name: own[i].name}
		for _, queue := range state.GetQueues() {
			unread.Messages += queue.Messages()
			report.LastMessageMs = max(report.LastMessageMs, queue.LastTimeMs)
		}
		if unread.Messages > 0 && !hasReader[unread.Name] {
			report.UnreadTopics = append(report.UnreadTopics, unread)
		}
	}
}

// readersOn gives, by name, each group's part of one broker. That includes a group that the broker
// has not created: its consumers may never have come here, and there are still messages for them.
func (j *job) readersOn(b *broker) []*groupPart {
	names := j.groupNames()
	all, _ := ask[*messages.Progress](j, b, &messages.GetProgress{}) // it is refused if there are very many queues
	for _, reading := range all.GetReadings() {
		names = append(names, reading.Group)
	}
	slices.Sort(names)
	return each(j, without(slices.Compact(names), catalog.IsToolGroup), func(name string) *groupPart {
		part := &groupPart{broker: b, config: &messages.Group{Name: name}}
		part.progress = read[*messages.Progress](j, b, &messages.GetProgress{Group: name, WithRemovedQueues: true})
		part.failures = j.failuresOf(b, name)
		return part
	})
}
