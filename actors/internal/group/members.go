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
	// bytes is what they all count as.
	bytes int64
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
	bytes   int64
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

// heartbeat is one client's part in the group.
type heartbeat struct {
	session  actorkit.Session
	client   *messages.Client
	consumer *messages.Consumer
	key      cohortKey
	bytes    int64
}

func newHeartbeat(session actorkit.Session, client *messages.Client, consumer *messages.Consumer) heartbeat {
	return heartbeat{session, client, consumer, cohortKeyOf(consumer), bytesOfMember(client, consumer)}
}

// bytesToKeep is what its member counts as. That leaves room for later heartbeats that ask for the same.
func (beat heartbeat) bytesToKeep() int64 {
	return beat.bytes + versionBytes*int64(len(beat.consumer.Subscriptions)+1)
}

// isRepeatedBy reports whether a heartbeat asks for the same as the member, which may be nil, has.
func (m *member) isRepeatedBy(beat heartbeat) bool {
	return m != nil && m.key == beat.key && beat.bytes <= m.bytes &&
		identityOf(m.client) == identityOf(beat.client) && m.client.Address == beat.client.Address
}

// isExtendedBy reports whether a heartbeat still asks for all that the member, which may be nil, has.
func (m *member) isExtendedBy(beat heartbeat) bool {
	if m == nil || m.client.Id != beat.client.Id {
		return false
	}
	wanted := subscriptionsOf(beat.consumer)
	for topic, had := range m.topics {
		if wanted[topic] == nil || !had.Wants(wanted[topic]) {
			return false
		}
	}
	return true
}

// renew takes a repeated heartbeat, and reports whether its subscriptions have other versions.
func (m *member) renew(beat heartbeat, expires time.Time) (newVersions bool) {
	m.client, m.expires = beat.client, expires
	differs := func(s *messages.Subscription) bool { return s.Version != m.topics[s.Topic].Version }
	newVersions = slices.ContainsFunc(beat.consumer.Subscriptions, differs)
	if newVersions || beat.consumer.Start != m.consumer.Start {
		m.consumer, m.topics = beat.consumer, m.topicsOf(beat.consumer)
	}
	return newVersions
}

// put makes a member of a heartbeat. The one that it replaces stays as it was, for whoever still has it.
func (ms *members) put(beat heartbeat, expires time.Time) *member {
	c := ms.cohortsLike(beat.key)[beat.key]
	if c == nil {
		c = newCohort(beat.key, beat.consumer)
	}
	if before := ms.bySession[beat.session]; before != nil {
		ms.remove(before)
	}
	m := &member{cohort: c, session: beat.session, client: beat.client, consumer: beat.consumer,
		topics: c.topicsOf(beat.consumer), expires: expires, bytes: beat.bytesToKeep()}
	ms.add(m)
	return m
}

// growthBy is how many more bytes the members would count as after put.
func (ms *members) growthBy(beat heartbeat) int64 {
	growth := beat.bytesToKeep()
	if ms.cohortsLike(beat.key)[beat.key] == nil {
		growth += bytesOfCohort(beat.consumer)
	}
	if before := ms.bySession[beat.session]; before != nil {
		growth -= before.bytes
		if before.size == 1 && before.key != beat.key {
			growth -= before.sharedBytes
		}
	}
	return growth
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
	ms.bytes += m.bytes
	if m.size == 1 {
		ms.bytes += m.sharedBytes
	}
	ms.lists.add(m)
	connections := ms.identities.add(identityOf(m.client), +1)
	m.duplicateID = connections > 1
	if connections == 2 {
		ms.markDuplicates(m.client, true)
	}
}

// remove returns how many bytes fewer the members count as.
func (ms *members) remove(m *member) (freedBytes int64) {
	delete(ms.bySession, m.session)
	ms.byID.Delete(m.client.Id, m.session)
	m.size--
	freedBytes = m.bytes
	if m.size == 0 {
		delete(ms.cohortsLike(m.key), m.key)
		freedBytes += m.sharedBytes
	}
	ms.bytes -= freedBytes
	ms.lists.remove(m)
	if connections := ms.identities.add(identityOf(m.client), -1); connections == 1 {
		ms.markDuplicates(m.client, false)
	}
	if len(ms.bySession) == 0 { // an empty map stays as large as it ever was
		*ms = members{}
	}
	return freedBytes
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
