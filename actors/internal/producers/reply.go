package producers

import (
	"slices"
	"strconv"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
)

const (
	// Together these stay under the ten seconds that a connection waits for an answer.
	pushTimeout  = 5 * time.Second
	storeTimeout = 4 * time.Second

	// The first two bound the replies that one session has not confirmed, and the
	// others all that are under way.
	maxPushes     = 4096
	maxPushBytes  = 32 << 20
	maxReplies    = 100_000
	maxReplyBytes = 256 << 20
	// maxSessionsPerReply is how many of the sessions with one client id get a reply: the newest.
	maxSessionsPerReply = 8

	propertyPushTime = "PUSH_REPLY_TIME"
)

// reply is a SendReply that has not been answered.
type reply struct {
	asker  *actor.PID
	record messages.Record
}

// sendReply pushes to every session of the requester's account that has the client id, since any
// of them may be the one that waits, and the others pass over a reply that they do not expect.
func (p *producers) sendReply(msg *messages.SendReply) {
	settings := p.view.Settings()
	record, pushed, refusal := p.prepare(settings, msg)
	var targets []*producer
	if refusal == nil {
		targets, refusal = p.requesters(string(record.Properties().Get(messages.PropertyReplyTo)))
	}
	if refusal != nil {
		p.ctx.Respond(refusal)
		return
	}
	r, waiting, delivered := &reply{p.ctx.Sender(), record}, len(targets), false
	p.replies[r] = true
	p.replyBytes += len(record)
	for _, target := range targets {
		target.pushes++
		target.pushBytes += len(record)
		p.ctx.Ask(target.session.PID(), &messages.PushReply{Record: pushed}, pushTimeout, func(answer proto.Message) {
			target.pushes--
			target.pushBytes -= len(record)
			waiting--
			switch failed := actorkit.Refusal(answer); {
			case delivered:
			case failed == nil:
				delivered = true
				p.store(settings, r)
			case waiting == 0:
				p.finish(r, messages.Errorf(failed.Code, "client %.200q did not confirm the reply: %s", target.client.Id, failed.Text))
			}
		})
	}
}

// prepare checks a reply, and makes the record that the requester gets.
func (p *producers) prepare(settings *brokerconfig.Settings, msg *messages.SendReply) (record, pushed messages.Record, refusal *messages.Error) {
	bad := func(format string, args ...any) (_, _ messages.Record, _ *messages.Error) {
		return nil, nil, messages.Errorf(messages.Error_BAD_MESSAGE, format, args...)
	}
	nowMS := p.view.Now().UnixMilli()
	stamp := messages.Properties(nil).Append(propertyPushTime, strconv.FormatInt(nowMS, 10))
	record, rest, err := messages.CutRecord(msg.Record)
	switch limit := messages.MaxPropertiesBytes - len(stamp) - 1; {
	case err != nil || len(rest) > 0:
		return bad("a reply is one well-formed record")
	case len(record.Body()) > settings.MaxMessageBytes:
		return bad("the body has %d bytes; the limit (maxMessageSize) is %d", len(record.Body()), settings.MaxMessageBytes)
	case len(record.Properties()) > limit:
		return bad("the properties have %d bytes; the limit is %d", len(record.Properties()), limit)
	case record.Properties().Get(messages.PropertyReplyTo) == nil:
		return bad("the reply lacks the property %s, which names the client that asked", messages.PropertyReplyTo)
	}
	pushed = record.AppendStored(nil, max(record.QueueID(), 0), 0, nowMS, stamp)
	return record, pushed.AppendServed(nil, 0, settings.Host()), nil
}

// requesters returns the producers that a reply's address names and that have room for it, the oldest first.
func (p *producers) requesters(address string) ([]*producer, *messages.Error) {
	clientID, account := messages.SplitReplyAddress(address)
	all := slices.DeleteFunc(slices.Collect(p.directory.clients.in(clientID)), func(p *producer) bool { return !p.actsFor(account) })
	ready := slices.DeleteFunc(slices.Clone(all[max(len(all)-maxSessionsPerReply, 0):]), func(p *producer) bool {
		return p.pushes >= maxPushes || p.pushBytes >= maxPushBytes
	})
	switch {
	case len(all) == 0:
		return nil, messages.Errorf(messages.Error_OFFLINE, "client %.200q, which the reply is for, is not a producer on this broker", address)
	case len(ready) == 0:
		return nil, messages.Errorf(messages.Error_UNAVAILABLE, "client %.200q has yet to confirm its limit of %d replies or %d bytes", address, maxPushes, maxPushBytes)
	case len(p.replies) >= maxReplies || p.replyBytes >= maxReplyBytes:
		return nil, messages.Errorf(messages.Error_UNAVAILABLE, "the limit of %d replies or %d bytes is under way", maxReplies, maxReplyBytes)
	}
	return ready, nil
}

// store succeeds even if the log refuses the reply: the requester has it, and an error
// would make the responder send it again. Sent then has -1 for both offsets.
func (p *producers) store(settings *brokerconfig.Settings, r *reply) {
	unstored := &messages.Sent{QueueIds: []int32{max(r.record.QueueID(), 0)}, QueueOffsets: []int64{-1}, LogOffsets: []int64{-1},
		StoreHost: settings.Host().String(), Region: settings.Region, TraceOn: settings.TraceOn}
	if !settings.StoreReplies {
		p.finish(r, unstored)
		return
	}
	p.ctx.Ask(p.writer, &messages.Send{Records: r.record, Batches: []uint32{1}}, storeTimeout, func(answer proto.Message) {
		sent, refusal := actorkit.As[*messages.Sent](answer)
		if refusal == nil && len(sent.Refusals) > 0 {
			refusal = sent.Refusals[0].Error
		}
		if refusal != nil {
			p.ctx.Logger().Debug("a reply was delivered and not stored", "error", refusal)
			sent = unstored
		}
		p.finish(r, sent)
	})
}

func (p *producers) finish(r *reply, answer proto.Message) {
	delete(p.replies, r)
	p.replyBytes -= len(r.record)
	p.ctx.Answer(r.asker, answer)
}
