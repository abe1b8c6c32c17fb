// Package retries is the actor that takes back the messages on which a consumer has failed.
package retries

import (
	"log/slog"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

// Props describe the retries actor.
func Props(v *view.View, log *slog.Logger, writer *actor.PID) *actor.Props {
	return actorkit.Props(log, func() actorkit.Actor { return &retries{view: v, writer: writer} })
}

// retries takes SendBack. It reads the message that one names, so that the writer never waits for
// a read, and leaves the decision and the answer to the writer. It has no state.
type retries struct {
	view   *view.View
	writer *actor.PID
}

func (r *retries) Receive(ctx *actorkit.Context) {
	if msg, ok := ctx.Message().(*messages.SendBack); ok {
		r.sendBack(ctx, msg)
	}
}

func (r *retries) sendBack(ctx *actorkit.Context, msg *messages.SendBack) {
	store := r.view.Opened().Reader
	record, err := store.Queued(store.LogOffsetOf(msg.LogOffset))
	switch {
	case err != nil:
		ctx.Respond(messages.Errorf(messages.Error_UNAVAILABLE, "cannot read the message at log offset %d: %v", msg.LogOffset, err))
	case record == nil || isAnother(record, msg.UniqueId):
		ctx.Respond(messages.Errorf(messages.Error_NOT_FOUND, "there is no message at log offset %d", msg.LogOffset))
	default:
		ctx.RequestWithCustomSender(r.writer, &local.Retry{Request: msg, Record: withTrueOrigin(record)}, ctx.Sender())
	}
}

// withTrueOrigin drops a RETRY_TOPIC that a message's producer has set. Kept, it would
// pass the retry off as one of that topic, to the group's handlers and to access control.
func withTrueOrigin(record messages.Record) messages.Record {
	if messages.IsGroupTopic(string(record.Topic())) || record.Properties().Get(messages.PropertyRetryTopic) == nil {
		return record
	}
	fields := record.Fields()
	fields.Properties = fields.Properties.Without(messages.PropertyRetryTopic)
	return messages.AppendRecord(nil, &fields)
}

// isAnother reports whether a record is not the message that was meant, as when the id is from before the broker's disk was replaced.
func isAnother(record messages.Record, uniqueID string) bool {
	own := record.Properties().Get(messages.PropertyUniqueID)
	return uniqueID != "" && own != nil && string(own) != uniqueID
}
