package decide

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/troupemq/troupe/messages"
)

func TestOnlyTheLastDecisionsAreRemembered(t *testing.T) {
	var d decided
	for handle := range int64(RememberedDecisions + 2) {
		d.add(&messages.Transaction{Handle: handle, TimeMs: 7})
	}
	assert.Equal(t, RememberedDecisions, len(d.stamps))
	assert.False(t, d.take(&messages.EndTransaction{Handle: 1, Stamp: 7}))
	assert.True(t, d.take(&messages.EndTransaction{Handle: 2, Stamp: 7}))
}
