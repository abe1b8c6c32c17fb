package registry

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

// maxWatches is for all connections together. One of them may have catalog.MaxTopics.
const maxWatches = 1_000_000

// watches say who wants to hear of which topics' routes.
type watches struct {
	bySession collect.Table[actorkit.Session, string, bool]
	byTopic   collect.Table[string, actorkit.Session, bool]
	// byAddress counts those of each connection, whose peer chooses how many sessions it has.
	byAddress map[string]int
	total     int
}

func newWatches() *watches { return &watches{byAddress: map[string]int{}} }

func (w *watches) add(session actorkit.Session, topic string) *messages.Error {
	switch {
	case w.bySession[session][topic]:
		return nil
	case w.byAddress[session.Address] >= catalog.MaxTopics:
		return messages.Errorf(messages.Error_BAD_REQUEST, "a connection may watch the routes of %d topics", catalog.MaxTopics)
	case w.total >= maxWatches:
		return messages.Errorf(messages.Error_UNAVAILABLE, "this name server has %d watches of routes, which is its limit", maxWatches)
	}
	w.bySession.Put(session, topic, true)
	w.byTopic.Put(topic, session, true)
	w.count(session, 1)
	return nil
}

func (w *watches) count(session actorkit.Session, more int) {
	w.total += more
	w.byAddress[session.Address] += more
	if w.byAddress[session.Address] == 0 {
		delete(w.byAddress, session.Address)
	}
}

func (w *watches) forget(session actorkit.Session) {
	for topic := range w.bySession[session] {
		w.byTopic.Delete(topic, session)
	}
	w.count(session, -len(w.bySession[session]))
	delete(w.bySession, session)
}

// rebuilt returns the same watches, with the indexes and counts made anew.
func (w *watches) rebuilt() *watches {
	fresh := newWatches()
	for session, topics := range w.bySession {
		for topic := range topics {
			_ = fresh.add(session, topic) // it was within the limits before
		}
	}
	return fresh
}

func (r *registry) watch(msg *messages.WatchRoutes) proto.Message {
	session := actorkit.SessionOf(r.ctx.Sender())
	if session.ID == "" {
		return messages.Errorf(messages.Error_BAD_REQUEST, "a watch needs a sender")
	}
	for _, topic := range msg.Topics {
		if refusal := messages.CheckTopicName(topic); refusal != nil {
			return refusal
		}
		first := r.watches.bySession[session] == nil
		if !r.watches.bySession[session][topic] && !r.takeRoomToWatch(session) {
			return messages.Errorf(messages.Error_UNAVAILABLE, "cannot watch the route of topic %s: %v", topic, r.Budget.Members.Full())
		}
		if refusal := r.watches.add(session, topic); refusal != nil {
			return refusal
		}
		if first {
			r.ctx.Watch(session.PID())
		}
		r.ctx.Send(session.PID(), r.route(topic))
	}
	return &messages.Done{}
}

// takeRoomToWatch takes the memory for another watch, and reports whether there was any.
func (r *registry) takeRoomToWatch(session actorkit.Session) bool {
	few := r.watches.byAddress[session.Address] < manyWatches
	return (few || r.Budget.Members.HasSpareRoom()) && r.watchesMemory.TryTake(watchBytes)
}

// publish sends the routes that have changed to those who watch them.
func (r *registry) publish() {
	if len(r.routes.changed) == 0 {
		return
	}
	maps.DeleteFunc(r.routes.changed, func(topic string, _ bool) bool { return r.watches.byTopic[topic] == nil })
	for _, topic := range slices.Sorted(maps.Keys(r.routes.changed)) {
		route := r.route(topic)
		for _, session := range slices.SortedFunc(maps.Keys(r.watches.byTopic[topic]), compareSessions) {
			r.ctx.Send(session.PID(), route)
		}
	}
	r.routes.changed = map[string]bool{} // a cleared map would stay as large as the largest change
}

func compareSessions(a, b actorkit.Session) int {
	return cmp.Or(cmp.Compare(a.Address, b.Address), cmp.Compare(a.ID, b.ID))
}
