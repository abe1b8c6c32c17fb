package clusteradmin

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/troupemq/troupe/messages"
)

// This file has the findings about consumer groups.

const (
	// Members have this long to divide the queues after one has come or gone.
	rebalanceTime = 25 * time.Second
	// They have this long to reach a broker that is new or has restarted: a route refresh and a heartbeat, of 30 s each, and a rebalance.
	arrivalTime = time.Minute + rebalanceTime
	// A message is about to expire in the last fifth of its retention.
	expiryShare = 0.8
)

// retentionOf returns a function that says how long a queue's messages are kept.
func retentionOf(nodes []*messages.Overview_Broker, topics []*topic) func(*messages.GroupDetail_Queue) time.Duration {
	ofBroker, ofTopic := map[string]time.Duration{}, map[[2]string]time.Duration{}
	for _, node := range nodes {
		ofBroker[node.Name] = max(ofBroker[node.Name], time.Duration(node.Runtime.GetRetentionMs())*time.Millisecond)
	}
	for _, t := range topics {
		for b, config := range t.configs {
			ofTopic[[2]string{t.name, b.name}] = config.Retention()
		}
	}
	return func(queue *messages.GroupDetail_Queue) time.Duration {
		if own := ofTopic[[2]string{queue.Topic, queue.BrokerName}]; own > 0 {
			return min(own, ofBroker[queue.BrokerName])
		}
		return ofBroker[queue.BrokerName]
	}
}

func (d *doctor) checkMembers(g *group) {
	for _, conflict := range g.Conflicts {
		problem, fix := conflict, "Give all members the same subscriptions."
		if at := strings.LastIndex(conflict, "; "); at >= 0 {
			problem, fix = conflict[:at], sentence(conflict[at+2:])
		}
		kind := messages.Diagnosis_Finding_CONFLICTING_SUBSCRIPTIONS
		if strings.HasSuffix(conflict, "instance name") {
			kind = messages.Diagnosis_Finding_DUPLICATE_CLIENT_ID
		}
		d.find(kind, false, sentence(problem), fix)
	}
	d.checkFilters(g)
	orphans, waiting, upTo := 0, int64(0), false
	for _, queue := range g.Queues {
		if queue.Owner == "" && !g.pops(queue) && subscribed(g, queue.Topic) && queue.Progress.Lag > 0 && !g.mayYetTake(queue) {
			orphans++
			waiting += queue.Progress.Lag
			upTo = upTo || queue.Progress.LagUpTo
		}
	}
	if orphans > 0 {
		problem := fmt.Sprintf("It has members, and none reads %s, where %s wait.", plural(orphans, "queue"), plural(waiting, "message"))
		if upTo {
			problem = fmt.Sprintf("It has members, and none reads %s, where up to %s wait.", plural(orphans, "queue"), plural(waiting, "message"))
		}
		d.find(messages.Diagnosis_Finding_QUEUES_WITHOUT_OWNER, true, problem,
			"See which with `troupe group show "+g.GetName()+"`. Check that every member subscribes alike and can reach every broker, and restart one that hangs.")
	}
	if dead := g.Summary.DeadLetters; dead > 0 {
		problem := fmt.Sprintf("It has given up on %s.", plural(dead, "message"))
		if d.incomplete {
			problem = fmt.Sprintf("It has given up on at least %s.", plural(dead, "message"))
		}
		d.find(messages.Diagnosis_Finding_DEAD_LETTERS, false, problem,
			"See why with `troupe dlq list "+g.GetName()+"`, mend the consumer, and run `troupe dlq redrive "+g.GetName()+"`.")
	}
}

// mayYetTake reports whether it is too early to expect a member to read a queue.
func (g *group) mayYetTake(queue *messages.GroupDetail_Queue) bool {
	return slices.ContainsFunc(g.parts, func(part *groupPart) bool {
		unchanged := time.Duration(part.state.GetSteadyMs()) * time.Millisecond
		switch {
		case len(part.state.GetMembers()) > 0:
			return unchanged < rebalanceTime
		case part.broker.name != queue.BrokerName:
			return false
		default: // a broker that does not host the group has no state
			return queue.LagMs < arrivalTime.Milliseconds() || part.state != nil && unchanged < arrivalTime
		}
	})
}

func subscribed(g *group, topic string) bool {
	return topic != messages.RetryTopic(g.GetName()) && slices.ContainsFunc(g.Members, func(m *messages.GroupDetail_Member) bool {
		return !m.Consumer.GetBroadcast() && slices.ContainsFunc(m.Consumer.GetSubscriptions(), func(sub *messages.Subscription) bool { return sub.Topic == topic })
	})
}

func (d *doctor) checkOffsets(g *group, retention func(*messages.GroupDetail_Queue) time.Duration) {
	for _, part := range g.parts {
		if setbacks := part.state.GetSetbacks(); len(setbacks) > 0 {
			last := setbacks[len(setbacks)-1]
			d.find(messages.Diagnosis_Finding_OFFSET_JUMPED_BACK, false, fmt.Sprintf("Its offset in queue %d of %s on %s went back from %d to %d, %v ago, with no reset, so it gets those messages again.",
				last.QueueId, last.Topic, part.broker.name, last.From, last.To, span(d.now.UnixMilli()-last.TimeMs)),
				"Look for a client that commits stale offsets, or two applications with one group name. To skip ahead, run `troupe group reset "+g.GetName()+" --to TIME`.")
		}
	}
	var oldest *messages.GroupDetail_Queue
	for _, queue := range g.Queues {
		keptMS := retention(queue).Milliseconds()
		expiring := keptMS > 0 && float64(queue.RetainedMs) > expiryShare*float64(keptMS)
		if expiring && queue.RetainedMs > oldest.GetRetainedMs() {
			oldest = queue
		}
	}
	if oldest != nil {
		problem := "It has not read messages of %s that are %v old, and they are kept for %v."
		if oldest.Progress.Pops != nil {
			problem = "Messages of %s have waited %v to be popped, and they are kept for %v."
		}
		d.find(messages.Diagnosis_Finding_UNREAD_ABOUT_TO_EXPIRE, true, fmt.Sprintf(problem, oldest.Topic, span(oldest.RetainedMs), span(retention(oldest).Milliseconds())),
			"Start or add consumers, or lengthen the retention. If the group is no longer used, run `troupe group delete "+g.GetName()+"`.")
	}
}

// checkFilters finds the messages that wait because of a group's filters. It names each filter once, whatever the brokers.
func (d *doctor) checkFilters(g *group) {
	found := map[string]bool{}
	find := func(kind messages.Diagnosis_Finding_Kind, urgent bool, problem, fix string) {
		if !found[problem] {
			found[problem] = true
			d.find(kind, urgent, problem, fix)
		}
	}
	for _, part := range g.parts {
		for _, topic := range part.state.GetCrowdedTopics() {
			find(messages.Diagnosis_Finding_TOO_MANY_FILTERS, true, fmt.Sprintf("Its members have more different filters on %s than the limit, so some get nothing.", topic),
				"Give them fewer filters, or separate groups.")
		}
		for _, filter := range part.state.GetFilters() {
			if !filter.Stranded {
				continue
			}
			from, expression := filter.Subscription.GetTopic(), filter.Subscription.GetExpression()
			problem := fmt.Sprintf("Messages of %s wait for the filter %.200q, which no member has any more.", from, expression)
			if from != filter.Topic {
				problem = fmt.Sprintf("Retries of %s wait for the filter %.200q, which no member has any more.", from, expression)
			}
			if filter.Retired {
				problem += " They no longer count as lag, and may be deleted."
			}
			find(messages.Diagnosis_Finding_FILTER_WITHOUT_MEMBER, !filter.Retired, problem,
				"If they are wanted, start a member with that filter. If not, do nothing: the filter is forgotten in time.")
		}
	}
}
