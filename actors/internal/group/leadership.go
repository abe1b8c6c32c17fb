package group

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/group/leases"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

const (
	forwardTimeout = 3 * time.Second
	// A broker that is stopping waits this long for its master.
	lastForwardTimeout = 500 * time.Millisecond
	maxForwarded       = 50_000
	// An offset that the master has been given, and that is not in the log after this long, was not taken.
	adoptionTime = 10 * time.Second
)

// notLeading is nil if what the group holds may go into the log. The view alone
// does not say so: another leader's changes may still be in the mailbox.
func (g *group) notLeading() *messages.Error {
	leadership := g.View.Leadership()
	if !leadership.Leader {
		return leadership.Refusal()
	}
	if leadership.Tenure() != g.Tenure {
		return messages.NotLeading("this broker is only just taking the lead")
	}
	return nil
}

// changeTenure gives up what a leader had only in memory, or takes up what a follower has gathered.
func (g *group) changeTenure(tenure uint64) {
	if g.Tenure != 0 {
		g.answerAllGrants(messages.NotLeading("this broker has stopped leading its group"))
		// After a hand-over the offsets are fresh, and are forwarded like any follower's.
		g.offsets.revert(func(id messages.QueueID, logged int64) bool {
			return !g.handingOver || g.offsets.committed[id] < logged
		})
		g.leases.StepDown()
		clear(g.corrections)
		clear(g.resets)
		clear(g.unsavedResets)
		g.handingOver = false
		g.sweepCorrections()
	}
	g.Tenure = tenure
	g.popEpoch++
	if tenure != 0 {
		g.offsets.revert(func(id messages.QueueID, logged int64) bool { return g.offsets.committed[id] < logged })
		g.leases.TakeOver(g.ctx.Now())
	}
	clear(g.offsets.forwarded)
	g.membersVersion++
	g.assignAllTracks()
	g.scheduleSave()
	g.leasesChanged()
}

// follow takes what another broker has written about this group.
func (k *kept) follow(change *messages.Change) {
	if len(change.GetDeletedGroups()) > 0 {
		k.leases.ForgetLog()
	}
	if len(change.GetClearedOffsets()) > 0 {
		k.forgetOffsets()
	}
	for _, committed := range change.GetOffsets() {
		for _, offset := range committed.Offsets {
			k.followOffset(offset)
		}
	}
	for _, changed := range change.GetFilters() {
		for _, record := range changed.Topics {
			k.followTracks(record)
		}
	}
	k.leases.Follow(leases.In(change))
}

// reload takes the group's part of a log that may have been cut or emptied. Of the
// offsets committed here it keeps those that are ahead, within the queue ends given.
func (g *group) reload(msg *local.ReloadGroup) {
	before, tracks := g.offsets, g.topics
	g.forgetOffsets()
	g.leases.ForgetLog()
	g.follow(msg.State)
	if len(before.unsaved) == 0 {
		return
	}
	for _, end := range msg.QueueEnds {
		id := messages.QueueOf(end)
		if ts := g.topics[id.Generation]; ts != nil && !tracks[id.Generation].speaksFor(ts.stored()) {
			continue
		}
		_, committedHere := before.unsaved[id]
		offset := before.committed[id]
		if committedHere && g.offsets.ahead(id, offset) && offset <= end.Offset {
			g.offsets.commit(id, offset)
		}
	}
	g.scheduleSave()
}

// forward gives the master the offsets that were committed on this follower.
func (g *group) forward(timeout time.Duration, then func()) {
	offsets, master := g.offsets, g.View.Leadership().Master
	if master == nil {
		then()
		return
	}
	batch := offsets.toForward(maxForwarded)
	filters, offerAgain := g.tracksToForward(batch)
	if len(batch)+len(filters.Topics) == 0 {
		then()
		return
	}
	request := &messages.AdoptOffsets{LogId: g.View.Opened().Reader.Log.ID(), Offsets: &messages.GroupOffsets{Group: g.Name, Offsets: batch}, Filters: filters}
	g.ctx.Ask(master, request, timeout, func(answer proto.Message) {
		refusal := actorkit.Refusal(answer)
		final := refusal == nil || refusal.Code == messages.Error_NO_GROUP || refusal.Code == messages.Error_BAD_REQUEST
		if final && g.Tenure == 0 {
			offsets.markForwarded(batch)
			g.ctx.After(adoptionTime, func() { offsets.dropForwarded(batch) })
		} else {
			offerAgain()
		}
		then()
	})
}

// adopt takes a follower's offsets where they are ahead. It cannot tell whether they
// date from before a reset, so that prevails.
func (g *group) adopt(msg *messages.AdoptOffsets) proto.Message {
	if refusal := g.notLeading(); refusal != nil {
		return refusal
	}
	byFilter := map[uint32]bool{}
	for _, offered := range msg.Filters.GetTopics() {
		byFilter[offered.Generation] = true
		g.adoptTracks(offered)
	}
	for _, offered := range msg.Offsets.Offsets {
		id, topic := messages.QueueOf(offered), g.View.Generations.Get(offered.Generation)
		if topic == nil || byFilter[id.Generation] || !g.mayAdopt(id) {
			continue
		}
		ts := g.tracksOn(topic)
		if tracks, unambiguous := ts.ofUnknownSender(); unambiguous {
			ts.commit(tracks, id.Queue, offered.Offset, true)
		}
	}
	g.begin((*group).saveOffsets)
	return nil
}

// mayAdopt reports whether a queue exists, and has not been reset lately.
func (g *group) mayAdopt(id messages.QueueID) bool {
	return g.View.Queue(id) != nil && g.corrections[id] == nil && !g.ctx.Now().Before(g.resets[id])
}

// SplitChanges sorts by group what changes say about offsets, leases and filters.
func SplitChanges(changes ...*messages.Change) map[string]*messages.Change {
	parts := map[string]*messages.Change{}
	part := func(name string) *messages.Change {
		if parts[name] == nil {
			parts[name] = new(messages.Change)
		}
		return parts[name]
	}
	for _, change := range changes {
		for _, name := range change.DeletedGroups {
			part(name).DeletedGroups = []string{name}
		}
		for _, name := range change.ClearedOffsets {
			part(name).ClearedOffsets = []string{name}
		}
		for _, committed := range change.Offsets {
			p := part(committed.Group)
			p.Offsets = append(p.Offsets, committed)
		}
		for _, changed := range change.Leases {
			p := part(changed.Group)
			p.Leases = append(p.Leases, changed)
		}
		for _, filters := range change.Filters {
			p := part(filters.Group)
			p.Filters = append(p.Filters, filters)
		}
	}
	return parts
}
