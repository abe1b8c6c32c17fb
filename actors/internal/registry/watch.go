package registry

import (
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
)

// maxWatches is for all connections together. One of them may have view.MaxTopics.
const maxWatches = 1_000_000

// watches say who wants to hear of which topics' routes.
type watches struct {
	bySession map[view.Session]map[string]bool
	byTopic   map[string]map[view.Session]bool
	// byAddress counts those of each connection, whose peer chooses how many sessions it has.
	byAddress map[string]int
	total     int
}

func newWatches() *watches {
	return &watches{bySession: map[view.Session]map[string]bool{}, byTopic: map[string]map[view.Session]bool{}, byAddress: map[string]int{}}
}

func (w *watches) add(session view.Session, topic string) *messages.Error {
	switch {
	case w.bySession[session][topic]:
		return nil
	case w.byAddress[session.Address] >= view.MaxTopics:
		return messages.Errorf(messages.Error_BAD_REQUEST, "a connection may watch the routes of %d topics", view.MaxTopics)
	case w.total >= maxWatches:
		return messages.Errorf(messages.Error_UNAVAILABLE, "this name server has %d watches of routes, which is its limit", maxWatches)
	}
	if w.bySession[session] == nil {
		w.bySession[session] = map[string]bool{}
	}
	if w.byTopic[topic] == nil {
		w.byTopic[topic] = map[view.Session]bool{}
	}
	w.bySession[session][topic], w.byTopic[topic][session] = true, true
	w.count(session, 1)
	return nil
}

func (w *watches) count(session view.Session, more int) {
	w.total += more
	if w.byAddress[session.Address] += more; w.byAddress[session.Address] == 0 {
		delete(w.byAddress, session.Address)
	}
}

func (w *watches) forget(session view.Session) {
	for topic := range w.bySession[session] {
		if delete(w.byTopic[topic], session); len(w.byTopic[topic]) == 0 {
			delete(w.byTopic, topic)
		}
	}
	w.count(session, -len(w.bySession[session]))
	delete(w.bySession, session)
}

func (r *registry) watch(msg *messages.WatchRoutes) *messages.Error {
	session := view.SessionOf(r.ctx.Sender())
	if session.ID == "" {
		return messages.Errorf(messages.Error_BAD_REQUEST, "a watch needs a sender")
	}
	for _, topic := range msg.Topics {
		if refusal := messages.CheckTopicName(topic); refusal != nil {
			return refusal
		}
		first := r.watches.bySession[session] == nil
		if refusal := r.watches.add(session, topic); refusal != nil {
			return refusal
		}
		if first {
			r.ctx.Watch(session.PID())
		}
		r.ctx.Send(session.PID(), r.route(topic))
	}
	return nil
}

// publish sends the routes that have changed to those who watch them.
func (r *registry) publish() {
	for topic := range r.routes.changed {
		if watchers := r.watches.byTopic[topic]; len(watchers) > 0 {
			route := r.route(topic)
			for session := range watchers {
				r.ctx.Send(session.PID(), route)
			}
		}
	}
	if len(r.routes.changed) > 0 {
		r.routes.changed = map[string]bool{} // a cleared map would stay as large as the largest change
	}
}
