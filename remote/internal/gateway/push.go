package gateway

import (
	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/wire"
)

// The codes of the requests that go to clients.
const (
	codeCheckTransaction = 39
	codeMembersChanged   = 40
	codeGetHeldOffsets   = 221
	codeInspectConsumer  = 307
	codeConsumeDirectly  = 309
	codePushReply        = 326
)

// push is a request to a client.
type push struct {
	frame reply
	// read makes the answer from the client's reply. A one-way request has none.
	read func(*request) proto.Message
}

func pushOf(msg proto.Message) (push, *messages.Error) {
	switch msg := msg.(type) {
	case *messages.MembersChanged:
		return push{frame: reply{code: codeMembersChanged, fields: []field{text("consumerGroup", msg.Group)}}}, nil
	case *messages.CheckTransaction:
		return checkTransaction(msg)
	case *messages.PushReply:
		return pushReply(msg)
	case *messages.GetHeldOffsets:
		return getHeldOffsets(msg), nil
	case *messages.InspectConsumer:
		return askForReport(msg), nil
	case *messages.HandleMessage:
		return handleMessage(msg)
	}
	return push{}, messages.Errorf(messages.Error_NOT_SUPPORTED, "RocketMQ's clients do not take %s", proto.MessageName(msg))
}

// onPush turns a message from the broker into a request to the client, in the
// encoding that the client last used. The asker may be nil.
func (c *connection) onPush(msg proto.Message, asker *actor.PID) {
	p, refusal := pushOf(msg)
	if c.announced != nil && refusal == nil {
		refusal = c.announced.Hear(msg)
	}
	switch backlog := c.outbox.backlogBytes.Load(); {
	case refusal != nil:
	case len(p.frame.body) > 0 && backlog >= c.Limits.PullReplyBytes:
		refusal = messages.Errorf(messages.Error_UNAVAILABLE, "the client at %s has not read the last %d bytes sent to it", c.peer, backlog)
	case p.read == nil:
		c.write(c.request.encoding, int32(c.pushes.nextID()), wire.FlagOneWay, p.frame)
	case c.inputEnded:
		refusal = c.gone()
	case c.pushes.load[plainCall].calls >= c.Limits.Pushes:
		refusal = messages.Errorf(messages.Error_UNAVAILABLE, "the client at %s has %d requests to answer, which is its limit", c.peer, c.Limits.Pushes)
	default:
		id := c.pushes.add(&call{asker: asker, read: p.read, deadline: c.now.Add(c.Limits.Answer)})
		c.write(c.request.encoding, int32(id), 0, p.frame)
	}
	if refusal != nil {
		c.Log.Debug("a message does not go to its client", "peer", c.peer, "type", proto.MessageName(msg), "reason", refusal.Text)
		c.answer(asker, refusal)
	}
}

// onReply answers the push that the current frame replies to, if it still waits.
func (c *connection) onReply() {
	r := &c.request
	k := c.pushes.remove(uint32(r.Opaque))
	if k == nil {
		return
	}
	var answer proto.Message
	switch r.Code {
	case replySuccess:
		answer = k.read(r)
	case replyNotSupported:
		r.fail(messages.Error_NOT_SUPPORTED, "the client at %s does not support this request", c.peer)
	default:
		r.fail(messages.Error_INTERNAL, "the client at %s answered with code %d: %.500q", c.peer, r.Code, r.Remark)
	}
	if r.err != nil {
		answer = r.err
	}
	c.answer(k.asker, answer)
}

// expirePushes answers the pushes whose time is up, and all of them once no reply can come.
func (c *connection) expirePushes() {
	c.pushes.expire(c.now, func(k *call) {
		c.answer(k.asker, messages.Errorf(messages.Error_UNCERTAIN, "the client at %s did not answer within %v", c.peer, c.Limits.Answer))
	})
	if !c.inputEnded {
		return
	}
	for id := range c.pushes.calls {
		c.answer(c.pushes.remove(id).asker, messages.Errorf(messages.Error_UNCERTAIN, "the client at %s left before it answered", c.peer))
	}
}

func (c *connection) gone() *messages.Error {
	return messages.Errorf(messages.Error_OFFLINE, "the client at %s has left", c.peer)
}

func (c *connection) answer(asker *actor.PID, answer proto.Message) {
	if asker != nil {
		c.System.Root.RequestWithCustomSender(asker, answer, asker)
	}
}

// soleRecord checks the one record that a push carries.
func soleRecord(data []byte) (messages.Record, *messages.Error) {
	record, rest, err := messages.CutRecord(data)
	if err != nil || len(rest) > 0 || len(data) > maxBodyBytes {
		return nil, messages.Errorf(messages.Error_BAD_MESSAGE, "the %d bytes for the client are not one record that fits a frame", len(data))
	}
	return record, nil
}
