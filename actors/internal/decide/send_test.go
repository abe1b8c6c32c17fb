package decide

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

func TestWhatASendStores(t *testing.T) {
	const half = "TRAN_MSG=true,PGROUP=shop"
	to := func(topic string, queueID, retries int32) *messages.Send {
		return sendOf(messages.Fields{Topic: topic, QueueID: queueID, Retries: retries, Body: []byte("body")})
	}
	oneWay := sendOf(order(""))
	oneWay.OneWay = true
	fromTemplate := to("fresh", 0, 0)
	fromTemplate.TemplateTopic = messages.TemplateTopic
	withTemplate := func(f *fixture) {
		f.ask(&messages.PutTopic{Topic: catalog.NewTopic(messages.TemplateTopic, 4, catalog.ReadWrite|messages.PermInherit)})
	}
	fullDisk := func(f *fixture) { f.decider.SetDiskSpace(&local.DiskSpace{RetryBytes: 1 << 20}) }

	for name, c := range map[string]struct {
		given func(*fixture)
		send  *messages.Send
		want  string
	}{
		"a message":           {nil, sendOf(order("")), "message orders/1"},
		"a batch":             {nil, sendOf(order(""), order("")), "message orders/1, message orders/1"},
		"a delay level":       {nil, sendOf(order("DELAY=2")), "timer orders/1 in 5s"},
		"a time that is over": {nil, sendOf(order("TIMER_DELIVER_MS=5")), "message orders/1"},
		"a half message":      {nil, sendOf(order(half)), "half orders/1"},

		"no body":                        {nil, sendOf(messages.Fields{Topic: "orders"}), "BAD_MESSAGE"},
		"a batch over maxMessageSize":    {nil, sendOf(order(""), order(""), order("")), "BAD_MESSAGE"},
		"a batch for two queues":         {nil, sendOf(order(""), messages.Fields{Topic: "orders", Body: []byte("a")}), "BAD_MESSAGE"},
		"a delayed batch":                {nil, sendOf(order(""), order("DELAY=1")), "BAD_MESSAGE"},
		"bytes that are no record":       {nil, &messages.Send{Records: []byte("junk"), Batches: []uint32{1}}, "BAD_MESSAGE"},
		"a half message with no group":   {nil, sendOf(order("TRAN_MSG=true")), "BAD_MESSAGE"},
		"rejectTransactionMessage":       {func(f *fixture) { f.settings.RejectTransactions = true }, sendOf(order(half)), "NO_PERMISSION"},
		"a topic that RocketMQ reserves": {nil, to("SCHEDULE_TOPIC_XXXX", 0, 0), "NO_PERMISSION"},

		"a template, not allowed": {withTemplate, fromTemplate, "NO_TOPIC"},
		"a template, allowed":     {func(f *fixture) { withTemplate(f); f.settings.AutoCreateTopics = true }, fromTemplate, "message fresh/0"},

		"a closed broker":               {func(f *fixture) { f.settings.Permission = 0 }, sendOf(order("")), "NO_PERMISSION"},
		"a broker that has just closed": {func(f *fixture) { f.settings.Permission, f.justClosed = 0, true }, sendOf(order("")), "message orders/1"},
		"one-way, just after the start": {func(f *fixture) { f.settings.Permission, f.justStarted = 0, true }, oneWay, "message orders/1"},
		"a closed topic":                {func(f *fixture) { f.putOrders(2, messages.PermRead) }, sendOf(order("")), "NO_PERMISSION"},
		"a topic that has just closed":  {func(f *fixture) { f.putOrders(2, messages.PermRead); f.justChanged = true }, sendOf(order("")), "message orders/1"},
		"a removed queue":               {func(f *fixture) { f.putOrders(1, catalog.ReadWrite) }, sendOf(order("")), "BAD_REQUEST"},
		"a queue just removed":          {func(f *fixture) { f.putOrders(1, catalog.ReadWrite); f.justChanged = true }, sendOf(order("")), "message orders/0"},

		"a full disk":              {fullDisk, sendOf(order("")), "UNAVAILABLE"},
		"a retry on a full disk":   {fullDisk, to("%RETRY%billing", 0, 1), "message %RETRY%billing/0"},
		"a retry at the limit":     {nil, to("%RETRY%billing", 0, 16), "message %RETRY%billing/0"},
		"a retry past the limit":   {nil, to("%RETRY%billing", 0, 17), "message %DLQ%billing/0"},
		"an ordered group's retry": {func(f *fixture) { f.ordered = true }, to("%RETRY%billing", 0, 1), "message %DLQ%billing/0"},
		"a retry with no slave":    {func(f *fixture) { f.settings.SyncMaster = true }, to("%RETRY%billing", 0, 1), "UNAVAILABLE"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			if c.given != nil {
				c.given(f)
			}
			require.Equal(t, c.want, f.outcome(c.send))
		})
	}
}

// A Send's bytes are lent only until it is answered.
func TestNothingPointsIntoASendOnceItIsDecided(t *testing.T) {
	for _, fields := range []messages.Fields{
		order(""), order("DELAY=1"), order("TRAN_MSG=true,PGROUP=shop"), order("TIMER_DEL_UNIQKEY=A1,TIMER_DELIVER_MS=1060000"),
		{Topic: "%RETRY%billing", Body: []byte("body")}, {Topic: "%RETRY%billing", Retries: 17, Body: []byte("body")},
	} {
		kept, reused := newFixture(t), newFixture(t)
		want := kept.decider.Decide(sendOf(fields))
		send := sendOf(fields)
		got := reused.decider.Decide(send)
		clear(send.Records)

		require.True(t, proto.Equal(want, got))
		require.Equal(t, kept.decider.TakeEntry().Finish(), reused.decider.TakeEntry().Finish())
		require.True(t, proto.Equal(kept.decider.ledger.Checkpoint(), reused.decider.ledger.Checkpoint()))
	}
}
