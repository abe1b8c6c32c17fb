package ledger

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

func TestOrdersToCancelAreInSnapshotsUntilTheyAreForgotten(t *testing.T) {
	timer := func(dueMS int64) *local.PendingMessage {
		fields := messages.Fields{Topic: "orders", Body: []byte("x"), Properties: messages.Properties(nil).Append(messages.PropertyUniqueID, "id")}
		return &local.PendingMessage{Generation: 1, DueMs: dueMS, Record: messages.AppendRecord(nil, &fields)}
	}
	ledger := New()
	apply := func(change *messages.Cancellations) {
		ledger.ApplyChange(&messages.Change{Cancellations: change})
		ledger = Restore(ledger.Checkpoint())
	}
	for _, dueMS := range []int64{9000, 5000, 5000} {
		apply(&messages.Cancellations{Added: []*messages.Cancellations_Order{{Generation: 1, UniqueId: []byte("id"), DueMs: dueMS}}})
	}
	for dueMS, want := range map[int64]bool{4000: false, 4001: true, 5999: true, 6000: false, 9000: true} {
		require.Equal(t, want, ledger.Cancelled(timer(dueMS)), dueMS)
	}
	require.True(t, ledger.HasCancellationBefore(5001))

	apply(&messages.Cancellations{ForgetBeforeMs: 9000})
	require.False(t, ledger.Cancelled(timer(5000)))
	require.True(t, ledger.Cancelled(timer(9000)))
	require.False(t, ledger.HasCancellationBefore(9000))

	apply(&messages.Cancellations{ForgetBeforeMs: 9001})
	require.False(t, slices.ContainsFunc(ledger.Snapshot(), func(part *messages.Change) bool { return part.Cancellations != nil }))
}
