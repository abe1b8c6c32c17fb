package decide

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

// commitOfAHalf stores a half message with more properties, and returns its commit.
func (f *fixture) commitOfAHalf(more string) *local.DecideTransaction {
	half := f.store(order("TRAN_MSG=true,PGROUP=shop" + more))
	return &local.DecideTransaction{Half: half,
		Decision: &messages.EndTransaction{Handle: half.Handle, Stamp: f.now.UnixMilli(), ProducerGroup: "shop", Outcome: messages.EndTransaction_COMMIT}}
}

func TestHowATransactionEnds(t *testing.T) {
	changed := func(change func(*local.DecideTransaction)) func(*fixture) proto.Message {
		return func(f *fixture) proto.Message {
			commit := f.commitOfAHalf("")
			change(commit)
			return commit
		}
	}
	after := func(outcome messages.EndTransaction_Outcome) func(*fixture) proto.Message {
		return func(f *fixture) proto.Message {
			commit := f.commitOfAHalf("")
			first := proto.CloneOf(commit)
			first.Decision.Outcome = outcome
			f.ask(first)
			return commit
		}
	}
	table{
		"a commit":           {func(f *fixture) proto.Message { return f.commitOfAHalf("") }, "committed orders/1"},
		"a rollback":         {changed(func(d *local.DecideTransaction) { d.Decision.Outcome = messages.EndTransaction_ROLLBACK }), ""},
		"after a commit":     {after(messages.EndTransaction_COMMIT), "NOT_FOUND"},
		"after a rollback":   {after(messages.EndTransaction_ROLLBACK), "NOT_FOUND"},
		"after no decision":  {after(messages.EndTransaction_UNKNOWN), "committed orders/1"},
		"a wrong stamp":      {changed(func(d *local.DecideTransaction) { d.Decision.Stamp++ }), "NOT_FOUND"},
		"another group":      {changed(func(d *local.DecideTransaction) { d.Decision.ProducerGroup = "bank" }), "BAD_REQUEST"},
		"a damaged message":  {changed(func(d *local.DecideTransaction) { d.Half.Record = nil }), "INTERNAL"},
		"one that has moved": {changed(func(d *local.DecideTransaction) { d.Half = &local.PendingMessage{LogOffset: 1} }), "UNAVAILABLE"},
		"a delay, which runs from the commit": {func(f *fixture) proto.Message {
			commit := f.commitOfAHalf(",DELAY=2")
			f.now = f.now.Add(time.Minute)
			return commit
		}, "timer orders/1 in 5s"},
	}.run(t)
}

func TestATransactionIsCheckedAfterItsTimeOutAndThenAbandoned(t *testing.T) {
	f := newFixture(t)
	commit := f.commitOfAHalf("")
	for i, step := range []struct {
		pause              time.Duration
		checked, abandoned int
	}{{5 * time.Second, 0, 0}, {time.Second, 1, 0}, {time.Second, 1, 0}, {time.Second, 0, 1}, {time.Hour, 0, 1}} {
		f.now = f.now.Add(step.pause)
		require.Len(t, f.ask(&local.CountChecks{}).(*messages.Transactions).Transactions, step.checked, "step %d", i)
		require.Len(t, f.ask(&messages.ListTransactions{AbandonedOnly: true}).(*messages.Transactions).Transactions, step.abandoned, "step %d", i)
	}
	require.Equal(t, "committed orders/1", f.outcome(commit), "it can still be decided by hand")
}
