package access

import (
	"cmp"
	"slices"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/acl"
	"github.com/troupemq/troupe/remote/internal/edge"
)

// Authorize checks a request for a target, and says how it goes on. It may change the request.
func (c Caller) Authorize(target *actor.PID, request proto.Message) (edge.Grant, *messages.Error) {
	r := c.rightsFor(request)
	var amend edge.Amendment
	if refusal := c.logRefusal(r.check(request), request); refusal != nil {
		if send, ok := request.(*messages.Send); ok && r.account != nil {
			request, amend = dropRefusedBatches(r, send)
		}
		if amend == nil {
			return edge.Grant{}, refusal
		}
	}
	r.scope(request)
	grant := edge.Grant{To: target, Message: request, Amend: amend, Caller: c}
	limited := r.account != nil && !r.unlimited
	needsTopics := limited && (c.movesOthersRetries(request) || popsCopies(request) != "")
	switch m := request.(type) {
	case *messages.Heartbeat:
		if !c.node {
			c.joined.record(c.key, m)
		}
	case *messages.Pull, *messages.Pop, *messages.Peek, *messages.GetMessage, *messages.FindMessages:
		grant.Amend = func(answer proto.Message) proto.Message { return c.filterAnswer(target, request, answer) }
	case *messages.SendBack, *messages.EndTransaction, *messages.ConsumeDirectly:
		needsTopics = limited
	}
	if needsTopics {
		grant.To, grant.Message = c.guard.TopicResolver, &unresolved{caller: c, broker: target, request: request}
	}
	return grant, nil
}

// filterAnswer gives what the caller may see of the answer to a pull, a pop or a look-up. It checks
// the request again, since it may have been held until after a change of the accounts.
// What a pop has taken for a caller who has lost the right goes back to the others.
func (c Caller) filterAnswer(broker *actor.PID, request, answer proto.Message) proto.Message {
	r := c.rights()
	refusal := r.check(request)
	if popped, ok := answer.(*messages.Popped); ok && refusal != nil && len(popped.Records) > 0 {
		c.guard.System.Root.Send(broker, popped.GiveBack(request.(*messages.Pop)))
	}
	if refusal == nil && !r.unlimited {
		refusal = r.trimAnswer(request, answer)
	}
	if refusal != nil {
		return c.logRefusal(refusal, request)
	}
	return answer
}

// trimAnswer takes the records that the caller may not read out of an answer, or refuses it whole.
func (r rights) trimAnswer(request, answer proto.Message) *messages.Error {
	switch m := request.(type) {
	case *messages.Pull:
		if pulled, ok := answer.(*messages.Pulled); ok && holdsCopies(m.Topic) {
			return r.trimPulled(pulled)
		}
	case *messages.Pop:
		if popped, ok := answer.(*messages.Popped); ok && mayHoldCopies(popped.Records) {
			return r.trimCopies(&popped.Records, sub)
		}
	case *messages.FindMessages:
		if found, ok := answer.(*messages.Found); ok && holdsCopies(m.Topic) {
			return r.trimCopies(&found.Records, sub|acl.Get)
		}
	case *messages.GetMessage:
		if found, ok := answer.(*messages.Found); ok {
			return r.record(found.Records, sub|acl.Get)
		}
	}
	return nil
}

// Check is Authorize for a request that names no message by its place, and is taken whole or not at all.
func (c Caller) Check(request proto.Message) *messages.Error {
	return c.logRefusal(c.rightsFor(request).check(request), request)
}

// CheckPublish is the rule for a Send, for records of one topic that are yet to be put into one.
func (c Caller) CheckPublish(topic string) *messages.Error {
	return c.logRefusal(c.rights().publish(topic), (*messages.Send)(nil))
}

// AuthorizePush checks what a broker pushes to the caller, by the message that the push carries.
func (c Caller) AuthorizePush(push proto.Message) *messages.Error {
	switch m := push.(type) {
	case *messages.CheckTransaction:
		return c.logRefusal(c.rights().record(m.Record, pub), push)
	case *messages.HandleMessage:
		return c.logRefusal(c.rights().record(m.Record, sub), push)
	case *messages.PushReply:
		return c.logRefusal(c.rights().requireAccount(), push)
	}
	return nil
}

// dropRefusedBatches takes the refused batches out of a Send, so that they do not fail those that
// were gathered with them, and puts them back into its answer. It returns nil
// if none is left or the Send is malformed.
func dropRefusedBatches(r rights, whole *messages.Send) (*messages.Send, edge.Amendment) {
	kept := proto.CloneOf(whole)
	kept.Records, kept.Batches = kept.Records[:0], nil
	var refusals []*messages.Sent_Refusal
	rest, counts := whole.Records, whole.Batches
	for i, count := range counts {
		batch := rest
		for range count {
			_, after, err := messages.CutRecord(rest)
			if err != nil {
				return nil, nil
			}
			rest = after
		}
		batch = batch[:len(batch)-len(rest)]
		if refusal := r.publishAll(batch); refusal != nil {
			refusals = append(refusals, &messages.Sent_Refusal{Batch: uint32(i), Error: refusal})
		} else {
			kept.Records, kept.Batches = append(kept.Records, batch...), append(kept.Batches, count)
		}
	}
	if len(rest) > 0 || len(kept.Batches) == 0 {
		return nil, nil
	}
	return kept, func(answer proto.Message) proto.Message {
		if sent, ok := answer.(*messages.Sent); ok {
			return withRefusedBatches(sent, counts, refusals)
		}
		return answer
	}
}

// withRefusedBatches makes the answer to a whole Send from that to the batches that were not refused.
func withRefusedBatches(part *messages.Sent, counts []uint32, refused []*messages.Sent_Refusal) *messages.Sent {
	sent := proto.CloneOf(part)
	sent.QueueIds, sent.QueueOffsets, sent.LogOffsets, sent.Refusals = nil, nil, nil, nil
	theirs, batch, record := part.Refusals, uint32(0), uint32(0)
	for i, count := range counts {
		if len(refused) > 0 && int(refused[0].Batch) == i {
			none := slices.Repeat([]int64{-1}, int(count))
			sent.QueueIds = append(sent.QueueIds, slices.Repeat([]int32{-1}, int(count))...)
			sent.QueueOffsets, sent.LogOffsets = append(sent.QueueOffsets, none...), append(sent.LogOffsets, none...)
			sent.Refusals, refused = append(sent.Refusals, refused[0]), refused[1:]
			continue
		}
		if len(theirs) > 0 && theirs[0].Batch == batch {
			sent.Refusals, theirs = append(sent.Refusals, &messages.Sent_Refusal{Batch: uint32(i), Error: theirs[0].Error}), theirs[1:]
		}
		sent.QueueIds = append(sent.QueueIds, part.QueueIds[record:record+count]...)
		sent.QueueOffsets = append(sent.QueueOffsets, part.QueueOffsets[record:record+count]...)
		sent.LogOffsets = append(sent.LogOffsets, part.LogOffsets[record:record+count]...)
		batch, record = batch+1, record+count
	}
	return sent
}

const maxUnresolved = 100_000

// unresolved is a request that acts on stored messages whose topics it does not name.
type unresolved struct {
	caller  Caller
	broker  *actor.PID
	request proto.Message
	asker   *actor.PID
}

// topicResolver owns the requests that cannot be checked yet. It takes an unresolved, asks the broker
// for those topics, and then either refuses the request or passes it on as the asker's own.
// The same value serves every instance, so a restart keeps the look-ups under way.
type topicResolver struct{ waiting edge.Calls[*unresolved] }

// NewTopicResolver makes the actor for Guard.TopicResolver.
func NewTopicResolver() actor.Producer {
	t := new(topicResolver)
	return func() actor.Actor { return t }
}

func (t *topicResolver) Receive(ctx actor.Context) {
	switch msg := ctx.Message().(type) {
	case *unresolved:
		msg.asker = ctx.Sender()
		if t.waiting.Len() >= maxUnresolved {
			msg.refuse(ctx, messages.Errorf(messages.Error_UNAVAILABLE, "%d requests wait for access control; try again later", maxUnresolved))
			return
		}
		id := t.waiting.Add(edge.Call[*unresolved]{State: msg})
		ctx.RequestWithCustomSender(msg.broker, msg.lookUp(), &actor.PID{Address: ctx.Self().Address, Id: ctx.Self().Id, RequestId: id})
	case proto.Message:
		call, found := t.waiting.Remove(ctx.Sender().GetRequestId())
		if !found {
			return
		}
		q := call.State
		if refusal := q.check(msg); refusal != nil {
			q.refuse(ctx, refusal)
			return
		}
		ctx.RequestWithCustomSender(q.broker, q.request, q.asker)
	}
}

// group is the one whose topics the request needs, if it is not about one message.
func (q *unresolved) group() string { return cmp.Or(movesRetries(q.request), popsCopies(q.request)) }

// lookUp makes the request that finds the topics. For a transaction it asks the ledger: retention
// may have moved its message, and the ledger answers in order, so the first decision stays the first.
func (q *unresolved) lookUp() proto.Message {
	if end, ok := q.request.(*messages.EndTransaction); ok {
		return &messages.ListTransactions{AfterHandle: end.Handle - 1}
	}
	if group := q.group(); group != "" {
		return &messages.GetGroupState{Group: group}
	}
	return &messages.GetMessage{LogOffset: q.request.(interface{ GetLogOffset() int64 }).GetLogOffset()}
}

func (q *unresolved) check(answer proto.Message) *messages.Error {
	switch found := answer.(type) {
	case *messages.Found:
		return q.caller.logRefusal(q.caller.rights().record(found.Records, sub), q.request)
	case *messages.GroupState:
		return q.caller.logRefusal(q.caller.rights().allTopicsOf(q.group(), found, actionsFor(q.request)), q.request)
	case *messages.Transactions:
		handle := q.request.(*messages.EndTransaction).Handle
		if len(found.Transactions) == 0 || found.Transactions[0].Handle != handle {
			return messages.Errorf(messages.Error_NOT_FOUND, "there is no undecided transaction %d", handle)
		}
		return q.caller.logRefusal(q.caller.rights().publish(found.Transactions[0].Topic), q.request)
	case *messages.Error:
		if found.Code != messages.Error_UNCERTAIN {
			return found
		}
	}
	return messages.Errorf(messages.Error_UNAVAILABLE, "the broker has not said which topic the message is of; try again")
}

func (q *unresolved) refuse(ctx actor.Context, refusal *messages.Error) {
	if q.asker != nil {
		ctx.RequestWithCustomSender(q.asker, refusal, q.asker)
	}
}
