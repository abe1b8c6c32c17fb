package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/troupemq/troupe/cmd/internal/testkit"
	"github.com/troupemq/troupe/messages"
)

// findsHeld requires that the commands find a message in no queue by its id, however that is typed, and returns its row.
func (e twoBrokers) findsHeld(id, hold, meaning string) object {
	typed := " " + strings.ToLower(id) + " "
	row := e.one("message find --id", typed)
	assert.Subset(e, row, object{"id": id, "hold": hold})
	assert.Contains(e, e.ok("message show", typed), "State "+hold+": "+meaning)
	return row
}

func TestASlaveFindsWhatWaitsOnceItsMasterHasStopped(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(w *simulation) {
		w.send(1, "delayed", messages.Properties(nil).Append(messages.PropertyDelaySeconds, "3600").Append(messages.PropertyKeys, "order-42"))
		w.startSlave()
		require.NoError(w, w.master.Stop())
		found := w.askCluster(&messages.FindLetters{Key: "order-42"}).(*messages.Letters)
		require.Len(w, found.Letters, 1)
		assert.Equal(w, messages.Hold_DELAYED, found.Letters[0].Hold.GetState())
	})
}
