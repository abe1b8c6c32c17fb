package view

import (
	"time"

	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/messages"
)

// RouteGrace is how long a broker takes sends that follow a route which it has withdrawn.
// RocketMQ's clients read routes every 30 s, and one reading may fail.
const RouteGrace = time.Minute

// IsRecent reports whether clients may not have heard yet of something that left the
// routes at a time on the monotonic clock. The zero time is never.
func (v *View) IsRecent(withdrawn time.Time) bool {
	return !withdrawn.IsZero() && v.Monotonic().Sub(withdrawn) < RouteGrace
}

// Withdrawals are the last times that a topic's route lost its write permission, and queues.
type Withdrawals struct{ Writes, Queues time.Time }

// After returns the withdrawals of a topic that gets a new configuration at some time.
func (t *Topic) After(config *messages.Topic, at time.Time) Withdrawals {
	next := t.Withdrawn
	if t.Config.Perm&^config.Perm&messages.PermWrite != 0 {
		next.Writes = at
	}
	if config.WriteQueues < t.Config.WriteQueues || config.ReadQueues < t.Config.ReadQueues {
		next.Queues = at
	}
	return next
}

// publishedSettings are the settings in force, with when the broker started and when it was last closed to sends.
type publishedSettings struct {
	*brokerconfig.Settings
	started, closed time.Time
}

// Settings returns the settings in force.
func (v *View) Settings() *brokerconfig.Settings { return v.settings.Load().Settings }

// JustClosed reports whether clients may not have heard that the broker takes no sends.
func (v *View) JustClosed() bool { return v.IsRecent(v.settings.Load().closed) }

// JustStarted reports whether clients may still have routes from before the broker's start.
func (v *View) JustStarted() bool { return v.IsRecent(v.settings.Load().started) }

func (p CatalogPublisher) SetSettings(settings *brokerconfig.Settings) {
	now := p.view.Monotonic()
	next := &publishedSettings{Settings: settings, started: now}
	if before := p.view.settings.Load(); before != nil {
		next.started, next.closed = before.started, before.closed
		if before.Permission&^settings.Permission&messages.PermWrite != 0 {
			next.closed = now
		}
	}
	p.view.settings.Store(next)
}

// fixedYoungBytes is how far behind the log's end a young queue may start, unless the settings say otherwise.
const fixedYoungBytes = 4 << 30

// YoungBytes is how much log may follow a queue's first message for a new group to read the queue from its start.
func (v *View) YoungBytes() int64 {
	if !v.Settings().InMemoryPercentSet {
		return fixedYoungBytes
	}
	return v.RecentBytes()
}

// RecentBytes is how much of the log's end is taken to be in memory.
func (v *View) RecentBytes() int64 { return v.MemoryBytes / 100 * int64(v.Settings().InMemoryPercent) }
