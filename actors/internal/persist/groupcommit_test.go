package persist

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestASyncWaitsOnlyForTheSendersThatASlowDiskHasJustAnswered(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		took, since            time.Duration
		bytes                  int64
		covered, during, after int64
		want                   time.Duration
	}{
		"half are on their way back":  {took: 8 * ms, covered: 100, during: 100, want: 2 * ms},
		"some of them are back":       {took: 8 * ms, covered: 100, during: 100, after: 99, since: ms, want: ms},
		"all are back":                {took: 8 * ms, covered: 100, during: 100, after: 100},
		"they have not come in time":  {took: 8 * ms, covered: 100, during: 100, since: 3 * ms},
		"a lone producer":             {took: 8 * ms, covered: 1, after: 1},
		"a fast disk":                 {took: ms, covered: 100, during: 100},
		"a disk that is busy writing": {took: 8 * ms, bytes: 8 << 20, covered: 100, during: 100},
		"a disk that has stalled":     {took: time.Second, covered: 100, during: 100, want: maxGroupWait},
	} {
		const earlier = 5000
		g, ended := groupCommit{synced: earlier}, time.Unix(100, 0)
		written := earlier + c.covered + c.during
		g.note(finishedSync{began: ended.Add(-c.took), ended: ended, writtenBefore: earlier + c.covered, writtenAfter: written, bytes: c.bytes})
		assert.Equal(t, c.want, g.wait(written+c.after, ended.Add(c.since)), name)
	}
}
