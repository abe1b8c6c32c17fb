package translate

import (
	"net/netip"
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

func endTransaction(r *Request) *messages.EndTransaction {
	end := &messages.EndTransaction{
		Handle:        r.int64("commitLogOffset"),
		Stamp:         r.int64("tranStateTableOffset"),
		ProducerGroup: r.text("producerGroup"),
	}
	switch r.int32("commitOrRollback") {
	case messages.FlagCommitted:
		end.Outcome = messages.EndTransaction_COMMIT
	case messages.FlagRolledBack:
		end.Outcome = messages.EndTransaction_ROLLBACK
	case 0:
	default:
		r.failField("commitOrRollback", r.Get("commitOrRollback"), "0, 8 or 12")
	}
	return end
}

// checkTransaction writes CheckTransactionStateRequestHeader.
func checkTransaction(check *messages.CheckTransaction, record messages.Record) Push {
	uniqueID := string(record.Properties().Get(messages.PropertyUniqueID))
	return Push{Frame: Reply{code: codeCheckTransaction, Body: record, fields: []field{
		number("commitLogOffset", check.Handle),
		number("tranStateTableOffset", check.Stamp),
		text("msgId", uniqueID),
		text("transactionId", uniqueID),
		text("offsetMsgId", string(messages.AppendOffsetID(nil, record.StoreHost(), check.Handle))),
		text("topic", string(record.Topic())),
	}}}
}

func sendReply(read func(*Request) Send) func(*Request) *messages.SendReply {
	return func(r *Request) *messages.SendReply {
		s := read(r)
		if s.batch {
			r.fail(messages.Error_BAD_MESSAGE, "a reply cannot be a batch")
		}
		if _, err := checkBody(s.sysFlag, r.Body, maxCheckedBytes); err != nil {
			s.sysFlag &^= messages.FlagCompressed // the Go client flags large replies that it sends plain
		}
		s.Measure(r)
		if r.Err != nil {
			return nil
		}
		return &messages.SendReply{Record: s.appendRecords(make([]byte, 0, s.bytes), r)}
	}
}

func replySentReply(_ *Call, sent *messages.Sent) Reply {
	if len(sent.QueueIds) != 1 || len(sent.QueueOffsets) != 1 || len(sent.LogOffsets) != 1 {
		return failed(messages.Error_UNCERTAIN, "the broker's answer does not fit the reply")
	}
	id := "0" // RocketMQ's id for a reply that is not stored
	if sent.LogOffsets[0] >= 0 {
		host, _ := netip.ParseAddrPort(sent.StoreHost)
		id = string(messages.AppendOffsetID(nil, host, sent.LogOffsets[0]))
	}
	stored := withFields(
		text("msgId", id),
		number("queueId", int64(sent.QueueIds[0])),
		number("queueOffset", max(sent.QueueOffsets[0], 0)),
		text("MSG_REGION", sent.Region),
		text("TRACE_ON", strconv.FormatBool(sent.TraceOn)),
	)
	stored.code = storedCodes[sent.Shortfall]
	return stored
}

// pushReply writes ReplyMessageRequestHeader.
func pushReply(_ *messages.PushReply, record messages.Record) Push {
	f := record.Fields()
	frame := Reply{code: codePushReply, Body: f.Body, fields: []field{
		// Clients want these three to be there, and do not read them.
		text("producerGroup", "DEFAULT_PRODUCER"),
		text("defaultTopic", messages.TemplateTopic),
		number("defaultTopicQueueNums", 1),

		text("topic", f.Topic),
		number("queueId", int64(f.QueueID)),
		number("sysFlag", int64(f.SysFlag)),
		number("bornTimestamp", f.BornTimeMS),
		number("flag", int64(f.UserFlag)),
		text("properties", string(f.Properties)),
		number("reconsumeTimes", int64(f.Retries)),
		text("unitMode", "false"),
		text("bornHost", f.BornHost.String()),
		text("storeHost", record.StoreHost().String()),
		number("storeTimestamp", record.StoreTimeMS()),
	}}
	return Push{frame, func(*Request) proto.Message { return &messages.Done{} }}
}
