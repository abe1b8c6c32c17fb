// Package subscribers is the actor that exchanges a broker's subscriber records with the name
// servers, and puts them in the log. Package knowngroups has the rules for the records.
package subscribers

import (
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/actors/internal/knowngroups"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
	"github.com/troupemq/troupe/messages/local"
)

const (
	tickInterval = time.Second
	// answerTimeout bounds a wait for a name server.
	answerTimeout = time.Second
	saveTimeout   = 10 * time.Second
	// A group that was deleted elsewhere, and still has offsets here after this long, is known again.
	reviewDelay    = time.Minute
	reviewInterval = 24 * time.Hour
	// Records that were left out are fetched again after this long, once there is room for a page of them.
	catchUpDelay = time.Minute
)

func Props(v *view.View, log *slog.Logger, writer *actor.PID, nameServers []*actor.PID) *actor.Props {
	kept := &kept{view: v, writer: writer, nameServers: nameServers,
		unsaved: map[knowngroups.Key]*messages.Subscriber{}, inquiries: map[knowngroups.Key]*inquiry{}}
	return actorkit.Props(log, func() actorkit.Actor { return &tracker{kept: kept} })
}

// kept is the part of the actor that outlives a restart.
type kept struct {
	view        *view.View
	writer      *actor.PID
	nameServers []*actor.PID
	// unsaved has the records that say more than the log's.
	unsaved   map[knowngroups.Key]*messages.Subscriber
	inquiries map[knowngroups.Key]*inquiry
	// synced: some name server has sent all its records since the broker started.
	synced bool
	// full: the log has refused a record for want of room.
	full bool
	// crowdedAt is when a record was last left out for want of memory. It is zero once they have all been fetched again.
	crowdedAt time.Time
}

// tracker owns the records on their way between clients, the name servers and the log. It
// takes NoteSubscriber, NoteFilter and FindSubscriber, and from the broker actor
// SubscribersLogged, Recovered, LeadershipChanged and SetNameServers. A restart
// exchanges everything again. After a run of failures it also drops the records that the log
// lacks: the name servers and the next heartbeats bring them back.
type tracker struct {
	*kept
	ctx     *actorkit.Context
	servers []*nameServer
	// waiting has the inquiries that have yet to start, and running counts those under way.
	waiting []*inquiry
	running int
	saving  bool
	// reviewAt is when the log is next reviewed.
	reviewAt time.Time
	replies  actorkit.PendingReplies
}

func (t *tracker) Receive(ctx *actorkit.Context) {
	t.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		t.start()
	case *actor.Restarting:
		t.replies.Abandon(ctx)
	case *local.SetNameServers:
		t.nameServers = nil
		for _, one := range msg.NameServers {
			t.nameServers = append(t.nameServers, actor.NewPID(one.Address, one.Id))
		}
		t.connect()
	case *local.Recovered: // the log may have lost records
		t.reviewAt = time.Time{}
		t.connect()
		t.save()
	case *local.LeadershipChanged:
		t.save()
	case *local.SubscribersLogged:
		t.onLogged(msg.Changes)
	case *local.NoteSubscriber:
		t.note(msg, t.replies.Defer(ctx))
	case *local.NoteFilter:
		t.noteFilter(msg)
	case *messages.FindSubscriber:
		t.find(knowngroups.Key{Group: msg.Group, Topic: msg.Topic}, t.replies.Defer(ctx))
	}
}

func (t *tracker) start() {
	if t.ctx.KeepsFailing() {
		clear(t.unsaved)
		clear(t.inquiries)
		t.synced, t.full = false, false
	}
	for _, interrupted := range t.inquiries {
		interrupted.started, interrupted.then = false, nil
	}
	t.connect()
	t.ctx.Every(tickInterval, func() {
		t.catchUp()
		t.syncAll()
		for _, key := range slices.SortedFunc(maps.Keys(t.inquiries), knowngroups.Key.Compare) {
			t.enqueue(t.inquiries[key])
		}
		t.advance()
		t.save()
	})
}

// record is all that this broker knows of a key, or nil.
func (t *tracker) record(key knowngroups.Key) *messages.Subscriber {
	return knowngroups.Merge(t.view.Subscribers.Get(key.Group, key.Topic), t.unsaved[key])
}

// learn takes a record in, and reports whether it was news.
func (t *tracker) learn(record *messages.Subscriber) bool {
	key := knowngroups.KeyOf(record)
	present := t.record(key)
	if present == nil && (knowngroups.Expired(record, t.view.Now()) || len(t.unsaved) >= knowngroups.MaxRecords || !t.admit(catalog.TextBytes(record))) {
		return false
	}
	merged := knowngroups.Merge(present, record)
	if proto.Equal(merged, present) {
		return false
	}
	t.unsaved[key] = knowngroups.Portable(merged)
	return true
}

// fits reports whether the node's memory has room for so many bytes, and the records that are on their way to the log.
func (t *tracker) fits(bytes int64) bool {
	onTheirWay := int64(len(t.unsaved) + len(t.inquiries))
	return t.view.Room().FitsSubscribers(bytes + onTheirWay*catalog.SubscriberBytes)
}

// admit reports whether there is room for another record. If not, the broker
// no longer calls any group new, since the missing record may be that group's.
func (t *tracker) admit(textBytes int64) bool {
	if t.fits(catalog.SubscriberBytes + textBytes) {
		return true
	}
	if t.crowdedAt.IsZero() {
		t.ctx.Logger().Warn("groups that are new from now on read every queue from its start", "reason", t.view.Room().Refusal("more subscriptions").Text)
	}
	t.crowdedAt = t.ctx.Now()
	return false
}

// catchUp fetches the records that were left out, from the name servers and from the groups' offsets.
func (t *tracker) catchUp() {
	if t.crowdedAt.IsZero() || t.ctx.Since(t.crowdedAt) < catchUpDelay || !t.fits(knowngroups.PageRecords*catalog.SubscriberBytes) {
		return
	}
	t.crowdedAt, t.reviewAt, t.synced = time.Time{}, time.Time{}, false
	t.connect()
}

// onLogged passes on what the log has taken.
func (t *tracker) onLogged(changes *messages.SubscriberChanges) {
	for _, record := range changes.Put {
		key := knowngroups.KeyOf(record)
		if proto.Equal(knowngroups.Merge(record, t.unsaved[key]), record) {
			delete(t.unsaved, key)
		}
		if !record.Active() && t.reviewAt.After(t.ctx.Now()) {
			t.reviewAt = t.ctx.Now().Add(reviewDelay)
		}
		t.markUnsent(key)
	}
	t.full = t.full && len(changes.Removed) == 0
	t.syncAll()
}

func (t *tracker) writable() bool {
	return t.view.Leadership().Leader && t.view.WritesFormat2()
}

// save puts the unsaved records in the log, a page at a time.
func (t *tracker) save() {
	t.review()
	if t.saving || len(t.unsaved) == 0 || !t.writable() {
		return
	}
	page := collect.Map(firstPage(t.unsaved), func(key knowngroups.Key) *messages.Subscriber { return t.unsaved[key] })
	t.saving = true
	t.write(page, func(saved bool) {
		t.saving = false
		if saved {
			t.save()
		}
	})
}

// firstPage lists a page of a map's keys. If that is all of them, it is the same list in every run.
func firstPage[V any](all map[knowngroups.Key]V) (keys []knowngroups.Key) {
	for key := range all {
		keys = append(keys, key)
		if len(keys) == knowngroups.PageRecords {
			break
		}
	}
	slices.SortFunc(keys, knowngroups.Key.Compare)
	return keys
}

// write has the writer save records. Those that it refuses for want of room count as saved.
func (t *tracker) write(records []*messages.Subscriber, then func(saved bool)) {
	t.ctx.Ask(t.writer, &local.SaveSubscribers{Subscribers: records}, saveTimeout, func(answer proto.Message) {
		refusal := actorkit.Refusal(answer)
		overLimit := refusal != nil && refusal.Code == messages.Error_BAD_REQUEST
		if overLimit && !t.full {
			t.full = true
			t.ctx.Logger().Warn("groups that are new from now on read every queue from its start", "reason", refusal.Text)
		}
		if refusal != nil && !overLimit {
			then(false)
			return
		}
		for _, record := range records {
			if t.unsaved[knowngroups.KeyOf(record)] == record {
				delete(t.unsaved, knowngroups.KeyOf(record))
			}
		}
		then(true)
	})
}

// review has the log reviewed if that is due, as it is whenever the broker begins to write.
func (t *tracker) review() {
	if !t.writable() {
		t.reviewAt = time.Time{}
		return
	}
	if t.ctx.Now().Before(t.reviewAt) {
		return
	}
	t.reviewAt = t.ctx.Now().Add(reviewInterval)
	t.ctx.Ask(t.writer, &local.ReviewSubscribers{}, saveTimeout, func(answer proto.Message) {
		if actorkit.Refusal(answer) != nil {
			t.reviewAt = t.ctx.Now().Add(tickInterval)
		}
	})
}

// retryInterval is the pause before a name server that has failed is tried again.
const retryInterval = 200 * time.Millisecond

// nameServer is the exchange of records with one name server.
type nameServer struct {
	pid *actor.PID
	// instance and serial are those of its last answer.
	instance, serial uint64
	// unsent has the keys whose records it may lack.
	unsent map[knowngroups.Key]bool
	// busy: a request is under way, or the pause after one that failed.
	busy, failing bool
}

// connect begins anew with every name server.
func (t *tracker) connect() {
	t.servers = nil
	for _, pid := range t.nameServers {
		t.servers = append(t.servers, &nameServer{pid: pid, unsent: map[knowngroups.Key]bool{}})
	}
	t.syncAll()
}

// markUnsent has a record sent to every name server by the next sync.
func (t *tracker) markUnsent(key knowngroups.Key) {
	for _, s := range t.servers {
		s.unsent[key] = true
	}
}

func (t *tracker) syncAll() {
	for _, s := range t.servers {
		t.sync(s)
	}
}

// sync sends a name server a page of what it may lack, and takes what is new there.
func (t *tracker) sync(s *nameServer) {
	if s.busy || !slices.Contains(t.servers, s) { // connect may have replaced it
		return
	}
	request := &messages.SyncSubscribers{Instance: s.instance, Serial: s.serial}
	if !s.failing { // records are not gathered for a name server that may be down
		for _, key := range firstPage(s.unsent) {
			delete(s.unsent, key)
			record := t.record(key)
			if record != nil {
				request.Subscribers = append(request.Subscribers, knowngroups.Portable(record))
			}
		}
	}
	s.busy = true
	t.ctx.Ask(s.pid, request, answerTimeout, func(answer proto.Message) { t.onSynced(s, request, answer) })
}

func (t *tracker) onSynced(s *nameServer, request *messages.SyncSubscribers, answer proto.Message) {
	synced, refusal := actorkit.As[*messages.SubscribersSynced](answer)
	s.failing = refusal != nil
	if s.failing {
		for _, record := range request.Subscribers {
			s.unsent[knowngroups.KeyOf(record)] = true
		}
		t.synced = t.synced || refusal.Code == messages.Error_NOT_SUPPORTED // it keeps no records, so it has sent all
		t.ctx.After(retryInterval, func() {
			s.busy = false
			t.sync(s)
		})
		return
	}
	if synced.Instance != s.instance { // it has started anew, perhaps with nothing
		for record := range t.view.Subscribers.All() {
			s.unsent[knowngroups.KeyOf(record)] = true
		}
		for key := range t.unsaved {
			s.unsent[key] = true
		}
	}
	s.busy, s.instance, s.serial = false, synced.Instance, synced.Serial
	t.synced = t.synced || !synced.More
	for _, record := range synced.Subscribers {
		t.learn(record)
	}
	t.save()
	if synced.More || len(s.unsent) > 0 {
		t.sync(s)
	}
}
