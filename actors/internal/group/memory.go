package group

import (
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/filter"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
)

// This file counts a group's state against the node's budget, and refuses what is new when that is full.

// What each thing counts as, beside its text. The members' part is returned when they leave.
const (
	memberBytes       = 2 << 10
	subscriptionBytes = 384
	// cohortBytes includes the indexes that a group needs once it has any member.
	cohortBytes = 6 << 10
	// versionBytes is how much longer a subscription may get by its version alone.
	versionBytes = 10

	trackBytes    = 2 << 10
	positionBytes = 64
	offsetBytes   = 512
	leaseBytes    = 1 << 10
)

// bytesOfMember is what one member counts as.
func bytesOfMember(client *messages.Client, consumer *messages.Consumer) int64 {
	return int64(memberBytes + proto.Size(client) + proto.Size(consumer) + subscriptionBytes*len(consumer.Subscriptions))
}

// bytesOfCohort is what all the members that ask for the same count as together.
func bytesOfCohort(consumer *messages.Consumer) int64 {
	bytes := int64(cohortBytes + proto.Size(consumer))
	for _, subscription := range consumer.Subscriptions {
		bytes += subscriptionBytes + filter.MemoryBytes(subscription.Expression)
	}
	return bytes
}

// FirstMemberBytes is what a group's first member takes of the memory for members.
func FirstMemberBytes(client *messages.Client, consumer *messages.Consumer) int64 {
	return bytesOfMember(client, consumer) + bytesOfCohort(consumer)
}

func bytesOfTrack(expression string) int64 { return trackBytes + filter.MemoryBytes(expression) }

// NoRoomFor is the answer for a member that needs more bytes than the share has left.
func NoRoomFor(group string, bytes int64, members *budget.Share) *messages.Error {
	if bytes > members.MostBytes() {
		return messages.Errorf(messages.Error_BAD_REQUEST, "the subscriptions in group %s need %d MiB, and the node has %d MiB for all its members; subscribe to less, or give the node more memory",
			group, bytes>>20, members.MostBytes()>>20)
	}
	return messages.Errorf(messages.Error_UNAVAILABLE, "cannot join group %s: %v", group, members.Full())
}

// admit takes the memory for a member that is new or wants something else, or returns the refusal.
// A group that has never committed leaves the last of the room to those that have.
func (g *group) admit(beat heartbeat) *messages.Error {
	established := len(g.offsets.committed) > 0
	room, tracks := g.View.Room(), g.bytesOfNewTracks(beat)
	var leftFree int64
	if !established {
		leftFree = room.LimitBytes / 8
	}
	if tracks > 0 && !room.FitsGroupState(tracks+leftFree) {
		return room.Refusal("new filters of group " + g.Name)
	}
	share, growth := g.View.Budget.Members, g.members.growthBy(beat)
	if growth <= 0 {
		return nil
	}
	if !established && !share.HasSpareRoom() || !g.membersMemory.TryTake(growth) {
		return NoRoomFor(g.Name, growth, share)
	}
	return nil
}

// bytesOfNewTracks is what the tracks count as that a heartbeat would add: for each filter,
// one on its topic and one on the retry topic.
func (g *group) bytesOfNewTracks(beat heartbeat) (bytes int64) {
	if beat.key.broadcast || g.members.sharing[beat.key] != nil {
		return 0
	}
	for _, subscription := range beat.consumer.Subscriptions {
		if messages.IsRetryTopic(subscription.Topic) {
			continue
		}
		if key := filter.KeyOf(subscription); !g.hasTrack(key) {
			bytes += 2 * bytesOfTrack(key.Expression)
		}
	}
	return bytes
}

// hasTrack looks on the retry topic too, since this broker may not have the filter's own.
func (g *group) hasTrack(key filter.Key) bool {
	for _, name := range []string{key.Topic, messages.RetryTopic(g.Name)} {
		topic := g.View.Topics.Get(name)
		if topic == nil {
			continue
		}
		if ts := g.topics[topic.Config.Generation]; ts != nil && ts.tracks[key] != nil {
			return true
		}
	}
	return false
}

// checkRoom returns the refusal for more offsets, locks or filters than there is room for, or nil.
func (g *group) checkRoom(bytes int64, what string) *messages.Error {
	if room := g.View.Room(); !room.FitsGroupState(bytes) {
		return room.Refusal(what + " of group " + g.Name)
	}
	return nil
}

// countMemory has the budget count what the group holds now.
func (g *group) countMemory() {
	if g.tracksChanged {
		g.tracksChanged, g.tracksBytes = false, 0
		for _, ts := range g.topics {
			for key, t := range ts.tracks {
				g.tracksBytes += bytesOfTrack(key.Expression) + positionBytes*int64(len(t.offsets)+len(t.starts))
			}
		}
	}
	g.membersMemory.Set(g.members.bytes + g.departedBytes)
	g.stateMemory.Set(g.tracksBytes + int64(offsetBytes*len(g.offsets.committed)+leaseBytes*g.leases.Len()))
}
