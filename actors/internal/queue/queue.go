// Package queue is the actor of one topic-queue. It serves pulls from the queue's consume queue
// and the log, and holds those that must wait (pull.go, scan.go, read.go), each within its share of the machine (share.go).
// It also says where a group starts (start.go).
package queue

import (
	"container/list"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/actors/runtime"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/consumequeue"
)

// A deleted queue answers for this long, for requests that were already on their way.
const lingerTime = 5 * time.Second

// Shared is what a broker's queues have in common.
type Shared struct {
	View *view.View
	Log  *slog.Logger
	// Subscribers takes FindSubscriber.
	Subscribers *actor.PID
	lanes       *lanes
}

// NewShared is called once for a broker.
func NewShared(v *view.View, log *slog.Logger, subscribers *actor.PID, clock runtime.Clock) *Shared {
	return &Shared{View: v, Log: log, Subscribers: subscribers, lanes: newLanes(clock)}
}

// Props describe the actor of a queue.
func (s *Shared) Props(topic string, id messages.QueueID) *actor.Props {
	kept := &kept{Shared: s, topic: topic, id: id}
	return actorkit.Props(s.Log, func() actorkit.Actor { return &queue{kept: kept} }, actorkit.Pooled)
}

// kept is the part of a queue that outlives a restart.
type kept struct {
	*Shared
	topic   string
	id      messages.QueueID
	opened  *view.Opened
	entries *consumequeue.Queue
	held    []*pull
	watches []watch
	deleted bool

	// readsInLanes has each *read that waits or runs outside the actor.
	readsInLanes     list.List
	awaitingRecovery []*read
}

// queue owns one consume queue and the pulls that wait for it. It takes
// AppendQueueEntries and FlushQueue from persistence; Pull, GetQueue and SearchOffset from
// clients; and GuidedPull, FindStart, PredictStart, ReleasePulls, AwaitMessages and ReadOffsets from groups.
// A restart reads from the log
// the entries that it may have missed, and goes on with the pulls that it had. After a run of
// failures it refuses those instead, since one of them may be the cause.
type queue struct {
	*kept
	ctx      *actorkit.Context
	expiry   *actorkit.Timer
	expiryAt time.Time
	// compiled is the last subscription that came inside a pull.
	compiled *view.Subscription
	first    firstMessage
	tally    tally
	// undecided has, for each client that is left to choose where its group starts, the latest offset that it may choose.
	undecided map[undecidedClient]int64
}

func (q *queue) Receive(ctx *actorkit.Context) {
	q.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		if ctx.Cause() != "" {
			q.resume()
		}
	case *actor.Restarting, *actor.Stopping:
	case *local.RetireQueue:
		q.retire()
	default:
		if q.deleted {
			ctx.Respond(catalog.NoTopic(q.topic))
			return
		}
		q.followOpening()
		q.serve(msg)
	}
}

func (q *queue) serve(request any) {
	asker := q.ctx.Sender()
	if _, appending := request.(*local.AppendQueueEntries); !appending {
		q.skipExpired()
	}
	switch msg := request.(type) {
	case *local.AppendQueueEntries:
		if msg.Opening == q.opened.Number {
			q.append(msg)
		}
	case *local.AwaitMessages:
		q.watch(asker, msg)
	case *local.ReadOffsets:
		q.readOffsets(asker, msg)
	case *messages.Pull:
		q.onPull(asker, msg, nil)
	case *local.GuidedPull:
		q.onPull(asker, msg.Pull, msg)
	case *local.ReleasePulls: // so that the group's readers ask again
		q.release(msg.Group)
	case *messages.GetQueue:
		q.query(asker, msg.WithTimes, func(entries *consumequeue.Queue) (proto.Message, error) { return describe(entries, msg.WithTimes) })
	case *messages.SearchOffset:
		q.query(asker, true, func(entries *consumequeue.Queue) (proto.Message, error) { return search(entries, msg) })
	case *local.FindStart:
		q.onFindStart(asker, msg.Request)
	case *local.PredictStart:
		q.query(asker, true, q.startRule(&messages.GetOffset{Group: msg.Group}, q.View.Subscribers.Get(msg.Group, q.topic)).predict)
	case *local.FindUnread:
		q.findUnread(asker, msg)
	case *local.GetStoreTime:
		q.query(asker, true, func(entries *consumequeue.Queue) (proto.Message, error) {
			whole := entries.WithHidden()
			timeMS, err := whole.StoreTime(max(msg.Offset, whole.Start()), +1)
			return &local.StoreTime{TimeMs: timeMS}, err
		})
	case *local.FlushQueue:
		q.ctx.Respond(q.flush(msg))
	case *local.PruneQueue:
		if err := q.entries.Prune(); err != nil && !errors.Is(err, commitlog.ErrClosed) {
			q.Log.Warn("cannot delete an expired consume queue file", "error", err)
		}
	case *local.Recovered: // the broker may have become the master since it took the queue
		q.wake()
	}
}

// append takes new entries, and tells those who wait for them.
func (q *queue) append(msg *local.AppendQueueEntries) {
	now := q.ctx.Now()
	q.entries.Append(msg.FirstOffset, msg.Entries)
	q.tally.addSent(now, int64(len(msg.Entries)/consumequeue.EntryBytes))
	if len(q.held)+len(q.watches) > 0 {
		q.lanes.noteWake(now)
	}
	q.wake()
	q.answerWatches()
}

// config is nil once the topic is deleted.
func (q *queue) config() *messages.Topic {
	if topic := q.View.Generations.Get(q.id.Generation); topic != nil {
		return topic.Config
	}
	return nil
}

// followOpening takes the queue from the store anew if that has been recovered.
func (q *queue) followOpening() {
	if opened := q.View.Opened(); opened != q.opened {
		q.opened, q.entries = opened, opened.TakeQueue(q.id)
		q.first = firstMessage{}
		q.retryReads()
		q.wake()
		q.answerWatches()
	}
}

// resume takes up what the last instance had.
func (q *queue) resume() {
	interrupted := q.interruptibleReads()
	if q.ctx.KeepsFailing() {
		refusal := messages.Errorf(messages.Error_UNAVAILABLE, "queue %d of topic %s keeps failing; try again", q.id.Queue, q.topic)
		q.refuseHeld(refusal)
		for _, r := range interrupted {
			q.ctx.Answer(r.asker, refusal)
		}
		interrupted = nil
	}
	q.readsInLanes.Init()
	q.awaitingRecovery = interrupted
	if q.deleted {
		q.retire()
		return
	}
	q.followOpening()
	if err := q.entries.CatchUp(); err != nil && !errors.Is(err, commitlog.ErrClosed) {
		q.ctx.FailOn(err)
	}
	q.retryReads()
	q.wake()
	q.answerWatches()
}

// retire ends the actor of a deleted topic's queue.
func (q *queue) retire() {
	q.deleted = true
	q.refuseHeld(catalog.NoTopic(q.topic))
	q.answerWatches()
	q.ctx.After(lingerTime, func() { q.ctx.Stop(q.ctx.Self()) })
}

// flush writes the entries that are only in memory, or else hands them to the checkpoint.
func (q *queue) flush(msg *local.FlushQueue) proto.Message {
	write := q.entries.Flush
	if msg.KeepTail {
		write = q.entries.FlushLongTail
	}
	err := write()
	if msg.Opening != q.opened.Number {
		err = commitlog.ErrClosed
	}
	if err == nil && msg.LogStart > 0 {
		err = q.entries.Trim(msg.LogStart)
	}
	if err != nil {
		return messages.AsError(err)
	}
	return &local.QueueFlushed{State: q.entries.WithHidden().State(), Tail: q.entries.Tail()}
}

// firstMessage is the oldest in a queue, or an earlier one. The zero value is older than any.
type firstMessage struct{ logOffset, storeTimeMS int64 }

// skipExpired applies a topic's own retention when the queue is looked at, so that it
// needs no timer and holds from the moment of a start. The log keeps the bytes, and
// the queue its entries, so that a message which has been popped can still return.
func (q *queue) skipExpired() {
	topic := q.View.Generations.Get(q.id.Generation)
	hidden := func(logOffset, storeTimeMS int64) bool { return q.View.Hides(topic, logOffset, storeTimeMS) }
	if !hidden(q.first.logOffset, q.first.storeTimeMS) {
		return
	}
	logOffset, storeTimeMS, err := q.entries.SkipExpired(hidden)
	if err == nil && storeTimeMS >= 0 { // a pull meets the fault too, and deals with it
		q.first = firstMessage{logOffset, storeTimeMS}
	}
}

// findUnread measures the readers' backlogs. It counts a reader
// that is past the queue's end as one at its start, where it may be sent.
func (q *queue) findUnread(asker *actor.PID, msg *local.FindUnread) {
	offsets := slices.Clone(msg.Offsets)
	for i, offset := range offsets {
		if offset > q.entries.End() && !q.entries.Awaits(q.config(), offset) {
			offsets[i] = q.entries.Start()
		}
	}
	q.query(asker, true, func(entries *consumequeue.Queue) (proto.Message, error) {
		backlogs, err := entries.Backlogs(offsets, msg.LogOffset)
		unread := &messages.Unread{Backlogs: backlogs}
		if err != nil || len(msg.Claimed) == 0 {
			return unread, err
		}
		whole := entries.WithHidden()
		unread.Claimed, err = whole.Backlogs(msg.Claimed, msg.LogOffset)
		if err == nil {
			unread.End, err = whole.OffsetAtLog(msg.LogOffset)
		}
		return unread, err
	})
}
