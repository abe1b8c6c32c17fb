package runtime

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestUptimeGoesOnFromOneBrokerToTheNext(t *testing.T) {
	first := Real().Clock.Uptime
	before := first()
	time.Sleep(20 * time.Millisecond)
	require.GreaterOrEqual(t, Real().Clock.Uptime()-before, 20*time.Millisecond)
}
