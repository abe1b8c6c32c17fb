package remoting

import (
	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/buffer"
	"github.com/troupemq/troupe/remote/internal/edge"
	"github.com/troupemq/troupe/remote/internal/remoting/translate"
)

// pendingPush is a request to the client that awaits its reply.
type pendingPush struct {
	asker *actor.PID
	read  translate.ReplyReader
}

// onPush sends the client a message from the broker, or answers why not. The asker may be nil.
func (c *connection) onPush(msg proto.Message, asker *actor.PID) {
	push, refusal := translate.PushOf(msg)
	if refusal == nil && c.heartbeatCaller != nil {
		refusal = c.heartbeatCaller.AuthorizePush(msg)
	}
	switch backlog := c.outbox.backlog.Bytes(); {
	case refusal != nil:
	case len(push.Frame.Body) > 0 && backlog >= c.Limits.PullReplyBytes:
		refusal = messages.Errorf(messages.Error_UNAVAILABLE, "the client at %s has not read the last %d bytes sent to it", c.peer, backlog)
	case push.Read == nil:
		c.writePush(&push, c.pushes.NextID())
	case c.inputEnded:
		refusal = c.offline()
	case c.pushes.Count(edge.Plain) >= c.Limits.Pushes:
		refusal = messages.Errorf(messages.Error_UNAVAILABLE, "the client at %s has %d requests to answer, which is its limit", c.peer, c.Limits.Pushes)
	default:
		id := c.pushes.Add(edge.Call[pendingPush]{Deadline: c.now.Add(c.Limits.Answer), State: pendingPush{asker, push.Read}})
		c.writePush(&push, id)
	}
	if refusal != nil {
		c.Log.Debug("a message does not go to its client", "peer", c.peer, "type", proto.MessageName(msg), "reason", refusal.Text)
		c.answer(asker, refusal)
	}
}

func (c *connection) writePush(push *translate.Push, id uint32) {
	head := buffer.Get(headBytes)
	c.enqueue(push.AppendHead(head.Bytes, c.request.Origin, int32(id)), push.Frame)
	head.Release()
}

// onReply answers the push that the current frame replies to, if it still waits.
func (c *connection) onReply() {
	if push, found := c.pushes.Remove(uint32(c.request.Opaque)); found {
		c.answer(push.State.asker, push.State.read.Answer(&c.request))
	}
}

// expirePushes answers the pushes whose time is up, and all of them once no reply can come.
func (c *connection) expirePushes() {
	for _, id := range c.pushes.Overdue(c.now) {
		push, _ := c.pushes.Remove(id)
		c.answer(push.State.asker, messages.Errorf(messages.Error_UNCERTAIN, "the client at %s did not answer within %v", c.peer, c.Limits.Answer))
	}
	if !c.inputEnded {
		return
	}
	for _, id := range c.pushes.IDs() {
		push, _ := c.pushes.Remove(id)
		c.answer(push.State.asker, messages.Errorf(messages.Error_UNCERTAIN, "the client at %s left before it answered", c.peer))
	}
}

func (c *connection) offline() *messages.Error {
	return messages.Errorf(messages.Error_OFFLINE, "the client at %s has left", c.peer)
}

func (c *connection) answer(asker *actor.PID, answer proto.Message) {
	if asker != nil {
		c.System.Root.RequestWithCustomSender(asker, answer, asker)
	}
}
