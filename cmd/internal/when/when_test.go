package when

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var now = time.Date(2026, 1, 10, 12, 0, 0, 0, time.FixedZone("Shanghai", 8*3600))

func TestTimesAreReadAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]string{
		"2026-01-05":                  "2026-01-04T16:00:00Z",
		"2026-01-05 14:00":            "2026-01-05T06:00:00Z",
		" 2026-01-05   9:05 \r":       "2026-01-05T01:05:00Z",
		"2026-01-05T14:00:30":         "2026-01-05T06:00:30Z",
		"2026-01-05t14:00:00z":        "2026-01-05T14:00:00Z",
		"2026-01-05T14:00:00.5-05:00": "2026-01-05T19:00:00.5Z",
		"2026-01-05#14:00:00:250":     "2026-01-05T06:00:00.25Z",
		"Now":                         "2026-01-10T04:00:00Z",
		"-2h":                         "2026-01-10T02:00:00Z",
		"-3d":                         "2026-01-07T04:00:00Z",
		"-1D1H30M":                    "2026-01-09T02:30:00Z",
	} {
		got, err := Parse(text, now)
		require.NoError(t, err)
		assert.Equal(t, want, got.UTC().Format(time.RFC3339Nano), text)
	}
}

func TestWhatIsNoTimeIsRefusedWithExamples(t *testing.T) {
	for _, text := range []string{"", "-", "2h", "-2", "-999999d", "14:00", "01/05/2026", "2026-02-30", "2026-01-05 25:00"} {
		_, err := Parse(text, now)
		assert.ErrorContains(t, err, Examples, text)
	}
}
