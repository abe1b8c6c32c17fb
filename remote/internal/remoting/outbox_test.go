package remoting

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/troupemq/troupe/messages/buffer"
)

// A reply to a request goes to several connections, and its body may be of just the size of a pull's buffer.
func TestOnlyAPullsRecordsAreReleased(t *testing.T) {
	o, shared, records := new(outbox), make([]byte, 8192), buffer.Get(5000)
	o.add([]byte("head"), shared, buffer.Buffer{})
	o.add([]byte("head"), records.Bytes[:5000], records)
	assert.Equal(t, []buffer.Buffer{{}, records}, o.queued.bodies)
}
