package knowngroups

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

func TestRecordsMergeAlikeInAnyOrder(t *testing.T) {
	type shares = []*messages.Subscriber_Share
	records := []*messages.Subscriber{
		{Life: 1, Shares: shares{{BrokerName: "a", ReadQueues: 4, SinceMs: 9}, {BrokerName: "b", ReadQueues: 4, SinceMs: 1}}},
		{Life: 1, Choice: messages.Subscriber_OWN, Shares: shares{{BrokerName: "a", ReadQueues: 8, SinceMs: 5}}},
		{Life: 1, Pauses: 1},
		{Life: 1, DeletedMs: 7},
		{Life: 2, Shares: shares{{BrokerName: "b", ReadQueues: 1, SinceMs: 20}}},
	}
	same := func(want, got *messages.Subscriber) {
		t.Helper()
		require.True(t, proto.Equal(want, got), "%v, and not %v", want, got)
	}
	for _, a := range records {
		same(a, Merge(a, a))
		for _, b := range records {
			same(Merge(a, b), Merge(b, a))
			for _, c := range records {
				same(Merge(Merge(a, b), c), Merge(a, Merge(b, c)))
			}
		}
	}
	same(&messages.Subscriber{Life: 1, Choice: messages.Subscriber_OWN, Shares: shares{{BrokerName: "a", ReadQueues: 4, SinceMs: 5}}}, Merge(records[0], records[1]))
	same(records[3], Merge(records[0], records[3]))
	same(records[4], Merge(records[3], records[4]))
}
