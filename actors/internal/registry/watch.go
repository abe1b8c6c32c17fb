package registry

import (
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
)

// watches say who wants to hear of which topics' routes.
type watches struct {
	bySession map[view.Session]map[string]bool
	byTopic   map[string]map[view.Session]bool
}

func newWatches() *watches {
	return &watches{map[view.Session]map[string]bool{}, map[string]map[view.Session]bool{}}
}

func (w *watches) add(session view.Session, topic string) {
	if w.bySession[session] == nil {
		w.bySession[session] = map[string]bool{}
	}
	if w.byTopic[topic] == nil {
		w.byTopic[topic] = map[view.Session]bool{}
	}
	w.bySession[session][topic], w.byTopic[topic][session] = true, true
}

func (w *watches) forget(session view.Session) {
	for topic := range w.bySession[session] {
		if delete(w.byTopic[topic], session); len(w.byTopic[topic]) == 0 {
			delete(w.byTopic, topic)
		}
	}
	delete(w.bySession, session)
}

func (r *registry) watch(msg *messages.WatchRoutes) *messages.Error {
	session := view.SessionOf(r.ctx.Sender())
	if session.ID == "" || len(r.watches.bySession[session])+len(msg.Topics) > view.MaxTopics {
		return messages.Errorf(messages.Error_BAD_REQUEST, "a watch needs a sender, which may watch %d topics", view.MaxTopics)
	}
	if r.watches.bySession[session] == nil {
		r.ctx.Watch(session.PID())
	}
	for _, topic := range msg.Topics {
		if refusal := messages.CheckTopicName(topic); refusal != nil {
			return refusal
		}
		r.watches.add(session, topic)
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
