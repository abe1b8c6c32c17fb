package persist

import (
	"slices"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/ledger"
)

// failedGroups says what the applied log has of retries and dead letters, so a follower answers too.
func failedGroups(l *ledger.Ledger, msg *local.GetFailedGroups) *local.FailedGroups {
	names := []string{msg.Group}
	if msg.Group == "" {
		names = groupsWithTopics(l)
	}
	answer := new(local.FailedGroups)
	for _, name := range names {
		retries, dead := l.Topic(messages.RetryTopic(name)), l.Topic(messages.DeadLetterTopic(name))
		if retries == nil && dead == nil {
			continue
		}
		group := &local.FailedGroups_Group{Name: name}
		if retries != nil {
			waiting := l.WaitingRetries(retries.Config.Generation)
			group.RetriesWaiting = waiting.Count
			group.Retries = collect.Map(waiting.Last[:min(len(waiting.Last), int(msg.MaxRetries))], ledger.Timer.Stored)
		}
		if dead != nil {
			for id := range dead.Ends() {
				group.DeadQueues = append(group.DeadQueues, l.DeadQueue(id))
			}
		}
		answer.Groups = append(answer.Groups, group)
	}
	return answer
}

// groupsWithTopics names, in order, the groups that have a retry topic or a dead-letter topic.
func groupsWithTopics(l *ledger.Ledger) (names []string) {
	for topic := range l.Topics() {
		if name, ok := messages.RetryGroup(topic.Config.Name); ok {
			names = append(names, name)
		} else if name, ok := messages.DeadLetterGroup(topic.Config.Name); ok {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
