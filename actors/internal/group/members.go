package group

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/group/turns"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

// members are a group's clients. The indexes spare a join, a leave and a heartbeat a look at
// every member. The zero value has none.
type members struct {
	bySession sessions
	byID      collect.Table[string, actorkit.Session, *member]
	// sharing has the cohorts that divide messages among them, and broadcasting the others.
	sharing, broadcasting map[cohortKey]*cohort
	identities            counts[identity]
	lists                 memberLists
}

// sessions are members by their session.
type sessions map[actorkit.Session]*member

type member struct {
	*cohort
	session  actorkit.Session
	client   *messages.Client
	consumer *messages.Consumer
	// topics is replaced, never changed: the queues read it.
	topics  map[string]*view.Subscription
	expires time.Time
	// duplicateID: another client has its id.
	duplicateID bool
}

// identity is what no two members of a group should share. A client whose route is stale has
// a twin beside its own session, through a follower that passes its heartbeats on.
type identity struct{ clientID, passedOnBy string }

func identityOf(client *messages.Client) identity { return identity{client.Id, client.PassedOnBy} }

func (m *member) contender() turns.Contender {
	return turns.Contender{Session: m.session, Client: m.client.Id, List: m.list}
}

type joinResult int

const (
	unchanged joinResult = iota
	// renewed: only the versions of the member's subscriptions differ.
	renewed
	// replaced: the member is new, or wants something else.
	replaced
)

// join takes a heartbeat. A member that is replaced stays as it was, for whoever still has it.
func (ms *members) join(session actorkit.Session, client *messages.Client, consumer *messages.Consumer, expires time.Time) joinResult {
	before, key := ms.bySession[session], cohortKeyOf(consumer)
	if before != nil && before.key == key && identityOf(before.client) == identityOf(client) && before.client.Address == client.Address {
		return before.renew(client, consumer, expires)
	}
	c := ms.cohortsLike(key)[key]
	if c == nil {
		c = newCohort(key, consumer)
	}
	if before != nil {
		ms.remove(before)
	}
	ms.add(&member{cohort: c, session: session, client: client, consumer: consumer, topics: c.topicsOf(consumer), expires: expires})
	return replaced
}

// renew takes a heartbeat that asks for the same as the last.
func (m *member) renew(client *messages.Client, consumer *messages.Consumer, expires time.Time) joinResult {
	m.client, m.expires = client, expires
	newer := func(s *messages.Subscription) bool { return s.Version != m.topics[s.Topic].Version }
	if !slices.ContainsFunc(consumer.Subscriptions, newer) && consumer.Start == m.consumer.Start {
		return unchanged
	}
	m.consumer, m.topics = consumer, m.topicsOf(consumer)
	return renewed
}

func (ms *members) cohortsLike(key cohortKey) map[cohortKey]*cohort {
	if key.broadcast {
		return ms.broadcasting
	}
	return ms.sharing
}

func (ms *members) add(m *member) {
	if ms.bySession == nil {
		ms.bySession, ms.sharing, ms.broadcasting = sessions{}, map[cohortKey]*cohort{}, map[cohortKey]*cohort{}
	}
	ms.bySession[m.session] = m
	ms.byID.Put(m.client.Id, m.session, m)
	ms.cohortsLike(m.key)[m.key] = m.cohort
	m.size++
	ms.lists.add(m)
	connections := ms.identities.add(identityOf(m.client), +1)
	m.duplicateID = connections > 1
	if connections == 2 {
		ms.markDuplicates(m.client, true)
	}
}

func (ms *members) remove(m *member) {
	delete(ms.bySession, m.session)
	ms.byID.Delete(m.client.Id, m.session)
	m.size--
	if m.size == 0 {
		delete(ms.cohortsLike(m.key), m.key)
	}
	ms.lists.remove(m)
	if connections := ms.identities.add(identityOf(m.client), -1); connections == 1 {
		ms.markDuplicates(m.client, false)
	}
	if len(ms.bySession) == 0 { // an empty map stays as large as it ever was
		*ms = members{}
	}
}

func (ms *members) markDuplicates(client *messages.Client, duplicate bool) {
	for _, m := range ms.byID[client.Id] {
		if identityOf(m.client) == identityOf(client) {
			m.duplicateID = duplicate
		}
	}
}

// has reports whether a client has any session.
func (ms *members) has(clientID string) bool { return len(ms.byID[clientID]) > 0 }

// named returns a member that has a client id, or nil if there is none or the id is in dispute.
func (ms *members) named(clientID string) *member {
	for _, m := range ms.byID[clientID] {
		if !m.duplicateID {
			return m
		}
	}
	return nil
}

// topics has every topic that some member reads.
func (ms *members) topics() map[string]bool {
	read := map[string]bool{}
	for _, cohorts := range []map[cohortKey]*cohort{ms.sharing, ms.broadcasting} {
		for _, c := range cohorts {
			for topic := range c.compiled {
				read[topic] = true
			}
		}
	}
	return read
}

func (ms *members) sorted() []*member {
	return slices.SortedFunc(maps.Values(ms.bySession), compareMembers)
}

func compareMembers(a, b *member) int {
	return cmp.Or(cmp.Compare(a.client.Id, b.client.Id), cmp.Compare(a.client.Address, b.client.Address), cmp.Compare(a.session.ID, b.session.ID))
}

// clients is sorted without the twins.
func (ms *members) clients() []*member {
	all, way := ms.sorted(), map[string]string{}
	for _, m := range all {
		if chosen, found := way[m.client.Id]; !found || m.client.PassedOnBy < chosen {
			way[m.client.Id] = m.client.PassedOnBy
		}
	}
	return slices.DeleteFunc(all, func(m *member) bool { return m.client.PassedOnBy != way[m.client.Id] })
}

// behind returns the member that a request comes from, or nil. That is its
// session, or an actor that this has spawned, as the SDK's pull loops are.
func (s sessions) behind(session actorkit.Session) *member {
	for s[session] == nil {
		parent := strings.LastIndexByte(session.ID, '/')
		if parent < 0 {
			return nil
		}
		session.ID = session.ID[:parent]
	}
	return s[session]
}
