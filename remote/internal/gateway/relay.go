package gateway

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// queueKey is a queue that serves as the key of a map.
type queueKey queueJSON

func (k *queueKey) UnmarshalText(text []byte) error { return json.Unmarshal(text, (*queueJSON)(k)) }

func sortedQueues[V any](byQueue map[queueKey]V) []queueKey {
	return slices.SortedFunc(maps.Keys(byQueue), func(a, b queueKey) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.BrokerName, b.BrokerName), cmp.Compare(a.QueueID, b.QueueID))
	})
}

func getMemberOffsets(r *request) *messages.GetMemberOffsets {
	// The field is named for an address and holds an id.
	return &messages.GetMemberOffsets{Group: r.text("group"), Topic: r.text("topic"), ClientId: r.optionalText("clientAddr")}
}

// memberOffsetsReply writes GetConsumerStatusBody, which has no place for a member
// that failed. If all did, the first one's error is the reply.
func memberOffsetsReply(_ *call, all *messages.MemberOffsets) reply {
	var members object
	var failure *messages.Error
	for _, member := range all.Members {
		if member.Error != nil {
			failure = cmp.Or(failure, member.Error)
			continue
		}
		var offsets object
		for _, queue := range member.Offsets.GetQueues() {
			offsets = offsets.With(queueToJSON(queue.Name), queue.Offset)
		}
		members = members.With(member.ClientId, offsets)
	}
	if len(members) == 0 && failure != nil {
		return failed(failure)
	}
	return withJSON(object{}.With("consumerTable", members))
}

func getHeldOffsets(msg *messages.GetHeldOffsets) push {
	frame := reply{code: codeGetHeldOffsets, fields: []field{text("group", msg.Group), text("topic", msg.Topic)}}
	return push{frame, func(r *request) proto.Message {
		var body struct {
			Offsets map[queueKey]int64 `json:"messageQueueTable"`
		}
		r.json(r.Body, &body)
		held := new(messages.HeldOffsets)
		for _, queue := range sortedQueues(body.Offsets) {
			held.Queues = append(held.Queues, &messages.HeldOffsets_Queue{Name: queueJSON(queue).message(), Offset: body.Offsets[queue]})
		}
		return held
	}}
}

func consumeDirectly(r *request) *messages.ConsumeDirectly {
	msg := &messages.ConsumeDirectly{Group: r.text("consumerGroup"), ClientId: r.text("clientId")}
	var err error
	if _, msg.LogOffset, err = messages.ParseOffsetID(r.text("msgId")); err != nil {
		r.fail(messages.Error_BAD_REQUEST, "%v", err)
	}
	return msg
}

// handledJSON is ConsumeMessageDirectlyResult.
type handledJSON struct {
	AutoCommit bool     `json:"autoCommit"`
	Outcome    enumJSON `json:"consumeResult"`
	Ordered    bool     `json:"order"`
	Remark     string   `json:"remark,omitempty"`
	TookMS     int64    `json:"spentTimeMills"`
}

// outcomeNames are CMResult, whose order Handled.Outcome shares.
var outcomeNames = map[messages.Handled_Outcome]enumJSON{
	messages.Handled_SUCCESS:   "CR_SUCCESS",
	messages.Handled_LATER:     "CR_LATER",
	messages.Handled_ROLLBACK:  "CR_ROLLBACK",
	messages.Handled_COMMIT:    "CR_COMMIT",
	messages.Handled_FAILED:    "CR_THROW_EXCEPTION",
	messages.Handled_NO_RESULT: "CR_RETURN_NULL",
}

func handleMessage(msg *messages.HandleMessage) (push, *messages.Error) {
	record, bad := soleRecord(msg.Record)
	if bad != nil {
		return push{}, bad
	}
	return push{read: readHandled, frame: reply{code: codeConsumeDirectly, body: record, fields: []field{
		text("consumerGroup", msg.Group),
		text("clientId", msg.ClientId),
		text("msgId", string(messages.AppendOffsetID(nil, record.StoreHost(), record.LogOffset()))),
		text("brokerName", msg.BrokerName),
		text("topic", string(record.Topic())),
	}}}, nil
}

func readHandled(r *request) proto.Message {
	var body handledJSON
	r.json(r.Body, &body)
	handled := &messages.Handled{Outcome: messages.Handled_NO_RESULT, Remark: body.Remark, TookMs: body.TookMS, Ordered: body.Ordered, AutoCommit: body.AutoCommit}
	for outcome, name := range outcomeNames {
		if body.Outcome.is(name, enumJSON(strconv.Itoa(int(outcome)))) {
			handled.Outcome = outcome
		}
	}
	return handled
}

func handledReply(_ *call, handled *messages.Handled) reply {
	return withJSON(handledJSON{handled.AutoCommit, outcomeNames[handled.Outcome], handled.Ordered, handled.Remark, handled.TookMs})
}
