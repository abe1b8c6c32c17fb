package persist

import "time"

const (
	// A sync is worth waiting for others if it takes this long, and if that is not for the bytes it writes.
	slowSync       = 2 * time.Millisecond
	smallSyncBytes = 1 << 20
	// The wait is this part of the last sync's time, and maxGroupWait at most.
	groupWaitDivisor = 4
	maxGroupWait     = 3 * time.Millisecond
)

// groupCommit says when the next sync should wait for more sends.
//
// Producers send again as soon as they are answered. If a slow disk's next sync began at once, they would just miss
// it: they would fall into two groups that take turns, and each send would wait for two syncs. So the sync waits
// a moment, until as many sends are written as were under way during the last. A lone producer never waits.
type groupCommit struct {
	// These count sends from the start: those that the last sync covered, and those that the next one hopes to.
	synced, expected int64
	until            time.Time
}

// wait returns how much longer to wait, now that so many sends are written.
func (g *groupCommit) wait(written int64, now time.Time) time.Duration {
	if written >= g.expected {
		return 0
	}
	return max(g.until.Sub(now), 0)
}

// finishedSync is one sync of the log, with the count of written sends at each end.
type finishedSync struct {
	began, ended                time.Time
	writtenBefore, writtenAfter int64
	bytes                       int64
}

func (g *groupCommit) note(sync finishedSync) {
	answered, took := sync.writtenBefore-g.synced, sync.ended.Sub(sync.began)
	g.synced, g.expected = sync.writtenBefore, 0
	if took >= slowSync && sync.bytes <= smallSyncBytes {
		g.expected, g.until = sync.writtenAfter+answered, sync.ended.Add(min(took/groupWaitDivisor, maxGroupWait))
	}
}
