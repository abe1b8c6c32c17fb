package actors_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
)

func TestACopyFromTheMiddleOfAnEntryIsRefusedAndIsNoDamage(t *testing.T) {
	run(t, func(r *testNode) {
		at := result[*messages.Sent](r.begin(newSend("a"))).LogOffsets[0]
		r.send("b")
		shape := result[*messages.Fetched](r.begin(&messages.CopyLog{})).Shape
		require.Len(r, result[*messages.Fetched](r.begin(&messages.CopyLog{LogId: shape.LogId, End: shape.End})).Entries, int(shape.End))
		for _, stretch := range [][2]int64{{at, shape.End}, {at + 1, shape.End}} {
			r.begin(&messages.CopyLog{LogId: shape.LogId, LogOffset: stretch[0], End: stretch[1]}).refused(messages.Error_UNAVAILABLE)
		}
		r.begin(&messages.CopyLog{LogId: shape.LogId + 1, End: shape.End}).refused(messages.Error_NOT_FOUND)
		require.NotContains(r, r.log.String(), "damaged")
	})
}
