package decide

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

func sendBack(retries int32, request *messages.SendBack) *local.Retry {
	fields := order("")
	fields.Retries, request.Group = retries, "billing"
	return &local.Retry{Request: request, Record: messages.AppendRecord(nil, &fields)}
}

func TestWhereAMessageGoesWhenItIsSentBack(t *testing.T) {
	after := func(retries int32, request *messages.SendBack) func(*fixture) proto.Message {
		return func(*fixture) proto.Message { return sendBack(retries, request) }
	}
	table{
		"a first retry":       {after(0, &messages.SendBack{}), "timer %RETRY%billing/0 in 10s"},
		"a second":            {after(1, &messages.SendBack{}), "timer %RETRY%billing/0 in 30s"},
		"past the last level": {after(15, &messages.SendBack{}), "timer %RETRY%billing/0 in 30s"},
		"the client's level":  {after(5, &messages.SendBack{DelayLevel: 1}), "timer %RETRY%billing/0 in 1s"},
		"the group's limit":   {after(16, &messages.SendBack{}), "message %DLQ%billing/0"},
		"the client's limit":  {after(2, &messages.SendBack{MaxRetries: new(int32(2))}), "message %DLQ%billing/0"},
		"a negative level":    {after(0, &messages.SendBack{DelayLevel: -1}), "message %DLQ%billing/0"},
		"a group with no retry queue": {func(f *fixture) proto.Message {
			group := messages.DefaultGroup("billing")
			group.RetryQueues = 0
			f.ask(&messages.PutGroup{Group: group})
			return sendBack(0, &messages.SendBack{})
		}, ""},
		"a SYNC_MASTER with no slave": {func(f *fixture) proto.Message {
			f.settings.SyncMaster = true
			return sendBack(0, &messages.SendBack{})
		}, "UNAVAILABLE"},
	}.run(t)
}

// redrive stores a dead letter, and returns its redrive after a search of the whole log.
func (f *fixture) redrive() *local.Retry {
	f.ask(sendBack(3, &messages.SendBack{DelayLevel: -1}))
	dead := f.records[0]
	return &local.Retry{Request: &messages.SendBack{Group: "billing", LogOffset: dead.LogOffset, Redrive: true}, Record: dead.Record, SearchedTo: f.decider.LogEnd()}
}

func TestADeadLetterIsRedrivenOnce(t *testing.T) {
	const redriven = "message %RETRY%billing/0"
	table{
		"the first time": {func(f *fixture) proto.Message { return f.redrive() }, redriven},
		"after one that the search missed": {func(f *fixture) proto.Message {
			retry := f.redrive()
			require.Equal(f, redriven, f.outcome(retry))
			return retry
		}, "ALREADY_DONE"},
		"after one that the search found": {func(f *fixture) proto.Message {
			retry := f.redrive()
			retry.CopyFound = true
			return retry
		}, "ALREADY_DONE"},
		"after one by an earlier writer, which the search missed": {func(f *fixture) proto.Message {
			retry := f.redrive()
			f.ask(retry)
			f.decider = New(f.decider.ledger, f, f.decider.rand, f.decider.log)
			return retry
		}, "UNAVAILABLE"},
		"after one that is forgotten, and which the search missed": {func(f *fixture) proto.Message {
			retry := f.redrive()
			f.ask(retry)
			for id := range int64(maxRedrives) {
				f.decider.rememberRedrive(-id)
			}
			return retry
		}, "UNAVAILABLE"},
		"after another dead letter": {func(f *fixture) proto.Message {
			retry := f.redrive()
			f.ask(f.redrive())
			return retry
		}, redriven},
		"after a refusal": {func(f *fixture) proto.Message {
			retry := f.redrive()
			f.decider.SetDiskSpace(&local.DiskSpace{})
			require.Equal(f, "UNAVAILABLE", f.outcome(retry))
			f.decider.SetDiskSpace(&local.DiskSpace{Bytes: 1 << 20})
			return retry
		}, redriven},
		"a message that is no dead letter": {func(*fixture) proto.Message { return sendBack(0, &messages.SendBack{Redrive: true}) }, "BAD_REQUEST"},
	}.run(t)
}
