package persist

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/retention"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
	"github.com/troupemq/troupe/messages/local"
)

const (
	// This many queues are asked at a time what is unread.
	unreadBatch = 32
	// The log remembers this many broadcasters, and says again at this interval that one is still there.
	maxBroadcasters    = 1000
	broadcasterRefresh = time.Hour
)

// findBacklog asks every queue that may have unread messages before a log offset, which must be readable.
func (r *round) findBacklog(logOffset int64, then func(*retention.Backlog)) {
	r.withLedger(func(state *messages.Checkpoint) {
		backlog, readers := retention.NewBacklog(state, logOffset, keptClaims(r.View)), onlineReaders(r.View)
		for _, known := range recentBroadcasters(r.View) {
			if backlog.Ledger.Group(known.Group) != nil {
				readers[retention.Reader{Group: known.Group, Topic: known.Topic}] = true
			}
		}
		r.askQueues(backlog.QueuesBehind(readers, r.View.Settings().ReplyTopic()), logOffset, backlog.Add, func() { then(backlog) })
	})
}

// findFirstClaimed finds the first message before a log offset that a claim keeps. With none it gives that offset.
func (r *round) findFirstClaimed(logOffset int64, then func(first int64)) {
	r.step(r.Reput, &local.GetKeptClaims{}, func(answer proto.Message) {
		queues := collect.Map(answer.(*local.KeptClaims).Offsets, func(kept *messages.QueueOffset) retention.QueueReaders {
			return retention.QueueReaders{ID: messages.QueueOf(kept), Claimed: []int64{kept.Offset}}
		})
		first := logOffset
		r.askQueues(queues, logOffset, func(_ retention.QueueReaders, unread *messages.Unread) {
			if claimed := unread.Claimed[0]; claimed.Messages > 0 {
				first = min(first, claimed.LogOffset)
			}
		}, func() { then(first) })
	})
}

// askQueues gives add what each queue has unread before a log offset. If one cannot say, the round ends.
func (r *round) askQueues(queues []retention.QueueReaders, logOffset int64, add func(retention.QueueReaders, *messages.Unread), then func()) {
	if len(queues) == 0 {
		then()
		return
	}
	batch := queues[:min(len(queues), unreadBatch)]
	actorkit.Gather(func(expect func() func(proto.Message)) {
		for _, queue := range batch {
			pid := r.View.Queue(queue.ID)
			if pid == nil { // its topic is deleted, or newer than the log offset
				continue
			}
			arrived := expect()
			r.ctx.Ask(pid, &local.FindUnread{Offsets: queue.Offsets, Claimed: queue.Claimed, LogOffset: logOffset}, actorTimeout, func(answer proto.Message) {
				if unread, ok := answer.(*messages.Unread); ok {
					add(queue, unread)
				}
				arrived(answer)
			})
		}
	}, actorkit.Expect(r.refused, func(proto.Message) { r.askQueues(queues[len(batch):], logOffset, add, then) }))
}

// onlineReaders has the topics that groups subscribe to now, and whether some member broadcasts.
func onlineReaders(v *view.View) map[retention.Reader]bool {
	online := map[retention.Reader]bool{}
	for name, group := range v.Groups.All() {
		for _, subscriptions := range group.Live.Subscriptions().All() {
			for topic, subscription := range subscriptions {
				who := retention.Reader{Group: name, Topic: topic}
				online[who] = online[who] || subscription.Broadcast
			}
		}
	}
	return online
}

// recentBroadcasters are those that have been online within fileReservedTime.
func recentBroadcasters(v *view.View) (recent []*messages.Broadcaster) {
	ages := v.Opened().Ages()
	memory := v.Settings().Retention + broadcasterRefresh
	for _, known := range ages.Broadcasters {
		if v.ReadClock(ages.Clock)-known.SteadyMs < memory.Milliseconds() {
			recent = append(recent, known)
		}
	}
	return recent
}

// saveBroadcasters has the log remember the groups that broadcast. They commit nothing,
// so their unread messages would otherwise count as read while they are away.
func (c *clean) saveBroadcasters() {
	clock := c.View.Opened().Ages().Clock
	if !clock.Known || !c.View.Leadership().Leader {
		return
	}
	known := map[retention.Reader]*messages.Broadcaster{}
	for _, one := range recentBroadcasters(c.View) {
		known[retention.Reader{Group: one.Group, Topic: one.Topic}] = one
	}
	nowMS, changed := c.View.ReadClock(clock), false
	for who, broadcasts := range onlineReaders(c.View) {
		isNew := known[who] == nil && len(known) < maxBroadcasters
		stale := known[who] != nil && nowMS-known[who].SteadyMs >= broadcasterRefresh.Milliseconds()
		if broadcasts && (isNew || stale) && c.View.Topics.Get(who.Topic) != nil {
			known[who], changed = &messages.Broadcaster{Group: who.Group, Topic: who.Topic, SteadyMs: nowMS}, true
		}
	}
	if !changed {
		return
	}
	all := slices.SortedFunc(maps.Values(known), func(a, b *messages.Broadcaster) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Topic, b.Topic))
	})
	c.ctx.Ask(c.Writer, &local.SaveBroadcasters{Broadcasters: all}, actorTimeout, func(proto.Message) {}) // the next look tries again
}
