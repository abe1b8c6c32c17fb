package cli

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestBenchMeasuresWithinItsLimitAndLeavesNothingBehind(t *testing.T) {
	Parallel(t)
	e := startTwoBrokers(t)
	orders := e.topic()

	result := e.one("bench --max-mib 1 --size 10000")
	assert.Subset(t, result, object{"endedBy": "write-limit", "failed": 0.0, "missing": 0.0})
	send, endToEnd := result["send"].(object), result["endToEnd"].(object)
	assert.InDelta(t, 100, send["messages"], 4)
	assert.Equal(t, send["messages"], endToEnd["messages"])
	assert.Positive(t, endToEnd["p99Ms"])

	e.refuses("does not exist", "bench --topic absent --yes")
	e.refuses("pass --yes", "bench --topic", orders)
	assert.Contains(t, e.ok("bench --rate 100 --duration 50ms --yes --topic", orders), "end to end")

	endless := NewCommand(t, e.a.NameServer, "bench", "--rate", "100", "--duration", "1h")
	require.NoError(t, endless.Start())
	require.EventuallyWithT(t, func(t *assert.CollectT) { assert.Contains(t, endless.ErrorOutput(t), "1s  sent") }, Timeout, PollEvery)
	endless.Interrupt(t)
	assert.Contains(t, endless.Lines(t)[0], "with 0 errors")

	assert.Equal(t, []any{orders}, column(e.rows("topic list"), "topic"))
	assert.Empty(t, e.rows("group list"))
}
