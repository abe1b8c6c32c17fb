package group

import (
	"cmp"
	"maps"
	"slices"

	"github.com/troupemq/troupe/messages"
)

// This file tells which topics a group only broadcasts. Such members keep their own
// offsets and commit none, so an offset that the broker kept there would show as lag for good.

// broadcastTopics lists the topics that members broadcast, now or as the log remembers, and that no member shares.
func (g *group) broadcastTopics() []string {
	topics := map[string]bool{}
	for _, c := range g.members.broadcasting {
		for _, topic := range c.ownTopics() {
			topics[topic] = true
		}
	}
	remembered := g.View.Opened().Ages().Broadcasters
	at, _ := slices.BinarySearchFunc(remembered, g.Name, func(b *messages.Broadcaster, name string) int { return cmp.Compare(b.Group, name) })
	for ; at < len(remembered) && remembered[at].Group == g.Name; at++ {
		topics[remembered[at].Topic] = true
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(topics)), g.shares)
}

// shares reports whether the group has, or has had, members that share a topic's messages. They have left their filters.
func (g *group) shares(name string) bool {
	if len(g.View.Subscribers.Get(g.Name, name).GetFilters().GetAll()) > 0 {
		return true
	}
	for _, c := range g.members.sharing {
		if c.compiled[name] != nil {
			return true
		}
	}
	topic := g.View.Topics.Get(name)
	if topic == nil {
		return false
	}
	ts := g.topics[topic.Config.Generation]
	return ts != nil && len(ts.tracks) > 0
}

// hasBroadcaster reports whether a connected member broadcasts a topic.
func (g *group) hasBroadcaster(topic string) bool {
	for _, c := range g.members.broadcasting {
		if c.compiled[topic] != nil {
			return true
		}
	}
	return false
}
