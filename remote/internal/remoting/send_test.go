package remoting

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"strings"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/remoting/translate"
	"github.com/troupemq/troupe/remote/internal/wire"
)

func recordsOf(t testing.TB, data []byte) (all []messages.Fields) {
	for len(data) > 0 {
		record, rest, err := messages.CutRecord(data)
		require.NoError(t, err)
		all, data = append(all, record.Fields()), rest
	}
	return all
}

func member(userFlag uint32, body, properties string) string {
	out := binary.BigEndian.AppendUint32(nil, uint32(22+len(body)+len(properties)))
	out = appendSized(binary.BigEndian.AppendUint32(append(out, make([]byte, 8)...), userFlag), body)
	return string(binary.BigEndian.AppendUint16(out, uint16(len(properties)))) + properties
}

func batchOf(opaque int32, body string, changes fields) frame {
	f := sendOf(opaque, body, with(fields{"m": "true"}, changes))
	f.Code = 320
	return f
}

func TestASendBecomesARecordInEverySpelling(t *testing.T) {
	long := frame{Code: 10, Version: 317, body: "hello", Fields: fields{
		"producerGroup": "shop", "topic": "orders", "defaultTopic": "TBW102", "defaultTopicQueueNums": "4", "queueId": "3",
		"sysFlag": "770", "bornTimestamp": "1700000000000", "flag": "9", "properties": "TAGS\x01A\x02WAIT\x01true",
		"reconsumeTimes": "2", "maxReconsumeTimes": "5", "batch": "false",
	}}
	g := newRig(t, translate.BrokerCodes)
	c := g.dial()
	for _, f := range []frame{long, sendOf(0, "hello", fields{"f": "770", "l": "5"})} {
		for _, f.encoding = range []wire.Encoding{wire.JSON, wire.Binary} {
			c.send(f)
			a := g.next()
			requireProto(t, &messages.Send{
				Batches: []uint32{1}, TemplateTopic: "TBW102", TemplateQueues: 4, MaxRetries: new(int32(5)),
				Records: messages.AppendRecord(nil, &messages.Fields{
					Topic: "orders", QueueID: 3, UserFlag: 9, SysFlag: 770, BornTimeMS: 1700000000000, Retries: 2,
					BornHost: netip.MustParseAddrPort(c.LocalAddr().String()), Body: []byte("hello"), Properties: []byte("TAGS\x01A\x02WAIT\x01true"),
				}),
			}, a.msg)
			g.store(a)
			require.Equal(t, fields{
				"msgId": "7F00000100002A9F0000000000001000", "queueId": "3", "queueOffset": "100", "MSG_REGION": "DefaultRegion", "TRACE_ON": "true",
			}, c.expect(0, 0).Fields)
		}
	}
}

func TestSendsOfOneReadTravelTogetherAndAreAnsweredApart(t *testing.T) {
	g := newRig(t, translate.BrokerCodes)
	c := g.dial()
	c.send(sendOf(1, "a", fields{"b": "other"}), batchOf(2, member(0, "b", "")+member(0, "c", ""), nil), sendOf(3, "d", nil), sendOf(4, "e", nil))
	a := g.next()
	send := a.msg.(*messages.Send)
	require.Equal(t, []uint32{1, 2, 1, 1}, send.Batches)
	sent := stored(send)
	sent.Refusals = []*messages.Sent_Refusal{{Batch: 0, Error: messages.Errorf(messages.Error_NO_TOPIC, "no")}}
	g.answer(a, sent)
	c.expect(1, 17)
	batch := c.expect(2, 0).Fields
	require.Equal(t, "7F00000100002A9F0000000000001001,7F00000100002A9F0000000000001002", batch["msgId"])
	require.Equal(t, "101", batch["queueOffset"])
	c.expect(3, 0)
	require.Equal(t, "104", c.expect(4, 0).Fields["queueOffset"])
	c.barrier()
}

func TestOneWaySendsAreMarkedAndNotAnswered(t *testing.T) {
	g := newRig(t, translate.BrokerCodes)
	c := g.dial()
	oneWay := sendOf(1, "a", nil)
	oneWay.Flag = wire.FlagOneWay
	c.send(oneWay, sendOf(2, "b", nil))
	for _, want := range []bool{true, false} {
		a := g.next()
		require.Equal(t, want, a.msg.(*messages.Send).OneWay)
		g.store(a)
	}
	c.expect(2, 0)
	c.barrier()
}

func TestSendsSplitAtOtherTermsAndKeepTheirOrder(t *testing.T) {
	g := newRig(t, translate.BrokerCodes)
	g.dial().send(sendOf(1, "a", nil), sendOf(2, "b", fields{"l": "3"}), maxOffsetOf(3), sendOf(4, "c", fields{"l": "3"}), sendOf(5, "d", fields{"l": "3", "d": "8"}))
	var order string
	for range 5 {
		if send, ok := g.next().msg.(*messages.Send); ok {
			require.Len(t, send.Batches, 1)
			order += string(recordsOf(t, send.Records)[0].Body)
		} else {
			order += "-"
		}
	}
	require.Equal(t, "ab-cd", order)
}

func TestNoSendOutgrowsItsLimit(t *testing.T) {
	g := newRig(t, translate.BrokerCodes, func(c *Config) { c.Limits.SendBytes = 64 << 20 })
	// Each member gets the header's topic, so a small frame makes 9 MB.
	inflating := batchOf(1, strings.Repeat(member(0, "x", ""), 40_000), fields{"b": strings.Repeat("t", 127)})
	g.dial().send(inflating, inflating, inflating)
	for range 3 {
		require.Equal(t, []uint32{40_000}, g.next().msg.(*messages.Send).Batches)
	}
}

func TestABatchMemberKeepsOnlyItsOwnProperties(t *testing.T) {
	g := newRig(t, translate.BrokerCodes)
	allKeys := "TAGS\x01A\x02KEYS\x01" + strings.Repeat("key ", 10_000) // as Java's autoBatch lists them
	g.dial().send(batchOf(1, member(5, "one", "KEYS\x01k1")+member(6, "two", ""), fields{"i": allKeys}))
	records := recordsOf(t, g.next().msg.(*messages.Send).Records)
	require.Len(t, records, 2)
	for i, want := range [][]any{{int32(5), "one", "KEYS\x01k1"}, {int32(6), "two", ""}} {
		r := records[i]
		require.Equal(t, want, []any{r.UserFlag, string(r.Body), string(r.Properties)})
	}
}

func TestABadSendCostsOnlyItself(t *testing.T) {
	one := member(0, "x", "")
	for name, test := range map[string]struct {
		send frame
		code int32
	}{
		"topic is missing":         {sendOf(2, "x", fields{"b": ""}), 1},
		"queueId is":               {sendOf(2, "x", fields{"e": "three"}), 1},
		"has 128 bytes":            {sendOf(2, "x", fields{"b": strings.Repeat("t", 128)}), 1},
		"have 32768 bytes":         {sendOf(2, "x", fields{"i": strings.Repeat("p", 32768)}), 13},
		"have 32777 bytes":         {batchOf(2, member(0, "x", strings.Repeat("p", 32777)), nil), 13},
		"cannot be delayed":        {batchOf(2, one, fields{"i": "DELAY\x013"}), 13},
		"batch cannot be delayed":  {batchOf(2, one, fields{"i": "TIMER_DELAY_MS\x013"}), 13},
		"part of a transaction":    {batchOf(2, one, fields{"f": "4"}), 13},
		"of a transaction":         {batchOf(2, one, fields{"i": "TRAN_MSG\x01true"}), 13},
		"message 1 of the batch":   {batchOf(2, "", nil), 13},
		"message 2 of the batch":   {batchOf(2, one+one[:20], nil), 13},
		"more than 65536 messages": {batchOf(2, strings.Repeat(one, 65537), nil), 13},
		"more than 16777216 bytes": {batchOf(2, strings.Repeat(member(0, strings.Repeat("x", 50), ""), 65_000), fields{"b": strings.Repeat("t", 127)}), 13},
	} {
		t.Run(name, func(t *testing.T) {
			g := newRig(t, translate.BrokerCodes)
			c := g.dial()
			c.send(test.send, sendOf(3, "good", fields{"b": strings.Repeat("t", 127), "i": strings.Repeat("p", 32767)}))
			require.Contains(t, c.expect(2, test.code).Remark, name)
			records := recordsOf(t, g.next().msg.(*messages.Send).Records)
			require.Len(t, records, 1)
			require.Equal(t, "good", string(records[0].Body))
		})
	}
}

func TestASendThatMayBeStoredIsNeverToldToRepeat(t *testing.T) {
	g := newRig(t, translate.BrokerCodes)
	c := g.dial()
	c.send(sendOf(1, "x", nil))
	g.answer(g.next(), messages.Errorf(messages.Error_UNCERTAIN, "restarted"))
	c.expect(1, 2)
	c.send(sendOf(2, "x", nil))
	g.answer(g.next(), &messages.Sent{})
	c.expect(2, 2)
}

func TestAShortfallHasItsCodeAndTheFieldsOfASuccess(t *testing.T) {
	g := newRig(t, translate.BrokerCodes)
	c := g.dial()
	codes := map[messages.Sent_Shortfall]int32{messages.Sent_NONE: 0, messages.Sent_NO_SLAVE: 11, messages.Sent_SLAVE_TIMEOUT: 12}
	require.Len(t, codes, len(messages.Sent_Shortfall_name))
	for shortfall, code := range codes {
		c.send(sendOf(1, "a", nil), sendOf(2, "b", nil))
		a := g.next()
		sent := stored(a.msg.(*messages.Send))
		sent.Shortfall, sent.Refusals = shortfall, []*messages.Sent_Refusal{{Batch: 1, Error: messages.Errorf(messages.Error_NO_TOPIC, "no")}}
		g.answer(a, sent)
		c.expect(2, 17)
		require.Equal(t, fields{
			"msgId": "7F00000100002A9F0000000000001000", "queueId": "3", "queueOffset": "100", "MSG_REGION": "DefaultRegion", "TRACE_ON": "true",
		}, c.expect(1, code).Fields)
	}
}

func TestABrokerThatTakesNoWritesSendsClientsElsewhere(t *testing.T) {
	g := newRig(t, translate.BrokerCodes)
	c := g.dial()
	c.send(sendOf(1, "x", nil))
	g.answer(g.next(), messages.Errorf(messages.Error_UNAVAILABLE, "it is a slave"))
	require.Equal(t, "it is a slave", c.expect(1, 14).Remark)
}

func typicalSend() []byte {
	return sendOf(1, strings.Repeat("x", 1024), fields{
		"i": "KEYS\x01order-1234567\x02UNIQ_KEY\x017F00000100002A9F0000000000001000\x02WAIT\x01true\x02TAGS\x01paid\x02",
	}).bytes()
}

// BenchmarkTranslateSend is the work for one 1 KiB send from frame to record.
func BenchmarkTranslateSend(b *testing.B) {
	send := typicalSend()
	scratch := bytes.Clone(send)
	var r translate.Request
	b.ReportAllocs()
	for b.Loop() {
		copy(scratch, send[:len(send)-1024])
		if _, err := r.Read(scratch); err != nil {
			b.Fatal(err)
		}
		frame := translate.BrokerCodes[310].ReadSend(&r)
		frame.Measure(&r)
		sends := translate.NewSends(&frame, 0)
		sends.Add(&frame, &r)
		sends.Release(&messages.Sent{})
	}
}

// BenchmarkSend is the whole path over loopback, the client included, with 64
// sends of 1 KiB in flight and a broker that only acknowledges.
func BenchmarkSend(b *testing.B) {
	const window = 64
	g := newRig(b, translate.BrokerCodes, func(c *Config) {
		c.Spawn = func(name string, producer actor.Producer) *actor.PID {
			return c.System.Root.SpawnPrefix(actor.PropsFromProducer(producer), name)
		}
		c.Target = c.System.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
			if send, ok := ctx.Message().(*messages.Send); ok {
				ctx.RequestWithCustomSender(ctx.Sender(), stored(send), ctx.Sender())
			}
		}))
	})
	c, burst := g.dial(), bytes.Repeat(typicalSend(), window)
	b.ReportAllocs()
	b.ResetTimer()
	for done := 0; done < b.N; done += window {
		if _, err := c.Write(burst); err != nil {
			b.Fatal(err)
		}
		for range window {
			prefix, err := c.in.Peek(17)
			if err != nil || string(prefix[8:]) != `{"code":0` {
				b.Fatal(err, prefix)
			}
			_, _ = c.in.Discard(4 + int(binary.BigEndian.Uint32(prefix)))
		}
	}
}
