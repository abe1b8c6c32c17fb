package group

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
)

// members are a group's clients by session. Each keeps its own subscriptions.
type members map[view.Session]*member

type member struct {
	client   *messages.Client
	consumer *messages.Consumer
	// topics is replaced, never changed: the queues read it.
	topics  map[string]*view.Subscription
	expires time.Time
}

type change int

const (
	unchanged change = iota
	// renewed: only the versions of the member's subscriptions differ.
	renewed
	// reshaped: the member is new, or wants something else.
	reshaped
)

func (ms members) join(session view.Session, client *messages.Client, consumer *messages.Consumer, expires time.Time) change {
	before, result := ms[session], unchanged
	if before == nil || before.client.Id != client.Id {
		before, result = new(member), reshaped
	}
	topics := make(map[string]*view.Subscription, len(consumer.Subscriptions))
	for _, subscription := range consumer.Subscriptions {
		known := before.topics[subscription.Topic]
		switch {
		case !known.Wants(subscription) || known.Broadcast != consumer.Broadcast:
			known, result = view.Compile(subscription), reshaped
			known.Broadcast = consumer.Broadcast
		case known.Version != subscription.Version:
			known, result = new(*known), max(result, renewed)
			known.Subscription = subscription
		}
		topics[subscription.Topic] = known
	}
	if len(topics) != len(before.topics) {
		result = reshaped
	}
	ms[session] = &member{client, consumer, topics, expires}
	return result
}

func (ms members) expired(now time.Time) []view.Session {
	var sessions []view.Session
	for session, m := range ms {
		if now.After(m.expires) {
			sessions = append(sessions, session)
		}
	}
	return sessions
}

func (ms members) subscriptions() view.Subscriptions {
	all := make(view.Subscriptions, len(ms))
	for session, m := range ms {
		all[session] = m.topics
	}
	return all
}

// ownTopics lists the member's topics without the retry topic, which every member has.
func (m *member) ownTopics() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(m.topics)), func(topic string) bool {
		_, retry := messages.RetryGroup(topic)
		return retry
	})
}

// sharingWith lists the client ids among which the asker's queues are divided.
//
// A client divides each of its topics among all the ids it is given. Given the id
// of a member that does not read the topic, it would leave that member's share
// unread, so members are listed apart unless a chain of common topics joins them.
// An id on two connections is listed once: both then read one share, where
// listing it twice would leave a share to nobody.
func (ms members) sharingWith(asker view.Session) []string {
	var ids []string
	if ms[asker] == nil || len(ms[asker].ownTopics()) == 0 {
		for _, m := range ms {
			ids = append(ids, m.client.Id)
		}
	} else {
		readers := ms.byTopic()
		for reached := ms[asker].ownTopics(); len(reached) > 0; reached = reached[1:] {
			for _, m := range readers[reached[0]] {
				ids, reached = append(ids, m.client.Id), append(reached, m.ownTopics()...)
			}
			delete(readers, reached[0])
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (ms members) sorted() []*member {
	return slices.SortedFunc(maps.Values(ms), func(a, b *member) int {
		return cmp.Or(cmp.Compare(a.client.Id, b.client.Id), cmp.Compare(a.client.Address, b.client.Address))
	})
}

func (ms members) byTopic() map[string][]*member {
	readers := map[string][]*member{}
	for _, m := range ms.sorted() {
		for _, topic := range m.ownTopics() {
			readers[topic] = append(readers[topic], m)
		}
	}
	return readers
}

func (m *member) String() string { return fmt.Sprintf("%.200q at %s", m.client.Id, m.client.Address) }

// conflicts describes what makes the group miss or repeat messages.
func (ms members) conflicts() []string {
	var found []string
	sorted := ms.sorted()
	for i, b := range sorted[min(1, len(sorted)):] {
		a := sorted[i]
		if a.client.Id == b.client.Id {
			found = append(found, fmt.Sprintf("%v and %v have the same client id, so both get the same messages; give each its own instance name", a, b))
		}
		if a.consumer.Broadcast != b.consumer.Broadcast {
			found = append(found, fmt.Sprintf("one of %v and %v broadcasts and the other does not; put them in different groups", a, b))
		}
	}
	for topic, readers := range ms.byTopic() {
		for i, b := range readers[1:] {
			a := readers[i]
			switch {
			case a.consumer.Broadcast || b.consumer.Broadcast:
			case !a.topics[topic].Wants(b.topics[topic].Subscription):
				found = append(found, fmt.Sprintf("on topic %.200q, %v wants %.200q and %v wants %.200q, so each passes over the other's messages in its queues; put them in different groups",
					topic, a, a.topics[topic].Expression, b, b.topics[topic].Expression))
			case !slices.Equal(a.ownTopics(), b.ownTopics()):
				found = append(found, fmt.Sprintf("%v and %v share some topics but not all, so queues of the others may have no reader; give both the same topics", a, b))
			}
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}
