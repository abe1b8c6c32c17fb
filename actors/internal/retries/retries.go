// Package retries is the actor that takes back the messages on which a consumer has failed.
package retries

import (
	"cmp"
	"log/slog"
	"strconv"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

// Props describe the retries actor.
func Props(v *view.View, log *slog.Logger, writer, lookup *actor.PID) *actor.Props {
	return actorkit.Props(log, func() actorkit.Actor { return &retries{view: v, writer: writer, lookup: lookup} })
}

// maxCopies bounds a search for the copies of a dead letter. Each retry is one.
const maxCopies = 1000

// retries takes SendBack. It reads the message that one names, so that the writer never waits for
// a read, and leaves the decision and the answer to the writer. A restart answers the redrives under way.
type retries struct {
	view           *view.View
	writer, lookup *actor.PID
	replies        actorkit.PendingReplies
}

func (r *retries) Receive(ctx *actorkit.Context) {
	switch msg := ctx.Message().(type) {
	case *messages.SendBack:
		r.sendBack(ctx, msg)
	case *actor.Restarting, *actor.Stopping:
		r.replies.Abandon(ctx)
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
	case msg.Redrive:
		r.redrive(ctx, &local.Retry{Request: msg, Record: record, SearchedTo: store.Log.Applied()})
	default:
		ctx.RequestWithCustomSender(r.writer, &local.Retry{Request: msg, Record: withTrueOrigin(record)}, ctx.Sender())
	}
}

// redrive looks in the key index for a copy from an earlier redrive, and tells the writer what it finds.
// With no key index the writer has only its memory to go by, and the name server its cursor.
func (r *retries) redrive(ctx *actorkit.Context, retry *local.Retry) {
	answer, id := r.replies.Defer(ctx), retry.Request.LogOffset
	properties := messages.Record(retry.Record).Properties()
	uniqueID := cmp.Or(string(properties.Get(messages.PropertyUniqueID)), string(properties.Get(messages.PropertyOriginID)),
		string(messages.AppendOffsetID(nil, r.view.Settings().Host(), id)))
	find := &messages.FindMessages{Topic: messages.RetryTopic(retry.Request.Group), Key: uniqueID, Unique: true, MaxMessages: maxCopies}
	ctx.Ask(r.lookup, find, time.Minute, func(result proto.Message) {
		found, refusal := actorkit.As[*messages.Found](result)
		if refusal != nil && refusal.Code != messages.Error_NOT_FOUND && refusal.Code != messages.Error_NOT_SUPPORTED {
			answer(messages.Errorf(messages.Error_UNAVAILABLE, "cannot tell whether the dead letter has been redriven: %v", refusal))
			return
		}
		retry.CopyFound = hasRedriven(found.GetRecords(), id)
		ctx.Ask(r.writer, retry, time.Minute, answer)
	})
}

// hasRedriven reports whether one of some records is the redriven copy of the dead letter with an id.
func hasRedriven(records []byte, id int64) bool {
	for len(records) > 0 {
		record, rest, err := messages.CutRecord(records)
		if err != nil {
			break
		}
		if string(record.Properties().Get(messages.PropertyRedriven)) == strconv.FormatInt(id, 10) {
			return true
		}
		records = rest
	}
	return false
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
