package decide

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/incident"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/dedup"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/ledger"
)

// fixture is a Decider with the topic "orders" of two queues, and the Broker that it asks.
type fixture struct {
	*testing.T
	decider  *Decider
	settings brokerconfig.Settings
	now      time.Time
	repeats  int

	oldReplica, slaveInSync, ordered     bool
	justStarted, justClosed, justChanged bool

	// stored describes the messages that the last request stored, and records has them as the log would give them back.
	stored  []string
	records []*local.PendingMessage
}

func (f *fixture) Settings() *brokerconfig.Settings           { return &f.settings }
func (f *fixture) NewEntry(l *ledger.Ledger) *ledger.Entry    { return l.NewEntry(1, 0, nil, 0) }
func (f *fixture) Now() time.Time                             { return f.now }
func (f *fixture) Monotonic() time.Time                       { return f.now }
func (f *fixture) CountRepeats(count int)                     { f.repeats += count }
func (f *fixture) Incidents() *incident.Log                   { return nil }
func (f *fixture) NoteWindowReach(time.Duration)              {}
func (f *fixture) RetentionClockMS() (int64, bool)            { return 0, false }
func (f *fixture) WritesFormat2() bool                        { return !f.oldReplica }
func (f *fixture) SlaveInSync() bool                          { return f.slaveInSync }
func (f *fixture) JustStarted() bool                          { return f.justStarted }
func (f *fixture) JustClosed() bool                           { return f.justClosed }
func (f *fixture) JustWithdrawn(*messages.Topic) (bool, bool) { return f.justChanged, f.justChanged }
func (f *fixture) RoomWith(catalog.Size) catalog.Room         { return catalog.Room{LimitBytes: 1 << 40} }
func (f *fixture) HasGroup(string) bool                       { return false }
func (f *fixture) ConsumesInOrder(string) bool                { return f.ordered }
func (f *fixture) YoungBytes() int64                          { return 0 }

func newFixture(t *testing.T) *fixture {
	f := &fixture{T: t, now: time.UnixMilli(1_000_000), settings: brokerconfig.Settings{
		Name: "broker-a", Advertise: netip.MustParseAddr("127.0.0.1"), Permission: catalog.ReadWrite, MaxMessageBytes: 8, AutoCreateGroups: true,
		DelayLevels:   []time.Duration{time.Second, 5 * time.Second, 10 * time.Second, 30 * time.Second},
		TimerMaxDelay: time.Hour, TransactionTimeout: 6 * time.Second, TransactionCheckMax: 2}}
	f.decider = New(ledger.New(), f, rand.New(rand.NewPCG(1, 1)), slog.New(slog.DiscardHandler))
	f.decider.UseWindow(dedup.New(f.now))
	f.putOrders(2, catalog.ReadWrite)
	return f
}

var kindNames = map[frame.Kind]string{frame.KindMessage: "message", frame.KindTimer: "timer",
	frame.KindHalf: "half", frame.KindDelivered: "delivered", frame.KindCommitted: "committed"}

// ask has a request decided, and notes what it stored.
func (f *fixture) ask(request proto.Message) proto.Message {
	answer := f.decider.Decide(request)
	f.stored, f.records = nil, nil
	entry := f.decider.TakeEntry()
	if entry == nil {
		return answer
	}
	logOffset := entry.Start
	for rest := entry.Finish(); len(rest) > 0; {
		next := frame.Intact(rest, 1, logOffset)
		require.NotNil(f, next)
		if kind, isMessage := kindNames[next.Kind()]; isMessage {
			text := fmt.Sprintf("%s %s/%d", kind, next.Record().Topic(), next.Record().QueueID())
			record := &local.PendingMessage{Generation: next.Generation(), Handle: logOffset, LogOffset: logOffset, Record: next.Record()}
			if next.Kind() == frame.KindTimer {
				record.DueMs = next.DueMS()
				text += " in " + time.UnixMilli(record.DueMs).Sub(f.now).String()
			}
			f.stored, f.records = append(f.stored, text), append(f.records, record)
		}
		rest, logOffset = rest[len(next):], logOffset+int64(len(next))
	}
	return answer
}

// outcome is the code of a request's refusal, or else what it stored.
func (f *fixture) outcome(request proto.Message) string {
	switch answer := f.ask(request).(type) {
	case *messages.Error:
		require.Empty(f, f.stored)
		return answer.Code.String()
	case *messages.Sent:
		if len(answer.Refusals) > 0 {
			require.Empty(f, f.stored)
			return answer.Refusals[0].Error.Code.String()
		}
	}
	return strings.Join(f.stored, ", ")
}

func (f *fixture) putOrders(queues, perm int32) {
	require.Empty(f, f.outcome(&messages.PutTopic{Topic: catalog.NewTopic("orders", queues, perm)}))
}

// store sends one message, and returns it as the log has it.
func (f *fixture) store(fields messages.Fields) *local.PendingMessage {
	f.ask(sendOf(fields))
	require.Len(f, f.records, 1)
	return f.records[0]
}

// order is a message for queue 1 of "orders", with properties written as "a=1,b=2".
func order(pairs string) messages.Fields {
	return messages.Fields{Topic: "orders", QueueID: 1, Body: []byte("body"), Properties: propertiesOf(pairs)}
}

func propertiesOf(pairs string) messages.Properties {
	return messages.Properties(strings.NewReplacer("=", "\x01", ",", "\x02").Replace(pairs))
}

func sendOf(batch ...messages.Fields) *messages.Send {
	send := &messages.Send{Batches: []uint32{uint32(len(batch))}}
	for _, fields := range batch {
		send.Records = messages.AppendRecord(send.Records, &fields)
	}
	return send
}

// table has, by name, what to do to a new fixture, the request to follow, and its outcome.
type table map[string]struct {
	request func(*fixture) proto.Message
	want    string
}

func (cases table) run(t *testing.T) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			require.Equal(t, c.want, f.outcome(c.request(f)))
		})
	}
}
