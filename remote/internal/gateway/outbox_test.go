package gateway

import (
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/troupemq/troupe/messages"
)

// A reply to a request goes to several connections, and its body may be of just the size of a pull's buffer.
func TestOnlyAPullsRecordsAreRecycled(t *testing.T) {
	o, shared, records := &outbox{serverBytes: new(atomic.Int64)}, make([]byte, 8191), messages.PullBuffer(5000)[:5000]
	o.add([]byte("head"), shared, false)
	o.add([]byte("head"), records, true)
	assert.Equal(t, [][]byte{records}, o.queued.pulled)
}
