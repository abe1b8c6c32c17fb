package producers

import (
	"cmp"
	"container/list"
	"iter"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
)

// Limits on the producer groups of one session, and on those of all sessions together.
// Groups past either are left out.
const (
	maxSessionGroups = 10_000
	maxMemberships   = 1_000_000
)

const (
	// What a producer and each of its groups count as, beside their text.
	producerBytes   = 1 << 10
	membershipBytes = 256
	// A producer with this many groups leaves the last of the room to others.
	manyGroups = 100
)

// producer is a session that has announced at least one producer group.
type producer struct {
	session actorkit.Session
	client  *messages.Client
	groups  map[string]membership
	// sameID is its place among the producers that have its client id.
	sameID  *list.Element
	heardMS int64
	bytes   int64
	// The replies that it has yet to confirm.
	pushes, pushBytes int
}

// membership is a producer's lease on one group, and its place in the group's line.
type membership struct {
	expires time.Time
	place   *list.Element
}

// lines has a line of producers for each key. One leaves a line at the same cost however long that is.
type lines map[string]*list.List

// join puts a producer at the end of a line, and returns its place.
func (l lines) join(key string, p *producer) *list.Element {
	if l[key] == nil {
		l[key] = list.New()
	}
	return l[key].PushBack(p)
}

func (l lines) leave(key string, place *list.Element) {
	l[key].Remove(place)
	if l[key].Len() == 0 {
		delete(l, key)
	}
}

// in yields a line from its front.
func (l lines) in(key string) iter.Seq[*producer] {
	return func(yield func(*producer) bool) {
		if l[key] == nil {
			return
		}
		for place := l[key].Front(); place != nil; place = place.Next() {
			if !yield(place.Value.(*producer)) {
				return
			}
		}
	}
}

// directory knows the producers by session, by group and by client id.
type directory struct {
	sessions map[actorkit.Session]*producer
	// groups lists each group's producers in the order of their next turn.
	groups lines
	// clients lists the producers that have each id, the oldest first.
	clients     lines
	memberships int
	share       *budget.Share
	memory      *budget.Account
}

func newDirectory(share *budget.Share) *directory {
	return &directory{sessions: map[actorkit.Session]*producer{}, groups: lines{}, clients: lines{}, share: share, memory: share.NewAccount()}
}

// announce grants or renews leases, and reports whether a limit kept any group out.
// The broker actor has checked the session and the client id.
func (d *directory) announce(session actorkit.Session, beat *messages.Heartbeat, expires time.Time, nowMS int64) (full bool) {
	id := beat.Client.Id
	p := d.sessions[session]
	if p == nil || p.client.Id != id || p.client.AccountId != beat.Client.AccountId || bytesOfProducer(beat.Client) > p.bytes {
		d.drop(session)
		p = &producer{session: session, groups: map[string]membership{}, bytes: bytesOfProducer(beat.Client)}
	}
	p.client, p.heardMS = beat.Client, nowMS
	for _, group := range beat.ProducerGroups {
		switch joined, member := p.groups[group]; {
		case member:
			p.groups[group] = membership{expires, joined.place}
		case group == "" || len(group) > messages.MaxGroupBytes:
		case len(p.groups) >= maxSessionGroups || d.memberships >= maxMemberships || !d.takeRoom(p, group):
			full = true
		default:
			p.groups[group] = membership{expires, d.groups.join(group, p)}
			d.memberships++
		}
	}
	if len(p.groups) > 0 && d.sessions[session] == nil {
		d.sessions[session] = p
		p.sameID = d.clients.join(id, p)
	}
	return full
}

// bytesOfProducer is rounded up, so that a client whose version changes stays within it.
func bytesOfProducer(client *messages.Client) int64 {
	return producerBytes * int64(1+proto.Size(client)/producerBytes)
}

func bytesOfMembership(group string) int64 { return int64(membershipBytes + len(group)) }

// takeRoom takes the memory for another group of a producer, and reports whether there was any.
func (d *directory) takeRoom(p *producer, group string) bool {
	bytes := bytesOfMembership(group)
	if len(p.groups) == 0 {
		bytes += p.bytes
	}
	return (len(p.groups) < manyGroups || d.share.HasSpareRoom()) && d.memory.TryTake(bytes)
}

func (d *directory) leave(session actorkit.Session, group string) {
	p := d.sessions[session]
	if p == nil {
		return
	}
	if joined, member := p.groups[group]; member {
		delete(p.groups, group)
		d.groups.leave(group, joined.place)
		d.memberships--
		d.memory.Set(d.memory.Bytes() - bytesOfMembership(group))
	}
	if len(p.groups) == 0 {
		delete(d.sessions, session)
		d.memory.Set(d.memory.Bytes() - p.bytes)
		d.clients.leave(p.client.Id, p.sameID)
	}
}

func (d *directory) drop(session actorkit.Session) {
	if p := d.sessions[session]; p != nil {
		for group := range p.groups {
			d.leave(session, group)
		}
	}
}

// checkers returns who is asked about a transaction: the group's next producer of the account
// that owns it. One from before access control has no owner, and each account's next is asked.
func (d *directory) checkers(group, owner string) (asked []*producer) {
	seen := map[string]bool{}
	for p := range d.groups.in(group) {
		if p.actsFor(owner) {
			asked = append(asked, p)
			break
		}
		if account := p.client.AccountId; owner == "" && !seen[account] {
			seen[account] = true
			asked = append(asked, p)
		}
	}
	for _, p := range asked { // its next turn comes after the others'
		d.groups[group].MoveToBack(p.groups[group].place)
	}
	return asked
}

// actsFor reports whether the producer may have what is meant for an account. With access control off it has none, and may.
func (p *producer) actsFor(accountID string) bool {
	return p.client.AccountId == accountID || p.client.AccountId == ""
}

// list answers GetProducers. It takes an empty group for all of them.
func (d *directory) list(group string) proto.Message {
	groups := d.groups
	if group != "" {
		if groups[group] == nil {
			return messages.Errorf(messages.Error_OFFLINE, "no producer of group %.300q is online", group)
		}
		groups = lines{group: groups[group]}
	}
	var found []*messages.Producers_Producer
	for name := range groups {
		for p := range groups.in(name) {
			found = append(found, &messages.Producers_Producer{Group: name, Client: p.client, HeardMs: p.heardMS})
		}
	}
	slices.SortFunc(found, func(a, b *messages.Producers_Producer) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Client.Id, b.Client.Id), cmp.Compare(a.Client.Address, b.Client.Address))
	})
	return &messages.Producers{Producers: found}
}
