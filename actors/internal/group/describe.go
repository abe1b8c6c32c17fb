package group

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/troupemq/troupe/messages"
)

// A commit is a setback if it goes back by this many messages, or by half of a few.
// Smaller ones are usual when a queue changes hands.
const (
	setbackMessages, fewMessages = 1000, 20
	maxSetbacks                  = 8
	setbackMemory                = time.Hour
)

// noteSetback remembers a commit that goes far back, for the doctor to report.
func (g *group) noteSetback(msg *messages.CommitOffset, from int64) {
	if back := from - msg.Offset; back >= setbackMessages || from >= fewMessages && back >= from/2 {
		g.setbacks = append(g.setbacks[max(0, len(g.setbacks)+1-maxSetbacks):],
			&messages.GroupState_Setback{Topic: msg.Topic, QueueId: msg.QueueId, From: from, To: msg.Offset, TimeMs: g.View.Now().UnixMilli()})
	}
}

// owners lists who reads each queue. A pull from before the members last changed is a former owner's.
func (g *group) owners() (owners []*messages.GroupState_Owner) {
	clients := map[messages.QueueID]string{}
	for id, puller := range g.Meters.Pullers.All() {
		if m := g.members.bySession[puller.Session]; m != nil && !m.consumer.Broadcast && puller.Until.Add(time.Second).After(g.membersChangedAt) {
			clients[id] = m.client.Id
		}
	}
	maps.Copy(clients, g.leases.Holders(g.ctx.Now()))
	for id, client := range clients {
		if topic := g.View.Generations.Get(id.Generation); topic != nil {
			owners = append(owners, &messages.GroupState_Owner{Topic: topic.Config.Name, QueueId: id.Queue, ClientId: client})
		}
	}
	slices.SortFunc(owners, func(a, b *messages.GroupState_Owner) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.QueueId, b.QueueId))
	})
	return owners
}

// describe lists the members by client id, and the offsets by topic and queue.
func (g *group) describe() *messages.GroupState {
	state := &messages.GroupState{Conflicts: g.members.conflicts(), Owners: g.owners(), BroadcastTopics: g.broadcastTopics(),
		SteadyMs: g.ctx.Since(g.membersChangedAt).Milliseconds()}
	for _, setback := range g.setbacks {
		if g.View.Now().Sub(time.UnixMilli(setback.TimeMs)) < setbackMemory {
			state.Setbacks = append(state.Setbacks, setback)
		}
	}
	for _, m := range g.members.clients() {
		state.Members = append(state.Members, &messages.GroupState_Member{
			Client: m.client, Consumer: m.consumer, SessionAddress: m.session.Address, SessionId: m.session.ID})
	}
	for id, offset := range g.offsets.committed {
		if topic := g.View.Generations.Get(id.Generation); topic != nil {
			ts := g.topics[id.Generation]
			uneven := ts != nil && ts.furthest(id.Queue) > offset
			state.Offsets = append(state.Offsets, &messages.GroupState_Position{Topic: topic.Config.Name, QueueId: id.Queue, Offset: offset, Uneven: uneven})
		}
	}
	slices.SortFunc(state.Offsets, func(a, b *messages.GroupState_Position) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.QueueId, b.QueueId))
	})
	g.describeTracks(state)
	if len(state.CrowdedTopics) > 0 { // that says more than dozens of conflicts would
		state.Conflicts = nil
	}
	return state
}

// describeTracks lists the filters by topic.
func (g *group) describeTracks(state *messages.GroupState) {
	for generation, ts := range g.topics {
		topic := g.View.Generations.Get(generation)
		if topic == nil {
			continue
		}
		for _, t := range ts.sorted() {
			state.Filters = append(state.Filters, &messages.GroupState_Filter{Topic: topic.Config.Name, Subscription: t.key.Subscription(),
				Members: int32(t.members), Stranded: t.stranded, Retired: t.retired})
		}
		if ts.crowded && !ts.retries {
			state.CrowdedTopics = append(state.CrowdedTopics, topic.Config.Name)
		}
	}
	slices.SortStableFunc(state.Filters, func(a, b *messages.GroupState_Filter) int { return cmp.Compare(a.Topic, b.Topic) })
	slices.Sort(state.CrowdedTopics)
}
