package group

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/filter"
	"github.com/troupemq/troupe/actors/internal/group/turns"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
)

// members are a group's clients by session. Each keeps its own subscriptions.
type members map[actorkit.Session]*member

type member struct {
	session  actorkit.Session
	client   *messages.Client
	consumer *messages.Consumer
	// topics is replaced, never changed: the queues read it.
	topics  map[string]*view.Subscription
	expires time.Time
	// filters are its valid subscriptions, without the retry topic, sorted.
	filters []filter.Key
	// list is equal for the members that are listed together.
	list string
	// duplicateID: another client has its id.
	duplicateID bool
}

// identity is what no two members of a group should share. A client whose route is stale has
// a twin beside its own session, through a follower that passes its heartbeats on.
type identity struct{ clientID, passedOnBy string }

func (m *member) identity() identity { return identity{m.client.Id, m.client.PassedOnBy} }

// has reports whether a client has any session.
func (ms members) has(clientID string) bool {
	for _, m := range ms {
		if m.client.Id == clientID {
			return true
		}
	}
	return false
}

// clients is sorted without the twins.
func (ms members) clients() []*member {
	all, way := ms.sorted(), map[string]string{}
	for _, m := range all {
		if chosen, found := way[m.client.Id]; !found || m.client.PassedOnBy < chosen {
			way[m.client.Id] = m.client.PassedOnBy
		}
	}
	return slices.DeleteFunc(all, func(m *member) bool { return m.client.PassedOnBy != way[m.client.Id] })
}

type joinResult int

const (
	unchanged joinResult = iota
	// renewed: only the versions of the member's subscriptions differ.
	renewed
	// replaced: the member is new, or wants something else.
	replaced
)

func (ms members) join(session actorkit.Session, client *messages.Client, consumer *messages.Consumer, expires time.Time) joinResult {
	before, result := ms[session], unchanged
	if before == nil || before.client.Id != client.Id {
		before, result = new(member), replaced
	}
	topics := make(map[string]*view.Subscription, len(consumer.Subscriptions))
	for _, subscription := range consumer.Subscriptions {
		known := before.topics[subscription.Topic]
		switch {
		case !known.Wants(subscription) || known.Broadcast != consumer.Broadcast:
			known, result = view.Compile(subscription), replaced
			known.Broadcast = consumer.Broadcast
		case known.Version != subscription.Version:
			known, result = new(*known), max(result, renewed)
			known.Subscription = subscription
		}
		topics[subscription.Topic] = known
	}
	m := &member{session: session, client: client, consumer: consumer, topics: topics, expires: expires, duplicateID: before.duplicateID}
	m.classify()
	if len(topics) != len(before.topics) || m.list != before.list {
		result = replaced
	}
	ms[session] = m
	return result
}

// classify works out a member's filters, and with whom it is listed.
//
// A client gets one list for all its topics, and divides each topic's queues among all on it. A
// member that lacks a topic, or broadcasts, would leave its share unread, and one with another
// filter would pass over the rest's messages. So only members that want the same are listed together.
func (m *member) classify() {
	var all []filter.Key
	for _, topic := range m.ownTopics() {
		key := filter.KeyOf(m.topics[topic].Subscription)
		all = append(all, key)
		if m.topics[topic].Bad == nil {
			m.filters = append(m.filters, key)
		}
	}
	m.list = digest(all...)
	switch {
	case m.consumer.Broadcast:
		m.list = "broadcast"
	case m.consumer.Pops:
		m.list = "pops"
	case m.consumer.Pulls && len(all) == len(m.topics): // as Java's lite pull consumer, it reads no retries
		m.list += " pulls"
	}
}

// behind returns the member that a request comes from, or nil. That is its
// session, or an actor that this has spawned, as the SDK's pull loops are.
func (ms members) behind(session actorkit.Session) *member {
	for ms[session] == nil {
		parent := strings.LastIndexByte(session.ID, '/')
		if parent < 0 {
			return nil
		}
		session.ID = session.ID[:parent]
	}
	return ms[session]
}

func (m *member) contender() turns.Contender {
	return turns.Contender{Session: m.session, Client: m.client.Id, List: m.list}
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
	return slices.DeleteFunc(slices.Sorted(maps.Keys(m.topics)), messages.IsRetryTopic)
}

// sharingWith lists the client ids among which the asker's queues are divided. A nil asker is told of all.
//
// An id on two connections is listed once. Both then work out one share and take turns in
// it, where listing it twice would leave a share to nobody if one connection is dead.
func (ms members) sharingWith(asker *member) []string {
	var ids []string
	for _, m := range ms {
		if asker == nil || m.list == asker.list {
			ids = append(ids, m.client.Id)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (ms members) sorted() []*member {
	return slices.SortedFunc(maps.Values(ms), func(a, b *member) int {
		return cmp.Or(cmp.Compare(a.client.Id, b.client.Id), cmp.Compare(a.client.Address, b.client.Address), cmp.Compare(a.session.ID, b.session.ID))
	})
}

func (ms members) byTopic() map[string][]*member {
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
func (ms members) conflicts() []string {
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

// digest is a short name for a sorted list of filters.
func digest(keys ...filter.Key) string {
	hash := sha256.New()
	for _, key := range keys {
		hash.Write(fmt.Appendf(nil, "%q %d %q\n", key.Topic, key.Language, key.Expression))
	}
	return hex.EncodeToString(hash.Sum(nil)[:12])
}
