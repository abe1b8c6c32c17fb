package persist

import (
	"time"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

// The synced mark is saved at least this often while the log grows.
const markInterval = 500 * time.Millisecond

// flush makes the log durable. Where an entry counts only once it is synced, each sync covers all that
// was written while the last one ran, which is the group commit. Otherwise it syncs on a
// timer. It takes Unsynced, and WriteCheckpoint and HurryCheckpoint from reput (see checkpoint_write.go).
type flush struct {
	*workerContext
	committed int64
	tick      *actorkit.Timer
	// groupWait is pending while a sync waits for more sends.
	group     groupCommit
	groupWait *actorkit.Timer
	// starts has what each queue has last said of its start and its holes, unless it starts at 0 and has none.
	starts map[messages.QueueID]*messages.QueueState
	// hurried: the checkpoint under way need not write the files of the queues that are left.
	hurried bool
	// checkpointFailed: the last checkpoint could not be written, and that is logged.
	checkpointFailed bool
}

func startFlush(c *workerContext, _ *messages.Checkpoint) worker {
	return &flush{workerContext: c, group: groupCommit{synced: c.sendsWritten.Load()}, starts: map[messages.QueueID]*messages.QueueState{}}
}

func (f *flush) receive(message any) {
	switch msg := message.(type) {
	case *local.Unsynced:
		f.onUnsynced()
	case *local.WriteCheckpoint:
		f.beginCheckpoint(f.ctx.Sender(), msg)
	case *local.HurryCheckpoint:
		f.hurried = true
	}
}

func (f *flush) halt() {
	f.tick.Stop()
	f.groupWait.Stop()
}

// onUnsynced syncs now if entries count only once they are synced, and sees that a timed sync is to come.
func (f *flush) onUnsynced() {
	store, interval := f.opened.Store, f.View.Settings().FlushInterval
	if f.opened.Syncs {
		f.flushTold.Store(false)
		interval = markInterval
		end := store.Log.End()
		if f.committed != end || store.Log.Synced() != end { // a voter's log may have been cut
			f.commit()
		}
	}
	if !f.tick.Pending() {
		f.tick = f.ctx.After(interval, func() {
			if !f.opened.Syncs { // one Unsynced is then enough for each tick
				f.flushTold.Store(false)
			}
			f.sync()
			f.ctx.FailOn(f.opened.Store.Mark())
		})
	}
}

// commit syncs what is written and tells reput, now or once the group commit has gathered its sends.
func (f *flush) commit() {
	log, began, written := f.opened.Store.Log, f.ctx.Now(), f.sendsWritten.Load()
	if wait := f.group.wait(written, began); wait > 0 {
		if !f.groupWait.Pending() {
			f.groupWait = f.ctx.After(wait, func() {
				f.group.expected = 0
				f.onUnsynced()
			})
		}
		return
	}
	f.groupWait.Stop()
	from := log.Synced()
	f.sync()
	f.committed = log.Synced()
	f.group.note(finishedSync{began: began, ended: f.ctx.Now(), writtenBefore: written, writtenAfter: f.sendsWritten.Load(), bytes: f.committed - from})
	if !f.opened.Role.InGroup() {
		f.ctx.Send(f.Reput, &local.Committed{Opening: f.opened.Number, LogOffset: f.committed})
	}
}

func (f *flush) sync() {
	began, unsynced := f.ctx.Now(), f.opened.Store.Log.Synced() < f.opened.Store.Log.End()
	f.ctx.FailOn(f.opened.Store.Log.Sync())
	if unsynced {
		f.View.Meters.SyncTime.Add(f.ctx.Since(began))
	}
	f.ctx.Send(f.Replica, &local.Synced{})
}
