package lookup

import (
	"cmp"
	"errors"
	"time"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/keyindex"
)

const (
	// Short pauses spread the work of a busy log thinly.
	busyPause = 50 * time.Millisecond
	idlePause = time.Second
	// savePause follows a failure to change the index's files.
	savePause = 5 * time.Second
)

// indexer is the part of the actor that keeps the index up with the log, in steps
// that run outside it, one at a time.
type indexer struct {
	opened *view.Opened
	// index belongs to the step under way. keys is what the last one left, or nil.
	index *keyindex.Index
	keys  *keyindex.Snapshot

	// again: a step was called for during the one under way.
	stepping, again bool
	next            *actorkit.Timer
	// applied is where the log ended when the last step began.
	applied int64

	readFailure, saveFailure error
	saveAfter                time.Time
}

// covers reports whether the index of the store that is open now reaches a log offset.
func (l *lookup) covers(logOffset int64) bool {
	// The log may have lost its tail since the request came.
	return l.keys != nil && l.opened == l.view.Opened() && l.keys.UnindexedBytes(min(logOffset, l.opened.Reader.Log.Applied())) == 0
}

// progress is the answer for a query that the index is not ready for.
func (l *lookup) progress() *messages.Error {
	store := l.view.Opened().Reader
	applied := store.Log.Applied()
	total := max(1, applied-store.Log.Start())
	done := int64(0)
	if l.keys != nil {
		done = max(0, total-l.keys.UnindexedBytes(applied)-l.keys.OutdatedBytes())
	}
	if failure := errors.Join(l.readFailure, l.saveFailure); failure != nil {
		return unavailable("the key index covers %d%% of the log, and is held up: %v", done*100/total, failure)
	}
	return unavailable("the key index is being built and covers %d%% of the log; try again later", done*100/total)
}

// step extends and saves the index a little, and arranges the next step.
func (l *lookup) step() {
	if l.stepping {
		l.again = true
		return
	}
	opened := l.view.Opened()
	l.again = false
	l.next.Stop()
	if opened != l.opened {
		l.indexer = indexer{opened: opened, index: opened.KeyIndex()}
	}
	l.stepping = true
	applied := opened.Reader.Log.Applied()
	s := step{index: l.index, opened: opened, extend: l.view.Settings().KeyIndex, save: !l.ctx.Now().Before(l.saveAfter)}
	l.ctx.Go(s.run, func(err error) {
		l.stepping = false
		l.keys = cmp.Or(s.keys, l.keys)
		l.note(&l.readFailure, err)
		if s.save {
			l.note(&l.saveFailure, s.saveFailure)
			if s.saveFailure != nil {
				l.saveAfter = l.ctx.Now().Add(savePause)
			}
		}
		l.serve()
		moved := applied != l.applied
		l.applied = applied
		switch {
		case s.more || l.again:
			l.step()
		case len(l.waiting) > 0 || moved && s.extend:
			l.next = l.ctx.After(busyPause, l.step)
		default:
			l.next = l.ctx.After(idlePause, l.step)
		}
	})
}

// note keeps the latest outcome of some work, and logs the first failure in a row.
func (l *lookup) note(last *error, err error) {
	if err != nil && *last == nil && !errors.Is(err, commitlog.ErrClosed) {
		l.ctx.Logger().Warn("the key index is held up; no message is lost, but look-ups by key may have to wait", "error", err)
	}
	*last = err
}

// step is one bounded piece of work on the index.
type step struct {
	index        *keyindex.Index
	opened       *view.Opened
	extend, save bool

	keys        *keyindex.Snapshot
	more        bool
	saveFailure error
}

func (s *step) run() (err error) {
	if s.extend {
		s.more, err = s.index.Extend()
	}
	if s.save && err == nil {
		s.saveFailure = s.opened.Do(func() error {
			if !s.extend { // files from when the index was on still go with retention
				return s.index.Prune()
			}
			wrote, err := s.index.Save()
			s.more = s.more || wrote
			return err
		})
	}
	s.keys = s.index.Snapshot()
	return err
}
