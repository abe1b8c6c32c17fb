package decide

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/ledger"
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

// redrive stores a dead letter, and returns its redrive.
func (f *fixture) redrive() *local.Retry {
	f.ask(sendBack(3, &messages.SendBack{DelayLevel: -1, LogOffset: f.decider.LogEnd()})) // which gives it an id of its own
	dead := f.records[0]
	return &local.Retry{Request: &messages.SendBack{Group: "billing", LogOffset: dead.LogOffset, Redrive: true}, Record: dead.Record}
}

func TestADeadLetterIsRedrivenOnce(t *testing.T) {
	const redriven = "message %RETRY%billing/0"
	table{
		"the first time": {func(f *fixture) proto.Message { return f.redrive() }, redriven},
		"the second time": {func(f *fixture) proto.Message {
			retry := f.redrive()
			require.Equal(f, redriven, f.outcome(retry))
			return retry
		}, "ALREADY_DONE"},
		"after one by an earlier writer": {func(f *fixture) proto.Message {
			retry := f.redrive()
			f.ask(retry)
			f.decider = New(ledger.Restore(f.decider.ledger.Checkpoint()), f, f.decider.rand, f.decider.log)
			return retry
		}, "ALREADY_DONE"},
		"with a replica of release 1": {func(f *fixture) proto.Message {
			f.oldReplica = true
			return f.redrive()
		}, redriven},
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
