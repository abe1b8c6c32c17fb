package queue

import (
	"errors"
	"slices"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/consumequeue"
)

// This file serves the actors that pop from the queue. They read new messages with a GuidedPull.

// watch is an AwaitMessages that is not answered yet.
type watch struct {
	asker       *actor.PID
	afterOffset int64
}

func (q *queue) watch(asker *actor.PID, msg *local.AwaitMessages) {
	q.watches = slices.DeleteFunc(q.watches, func(w watch) bool { return actorkit.SessionOf(w.asker) == actorkit.SessionOf(asker) })
	q.watches = append(q.watches, watch{asker, msg.AfterOffset})
	q.answerWatches()
}

func (q *queue) answerWatches() {
	q.watches = slices.DeleteFunc(q.watches, func(w watch) bool {
		over := q.deleted || q.entries.End() > w.afterOffset
		if over {
			q.ctx.Answer(w.asker, q.entries.State())
		}
		return over
	})
}

// readOffsets answers with the messages that return to a group, even those that the topic's own retention hides.
func (q *queue) readOffsets(asker *actor.PID, msg *local.ReadOffsets) {
	if last := msg.Offsets[len(msg.Offsets)-1]; last >= q.entries.End() {
		q.ctx.Answer(asker, messages.Errorf(messages.Error_UNAVAILABLE, "queue %d of topic %s has yet to reach the offset %d", q.id.Queue, q.topic, last))
		return
	}
	selection := consumequeue.Selection{MaxMessages: 1, Host: q.View.Settings().Host()}
	replies := q.View.Budget.Replies
	q.query(asker, q.entries.End()-msg.Offsets[0] > tailMessages, func(entries *consumequeue.Queue) (proto.Message, error) {
		entries = entries.WithHidden()
		pulled := new(messages.Pulled)
		reserved := budget.Reservation{Share: replies}
		defer reserved.Cancel()
		selection.Reserve = func(bytes int) bool { return reserved.Cover(len(pulled.Records) + bytes) }
		for _, offset := range msg.Offsets {
			if offset >= entries.Start() {
				selection.Offset = offset
				read, count, next, err := entries.Read(selection)
				if errors.Is(err, consumequeue.ErrNoRoom) && len(pulled.Records) > 0 {
					break
				}
				if err != nil {
					return nil, err
				}
				if count == 1 && next == offset+1 {
					pulled.Records = append(pulled.Records, messages.Record(read.Bytes).Within(messages.MaxServedBytes)...)
				}
				read.Release()
			}
			pulled.NextOffset = offset + 1
			if len(pulled.Records) >= int(msg.MaxBytes) {
				break
			}
		}
		pulled.SetLease(reserved.Lease())
		return pulled, nil
	})
}
