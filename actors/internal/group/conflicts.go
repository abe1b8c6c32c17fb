package group

import (
	"fmt"
	"slices"

	"github.com/troupemq/troupe/actors/internal/filter"
)

func (ms *members) byTopic() map[string][]*member {
	readers := map[string][]*member{}
	for _, m := range ms.clients() {
		for _, topic := range m.ownTopics() {
			readers[topic] = append(readers[topic], m)
		}
	}
	return readers
}

func (m *member) String() string { return fmt.Sprintf("%.200q at %s", m.client.Id, m.client.Address) }

// conflicts describes where the members disagree, and what the broker does about it.
func (ms *members) conflicts() []string {
	var found []string
	sorted := ms.clients()
	for i, b := range sorted[min(1, len(sorted)):] {
		a := sorted[i]
		if a.client.Id == b.client.Id && !a.consumer.Pops {
			found = append(found, fmt.Sprintf("%v and %v have the same client id, so they share the queues of one member; give each its own instance name", a, b))
		}
		if a.consumer.Broadcast != b.consumer.Broadcast {
			found = append(found, fmt.Sprintf("one of %v and %v broadcasts and the other does not, so a message goes to both; put them in different groups", a, b))
		}
	}
	for topic, readers := range ms.byTopic() {
		for i, b := range readers[1:] {
			a := readers[i]
			differ := filter.KeyOf(a.topics[topic].Subscription) != filter.KeyOf(b.topics[topic].Subscription)
			switch {
			case a.consumer.Broadcast || b.consumer.Broadcast:
			case differ && a.consumer.Pops && b.consumer.Pops:
				found = append(found, fmt.Sprintf("on topic %.200q, %v wants %.200q and %v wants %.200q, so a message goes to one member that wants it; unless a deploy is under way, put them in different groups",
					topic, a, a.topics[topic].Expression, b, b.topics[topic].Expression))
			case a.consumer.Pops || b.consumer.Pops:
			case differ:
				found = append(found, fmt.Sprintf("on topic %.200q, %v wants %.200q and %v wants %.200q, so each filter has its own offsets, and a message that both want goes to both; unless a deploy is under way, put them in different groups",
					topic, a, a.topics[topic].Expression, b, b.topics[topic].Expression))
			case !slices.Equal(a.ownTopics(), b.ownTopics()):
				found = append(found, fmt.Sprintf("%v and %v share some topics but not all, so they take turns on those that they share; unless a deploy is under way, give both the same topics", a, b))
			}
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// reportConflicts logs each conflict among the members once.
func (g *group) reportConflicts() {
	current := map[string]bool{}
	for _, conflict := range g.members.conflicts() {
		current[conflict] = true
		if !g.reported[conflict] {
			g.Log.Warn("the members of a consumer group conflict", "group", g.Name, "conflict", conflict)
		}
	}
	g.reported = current
}
