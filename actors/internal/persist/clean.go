package persist

import (
	"fmt"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/kit"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/vfs"
)

const spaceInterval = 500 * time.Millisecond

// clean watches the disk and applies retention. It tells the writer how much room
// there is, and deletes segments after a snapshot and a checkpoint have covered
// them. It holds nothing that a restart could lose.
type clean struct {
	*Team
	ctx     *kit.Context
	space   vfs.Space
	refused bool
	purging bool
	// lastRound is the wall clock's reading at the last look at retention.
	lastRound time.Time
	tip       *messages.LogTip
}

func (c *clean) Receive(ctx *kit.Context) {
	c.ctx = ctx
	switch ctx.Message().(type) {
	case *actor.Started:
		c.lastRound = c.View.Now().Round(0)
		c.tip = &messages.LogTip{MessageLogOffset: -1, MessageTimeMs: c.lastRound.UnixMilli()}
		c.measure()
		ctx.Every(spaceInterval, c.measure)
		ctx.Every(c.View.Settings.Load().CleanInterval, c.consider)
	case *messages.Halt:
		ctx.Respond(&messages.Done{})
	}
}

// usualSpareBytes is the part of the reserve that may be used while retention has nothing to delete.
func usualSpareBytes(space vfs.Space) int64 { return reserveBytes(space) / 2 }

func roomIn(dir string, space vfs.Space) *messages.Room {
	return &messages.Room{Bytes: space.FreeBytes - reserveBytes(space), SpareBytes: usualSpareBytes(space),
		Reason: fmt.Sprintf("the disk of %s is full: %d bytes are free, and %d are held back", dir, space.FreeBytes, reserveBytes(space))}
}

func (c *clean) measure() {
	opened := c.View.Opened.Load()
	store := opened.Store
	space, err := store.Space()
	if err != nil {
		return // the writer meets the fault itself, if it is one
	}
	space, spareBytes := c.shiftBallast(opened, space)
	c.space = space
	room := roomIn(store.Dir(), space)
	room.SpareBytes = spareBytes
	c.ctx.Send(c.Writer, room)
	if room.Bytes <= 0 {
		c.View.NoRoom.Store(&room.Reason)
	} else {
		c.View.NoRoom.Store(nil)
	}
	if refused := room.Bytes <= 0; refused != c.refused {
		if c.refused = refused; refused {
			c.Log.Error("refusing sends until there is room", "reason", room.Reason)
		} else {
			c.Log.Info("the disk has room; taking sends again")
		}
	}
	if space.FreeBytes < crampedBytes(space) {
		c.consider()
	}
}

// consider believes the earlier of two readings of the clock, so that one wrong reading deletes nothing.
func (c *clean) consider() {
	if c.purging {
		return
	}
	now, reading := c.lastRound, c.View.Now().Round(0)
	if c.lastRound = reading; reading.Before(now) {
		now = reading
	}
	c.purging = true
	opened := c.View.Opened.Load()
	if !c.View.Standing.Load().Leader { // the leader decides, once the log has what must outlive the segments
		c.dropExpired(opened, 0)
		return
	}
	segments := opened.Store.Segments(0)
	c.step(c.Writer, &messages.GetLogTip{}, func(answer proto.Message) {
		tip := answer.(*messages.LogTip)
		c.tip = tip
		// The tip is newer than the first listing, so it covers every message before that listing's end.
		if current := opened.Store.Segments(tip.MessageTimeMs); len(current) == len(segments) {
			current[len(current)-1].End = segments[len(segments)-1].End
			if plan := planPurge(c.View.Settings.Load(), current, tip, c.space, now); plan.start > max(opened.Store.Start(), opened.Store.ExpiredTo()) {
				c.purge(opened, plan)
				return
			}
		}
		c.dropExpired(opened, 0)
	})
}

// step goes on only if the request succeeds. The next round tries again.
func (c *clean) step(target *actor.PID, request proto.Message, then func(proto.Message)) {
	c.ctx.Ask(target, request, 10*patience, func(answer proto.Message) {
		if refusal := kit.Refusal(answer); refusal != nil {
			c.Log.Debug("retention must wait", "error", refusal)
			c.purging = false
			return
		}
		then(answer)
	})
}

func (c *clean) purge(opened *view.Opened, plan purge) {
	c.step(c.Writer, &messages.TakeSnapshot{Roll: plan.roll}, func(proto.Message) {
		// If more was written before the roll, the segment that was last holds it, and stays.
		first, start := opened.Store.Start(), segmentAt(opened, plan.start)
		if start <= first {
			c.purging = false
			return
		}
		// Past the first segment, a round takes no more than the disk could hold a second time.
		start = min(start, max(opened.Store.Segments(0)[0].End, segmentAt(opened, first+c.space.FreeBytes-reserveBytes(c.space)/2)))
		c.carry(start, func() {
			c.step(c.Writer, &messages.Expire{LogOffset: start}, func(proto.Message) { c.dropExpired(opened, plan.early) })
		})
	})
}

// segmentAt returns the start of the segment that has a log offset.
func segmentAt(opened *view.Opened, logOffset int64) int64 {
	start := opened.Store.Start()
	for _, segment := range opened.Store.Segments(0) {
		if segment.Start <= logOffset {
			start = segment.Start
		}
	}
	return start
}

// dropExpired deletes the segments that the log itself has given up.
func (c *clean) dropExpired(opened *view.Opened, early int) {
	start := segmentAt(opened, opened.Store.ExpiredTo())
	if start <= opened.Store.Start() {
		c.purging = false
		return
	}
	c.step(c.Reput, &messages.TakeCheckpoint{LogStart: start}, func(proto.Message) { c.drop(opened, start, early) })
}

// carry has the timers and half messages that are still pending before start stored again.
func (c *clean) carry(start int64, then func()) {
	request := &messages.CarryFrom{LogOffset: start}
	c.step(c.Timers, request, func(proto.Message) {
		c.step(c.Transactions, request, func(proto.Message) { then() })
	})
}

func (c *clean) drop(opened *view.Opened, start int64, early int) {
	bytes := start - opened.Store.Start()
	background(c.ctx, opened, func() error { return opened.Store.DropBefore(start) }, func(err error) {
		defer func() { c.purging = false }()
		switch {
		case err != nil:
			c.Log.Error("cannot delete expired segments", "error", err)
			return
		case early > 0:
			c.Log.Error("THE DISK IS NEARLY FULL: deleted messages before their retention time, whether they were consumed or not; "+
				"free some space, or set cleanFileForciblyEnable=false to refuse sends instead",
				"folder", opened.Store.Dir(), "segments", early, "freeBytes", c.space.FreeBytes)
		default:
			c.Log.Info("deleted expired segments", "bytes", bytes, "logStart", start)
		}
		for _, topic := range c.View.Topics.All() {
			for _, queue := range topic.Queues {
				c.ctx.Send(queue, &messages.PruneQueue{})
			}
		}
		c.ctx.Send(c.Broker, &messages.PruneQueue{})
		c.measure()
	})
}
