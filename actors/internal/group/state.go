package group

import (
	"cmp"
	"slices"

	"github.com/troupemq/troupe/messages"
)

// state lists the members by client id, and the offsets by topic and queue.
func (g *group) state() *messages.GroupState {
	state := &messages.GroupState{Conflicts: g.members.conflicts()}
	for session, m := range g.members {
		state.Members = append(state.Members, &messages.GroupState_Member{
			Client: m.client, Consumer: m.consumer, SessionAddress: session.Address, SessionId: session.ID})
	}
	slices.SortFunc(state.Members, func(a, b *messages.GroupState_Member) int {
		return cmp.Or(cmp.Compare(a.Client.Id, b.Client.Id), cmp.Compare(a.Client.Address, b.Client.Address))
	})
	for id, offset := range g.offsets.committed {
		if topic := g.View.Generations.Get(id.Generation); topic != nil {
			state.Offsets = append(state.Offsets, &messages.GroupState_Position{Topic: topic.Config.Name, QueueId: id.Queue, Offset: offset})
		}
	}
	slices.SortFunc(state.Offsets, func(a, b *messages.GroupState_Position) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.QueueId, b.QueueId))
	})
	return state
}
