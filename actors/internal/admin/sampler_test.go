package admin

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
)

func TestAThinnedHistoryAgreesWithAFullOne(t *testing.T) {
	for seed, odds := range []int{1, 7, 500} {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		var h history
		var current count
		full := []count{{}}
		for now := range 2 * day.length {
			for range 2 { // a look between two samples, and the sample
				if random.IntN(odds) == 0 {
					current = count{current.messages + 1, current.bytes + 10}
					h = h.with(now+1, current)
				}
			}
			traffic := h.traffic(current, time.Duration(now)*tickLength+3*time.Second, roleStart{})
			for s, got := range map[span]*messages.Traffic_Span{
				tenSeconds: traffic.TenSeconds, minute: traffic.Minute, tenMinutes: traffic.TenMinutes, hour: traffic.Hour, day: traffic.Day,
			} {
				length := tick(got.LengthMs / tickLength.Milliseconds())
				want := current.messages - full[now-length].messages
				if length < min(s.length, now) || length >= s.length+s.step || got.Messages != want || got.Bytes != 10*want {
					t.Fatalf("seed %d, tick %d, span %v: %v, where there were %d messages", seed, now, s, got, want)
				}
			}
			require.LessOrEqual(t, len(h), 50)
			full = append(full, current)
		}
	}
}
