package remoting

import (
	"math"
	"net/netip"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	m "github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/remoting/translate"
)

var (
	endFields = fields{"producerGroup": "shop", "commitLogOffset": "4096", "tranStateTableOffset": "1700000000000", "commitOrRollback": "8"}
	queueName = &m.QueueName{Topic: "orders", BrokerName: "b1", QueueId: 3}
	queueText = `{"brokerName":"b1","queueId":3,"topic":"orders"}`
)

// replyRecord is what sendFrameFields make with the body "pong".
func replyRecord(bornHost string) m.Record {
	return m.AppendRecord(nil, &m.Fields{Topic: "orders", QueueID: 3, UserFlag: 9, BornTimeMS: 1700000000000, Retries: 2,
		BornHost: netip.MustParseAddrPort(bornHost), Body: []byte("pong"), Properties: m.Properties(sendFrameFields["i"])})
}

// featureExchanges are those of retries, transactions, locks, look-ups, resets and replies.
func featureExchanges() []exchange {
	done, missing := &m.Done{}, m.Errorf(m.Error_NOT_FOUND, "none")
	back := fields{"group": "billing", "offset": "4096", "delayLevel": "-1", "maxReconsumeTimes": "0"}
	end := func(code string, outcome m.EndTransaction_Outcome) exchange {
		asked := &m.EndTransaction{Handle: 4096, Stamp: 1700000000000, ProducerGroup: "shop", Outcome: outcome}
		return exchange{req(37, with(endFields, fields{"commitOrRollback": code}), ""), asked, done, frame{}}
	}
	lock, queues := `{"consumerGroup":"billing","clientId":"c1","mqSet":[`+queueText+`]}`, []*m.QueueName{queueName}
	find := fields{"topic": "orders", "key": "k", "maxNum": "32", "beginTimestamp": "5", "endTimestamp": strconv.Itoa(math.MaxInt64)}
	reset := fields{"topic": "orders", "group": "billing", "timestamp": "1700", "isForce": "false", "offset": "-1"}
	moved := &m.Moved{BrokerName: "b1", Queues: []*m.Moved_Queue{{QueueId: 3, From: 9, To: 5}}}
	movedReply := frame{body: `{"offsetTable":{` + queueText + `:5}}`}
	longReply := fields{}
	for i, name := range []string{
		"producerGroup", "topic", "defaultTopic", "defaultTopicQueueNums", "queueId", "sysFlag", "bornTimestamp",
		"flag", "properties", "reconsumeTimes", "unitMode", "maxReconsumeTimes", "batch",
	} {
		longReply[name] = sendFrameFields[string(rune('a'+i))]
	}
	sentReply := func(id, offset string) frame {
		return frame{Fields: fields{"msgId": id, "queueId": "3", "queueOffset": offset, "MSG_REGION": "DefaultRegion", "TRACE_ON": "true"}}
	}
	unstored := stored(&m.Send{Batches: []uint32{1}})
	unstored.QueueOffsets[0], unstored.LogOffsets[0] = -1, -1
	return []exchange{
		{frame{Code: 36, Version: 317, Fields: back}, &m.SendBack{Group: "billing", LogOffset: 4096, DelayLevel: -1, MaxRetries: new(int32(0))}, done, frame{}},
		{frame{Code: 36, Version: 120, Fields: back}, &m.SendBack{Group: "billing", LogOffset: 4096, DelayLevel: -1}, missing, frame{Code: 1, Remark: "none"}},
		end("8", m.EndTransaction_COMMIT),
		end("12", m.EndTransaction_ROLLBACK),
		end("0", m.EndTransaction_UNKNOWN),
		{req(41, nil, lock), &m.LockQueues{Group: "billing", ClientId: "c1", Queues: queues}, &m.Locked{Queues: queues}, frame{body: `{"lockOKMQSet":[` + queueText + `]}`}},
		{req(41, nil, lock), &m.LockQueues{Group: "billing", ClientId: "c1", Queues: queues}, &m.Locked{}, frame{body: `{"lockOKMQSet":[]}`}},
		{req(42, nil, lock), &m.UnlockQueues{Group: "billing", ClientId: "c1", Queues: queues}, done, frame{}},
		{
			req(12, find, ""), &m.FindMessages{Topic: "orders", Key: "k", FromMs: 5, ToMs: math.MaxInt64, MaxMessages: 32},
			&m.Found{Records: []byte("records"), IndexedTimeMs: 1700, IndexedLogOffset: 4096},
			frame{body: "records", Fields: fields{"indexLastUpdateTimestamp": "1700", "indexLastUpdatePhyoffset": "4096"}},
		},
		{
			req(12, with(find, fields{"_UNIQUE_KEY_QUERY": "true", "maxNum": "5000"}), ""),
			&m.FindMessages{Topic: "orders", Key: "k", Unique: true, FromMs: 5, ToMs: math.MaxInt64, MaxMessages: 1024}, missing, frame{Code: 22, Remark: "none"},
		},
		{
			req(12, with(find, fields{"indexType": "U"}), ""),
			&m.FindMessages{Topic: "orders", Key: "k", Unique: true, FromMs: 5, ToMs: math.MaxInt64, MaxMessages: 32}, missing, frame{Code: 22, Remark: "none"},
		},
		{req(33, back, ""), &m.GetMessage{LogOffset: 4096}, &m.Found{Records: []byte("record")}, frame{body: "record"}},
		{req(33, back, ""), &m.GetMessage{LogOffset: 4096}, missing, frame{Code: 1, Remark: "none"}},
		{req(222, reset, ""), &m.ResetOffsets{Group: "billing", Topic: "orders", TimeMs: 1700, OnlyBack: true}, moved, movedReply},
		{req(222, with(reset, fields{"isForce": "true", "timestamp": "-1", "queueId": "-1"}), ""), &m.ResetOffsets{Group: "billing", Topic: "orders", TimeMs: -1}, moved, movedReply},
		{
			req(222, with(reset, fields{"queueId": "3", "offset": "5"}), ""),
			&m.ResetOffsets{Group: "billing", Topic: "orders", TimeMs: 1700, QueueId: new(int32(3)), Offset: new(int64(5))}, moved, movedReply,
		},
		{req(25, nil, "a=1\n"), &m.UpdateSettings{Properties: "a=1\n"}, m.Errorf(m.Error_NO_PERMISSION, "a"), frame{Code: 16, Remark: "a"}},
		{req(324, longReply, "pong"), &m.SendReply{}, stored(&m.Send{Batches: []uint32{1}}), sentReply("7F00000100002A9F0000000000001000", "100")},
		{req(325, sendFrameFields, "pong"), &m.SendReply{}, unstored, sentReply("0", "0")},
		{req(325, sendFrameFields, "pong"), &m.SendReply{}, m.Errorf(m.Error_OFFLINE, "gone"), frame{Code: 1, Remark: "gone"}},
	}
}

func TestAHalfMessageIsToldItsHandleStampAndTransactionID(t *testing.T) {
	g := newRig(t, translate.BrokerCodes)
	c := g.dial()
	c.send(sendOf(1, "half", fields{"f": "4", "i": "UNIQ_KEY\x01AB12\x02TRAN_MSG\x01true"}))
	a := g.next()
	sent := stored(a.msg.(*m.Send))
	sent.QueueOffsets[0] = 1700000000123
	g.answer(a, sent)
	require.Equal(t, fields{"msgId": "7F00000100002A9F0000000000001000", "queueId": "3", "queueOffset": "1700000000123",
		"transactionId": "AB12", "MSG_REGION": "DefaultRegion", "TRACE_ON": "true"}, c.expect(1, 0).Fields)
}
