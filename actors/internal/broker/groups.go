package broker

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/actors/internal/group"
	"github.com/troupemq/troupe/actors/internal/meters"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

// By this time a deleted group's leases and held pulls are over, and its silent members gone.
const retireAfter = 3 * time.Minute

// ensureGroup finds a group, or creates it if that is allowed. A new group works at
// once and goes into the log when it can, so a read-only broker takes it too.
func (b *broker) ensureGroup(name string) (*view.Group, *messages.Error) {
	if group := b.View.Group(name); group != nil {
		return group, nil
	}
	if refusal := b.checkNewGroup(name); refusal != nil {
		return nil, refusal
	}
	if b.groupCount >= catalog.MaxGroups {
		return nil, catalog.TooManyGroups(name)
	}
	if room := b.View.Room(); b.View.Groups.Get(name) == nil && !room.FitsNew(catalog.GroupBytes) {
		return nil, room.Refusal("group " + name)
	}
	b.unsaved[name] = messages.DefaultGroup(name)
	group := b.publishGroup(name, b.unsaved[name], nil)
	b.saveGroups()
	return group, nil
}

// keeperOfOffsets returns a group's actor without creating the group. One that is started for this keeps
// offsets for the day when the group is created here, as the actor of a deleted group does.
func (b *broker) keeperOfOffsets(name string) *view.Group {
	if group := b.View.Group(name); group != nil {
		return group
	}
	defer b.retireLater(name)
	return b.publishGroup(name, nil, new(messages.Change))
}

// checkNewGroup returns the refusal for a group that clients may not create, or nil.
func (b *broker) checkNewGroup(name string) *messages.Error {
	if refusal := messages.CheckGroupName(name); refusal != nil {
		return refusal
	}
	if !b.View.Settings().MayCreateGroup(name) {
		return catalog.NoGroup(name)
	}
	return nil
}

// retireLater ends a deleted group's actor, if that has nothing left to keep.
func (b *broker) retireLater(name string) {
	b.retiring[name].Stop()
	b.retiring[name] = b.ctx.After(retireAfter, func() {
		delete(b.retiring, name)
		published := b.View.Groups.Get(name)
		if published == nil || published.Config != nil {
			return
		}
		b.ctx.Ask(published.PID, &messages.GetGroupState{Group: name}, askTimeout, func(answer proto.Message) {
			// Whatever gives the group a member or an offset first publishes it anew.
			state, ok := answer.(*messages.GroupState)
			empty := ok && len(state.Members)+len(state.Offsets) == 0
			if empty && b.View.Groups.Get(name) == published {
				b.Publisher.DeleteGroup(name)
				b.ctx.Stop(published.PID)
			}
		})
	})
}

func (b *broker) unsavedGroups() *local.Ensure {
	byName := func(a, b *messages.Group) int { return cmp.Compare(a.Name, b.Name) }
	return &local.Ensure{Groups: slices.SortedFunc(maps.Values(b.unsaved), byName)}
}

// saveGroups puts the unsaved groups in the log, and keeps trying while it refuses.
func (b *broker) saveGroups() {
	if b.saving || len(b.unsaved) == 0 || !b.View.Leadership().Leader {
		return
	}
	b.saving = true
	request := b.unsavedGroups()
	b.ctx.Ask(b.Persistence.Writer, request, askTimeout, func(outcome proto.Message) {
		pause := retryPause
		if actorkit.Refusal(outcome) == nil {
			pause = 0
			for _, group := range request.Groups {
				if b.unsaved[group.Name] == group {
					delete(b.unsaved, group.Name)
				}
			}
		}
		b.ctx.After(pause, func() {
			b.saving = false
			b.saveGroups()
		})
	})
}

// publishGroup sets a group's configuration, which is nil for a deleted one. A deleted
// group keeps its actor while that has members or offsets.
// A new actor starts with the offsets and leases in stored, which may be nil.
func (b *broker) publishGroup(name string, config *messages.Group, stored *messages.Change) *view.Group {
	published := &view.Group{Config: config}
	present := b.View.Groups.Get(name)
	switch {
	case present != nil:
		published.PID, published.Live, published.Meters = present.PID, present.Live, present.Meters
		if present.Config != nil {
			b.groupCount--
		}
	case config == nil && stored == nil:
		return nil
	default:
		child := "group/" + name
		if _, stopping := b.ctx.ActorSystem().ProcessRegistry.GetLocal(b.ctx.Self().Id + "/" + child); stopping {
			child += b.ctx.ActorSystem().ProcessRegistry.NextId()
		}
		live, publisher := view.NewGroupLive()
		published.Live, published.Meters = live, new(meters.Group)
		published.PID = b.spawn(group.Props(group.Config{Name: name, View: b.View, Live: publisher, Meters: published.Meters, Writer: b.Persistence.Writer, Reput: b.Persistence.Reput,
			Subscribers: b.router.subscribers, Tenure: b.tenure, Log: b.Log}, stored), child)
	}
	if config != nil {
		b.groupCount++
	}
	b.Publisher.PutGroup(name, published)
	return published
}

func (b *broker) listGroups(msg *messages.GetGroups) proto.Message {
	if msg.Name != nil {
		group := b.View.Group(*msg.Name)
		if group == nil {
			return catalog.NoGroup(*msg.Name)
		}
		return &messages.Groups{Version: b.groupsVersion, Groups: []*messages.Group{group.Config}}
	}
	list := &messages.Groups{Version: b.groupsVersion}
	for _, group := range b.View.Groups.Sorted() {
		if group.Config != nil {
			list.Groups = append(list.Groups, group.Config)
		}
	}
	return list
}

// setTenure tells the groups whether they lead. They hear it from here, so that it
// comes in order with what other leaders have written.
func (b *broker) setTenure(tenure uint64) {
	if tenure != b.tenure {
		b.tenure = tenure
		b.tellGroups(&local.SetTenure{Tenure: tenure})
	}
}

func (b *broker) tellGroups(notice proto.Message) {
	for _, published := range b.View.Groups.Sorted() {
		b.ctx.Send(published.PID, notice)
	}
}

// passToGroups gives each group its part of a change that another broker wrote.
func (b *broker) passToGroups(change *messages.Change) {
	parts := group.SplitChanges(change)
	for _, name := range slices.Sorted(maps.Keys(parts)) {
		part, published := parts[name], b.View.Groups.Get(name)
		hasState := len(part.Offsets)+len(part.Leases)+len(part.Filters) > 0
		if hasState && b.View.Group(name) == nil { // its configuration may be in a later snapshot
			published = b.publishGroup(name, nil, new(messages.Change))
		}
		if published != nil {
			b.ctx.Send(published.PID, &local.FollowChange{Change: part})
		}
	}
}
