package translate

import (
	"strings"
	"time"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/wire"
)

// The bits of a pull's sysFlag (PullSysFlag).
const (
	pullCommits      = 1
	pullMayBeHeld    = 2
	pullSubscription = 4
	pullClassFilter  = 8
	pullLite         = 16
)

const maxHold = time.Minute

// shortestUniqueID is the length of those that clients make themselves.
const shortestUniqueID = 32

func pull(r *Request) *messages.Pull {
	p := &messages.Pull{
		Group:       r.text("consumerGroup"),
		Topic:       r.text("topic"),
		QueueId:     r.int32("queueId"),
		Offset:      r.int64("queueOffset"),
		MaxMessages: r.int32("maxMsgNums"),
	}
	flags := r.int32("sysFlag")
	p.Resumes = flags&pullSubscription == 0 || flags&(pullLite|pullCommits) != 0
	if flags&pullCommits != 0 {
		if offset := r.int64("commitOffset"); offset >= 0 {
			p.CommitOffset = &offset
		}
	}
	if flags&pullMayBeHeld != 0 {
		p.HoldMs = min(max(r.int64("suspendTimeoutMillis"), 0), maxHold.Milliseconds())
	}
	if flags&pullClassFilter != 0 {
		r.fail(messages.Error_NOT_SUPPORTED, "class filters are not supported")
	}
	// Without the bit the header's expressionType is not read: the Go client
	// always claims TAG there.
	if version := r.int64Or("subVersion", 0); flags&pullSubscription == 0 {
		p.SubscriptionVersion = version
	} else {
		p.Subscription = &messages.Subscription{
			Topic:      p.Topic,
			Language:   filterLanguage(r, r.optionalText("expressionType")),
			Expression: r.optionalText("subscription"),
			Version:    version,
		}
	}
	return p
}

// ChecksTagsItself reports whether the sender of a pull drops the messages that its filter does not want.
func (r *Request) ChecksTagsItself() bool {
	return r.language == wire.Java && string(r.Get("expressionType")) == "TAG"
}

func filterLanguage(r *Request, expressionType string) messages.Subscription_Language {
	switch expressionType {
	case "SQL92":
		return messages.Subscription_SQL92
	case "TAG", "":
	default:
		r.fail(messages.Error_BAD_FILTER, "the expressionType %.40q is neither TAG nor SQL92", expressionType)
	}
	return messages.Subscription_TAGS
}

func pulledReply(call *Call, pulled *messages.Pulled) Reply {
	asked := call.Asked.(*messages.Pull).Offset
	status, next, records := pulled.Status, pulled.NextOffset, pulled.Records
	if call.Congested && len(records) > 0 {
		status, next, records = messages.Pulled_NO_MATCHED_MESSAGE, asked, nil
	}
	code := int32(replyOffsetMoved)
	switch {
	case status == messages.Pulled_FOUND:
		code = replySuccess
	case status == messages.Pulled_NO_MATCHED_MESSAGE:
		code = replyPullAgain
	case status == messages.Pulled_OFFSET_OVERFLOW_ONE, status == messages.Pulled_NO_MESSAGE_IN_QUEUE && asked == 0:
		code = replyNothingNew
	}
	return Reply{code: code, remark: messages.Pulled_Status_name[int32(status)], Body: messages.Readable(records), Buffer: pulled.TakeBuffer(), fields: []field{
		number("nextBeginOffset", next),
		number("minOffset", pulled.MinOffset),
		number("maxOffset", pulled.MaxOffset),
		number("suggestWhichBrokerId", pulled.SuggestedBrokerId),
	}}
}

func getOffset(r *Request) *messages.GetOffset {
	committedOnly := !r.boolOr("setZeroIfNotFound", true)
	return &messages.GetOffset{
		Group:         r.text("consumerGroup"),
		Topic:         r.text("topic"),
		QueueId:       r.int32("queueId"),
		CommittedOnly: committedOnly,
		Starting:      committedOnly,
	}
}

func commitOffset(r *Request) *messages.CommitOffset {
	return &messages.CommitOffset{
		Group:   r.text("consumerGroup"),
		Topic:   r.text("topic"),
		QueueId: r.int32("queueId"),
		Offset:  r.int64("commitOffset"),
	}
}

func searchOffset(r *Request) *messages.SearchOffset {
	return &messages.SearchOffset{
		Topic:   r.text("topic"),
		QueueId: r.int32("queueId"),
		TimeMs:  r.int64("timestamp"),
		Upper:   strings.EqualFold(r.optionalText("boundaryType"), "upper"),
	}
}

func getQueue(withTimes bool) func(*Request) *messages.GetQueue {
	return func(r *Request) *messages.GetQueue {
		return &messages.GetQueue{Topic: r.text("topic"), QueueId: r.int32("queueId"), WithTimes: withTimes}
	}
}

var (
	offsetReply    = numberReply("offset", (*messages.Offset).GetOffset)
	maxOffsetReply = numberReply("offset", (*messages.QueueState).GetMaxOffset)
	minOffsetReply = numberReply("offset", (*messages.QueueState).GetMinOffset)
	firstTimeReply = numberReply("timestamp", (*messages.QueueState).GetFirstTimeMs)
)

func sendBack(r *Request) *messages.SendBack {
	back := &messages.SendBack{Group: r.text("group"), LogOffset: r.int64("offset"), DelayLevel: r.int32("delayLevel")}
	if limit := r.int32Or("maxReconsumeTimes", -1); limit >= 0 && r.Version >= versionOwnRetryLimit {
		back.MaxRetries = &limit
	}
	// Clients give the unique id here, or the offset id if they saw none.
	if id := r.optionalText("originMsgId"); len(id) >= shortestUniqueID {
		if _, logOffset, err := messages.ParseOffsetID(id); err != nil || logOffset != back.LogOffset {
			back.UniqueId = id
		}
	}
	return back
}

func resetOffsets(r *Request) *messages.ResetOffsets {
	reset := &messages.ResetOffsets{Group: r.text("group"), Topic: r.text("topic"), TimeMs: max(r.int64("timestamp"), -1)}
	queueID := r.int32Or("queueId", -1)
	if queueID < 0 {
		reset.OnlyBack = !r.boolOr("isForce", false)
		return reset
	}
	// The tools never set isForce for one queue, and mean it.
	reset.QueueId = &queueID
	if offset := r.int64Or("offset", -1); offset != -1 {
		reset.Offset = &offset
	}
	return reset
}

func movedReply(call *Call, moved *messages.Moved) Reply {
	topic := call.Asked.(*messages.ResetOffsets).Topic
	var offsets pairs
	for _, queue := range moved.Queues {
		if queue.To >= 0 {
			offsets = offsets.With(queueJSON{moved.BrokerName, queue.QueueId, topic}, queue.To)
		}
	}
	return withJSON(object{"offsetTable": offsets})
}

// maxFound is the most that FindMessages may ask for. Tools ask for more and take what comes.
const maxFound = 1024

const keyIndex, uniqueIndex = "K", "U"

func getMessage(r *Request) *messages.GetMessage {
	return &messages.GetMessage{LogOffset: r.int64("offset")}
}

func messageReply(_ *Call, found *messages.Found) Reply {
	return Reply{Body: messages.Readable(found.Records)}
}

func findMessages(r *Request) *messages.FindMessages {
	// RocketMQ 5.5 added both fields. Taking no notice would give wrong messages, or the first page for ever.
	index := r.optionalText("indexType")
	if index != "" && index != keyIndex && index != uniqueIndex {
		r.fail(messages.Error_NOT_SUPPORTED, "a look-up in the index %.20q is not supported; keys and unique ids are indexed, and tags are not", index)
	}
	if r.optionalText("lastKey") != "" {
		r.fail(messages.Error_NOT_SUPPORTED, "paging by lastKey is not supported; narrow the span of time instead")
	}
	return &messages.FindMessages{
		Topic:       r.text("topic"),
		Key:         r.text("key"),
		Unique:      r.boolOr("_UNIQUE_KEY_QUERY", false) || index == uniqueIndex,
		FromMs:      r.int64("beginTimestamp"),
		ToMs:        r.int64("endTimestamp"),
		MaxMessages: min(max(r.int32("maxNum"), 0), maxFound),
	}
}

func foundReply(_ *Call, found *messages.Found) Reply {
	return Reply{Body: messages.Readable(found.Records), fields: []field{
		number("indexLastUpdateTimestamp", found.IndexedTimeMs),
		number("indexLastUpdatePhyoffset", found.IndexedLogOffset),
	}}
}
