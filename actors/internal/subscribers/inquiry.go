package subscribers

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/knowngroups"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

const (
	// maxInquiries bounds the keys that wait for the name servers, and maxRunning those that they are asked about at once.
	maxInquiries = 100_000
	maxRunning   = 64
)

// inquiry asks the name servers about a key that this broker does not know.
type inquiry struct {
	key knowngroups.Key
	// started: it is waiting its turn or under way. One that has a sighting stays until a name server answers.
	started bool
	// sighting is nil unless a client has shown the group to read the topic.
	sighting *sighting
	// then are called when it has run once.
	then []func(answered bool)
}

// sighting is the first sign of a group on a topic.
type sighting struct {
	at   time.Time
	note *local.NoteSubscriber
	// share is this broker's at that moment, or nil if it had none or is a follower.
	share *messages.Subscriber_Share
	leads bool
}

// listing is a broker's share as a name server gave it, and when that answer came.
type listing struct {
	share *messages.Subscriber_Share
	at    time.Time
}

// note makes a group known on a topic.
func (t *tracker) note(msg *local.NoteSubscriber, answer func(proto.Message)) {
	key := knowngroups.Key{Group: msg.Group, Topic: msg.Topic}
	record := t.record(key)
	switch {
	case knowngroups.Covers(record, msg.Choice, msg.StartsByTime) || !key.Valid() || t.full && record == nil:
		answer(&messages.Done{})
	case record == nil && t.inquiries[key] == nil && !t.admit(0):
		answer(&messages.Done{})
	case record.Known():
		t.learnAndSend(renewed(record, msg))
		t.saveThenAnswer(key, answer)
	default:
		t.inquire(key, t.newSighting(msg), func(bool) { t.saveThenAnswer(key, answer) })
	}
}

// renewed is a known record after another sign of its group.
func renewed(record *messages.Subscriber, note *local.NoteSubscriber) *messages.Subscriber {
	next := knowngroups.Portable(record)
	next.Pauses += next.Pauses % 2
	next.StartsByTime = next.StartsByTime || note.StartsByTime
	if note.Choice != messages.Subscriber_UNSTATED {
		next.Choice = max(next.Choice, note.Choice)
	}
	return next
}

// learnAndSend takes in a record that was made here, and sends it to the name servers.
func (t *tracker) learnAndSend(record *messages.Subscriber) {
	isNews := t.learn(record)
	if isNews {
		t.markUnsent(knowngroups.KeyOf(record))
		t.syncAll()
	}
}

// saveThenAnswer answers once a key's record is in the log, or cannot be for now.
func (t *tracker) saveThenAnswer(key knowngroups.Key, answer func(proto.Message)) {
	if t.unsaved[key] == nil || !t.writable() {
		answer(&messages.Done{})
		return
	}
	t.review() // first, so that offsets from before there were records count
	t.write([]*messages.Subscriber{t.unsaved[key]}, func(bool) { answer(&messages.Done{}) })
}

func (t *tracker) newSighting(msg *local.NoteSubscriber) *sighting {
	seen := &sighting{at: t.ctx.Now(), note: msg, leads: t.view.Leadership().Leader}
	settings, topic := t.view.Settings(), t.view.Topics.Get(msg.Topic)
	if seen.leads && topic != nil && topic.Config.Perm&settings.Permission&messages.PermRead != 0 {
		seen.share = &messages.Subscriber_Share{BrokerName: settings.Name, ReadQueues: topic.Config.ReadQueues, SinceMs: t.view.Now().UnixMilli() + 1}
	}
	return seen
}

// find answers whether the cluster knows a group on a topic.
func (t *tracker) find(key knowngroups.Key, answer func(proto.Message)) {
	record := t.record(key)
	if record.Known() || !key.Valid() {
		answer(&messages.SubscriberFound{Subscriber: record})
		return
	}
	t.inquire(key, nil, func(answered bool) { answer(t.answerFor(key, answered)) })
}

// answerFor answers a FindSubscriber once the name servers have answered, or failed to.
func (t *tracker) answerFor(key knowngroups.Key, answered bool) proto.Message {
	record, leads := t.record(key), t.view.Leadership().Leader
	// A follower may be behind, and one of an older master has no records at all.
	certain := leads && (answered || t.synced) || answered && t.view.WritesFormat2()
	pending := t.inquiries[key]
	switch {
	case record.Known():
	case !certain || t.full || !t.crowdedAt.IsZero():
		return messages.Errorf(messages.Error_UNAVAILABLE, "this broker cannot tell yet whether group %s is new on topic %s", key.Group, key.Topic)
	case pending != nil && pending.sighting != nil:
		record = t.newRecord(key, pending.sighting, nil)
	}
	return &messages.SubscriberFound{Subscriber: record}
}

// inquire asks the name servers about a key, or joins the inquiry under way.
func (t *tracker) inquire(key knowngroups.Key, seen *sighting, then func(answered bool)) {
	q := t.inquiries[key]
	if q == nil && len(t.inquiries) >= maxInquiries {
		then(false)
		return
	}
	if q == nil {
		q = &inquiry{key: key}
		t.inquiries[key] = q
	}
	q.sighting = cmp.Or(q.sighting, seen)
	q.then = append(q.then, then)
	t.enqueue(q)
	t.advance()
}

func (t *tracker) enqueue(q *inquiry) {
	if !q.started {
		q.started = true
		t.waiting = append(t.waiting, q)
	}
}

// advance starts as many waiting inquiries as may run.
func (t *tracker) advance() {
	for len(t.waiting) > 0 && t.running < maxRunning {
		q := t.waiting[0]
		t.waiting = t.waiting[1:]
		reachable := slices.DeleteFunc(slices.Clone(t.servers), func(s *nameServer) bool { return s.failing })
		if len(reachable) == 0 {
			t.conclude(q, len(t.servers) == 0, nil)
			continue
		}
		t.run(q, reachable)
	}
}

// run asks each of the name servers, since one that has just started may know little.
func (t *tracker) run(q *inquiry, servers []*nameServer) {
	t.running++
	left, answered := len(servers), false
	var shares []listing
	for _, s := range servers {
		t.ctx.Ask(s.pid, &messages.FindSubscriber{Group: q.key.Group, Topic: q.key.Topic}, answerTimeout, func(answer proto.Message) {
			found, refusal := actorkit.As[*messages.SubscriberFound](answer)
			answered = answered || refusal == nil
			if found.GetSubscriber() != nil {
				t.learn(found.Subscriber)
			}
			for _, share := range found.GetShares() {
				shares = append(shares, listing{share, t.ctx.Now()})
			}
			left--
			if left == 0 {
				t.running--
				t.conclude(q, answered, shares)
				t.advance()
			}
		})
	}
}

// conclude makes the record of a group that was sighted and that nobody knows.
func (t *tracker) conclude(q *inquiry, answered bool, shares []listing) {
	record, then := t.record(q.key), q.then
	q.started, q.then = false, nil
	if answered || record.Known() || q.sighting == nil {
		delete(t.inquiries, q.key)
	}
	switch {
	case q.sighting == nil || t.view.Group(q.key.Group) == nil:
	case record.Known():
		t.learnAndSend(renewed(record, q.sighting.note))
	case answered:
		t.learnAndSend(t.newRecord(q.key, q.sighting, shares))
	}
	for _, call := range then {
		call(answered)
	}
}

// newRecord begins a new life from what the name servers say of the other brokers, and a leader knows of itself.
func (t *tracker) newRecord(key knowngroups.Key, seen *sighting, listed []listing) *messages.Subscriber {
	shares := map[string]*messages.Subscriber_Share{}
	for _, one := range listed {
		share := proto.CloneOf(one.share)
		share.SinceMs -= one.at.Sub(seen.at).Milliseconds()
		other := shares[share.BrokerName]
		if other == nil || share.SinceMs < other.SinceMs {
			shares[share.BrokerName] = share
		}
	}
	if seen.leads {
		delete(shares, t.view.Settings().Name)
	}
	if seen.share != nil {
		shares[seen.share.BrokerName] = seen.share
	}
	return &messages.Subscriber{Group: key.Group, Topic: key.Topic, Life: t.record(key).GetLife() + 1,
		Choice: seen.note.Choice, StartsByTime: seen.note.StartsByTime, Shares: slices.SortedFunc(maps.Values(shares), knowngroups.CompareShares)}
}

// noteFilter changes the filters of a known group.
func (t *tracker) noteFilter(note *local.NoteFilter) {
	record := t.record(knowngroups.Key{Group: note.Group, Topic: note.Topic})
	filters := knowngroups.AmendFilters(record.GetFilters(), note)
	if !record.Known() || filters == nil {
		return
	}
	next := knowngroups.Portable(record)
	next.Filters = filters
	t.learnAndSend(next)
	t.save()
}
