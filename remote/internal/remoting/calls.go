package remoting

import (
	"errors"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/buffer"
	"github.com/troupemq/troupe/remote/internal/edge"
	"github.com/troupemq/troupe/remote/internal/remoting/translate"
)

// headBytes is room for the head of most frames.
const headBytes = 512

// pendingCall is a message that has gone to the target and awaits its answer.
type pendingCall = edge.Call[*call]

// call is what the reply to a pendingCall is made from: one frame, or else the frames of a Send.
type call struct {
	translate.Call
	sends *translate.Sends
	amend edge.Amendment
}

// dispatch hands on the current frame, which is not a send.
func (c *connection) dispatch(row translate.Row) *messages.Error {
	r := &c.request
	if row.Decode == nil {
		return messages.Errorf(messages.Error_NOT_SUPPORTED, "request code %d is not supported", r.Code)
	}
	if row.Costly != nil {
		if _, refusal := c.authorize(row.Costly); refusal != nil {
			return refusal
		}
	}
	asked := row.Decode(r)
	if r.Err != nil {
		return r.Err
	}
	kind, wait := edge.KindOf(asked), c.Limits.Answer+edge.Hold(asked)
	if kind == edge.HeldPull && c.calls.Full(kind, c.Limits.HeldPulls, c.Limits.HeldPullBytes) {
		return messages.Errorf(messages.Error_UNAVAILABLE, "this connection has %d pulls waiting, which is its limit", c.calls.Count(kind))
	}
	grant, refusal := c.authorize(asked)
	if refusal != nil {
		return refusal
	}
	c.noteClientID(asked)
	state := &call{Call: translate.Call{Origin: r.Origin, Asked: asked}}
	if answer := c.helpMovedConsumer(asked); answer != nil {
		c.reply(r.Origin, c.Codes.Encode(&state.Call, answer))
		return nil
	}
	bytes := max(int64(r.FrameBytes), c.endDecoding())
	if refusal := edge.TakeForCall(c.Budget, kind, bytes); refusal != nil {
		return refusal
	}
	c.handling = nil // from here the table of calls answers for it
	c.ask(grant, asked, pendingCall{Kind: kind, Bytes: bytes, Deadline: c.now.Add(wait), State: state})
	return nil
}

// ask enters a call in the table and sends its message.
func (c *connection) ask(grant edge.Grant, request proto.Message, pending pendingCall) {
	pending.State.amend = grant.Amend
	self := c.ctx.Self()
	sender := &actor.PID{Address: self.Address, Id: self.Id, RequestId: c.calls.Add(pending)}
	if c.forwarder != nil {
		c.forwarder.Ask(grant, request, sender)
	} else {
		c.ctx.RequestWithCustomSender(grant.To, grant.Message, sender)
	}
}

// complete replies to the frames of a call, unless it has been answered already.
func (c *connection) complete(id uint32, answer proto.Message) {
	defer messages.LeaseOf(answer).Release()
	if c.forwarder != nil && !c.forwarder.Answered(id, answer) {
		return
	}
	pending, found := c.calls.Remove(id)
	if !found {
		return
	}
	state := pending.State
	if pending.Kind == edge.Send {
		c.credit.Return(pending.Bytes)
		c.answerSends(state.sends, state.amend.Apply(answer))
		return
	}
	edge.ReturnForCall(c.Budget, pending.Kind, pending.Bytes)
	c.handling = &state.Origin
	answer = state.amend.Apply(answer)
	if failure, ok := answer.(*messages.Error); ok {
		c.noteRefusal(state.Origin, state.Asked, failure)
		c.refuse(state.Origin, failure)
	} else if !state.OneWay {
		c.passOn(&state.Call, answer)
	}
	c.handling = nil
}

// passOn replies with an answer, if there is memory for that. A pull for which there is none is told to ask again.
func (c *connection) passOn(to *translate.Call, answer proto.Message) {
	lease, reserved := edge.ReserveReply(c.Budget.Replies, answer, jsonGrowth)
	defer lease.Release()
	if _, pulled := answer.(*messages.Pulled); !pulled && !reserved {
		c.refuse(to.Origin, edge.InPlaceOf(answer, c.Budget.Replies))
		return
	}
	to.Congested = !reserved || c.outbox.backlog.Congested(0)
	c.reply(to.Origin, c.Codes.Encode(to, answer))
}

func (c *connection) expireCalls() {
	for _, id := range c.calls.Overdue(c.now) {
		c.complete(id, messages.Errorf(messages.Error_UNCERTAIN, "no answer came in time; the request may still take effect"))
	}
}

func (c *connection) refuse(to translate.Origin, failure *messages.Error) {
	if rep, ok := translate.Refusal(to, failure); ok && !to.OneWay {
		c.reply(to, rep)
	}
}

func (c *connection) reply(to translate.Origin, rep translate.Reply) {
	head := buffer.Get(headBytes)
	c.enqueue(rep.AppendHead(head.Bytes, to), rep)
	head.Release()
}

// enqueue gives the outbox a head and the body of rep, or closes the socket of a peer that is too far behind.
func (c *connection) enqueue(head []byte, rep translate.Reply) {
	if !c.outbox.backlog.Overflows(0) {
		c.outbox.add(head, rep.Body, rep.Buffer)
		return
	}
	c.evict(errors.New("the peer does not read its replies"))
}

// leastSendBytes is the credit that the smallest Send takes, for its bookkeeping.
const leastSendBytes = 512

// admitSend asks for credit for the current frame. The frame waits, is refused, or else may be gathered.
func (c *connection) admitSend() (wait bool, refusal *messages.Error) {
	switch c.credit.Admit(c.now, int64(c.sends.Bytes())) {
	case edge.Admitted:
		c.refusingSends = false
		return false, nil
	case edge.MustWait:
		return true, nil
	}
	if !c.refusingSends {
		c.refusingSends = true
		c.Log.Warn("refusing sends, one-way ones included, until the broker catches up", "peer", c.peer, "waited", c.Limits.SendWait)
	}
	return false, messages.Errorf(messages.Error_UNAVAILABLE, "the broker is overloaded; the message was not stored and may be sent again")
}

// gatherSend adds the current frame to the Send being gathered.
func (c *connection) gatherSend(row translate.Row) {
	r := &c.request
	send := row.ReadSend(r)
	send.Measure(r)
	if c.Guard != nil && r.Err == nil {
		r.Err = c.signing.Caller.CheckPublish(send.Topic)
	}
	if r.Err == nil {
		send.CheckBodies(r)
	}
	if r.Err != nil {
		c.refuse(r.Origin, r.Err)
		return
	}
	c.helpMovedProducer(&send)
	if c.sends != nil && !c.sends.Takes(&send) {
		c.dispatchSends()
	}
	if c.sends == nil {
		c.sends = translate.NewSends(&send, len(c.unread))
	}
	c.sends.Add(&send, r)
}

// dispatchSends hands the broker the Send that has been gathered, if any, as far as access control allows.
func (c *connection) dispatchSends() {
	sends := c.sends
	if sends == nil {
		return
	}
	c.sends = nil
	send := sends.Message()
	bytes := int64(max(cap(send.Records), leastSendBytes)) // before access control, which may put a copy there
	grant, refusal := c.authorize(send)
	if refusal != nil {
		c.answerSends(sends, refusal)
		return
	}
	c.credit.Take(bytes)
	c.ask(grant, send, pendingCall{Kind: edge.Send, Bytes: bytes, Deadline: c.now.Add(c.Limits.Answer), State: &call{sends: sends}})
}

// answerSends replies to each frame of a Send, and lets go of its records.
func (c *connection) answerSends(sends *translate.Sends, answer proto.Message) {
	replies := sends.Replies(answer, c.refuse)
	if len(replies.Bytes) > 0 {
		c.enqueue(replies.Bytes, translate.Reply{})
	}
	replies.Release()
	sends.Release(answer)
}
