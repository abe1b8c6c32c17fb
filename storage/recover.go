package storage

import (
	"fmt"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/consumequeue"
	"github.com/troupemq/troupe/storage/datadir"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/ledger"
	"github.com/troupemq/troupe/storage/timerindex"
	"github.com/troupemq/troupe/storage/vfs"
)

// Open recovers the store in a claimed folder, and returns it with the ledger at its end. The
// work depends on the log since the checkpoint, unless derived files are lost.
//
// previous is the store that this one replaces after a fault, or nil. Nothing may
// append to it or sync it any more. It stays readable until the disk has shown
// that it can be written, and is closed then.
func Open(f *datadir.Dir, options Options, previous *Store) (_ *Store, _ *ledger.Ledger, err error) {
	defer func() { err = vfs.ExplainDenied(err, f.Root) }()
	if previous != nil {
		previous.Log.SetCurrent(false)
	}
	found, err := prepareLog(f, options)
	if err != nil {
		return nil, nil, err
	}
	checkpoint := f.ReadCheckpoint(found.LogID(), options.Log)
	synced := checkpoint.GetLogOffset()
	if previous != nil {
		synced = max(synced, previous.Log.Synced())
	}
	s := &Store{Folder: f}
	log, err := commitlog.Open(found, commitlog.Options{SegmentBytes: options.SegmentBytes, Random: options.Random, Logger: options.Log,
		Role: options.Role, Synced: synced, History: &f.History, MarkTailLost: s.MarkTailLost})
	if err != nil {
		return nil, nil, err
	}
	if previous != nil {
		previous.Close()
	}
	s.Log, s.Reader.Log, s.log = log, log, log
	s.Queues = &consumequeue.Queues{Files: consumequeue.NewFiles(f.FS, f.Path(datadir.QueueDir)), Log: log,
		Checkpointed: s.checkpointed.Load, Jumps: s.jumps, TailLost: s.TailLost}
	state, err := s.recover(checkpoint, found, previous)
	if err == nil && previous == nil {
		err = log.NotePossibleLoss(f.CacheLost() || f.IsCopy())
	}
	if err == nil {
		err = s.detectLostTail(found.Role(), state, previous)
	}
	if err == nil && !log.NeedsRepair() {
		err = f.ClearCacheLost()
	}
	if err != nil {
		s.Close()
		return nil, nil, err
	}
	log.SetCurrent(true)
	f.History.EndMoved = false
	return s, state, nil
}

// prepareLog finds the commit log's files, and makes the folders and the state file if they are missing.
func prepareLog(f *datadir.Dir, options Options) (*commitlog.Found, error) {
	found, err := f.FindLog()
	if err != nil {
		return nil, err
	}
	if len(found.Segments) == 0 { // a Reset may have failed half way
		if err := f.MakeLogDirs(); err != nil {
			return nil, f.Unwritable(err)
		}
	}
	foreign, err := found.SkipForeign()
	for _, path := range foreign {
		options.Log.Warn("a file has a segment's name but no record of this log; leaving it alone", "file", path)
	}
	if err != nil {
		return nil, fmt.Errorf("recovering the commit log in %s: %w", f.Root, err)
	}
	if !found.StateLost {
		return found, nil
	}
	if len(found.Segments) > 0 {
		options.Log.Warn("the state file is missing or damaged; writing a new one", "file", f.Path(commitlog.StateFile))
	}
	return found, f.Unwritable(found.CreateState(options.Role, options.Random))
}

// recover rebuilds the ledger and the indexes from the checkpoint and the log after it.
func (s *Store) recover(checkpoint *messages.Checkpoint, found *commitlog.Found, previous *Store) (*ledger.Ledger, error) {
	stored := checkpoint
	if checkpoint == nil || checkpoint.LogOffset < s.Log.Start() {
		stored, checkpoint = nil, &messages.Checkpoint{LogOffset: s.Log.Start(), MessageLogOffset: -1}
	}
	s.checkpointed.Store(checkpoint.LogOffset)
	s.syncedRuns.Store(checkpoint.Timers.GetNextRun())
	applied := checkpoint.LogOffset
	if previous != nil { // clients are still connected, and must not see topics and messages go
		applied = max(applied, previous.Log.Applied())
	}
	if err := s.Log.BeginReplay(found, applied); err != nil {
		return nil, err
	}
	state := ledger.Restore(checkpoint)
	state.Position.Terms = state.Position.Terms.From(s.Log.Start())
	s.publish(state)

	marks, _ := state.Timers()
	s.Timers = timerindex.Open(s.Log, checkpoint.Timers, marks)
	if err := s.Queues.Restore(checkpoint, state, s.Log.NoteDamageInRecovery); err != nil {
		return nil, err
	}
	if err := s.replay(state); err != nil {
		return nil, err
	}
	s.Queues.FinishRecovery(state)
	marks, _ = state.Timers()
	s.Timers.Follow(marks)
	s.completeFailures(state, stored)

	_, messageMS := state.LastMessage()
	return state, s.Log.EndReplay(state.Position, messageMS, len(state.Membership().GetMembers()))
}

// replay brings a checkpoint's ledger, and the indexes with it, up to the end of what recovery applies.
func (s *Store) replay(state *ledger.Ledger) error {
	follower := &recovery{s.Queues, s.Timers}
	lostEntries, err := s.Log.Replay(state.LogOffset(), func(f frame.Frame, logOffset int64) error {
		return s.applyFrame(state, f, logOffset, follower)
	})
	state.Position.LogOffset = s.Log.Applied()
	// The last entries may have lost their headers, but their indexes are not given out again.
	if state.Position.Index > 0 || s.Log.Start() == 0 {
		state.Position.Index += lostEntries
	}
	return err
}

// recovery is the follower that hands a replayed log to the indexes.
type recovery struct {
	*consumequeue.Queues
	timers *timerindex.Index
}

func (*recovery) Changed(*messages.Change) {}

func (r *recovery) TimerStored(timer ledger.Timer) { r.timers.Add(timer) }
