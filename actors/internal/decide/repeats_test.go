package decide

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

func marked(pairs string) messages.Fields {
	fields := order(pairs)
	fields.Mark = messages.UniqueIDMark
	return fields
}

func (f *fixture) setWindow(text string) string {
	topic := catalog.NewTopic("orders", 2, catalog.ReadWrite)
	topic.Attributes = map[string]string{messages.DedupWindowAttribute: text}
	return f.outcome(&messages.PutTopic{Topic: topic})
}

func TestARepeatGetsItsFirstReceipt(t *testing.T) {
	anyQueue := marked("UNIQ_KEY=a")
	anyQueue.QueueID = -1
	for name, send := range map[string]*messages.Send{
		"in any queue":      sendOf(anyQueue),
		"a batch":           sendOf(marked("UNIQ_KEY=a"), marked("UNIQ_KEY=b")),
		"delayed":           sendOf(marked("UNIQ_KEY=a,TIMER_DELAY_MS=60000")),
		"due by the repeat": sendOf(marked("UNIQ_KEY=a,TIMER_DELIVER_MS=1000500")),
		"a delay level":     sendOf(marked("UNIQ_KEY=a,DELAY=2")),
		"a half message":    sendOf(marked("UNIQ_KEY=a,TRAN_MSG=true,PGROUP=shop")),
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			first := f.ask(send)
			require.Len(t, f.stored, int(send.Batches[0]))
			for _, meanwhile := range []func(){
				func() { f.now = f.now.Add(time.Second) },
				func() { require.NoError(t, f.decider.JumpOffsets()) },
				func() { f.putOrders(1, messages.PermRead) },
				func() { f.decider.SetDiskSpace(&local.DiskSpace{Reason: "full"}) },
				func() { f.settings.Permission = messages.PermRead },
			} {
				meanwhile()
				again := f.ask(send)
				require.Empty(t, f.stored)
				require.True(t, proto.Equal(first, again), "first %v\nagain %v", first, again)
			}
			assert.Equal(t, 5*int(send.Batches[0]), f.repeats)
		})
	}
}

func TestWhatCountsAsARepeat(t *testing.T) {
	const stored, repeat = "message orders/1", ""
	// after sends a marked message, and then a changed copy.
	after := func(change func(*fixture, *messages.Fields)) func(*fixture) proto.Message {
		return func(f *fixture) proto.Message {
			fields := marked("UNIQ_KEY=a")
			f.store(fields)
			change(f, &fields)
			return sendOf(fields)
		}
	}
	twice := func(fields messages.Fields, window string, pause time.Duration) func(*fixture) proto.Message {
		return func(f *fixture) proto.Message {
			if window != "" {
				require.Empty(f, f.setWindow(window))
			}
			f.store(fields)
			f.now = f.now.Add(pause)
			return sendOf(fields)
		}
	}
	// inWindow sends a message with no mark to a topic that has a window, and then one with the same id and body.
	inWindow := func(first, second, secondHost string) func(*fixture) proto.Message {
		return func(f *fixture) proto.Message {
			require.Empty(f, f.setWindow("2m"))
			before, again := order("UNIQ_KEY=a,"+first), order(second+",UNIQ_KEY=a")
			before.BornHost, again.BornHost = netip.MustParseAddrPort("10.0.0.1:1"), netip.MustParseAddrPort(secondHost)
			f.store(before)
			return sendOf(again)
		}
	}
	handedBack, served := marked("UNIQ_KEY=a"), order("UNIQ_KEY=a")
	handedBack.Topic, handedBack.QueueID = "%RETRY%billing", 0
	served.Mark = 4096 // a log offset
	table{
		"another queue and born time": {after(func(_ *fixture, m *messages.Fields) { m.QueueID, m.BornTimeMS = 0, 5 }), repeat},
		"another id":                  {after(func(_ *fixture, m *messages.Fields) { m.Properties = propertiesOf("UNIQ_KEY=b") }), stored},
		"another body":                {after(func(_ *fixture, m *messages.Fields) { m.Body = []byte("bodz") }), stored},
		"another sender":              {after(func(_ *fixture, m *messages.Fields) { m.Mark = messages.MarkOf(1) }), stored},
		"another topic": {after(func(f *fixture, m *messages.Fields) {
			m.Topic = "refunds"
			f.ask(&messages.PutTopic{Topic: catalog.NewTopic(m.Topic, 2, catalog.ReadWrite)})
		}), "message refunds/1"},
		"the topic is made again": {after(func(f *fixture, _ *messages.Fields) {
			f.ask(&messages.DeleteTopic{Name: "orders"})
			f.putOrders(2, catalog.ReadWrite)
		}), stored},
		"the send has made the topic": {func(f *fixture) proto.Message {
			f.settings.AutoCreateTopics = true
			f.ask(&messages.DeleteTopic{Name: "orders"})
			f.ask(&messages.PutTopic{Topic: catalog.NewTopic("template", 2, catalog.ReadWrite|messages.PermInherit)})
			send := sendOf(marked("UNIQ_KEY=a"))
			send.TemplateTopic = "template"
			require.Equal(f, stored, f.outcome(send))
			return send
		}, repeat},
		"the first was refused": {func(f *fixture) proto.Message {
			f.putOrders(2, messages.PermRead)
			refusal := f.ask(sendOf(marked("UNIQ_KEY=a"))).(*messages.Sent).Refusals[0].Error
			require.True(f, refusal.NotStored)
			f.putOrders(2, catalog.ReadWrite)
			return sendOf(marked("UNIQ_KEY=a"))
		}, stored},
		"a batch with a new message": {func(f *fixture) proto.Message {
			f.store(marked("UNIQ_KEY=a"))
			return sendOf(marked("UNIQ_KEY=a"), marked("UNIQ_KEY=b"))
		}, stored + ", " + stored},
		"no mark, on a new connection":   {inWindow("KEYS=k,traceparent=1", "traceparent=2,KEYS=k", "10.0.0.1:2"), repeat},
		"no mark, from another host":     {inWindow("KEYS=k", "KEYS=k", "10.0.0.2:1"), stored},
		"no mark, other properties":      {inWindow("a=1,b=2", "a=2,b=1", "10.0.0.1:1"), stored},
		"no mark, after a half message":  {inWindow("TRAN_MSG=true,PGROUP=shop", "PGROUP=shop", "10.0.0.1:1"), stored},
		"no mark, after a timer":         {inWindow("KEYS=k,DELAY=2", "KEYS=k", "10.0.0.1:1"), stored},
		"no id":                          {twice(marked(""), "", 0), stored},
		"handed back":                    {twice(handedBack, "", 0), "message %RETRY%billing/0"},
		"a served record":                {twice(served, "", 0), stored},
		"no mark":                        {twice(order("UNIQ_KEY=a"), "", 0), stored},
		"no mark, in the topic's window": {twice(order("UNIQ_KEY=a"), "2m", 2*time.Minute), repeat},
		"no mark, past it":               {twice(order("UNIQ_KEY=a"), "2m", 2*time.Minute+time.Millisecond), stored},
		"a mark, past it":                {twice(marked("UNIQ_KEY=a"), "2m", 3*time.Minute), repeat},
	}.run(t)
}

func TestEachBatchOfALongSendIsKnownByItsOwnMessages(t *testing.T) {
	f, whole := newFixture(t), new(messages.Send)
	f.settings.MaxMessageBytes = 1000
	var parts []*messages.Send
	for i, count := range []int{1, 30, 2, 1, 3, 70, 1, 1, 29, 5} {
		var batch []messages.Fields
		for member := range count {
			batch = append(batch, marked(fmt.Sprint("UNIQ_KEY=", i, "-", member)))
			if i%3 == 0 {
				batch[member].Mark = 0
			}
		}
		parts = append(parts, sendOf(batch...))
		whole.Records, whole.Batches = append(whole.Records, parts[i].Records...), append(whole.Batches, uint32(count))
	}
	offsets := f.ask(whole).(*messages.Sent).QueueOffsets
	for i, part := range parts {
		again := f.ask(part).(*messages.Sent).QueueOffsets
		assert.Equal(t, i%3 != 0, slices.Equal(offsets[:len(again)], again), "batch %d", i)
		offsets = offsets[len(again):]
	}
}

func TestAClosedBrokerAnswersTheRepeatsInASendAndRefusesTheRest(t *testing.T) {
	f := newFixture(t)
	f.store(marked("UNIQ_KEY=a"))
	f.decider.SetDiskSpace(&local.DiskSpace{Reason: "full"})
	both := sendOf(marked("UNIQ_KEY=b"), marked("UNIQ_KEY=a"))
	both.Batches = []uint32{1, 1}
	sent := f.ask(both).(*messages.Sent)
	assert.Equal(t, []int64{-1, 0}, sent.QueueOffsets)
	require.Len(t, sent.Refusals, 1)
	assert.True(t, f.ask(sendOf(marked("UNIQ_KEY=b"))).(*messages.Error).NotStored)
}

func TestAHalfMessageIsStoredAgainOnlyAfterARollback(t *testing.T) {
	decided := func(outcome messages.EndTransaction_Outcome) func(*fixture) proto.Message {
		return func(f *fixture) proto.Message {
			fields := marked("UNIQ_KEY=a,TRAN_MSG=true,PGROUP=shop")
			half := f.store(fields)
			decision := &messages.EndTransaction{Handle: half.Handle, Stamp: f.now.UnixMilli(), ProducerGroup: "shop", Outcome: outcome}
			require.IsType(f, &messages.Done{}, f.ask(&local.DecideTransaction{Decision: decision, Half: half}))
			return sendOf(fields)
		}
	}
	table{
		"committed":   {decided(messages.EndTransaction_COMMIT), ""},
		"rolled back": {decided(messages.EndTransaction_ROLLBACK), "half orders/1"},
	}.run(t)
}

func TestATopicsWindowIsChecked(t *testing.T) {
	f := newFixture(t)
	for text, want := range map[string]string{"1s": "", "10m": "", "10m1s": "BAD_REQUEST", "999ms": "BAD_REQUEST", "120": "BAD_REQUEST", "-2m": "BAD_REQUEST", "": "BAD_REQUEST"} {
		assert.Equal(t, want, f.setWindow(text), text)
	}
}
