package broker

import (
	"time"

	"github.com/troupemq/troupe/actors/internal/group"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/storage"
)

// rewinds are the lost tails that each new group's actor must know of. A group may
// have been made in one of them, and its consumers then come back to a broker without it.
type rewinds struct {
	losses []storage.Rewind
	until  time.Time
}

// recallRewinds runs reconcile, which gets to tell the groups of a loss that this opening found.
func (b *broker) recallRewinds(opened *view.Opened, reconcile func(fresh bool)) {
	all, fresh := opened.Store.Rewinds()
	if b.rewinds.losses = all; fresh {
		b.rewinds.losses = all[:len(all)-1]
	}
	reconcile(fresh)
	if b.rewinds.losses = all; fresh || b.rewinds.until.IsZero() {
		b.rewinds.until = time.Now().Add(group.RewindPeriod)
	}
	b.forgetRewinds()
}

// forgetRewinds waits until the period is over. A file that cannot be removed costs some repeats after the next start.
func (b *broker) forgetRewinds() {
	b.forgetting.Stop()
	if len(b.rewinds.losses) == 0 {
		return
	}
	b.forgetting = b.ctx.After(time.Until(b.rewinds.until), func() {
		opened := b.View.Opened.Load()
		if opened.Number != b.opening { // its Recovered is on the way
			return
		}
		b.rewinds.losses = nil
		b.ctx.Go(func() error { return opened.Do(opened.Store.ForgetRewinds) }, func(error) {})
	})
}
