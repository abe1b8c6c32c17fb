package view

import (
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/filter"
	"github.com/troupemq/troupe/actors/internal/meters"
	"github.com/troupemq/troupe/messages"
)

// Group is a consumer group with its actor.
type Group struct {
	// Config is nil for a group that is deleted.
	Config *messages.Group
	PID    *actor.PID
	Live   *GroupLive
	Meters *meters.Group
}

// Group finds a group by name. Unlike Groups.Get, it returns nil for one that is deleted.
func (v *View) Group(name string) *Group {
	if group := v.Groups.Get(name); group != nil && group.Config != nil {
		return group
	}
	return nil
}

// GroupLive is what pulls need to know of a group's members.
type GroupLive struct {
	subscriptions Subscriptions
	guidesAll     atomic.Bool
	guidedTopics  Table[uint32, struct{}]
	orderedUntil  atomic.Pointer[time.Time]
}

// NewGroupLive returns an empty GroupLive, and its publisher for the group's actor.
func NewGroupLive() (*GroupLive, GroupPublisher) {
	live := new(GroupLive)
	return live, GroupPublisher{live}
}

// Subscriptions are those of the members.
func (g *GroupLive) Subscriptions() *Subscriptions { return &g.subscriptions }

// Guides reports whether the pulls of a topic must pass through the group's actor.
func (g *GroupLive) Guides(generation uint32) bool {
	return g.guidesAll.Load() || g.guidedTopics.Get(generation) != nil
}

// OrderedUntil is when the last of the group's ordered leases lapses, or nil.
func (g *GroupLive) OrderedUntil() *time.Time { return g.orderedUntil.Load() }

// GroupPublisher publishes a GroupLive. The group's actor has it.
type GroupPublisher struct{ live *GroupLive }

// PutMember publishes a member's subscriptions, by topic.
func (p GroupPublisher) PutMember(session actorkit.Session, topics map[string]*Subscription) {
	p.live.subscriptions.bySession.Store(session, topics)
}

func (p GroupPublisher) DeleteMember(session actorkit.Session) {
	p.live.subscriptions.bySession.Delete(session)
}

func (p GroupPublisher) DeleteMembers() {
	for session := range p.live.subscriptions.All() {
		p.DeleteMember(session)
	}
}

func (p GroupPublisher) SetOrderedUntil(until *time.Time) { p.live.orderedUntil.Store(until) }

// GuideAll sends all the group's pulls through its actor, while that may have to correct them.
func (p GroupPublisher) GuideAll(guided bool) { p.live.guidesAll.Store(guided) }

// GuideTopic sends through the actor the pulls of one topic, on which the members disagree.
func (p GroupPublisher) GuideTopic(generation uint32, guided bool) {
	if guided {
		p.live.guidedTopics.put(generation, new(struct{}))
	} else {
		p.live.guidedTopics.delete(generation)
	}
}

// Subscription is a subscription with its compiled filter, or the reason why it has none.
type Subscription struct {
	*messages.Subscription
	Filter filter.Filter
	Bad    *messages.Error
	// Broadcast is set if the member that announced it broadcasts.
	Broadcast bool
}

// Compile prepares a subscription for use.
func Compile(subscription *messages.Subscription) *Subscription {
	compiled, bad := filter.Compile(subscription)
	return &Subscription{Subscription: subscription, Filter: compiled, Bad: bad}
}

// IsSQL is false for a nil subscription.
func (s *Subscription) IsSQL() bool {
	return s != nil && s.GetLanguage() == messages.Subscription_SQL92
}

// Refusal says why a broker with these settings cannot serve the subscription, or is nil.
func (s *Subscription) Refusal(settings *brokerconfig.Settings) *messages.Error {
	if s.IsSQL() && !settings.PropertyFilter {
		return messages.Errorf(messages.Error_NOT_SUPPORTED, "broker %s takes no SQL92 filters, because enablePropertyFilter is false", settings.Name)
	}
	return s.Bad
}

// Wants reports whether other has the same filter.
func (s *Subscription) Wants(other *messages.Subscription) bool {
	return s != nil && s.Language == other.Language && s.Expression == other.Expression
}

// Subscriptions are those of a group's members, by session and topic.
type Subscriptions struct{ bySession sync.Map }

// Has reports whether a session is a member.
func (s *Subscriptions) Has(session actorkit.Session) bool {
	_, member := s.bySession.Load(session)
	return member
}

// Of returns a member's own subscription, or nil. No other member's stands in for
// it: a pull by the wrong filter would pass over messages that its sender wants.
func (s *Subscriptions) Of(session actorkit.Session, topic string) *Subscription {
	return s.ByTopic(session)[topic]
}

// ByTopic returns all of a member's subscriptions, which must not be changed.
func (s *Subscriptions) ByTopic(session actorkit.Session) map[string]*Subscription {
	found, _ := s.bySession.Load(session)
	topics, _ := found.(map[string]*Subscription)
	return topics
}

// All yields each member's subscriptions, in no order.
func (s *Subscriptions) All() iter.Seq2[actorkit.Session, map[string]*Subscription] {
	return func(yield func(actorkit.Session, map[string]*Subscription) bool) {
		s.bySession.Range(func(session, topics any) bool {
			return yield(session.(actorkit.Session), topics.(map[string]*Subscription))
		})
	}
}
