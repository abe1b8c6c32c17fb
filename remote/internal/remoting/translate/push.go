package translate

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strconv"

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

// Push is a request to a client.
type Push struct {
	Frame Reply
	// Read is nil for a one-way request.
	Read ReplyReader
}

// PushOf translates a message from the broker into a request to a client.
func PushOf(msg proto.Message) (Push, *messages.Error) {
	switch msg := msg.(type) {
	case *messages.MembersChanged:
		return Push{Frame: Reply{code: codeMembersChanged, fields: []field{text("consumerGroup", msg.Group)}}}, nil
	case *messages.CheckTransaction:
		return withRecord(checkTransaction, msg, messages.Readable(msg.Record))
	case *messages.PushReply:
		return withRecord(pushReply, msg, msg.Record)
	case *messages.GetHeldOffsets:
		return getHeldOffsets(msg), nil
	case *messages.InspectConsumer:
		return askForReport(msg), nil
	case *messages.HandleMessage:
		return withRecord(handleMessage, msg, msg.Record)
	}
	return Push{}, messages.Errorf(messages.Error_NOT_SUPPORTED, "RocketMQ's clients do not take %s", proto.MessageName(msg))
}

// AppendHead appends all of the push's frame but its body, in the encoding of the client's last frame.
func (p *Push) AppendHead(dst []byte, last Origin, opaque int32) []byte {
	if p.Read != nil {
		return p.Frame.appendHead(dst, last.encoding, opaque, 0)
	}
	return p.Frame.appendHead(dst, last.encoding, opaque, wire.FlagOneWay)
}

// ReplyReader reads a client's reply that reports success.
type ReplyReader func(*Request) proto.Message

// Answer makes the answer to a push from the client's reply, whatever its code.
func (read ReplyReader) Answer(r *Request) (answer proto.Message) {
	switch r.Code {
	case replySuccess:
		answer = read(r)
	case replyNotSupported:
		r.fail(messages.Error_NOT_SUPPORTED, "the client at %s does not support this request", r.Peer)
	default:
		r.fail(messages.Error_INTERNAL, "the client at %s answered with code %d: %.500q", r.Peer, r.Code, r.Remark)
	}
	if r.Err != nil {
		return r.Err
	}
	return answer
}

// withRecord makes a push that carries one record, once that is checked.
func withRecord[M any](push func(M, messages.Record) Push, msg M, data []byte) (Push, *messages.Error) {
	record, rest, err := messages.CutRecord(data)
	if err != nil || len(rest) > 0 || len(data) > maxBodyBytes {
		return Push{}, messages.Errorf(messages.Error_BAD_MESSAGE, "the %d bytes for the client are not one record that fits a frame", len(data))
	}
	return push(msg, record), nil
}

// queueKey is a queue that serves as the key of a map.
type queueKey queueJSON

func (k *queueKey) UnmarshalText(text []byte) error { return json.Unmarshal(text, (*queueJSON)(k)) }

func sortedQueues[V any](byQueue map[queueKey]V) []queueKey {
	return slices.SortedFunc(maps.Keys(byQueue), func(a, b queueKey) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.BrokerName, b.BrokerName), cmp.Compare(a.QueueID, b.QueueID))
	})
}

func getMemberOffsets(r *Request) *messages.GetMemberOffsets {
	// The field is named for an address and holds an id.
	return &messages.GetMemberOffsets{Group: r.text("group"), Topic: r.text("topic"), ClientId: r.optionalText("clientAddr")}
}

// memberOffsetsReply writes GetConsumerStatusBody, which has no place for a member
// that failed. If all did, the first one's error is the reply.
func memberOffsetsReply(_ *Call, all *messages.MemberOffsets) Reply {
	var members pairs
	var failure *messages.Error
	for _, member := range all.Members {
		if member.Error != nil {
			failure = cmp.Or(failure, member.Error)
			continue
		}
		var offsets pairs
		for _, queue := range member.Offsets.GetQueues() {
			offsets = offsets.With(queueToJSON(queue.Name), queue.Offset)
		}
		members = members.With(member.ClientId, offsets)
	}
	if len(members) == 0 && failure != nil {
		return errorReply(failure)
	}
	return withJSON(object{"consumerTable": members})
}

func getHeldOffsets(msg *messages.GetHeldOffsets) Push {
	frame := Reply{code: codeGetHeldOffsets, fields: []field{text("group", msg.Group), text("topic", msg.Topic)}}
	return Push{frame, func(r *Request) proto.Message {
		var body struct {
			Offsets map[queueKey]int64 `json:"messageQueueTable"`
		}
		r.json(r.Body, &body)
		offsets := new(messages.HeldOffsets)
		for _, queue := range sortedQueues(body.Offsets) {
			offsets.Queues = append(offsets.Queues, &messages.HeldOffsets_Queue{Name: queueJSON(queue).message(), Offset: body.Offsets[queue]})
		}
		return offsets
	}}
}

func consumeDirectly(r *Request) *messages.ConsumeDirectly {
	msg := &messages.ConsumeDirectly{Group: r.text("consumerGroup"), ClientId: r.text("clientId")}
	_, logOffset, err := messages.ParseOffsetID(r.text("msgId"))
	if err != nil {
		r.fail(messages.Error_BAD_REQUEST, "%v", err)
	}
	msg.LogOffset = logOffset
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

func handleMessage(msg *messages.HandleMessage, record messages.Record) Push {
	return Push{Read: readHandled, Frame: Reply{code: codeConsumeDirectly, Body: record, fields: []field{
		text("consumerGroup", msg.Group),
		text("clientId", msg.ClientId),
		text("msgId", string(messages.AppendOffsetID(nil, record.StoreHost(), record.LogOffset()))),
		text("brokerName", msg.BrokerName),
		text("topic", string(record.Topic())),
	}}}
}

func readHandled(r *Request) proto.Message {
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

func handledReply(_ *Call, handled *messages.Handled) Reply {
	return withJSON(handledJSON{handled.AutoCommit, outcomeNames[handled.Outcome], handled.Ordered, handled.Remark, handled.TookMs})
}
