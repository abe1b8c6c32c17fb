package persist

import (
	"math"
	"time"

	"github.com/troupemq/troupe/actors/internal/decide"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage"
	"github.com/troupemq/troupe/storage/ledger"
)

// This file keeps the retention clock, by which retention measures age. It runs on the monotonic
// clock. The writer records where store times part from it, a replica takes it from the
// entries that it is given, and a file carries it over a restart.

// A power loss takes at most this much of an idle broker's retention clock.
const clockSaveInterval = time.Minute

// publishAges tells the view what the applied entries mean for retention. An entry of
// another broker sets the retention clock, since later messages must age by the writer's clock.
func (r *reput) publishAges() {
	ages := r.opened.Ages()
	clockMS, known := r.ledger.RetentionClockMS()
	moved := r.opened.LastEntryMS.Swap(clockMS) != clockMS
	next := agesOf(r.ledger, ages.Clock)
	if known && (!ages.Clock.Known || r.foreign && moved) {
		next.Clock = r.View.StartClock(r.trustedClockMS(r.ledger))
	}
	same := sameSlice(next.Marks, ages.Marks) && sameSlice(next.ForcedLosses, ages.ForcedLosses) && sameSlice(next.Broadcasters, ages.Broadcasters)
	if !same || next.Clock != ages.Clock {
		r.opened.SetAges(new(next))
	}
}

func agesOf(ledger *ledger.Ledger, clock view.RunningClock) view.Ages {
	return view.Ages{Clock: clock, Marks: ledger.ClockMarks(), ForcedLosses: ledger.ForcedLosses(), Broadcasters: ledger.Broadcasters()}
}

// sameSlice compares two slices that are replaced, never changed, without reading them.
func sameSlice[T any](a, b []T) bool {
	return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0])
}

// resumeAges gives a new opening its retention clock.
func (p *Persistence) resumeAges(opened *view.OpenStore, ledger *ledger.Ledger) {
	ages := agesOf(ledger, view.RunningClock{})
	logMS, known := ledger.RetentionClockMS()
	if known {
		ages.Clock = p.View.StartClock(max(p.trustedClockMS(ledger), p.resumedClockMS(opened.Store, logMS)))
	}
	opened.LastEntryMS.Store(logMS)
	opened.SetAges(&ages)
}

// trustedClockMS is the retention clock at the log's last entry. A log of format 1 or an import
// has no marks for its jumps, so one with none is not believed to be far in the future.
func (p *Persistence) trustedClockMS(ledger *ledger.Ledger) int64 {
	logMS, _ := ledger.RetentionClockMS()
	nowMS := p.View.Now().UnixMilli()
	if len(ledger.ClockMarks()) == 0 && logMS > nowMS+view.ClockTolerance.Milliseconds() {
		return nowMS
	}
	return logMS
}

// resumedClockMS goes on from the last opening's reading, or else from the file's. logMS is
// the retention clock at the log's last entry. With no reading that fits, the result is before any time.
func (p *Persistence) resumedClockMS(store *storage.Store, logMS int64) int64 {
	var reading *messages.ClockReading
	if previous := p.Stores.Current(); previous != nil {
		reading = p.readClock(previous)
	} else {
		reading = store.Folder.SavedClock()
	}
	if reading == nil || reading.LogId != store.Log.ID() {
		return math.MinInt64
	}
	// A reading may be ahead of the log only by idle time. If the log has changed since, it may
	// have a writer whose retention clock is behind, and whose messages would seem too old.
	if reading.LogSteadyMs != logMS && reading.SteadyMs > logMS+decide.MaxDriftMS {
		return math.MinInt64
	}
	// Across a reboot only the wall clock tells how long it took, and that may have jumped.
	var stoppedMS int64
	if reading.Boot != "" && reading.Boot == store.Folder.FS.Boot() {
		stoppedMS = max(0, p.View.Uptime().Milliseconds()-reading.UptimeMs)
	}
	return reading.SteadyMs + stoppedMS
}

// readClock returns nil if the opening has no retention clock.
func (p *Persistence) readClock(opened *view.OpenStore) *messages.ClockReading {
	clock := opened.Ages().Clock
	if !clock.Known {
		return nil
	}
	return &messages.ClockReading{LogId: opened.Store.Log.ID(), LogSteadyMs: opened.LastEntryMS.Load(), Boot: opened.Store.Folder.FS.Boot(),
		SteadyMs: p.View.ReadClock(clock), UptimeMs: p.View.Uptime().Milliseconds()}
}

// SaveClock writes the retention clock to its file. A failure only keeps messages for longer.
func (p *Persistence) SaveClock(opened *view.OpenStore) {
	reading := p.readClock(opened)
	if reading == nil {
		return
	}
	if err := opened.Do(func() error { return opened.Store.Folder.SaveClock(reading) }); err != nil {
		p.Log.Debug("cannot save the retention clock", "error", err)
	}
}

// saveClockWhenDue saves the retention clock as soon as there is one, and then at intervals.
func (c *clean) saveClockWhenDue() {
	opened := c.Stores.Current()
	if c.savingClock || !opened.Ages().Clock.Known || c.View.Uptime() < c.nextClockSave {
		return
	}
	c.savingClock, c.nextClockSave = true, c.View.Uptime()+clockSaveInterval
	c.ctx.Go(func() error {
		c.SaveClock(opened)
		return nil
	}, func(error) { c.savingClock = false })
}
