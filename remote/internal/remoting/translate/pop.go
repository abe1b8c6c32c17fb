package translate

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

// A client's handle for a popped message is made of the reply's fields (ExtraInfoUtil):
//
//	startOffset popTime invisibleTime reviveQid retryMark brokerName queueId offset
//
// Clients only echo reviveQid, so it carries the delivery's ticket. The retry mark is
// always 0, since a message returns in its own queue.
const (
	handleTicket    = 3
	handleRetryMark = 4
	handleFields    = 7 // that of a changed time may lack the offset
	notRetried      = "0"
)

// popAttempts keeps Java's client from a 17th attempt, after which it would acknowledge
// a message that has failed. The broker moves it to the dead letters first.
const popAttempts = 16

func pop(r *Request) *messages.Pop {
	peek := awaitMessages(r)
	if messages.IsRetryTopic(peek.Topic) { // the client would take its messages for those of another topic
		r.fail(messages.Error_BAD_REQUEST, "a retry topic cannot be popped; pull it")
	}
	r.clockAheadMS = max(0, max(0, r.int64Or("bornTime", 0))-time.Now().UnixMilli())
	return &messages.Pop{
		Group:        peek.Group,
		Topic:        peek.Topic,
		QueueId:      peek.QueueId,
		HoldMs:       peek.HoldMs,
		Subscription: peek.Subscription,
		Ordered:      peek.Ordered,
		MaxMessages:  min(r.int32("maxMsgNums"), messages.MaxPopMessages),
		InvisibleMs:  r.int64("invisibleTime"),
		AttemptId:    r.optionalText("attemptId"),
		FromFirst:    r.int32Or("initMode", 1) == 0,
		MaxAttempts:  popAttempts,
	}
}

// poppedReply gives the pop's time on the client's clock if that is ahead. Java's client
// would otherwise take the invisible time for over, and drop the messages unseen.
func poppedReply(call *Call, popped *messages.Popped) Reply {
	rep := withFields(
		number("popTime", popped.TimeMs+call.clockAheadMS),
		number("invisibleTime", call.Asked.(*messages.Pop).InvisibleMs),
		number("reviveQid", int64(popped.Ticket)),
		number("restNum", popped.Remaining),
	)
	if len(popped.Records) == 0 {
		rep.code, rep.remark = replyPollTimedOut, "no message came in time"
		return rep
	}
	rep.Body = messages.Readable(popped.Records)
	records := slices.Collect(messages.EachRecord(rep.Body))
	starts, offsets := offsetInfo(records)
	rep.fields = append(rep.fields, text("startOffsetInfo", starts), text("msgOffsetInfo", offsets))
	if slices.ContainsFunc(records, hasHandle) {
		rep.Body = withoutHandles(records)
	}
	return rep
}

// offsetInfo lists each queue once, with its least offset and with all of them, as "0 3 7;0 4 1" and "0 3 7,8;0 4 1".
func offsetInfo(records []messages.Record) (starts, offsets string) {
	byQueue := map[int32][]int64{}
	for _, record := range records {
		byQueue[record.QueueID()] = append(byQueue[record.QueueID()], record.QueueOffset())
	}
	var startList, offsetList []string
	for queueID, inQueue := range collect.ByKey(byQueue) {
		texts := collect.Map(inQueue, func(offset int64) string { return strconv.FormatInt(offset, 10) })
		startList = append(startList, fmt.Sprintf("%s %d %d", notRetried, queueID, slices.Min(inQueue)))
		offsetList = append(offsetList, fmt.Sprintf("%s %d %s", notRetried, queueID, strings.Join(texts, ",")))
	}
	return strings.Join(startList, ";"), strings.Join(offsetList, ";")
}

func hasHandle(record messages.Record) bool {
	return record.Properties().Get(messages.PropertyPopHandle) != nil
}

// withoutHandles drops the handles that messages were stored with, as when a consumer sends on what it has popped.
// Java's client would keep such a one in place of this delivery's, and could never acknowledge the message.
func withoutHandles(records []messages.Record) (body []byte) {
	for _, record := range records {
		if hasHandle(record) {
			record = record.WithProperties(record.Properties().Without(messages.PropertyPopHandle))
		}
		body = append(body, record...)
	}
	return body
}

// countPolls reads the fields that pops and notifications have too.
func countPolls(r *Request) *messages.Peek {
	peek := &messages.Peek{Group: r.text("consumerGroup"), Topic: r.text("topic")}
	if queueID := r.int32("queueId"); queueID >= 0 {
		peek.QueueId = &queueID
	}
	return peek
}

var pollsReply = numberReply("pollingNum", (*messages.Peeked).GetWaiting)

func awaitMessages(r *Request) *messages.Peek {
	peek := countPolls(r)
	peek.HoldMs = min(max(r.int64Or("pollTime", 0), 0), maxHold.Milliseconds())
	peek.Ordered = r.boolOr("order", false)
	if expression := r.optionalText("exp"); expression != "" {
		peek.Subscription = &messages.Subscription{Topic: peek.Topic, Language: filterLanguage(r, r.optionalText("expType")), Expression: expression}
	}
	return peek
}

func notificationReply(_ *Call, peeked *messages.Peeked) Reply {
	return withFields(text("hasMsg", strconv.FormatBool(peeked.HasMessages)), text("pollingFull", "false"))
}

func acknowledge(r *Request) *messages.SettleReceipts {
	receipt := &messages.Receipt{QueueId: r.int32("queueId"), Offset: r.int64("offset")}
	handle := r.text("extraInfo")
	if parts := strings.SplitN(handle, " ", handleFields); len(parts) == handleFields && parts[handleRetryMark] == notRetried {
		receipt.Ticket = uint32(r.asInt32("extraInfo", []byte(parts[handleTicket])))
	} else {
		r.failField("extraInfo", []byte(handle), "a handle that this broker has given out")
	}
	return &messages.SettleReceipts{Group: r.text("consumerGroup"), Topic: r.text("topic"),
		Receipts: []*messages.Receipt{receipt}, Outcome: messages.SettleReceipts_ACKNOWLEDGE}
}

// batchAckJSON is BatchAck. Bit i of Bits, from the least significant of the first byte, stands for offset Start + i.
type batchAckJSON struct {
	Group     string `json:"c"`
	Topic     string `json:"t"`
	RetryMark string `json:"r"`
	Start     int64  `json:"so"`
	QueueID   int32  `json:"q"`
	Ticket    uint32 `json:"rq"`
	Bits      []byte `json:"b"`
}

// receiptBytes is what one bit of a batch becomes.
const receiptBytes = 80

func acknowledgeBatch(r *Request) *messages.SettleReceipts {
	var body struct {
		Acks []batchAckJSON `json:"acks"`
	}
	r.json(r.Body, &body)
	settle := &messages.SettleReceipts{Outcome: messages.SettleReceipts_ACKNOWLEDGE}
	if len(body.Acks) == 0 {
		r.failField("acks", nil, "")
		return settle
	}
	settle.Group, settle.Topic = r.required("c", body.Acks[0].Group), r.required("t", body.Acks[0].Topic)
	for _, ack := range body.Acks {
		if ack.Group != settle.Group || ack.Topic != settle.Topic {
			r.fail(messages.Error_BAD_REQUEST, "a batch of acknowledgements must be for one group and one topic")
		}
		if ack.RetryMark != notRetried {
			r.failField("r", []byte(ack.RetryMark), "a retry mark that this broker has given out")
		}
		for i := 0; i < 8*len(ack.Bits) && len(settle.Receipts) <= messages.MaxReceipts; i++ {
			if ack.Bits[i/8]&(1<<(i%8)) != 0 {
				settle.Receipts = append(settle.Receipts, &messages.Receipt{QueueId: ack.QueueID, Offset: ack.Start + int64(i), Ticket: ack.Ticket})
			}
		}
	}
	r.reserve(int64(len(settle.Receipts)) * receiptBytes)
	if len(settle.Receipts) > messages.MaxReceipts {
		r.fail(messages.Error_BAD_REQUEST, "the batch acknowledges more than %d messages, which is the limit", messages.MaxReceipts)
	}
	return settle
}

// acknowledgedReply tells of the first receipt that was refused. The others of a batch are settled all the same.
func acknowledgedReply(_ *Call, settled *messages.ReceiptsSettled) Reply {
	if len(settled.Refusals) == 0 {
		return Reply{}
	}
	failure := settled.Refusals[0].Error
	if failure.GetCode() != messages.Error_NOT_FOUND {
		return errorReply(failure)
	}
	return Reply{code: replyNoMessage, remark: failure.GetText()}
}

func changeInvisibleTime(r *Request) *messages.SettleReceipts {
	settle := acknowledge(r)
	settle.Outcome, settle.InvisibleMs = messages.SettleReceipts_CHANGE_INVISIBLE, r.int64("invisibleTime")
	if r.boolOr("suspend", false) {
		settle.Outcome = messages.SettleReceipts_GIVE_BACK
	}
	return settle
}

// changedReply has the fields from which a client makes its new handle. Java's reads them even from a refusal.
func changedReply(call *Call, settled *messages.ReceiptsSettled) Reply {
	asked := call.Asked.(*messages.SettleReceipts)
	rep := acknowledgedReply(call, settled)
	rep.fields = []field{
		number("popTime", settled.TimeMs),
		number("invisibleTime", asked.InvisibleMs),
		number("reviveQid", int64(asked.Receipts[0].Ticket)),
	}
	return rep
}
