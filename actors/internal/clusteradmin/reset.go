package clusteradmin

import (
	"slices"
	"strings"

	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/messages"
)

// resetGroup moves a group's offsets on every broker, and adds up the effect.
func (j *job) resetGroup(msg *messages.ResetGroup) (*messages.GroupReset, error) {
	if msg.TimeMs < -1 {
		return nil, messages.Errorf(messages.Error_BAD_REQUEST, "the time %d is negative, and only -1 means the end", msg.TimeMs)
	}
	g, err := j.group(msg.Group)
	if err != nil {
		return nil, err
	}
	names := []string{msg.Topic}
	if msg.Topic == "" {
		names = g.Summary.Topics
	}
	if len(names) == 0 {
		return nil, j.notFound(messages.Error_BAD_REQUEST, "group %s has read no topic; name one", msg.Group)
	}
	retries := j.retriesInReset(msg, g)
	if retries.Skipped && !msg.DryRun {
		// The retries go first. Once an offset has moved, a new retry may be of a message that came after the reset.
		// The dry run sees that a reset which is refused skips none.
		if _, err := j.moveOffsets(&messages.ResetGroup{Group: msg.Group, Topic: msg.Topic, TimeMs: msg.TimeMs, DryRun: true}, g, names); err != nil {
			return nil, err
		}
		j.skipRetries(msg, g, retries)
	}
	reset, err := j.moveOffsets(msg, g, names)
	if err != nil {
		return nil, err
	}
	reset.Retries = retries
	if msg.DryRun { // a replica answers that, and refuses the reset itself
		reset.Missing = j.missingOrStale()
	}
	return reset, nil
}

// moveOffsets resets a group in some topics. It fails if no broker does so.
func (j *job) moveOffsets(msg *messages.ResetGroup, g *group, names []string) (*messages.GroupReset, error) {
	reset := &messages.GroupReset{Effect: new(messages.Moved_Effect)}
	for _, name := range names {
		t, err := j.topic(name)
		if err != nil && msg.Topic != "" {
			return nil, err
		} else if err != nil {
			continue // a member subscribes to a topic that does not exist
		}
		request := &messages.ResetOffsets{Group: msg.Group, Topic: name, TimeMs: msg.TimeMs, DryRun: msg.DryRun}
		for _, moved := range each(j, g.brokersToReset(t), func(b *broker) *messages.Moved { return j.resetOn(b, request, g.Summary.Pops) }) {
			if moved != nil {
				reset.Parts = append(reset.Parts, &messages.GroupReset_Part{Topic: name, Moved: moved})
			}
			for _, queue := range moved.GetQueues() {
				reset.Effect.Add(queue.Effect)
			}
		}
	}
	reset.Missing = j.missing()
	switch broadcast := slices.IndexFunc(names, g.onlyBroadcasts); {
	case len(reset.Parts) > 0:
		return reset, nil
	case len(reset.Missing) > 0:
		return nil, messages.Errorf(messages.Error_UNCERTAIN, "no broker has confirmed the reset; %s", strings.Join(reset.Missing, "; "))
	case broadcast >= 0:
		return nil, catalog.BroadcastersOffline(msg.Group, names[broadcast])
	}
	return nil, messages.Errorf(messages.Error_NO_GROUP, "group %s is on no broker that has %s", msg.Group, strings.Join(names, " or "))
}

// resetOn resets a group on one broker. It gives nil if that fails.
func (j *job) resetOn(b *broker, request *messages.ResetOffsets, pops bool) *messages.Moved {
	if pops {
		return j.resetPopped(b, request)
	}
	moved := read[*messages.Moved](j, b, request)
	for _, queue := range moved.GetQueues() {
		if queue.Effect == nil { // a broker of release 1 counts nothing
			state := read[*messages.QueueState](j, b, &messages.GetQueue{Topic: request.Topic, QueueId: queue.QueueId})
			place := state.Anywhere()
			if queue.From >= 0 {
				place.Earliest, place.Latest = queue.From, queue.From
			}
			queue.Effect = state.EffectOfMove(place, queue.To)
		}
	}
	return moved
}

// brokersToReset lists those of a topic. For a group that only broadcasts it leaves out the ones
// that have no member to move: one that had never met the group would give it an offset.
func (g *group) brokersToReset(t *topic) []*broker {
	if !g.onlyBroadcasts(t.name) {
		return t.brokers
	}
	return without(t.brokers, func(b *broker) bool {
		return !slices.ContainsFunc(g.parts, func(part *groupPart) bool { return part.broker == b && part.hasBroadcaster(t.name) })
	})
}

// onlyBroadcasts reports whether the group broadcasts a topic, and no broker keeps its place there.
func (g *group) onlyBroadcasts(topic string) bool {
	broadcast := func(part *groupPart) bool { return slices.Contains(part.state.GetBroadcastTopics(), topic) }
	hasLag := func(queue *messages.GroupDetail_Queue) bool { return queue.Topic == topic }
	return slices.ContainsFunc(g.parts, broadcast) && !slices.ContainsFunc(g.Queues, hasLag)
}

// hasBroadcaster reports whether a member that broadcasts a topic is connected to the broker.
func (part *groupPart) hasBroadcaster(topic string) bool {
	return slices.ContainsFunc(part.state.GetMembers(), func(m *messages.GroupState_Member) bool {
		return m.Consumer.GetBroadcast() && slices.ContainsFunc(m.Consumer.Subscriptions, func(s *messages.Subscription) bool { return s.Topic == topic })
	})
}
