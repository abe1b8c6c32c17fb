package commitlog

import (
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/vfs"
)

const (
	// ScrubStepBytes is a little under one read of a scan, so that a step seldom needs two.
	ScrubStepBytes = ScanWindowBytes - 64<<10
	// betweenPasses is a scrubber's place while no pass is under way.
	betweenPasses = -1
)

// Scrubber checks the log's checksums on the disk itself, a step at a time. A pass takes the
// segments from the newest to the oldest, so it ends however fast the log grows, and what it
// misses is what retention has deleted. One goroutine at a time may use it.
type Scrubber struct {
	log *Log
	// at is where the next step begins. atFrame: a frame is known to begin there.
	at      int64
	atFrame bool
}

type ScrubStep struct {
	Bytes int64
	// Rewritten counts the extents that were bad on the disk, and were written again from the file cache.
	Rewritten int
	// Unreadable has those that are in neither place.
	Unreadable []Unreadable
	// PassEnded: the next step begins a new pass.
	PassEnded bool
}

// NewScrubber goes on where the folder's last one stopped.
func (l *Log) NewScrubber() *Scrubber {
	return &Scrubber{log: l, at: l.readNote(scrubNote)}
}

// Step checks about 1 MiB. Damage is repaired or reported as if a reader had found it. After an
// error the pass goes on with the next segment.
func (c *Scrubber) Step() (step ScrubStep, err error) {
	l := c.log
	limit := min(l.Applied(), l.Synced())
	segments := l.segmentList()
	if c.at == betweenPasses || c.at > limit {
		c.at, c.atFrame = segments[max(0, segmentIndex(segments, limit-1))].Base, true
	}
	i := segmentIndex(segments, c.at)
	if i >= 0 {
		limit = min(limit, segmentEnd(segments, i))
		step, err = c.check(segments[i], limit)
	}
	switch {
	case i >= 0 && err == nil && c.at < limit: // the segment has more
	case i > 0:
		c.at, c.atFrame = segments[i-1].Base, true
	default:
		c.at, step.PassEnded = betweenPasses, true
	}
	_ = l.writeNote(scrubNote, c.at) // without it, a restart only repeats some steps
	return step, err
}

// check scrubs the next part of one segment, and moves the scrubber past it.
func (c *Scrubber) check(in segment, limit int64) (step ScrubStep, err error) {
	l := c.log
	if !c.atFrame {
		if err := c.alignToFrame(in, limit); err != nil {
			return step, err
		}
	}
	disk := l.singleSegment(in, limit, vfs.ZeroBadPages(vfs.Uncached(l.FS)))
	defer disk.files.Close()
	from, to := c.at, limit
	var damage []Extent
	err = disk.Scan(from, limit, func(f frame.Frame, at int64) error {
		if end := at + int64(len(f)); end-from >= ScrubStepBytes {
			to = end
			return ErrStopScan
		}
		return nil
	}, func(bad Extent) error {
		damage = append(damage, bad)
		return nil
	})
	if err != nil {
		return ScrubStep{Bytes: ScrubStepBytes}, err
	}
	c.at, step.Bytes = to, max(0, to-from)
	for _, bad := range damage {
		rewritten, err := l.rewriteFromCache(in, bad)
		if err != nil {
			request := &messages.ReadLog{LogId: l.id, LogOffset: bad.From, End: bad.To, Term: l.terms.Load().at(bad.To - 1)}
			step.Unreadable = append(step.Unreadable, Unreadable{request, err})
		} else if rewritten {
			step.Rewritten++
		}
	}
	return step, nil
}

// alignToFrame goes back to an entry's start unless a frame begins where the note says. The log
// may have been cut, and have grown again, since that was written.
func (c *Scrubber) alignToFrame(in segment, limit int64) error {
	w := c.log.newWindow()
	defer w.Close()
	f, err := w.frameAt(c.at, limit)
	if f == nil && err == nil {
		_, c.at, err = c.log.headerBefore(c.at + 1)
	}
	c.at, c.atFrame = max(c.at, in.Base), true
	return err
}

// singleSegment gives one segment as a log of its own, which shares no open file and no lock with readers and the writer.
func (l *Log) singleSegment(one segment, end int64, fsys vfs.FS) *Log {
	return newLog(fsys, l.Root, l.id, 0, []SegmentFile{{segment: one, End: end}})
}

// rewriteFromCache deals with an extent that is bad on the disk. What readers still get intact, from the
// file cache or from a deleted file that is open, is written again. The rest is damage.
func (l *Log) rewriteFromCache(in segment, bad Extent) (rewritten bool, err error) {
	disk := l.singleSegment(in, bad.To, l.FS)
	defer disk.files.Close()
	var run []byte
	var runStart int64
	write := func() error {
		data := run
		run = run[:0]
		if len(data) == 0 || runStart < l.Start() {
			return nil
		}
		rewritten = true
		return disk.overwrite(runStart, data)
	}
	err = l.Scan(bad.From, bad.To, func(f frame.Frame, at int64) error {
		if len(run) == 0 {
			runStart = at
		}
		run = append(run, f...)
		if len(run) < ScanWindowBytes {
			return nil
		}
		return write()
	}, func(lost Extent) error {
		if l.NoteDamage(lost) == nil && l.HasPeers() { // it was given up, and a peer that was away may be back
			l.requestRepair(Extents{lost})
		}
		return write()
	})
	if err == nil {
		err = write()
	}
	if rewritten && err == nil {
		l.Logger.Warn("the commit log was damaged on the disk, and is written again from memory", "where", l.Place(bad.From, bad.Length()).String())
	}
	return rewritten, err
}

// Unreadable is a run of frames that the disk fails to read. Unlike damage it is never given up, since the fault may pass.
type Unreadable struct {
	// Request asks a peer for the frames.
	Request *messages.ReadLog
	Err     error
}

// ReplaceUnreadable checks a peer's copy of all that is unreadable, writes it in place and syncs it. It
// makes one write, since the system would have to read a page in order to change a part of it.
func (l *Log) ReplaceUnreadable(u Unreadable, frames []byte) error {
	from := u.Request.LogOffset
	if int64(len(frames)) != u.Request.End-from || frame.Check(frames, l.id, from) != nil {
		return ErrBadCopy
	}
	segments := l.segmentList()
	i := segmentIndex(segments, from)
	if i < 0 || from < l.Start() { // retention has been here
		return nil
	}
	in, position := segments[i], segments[i].Position(from)
	if from == in.Base {
		frames, position = append(in.encodeHeader(l.ID()), frames...), 0
	}
	disk := l.singleSegment(in, u.Request.End, l.FS)
	defer disk.files.Close()
	return disk.files.With(in.Path, false, func(file vfs.File) error {
		if _, err := file.WriteAt(frames, position); err != nil {
			return err
		}
		return file.Sync()
	})
}
