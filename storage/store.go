package storage

import (
	"errors"
	"log/slog"
	"sync/atomic"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/configjson"
	"github.com/troupemq/troupe/storage/consumequeue"
	"github.com/troupemq/troupe/storage/datadir"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/ledger"
	"github.com/troupemq/troupe/storage/timerindex"
)

type Options struct {
	SegmentBytes int64
	Log          *slog.Logger
	// Random draws the ids of a new log and a new member, and the step of a master's term. It is
	// required, and any goroutine may call it. A store reads no clock: callers hand it the time.
	Random func() uint64
	// Role is Master, Slave or Voter, as the broker is configured.
	Role commitlog.Role
}

// Store is an opened data folder. After an error from Append or Sync it can still
// be read, and must be opened again before it is written.
type Store struct {
	Reader
	// Log is the whole commit log, of which the Reader shows only a part.
	Log    *commitlog.Log
	Folder *datadir.Dir
	Queues *consumequeue.Queues
	// Timers has one owner, who gets it as it is at the log's recovered end.
	Timers *timerindex.Index

	// Every message before checkpointed is in its queue's synced files, or in the checkpoint.
	checkpointed atomic.Int64
	expiredTo    atomic.Int64
	// The timers' runs with numbers below syncedRuns are durable.
	syncedRuns atomic.Uint64
}

// ExpiredTo is the log offset before which the log itself says that segments may be deleted.
func (s *Store) ExpiredTo() int64 { return s.expiredTo.Load() }

// Append hands an entry to the operating system, and returns its bytes.
func (s *Store) Append(entry *ledger.Entry) ([]byte, error) {
	if entry.Start != s.Log.End() {
		return nil, errors.New("storage: the entry was made for another place than the log's end")
	}
	bytes := entry.Finish()
	return bytes, s.Log.Append(bytes, entry.EarlierMessageMS)
}

// Mark records how far the log is synced. Recovery cuts nothing before the mark.
func (s *Store) Mark() error {
	if err := s.Log.Mark(); err != nil {
		return err
	}
	s.forgetLostTail()
	return nil
}

// MarkCommitted is Mark for a voter that knows a synced part of its log to be committed,
// and must know it after a crash too.
func (s *Store) MarkCommitted(logOffset int64) error {
	s.Log.SetCommitted(logOffset)
	return s.Mark()
}

// SyncAndMark makes all that was appended durable, and records that it is.
func (s *Store) SyncAndMark() error {
	if err := s.Log.Sync(); err != nil {
		return err
	}
	return s.Mark()
}

// DropBefore deletes the segments before start, which is where one begins. A
// snapshot must lie between start and the last checkpoint.
func (s *Store) DropBefore(start int64) error {
	if start > s.checkpointed.Load() {
		return errors.New("storage: the checkpoint is older than the part of the log to delete")
	}
	return s.Log.DropBefore(start)
}

// Close closes the files, once reads and writes under way have ended. It syncs nothing.
func (s *Store) Close() {
	s.Log.Close()
	s.Queues.Files.Close()
}

// NewEntry begins the log's next entry in buffer, which may be nil.
func (s *Store) NewEntry(state *ledger.Ledger, buffer []byte, nowMS int64) *ledger.Entry {
	return state.NewEntry(s.Log.ID(), s.Log.ReplicaState().Term, buffer, nowMS)
}

// Apply has a ledger take in an entry that Append has returned. From then on Queue.CatchUp covers it.
func (s *Store) Apply(state *ledger.Ledger, entry []byte, follower ledger.Follower) error {
	s.Log.SetApplied(state.LogOffset() + int64(len(entry)))
	for len(entry) > 0 {
		f := frame.Frame(entry[:frame.Length(entry)])
		if err := s.applyFrame(state, f, state.LogOffset(), follower); err != nil {
			return err
		}
		entry = entry[len(f):]
	}
	return nil
}

func (s *Store) applyFrame(state *ledger.Ledger, f frame.Frame, logOffset int64, follower ledger.Follower) error {
	err := state.Apply(f, logOffset, follower)
	switch f.Kind() {
	case frame.KindMessage:
		s.followRedrive(state, f.Record(), logOffset)
	case frame.KindFiller:
		s.Log.ReportLoss(commitlog.Extent{From: logOffset, To: state.LogOffset()})
	case frame.KindChange, frame.KindChange2:
		s.publish(state)
	}
	return err
}

// publish shows readers the parts of the applied ledger that they need.
func (s *Store) publish(state *ledger.Ledger) {
	s.expiredTo.Store(state.ExpiredTo())
	s.hasFormat2.Store(state.HasFormat2())
	s.knownJumps.Store(new(state.Jumps()))
}

// WriteCheckpoint moves the place where recovery starts, and exports the files in
// config/. Every queue must have been flushed since it got the messages before that place, or have
// its tail in the checkpoint. That must also list where the queues start, and the timers' index.
func (s *Store) WriteCheckpoint(checkpoint *messages.Checkpoint) error {
	if s.Log.NeedsRepair() {
		return commitlog.ErrRepairing
	}
	if err := s.SyncAndMark(); err != nil {
		return err
	}
	if err := s.Queues.Files.Sync(); err != nil {
		return err
	}
	if err := timerindex.SyncRuns(s.Log, checkpoint.Timers, s.syncedRuns.Load()); err != nil {
		return err
	}
	if err := s.Folder.WriteCheckpoint(s.Log.ID(), checkpoint); err != nil {
		return err
	}
	s.syncedRuns.Store(checkpoint.Timers.GetNextRun())
	s.checkpointed.Store(checkpoint.LogOffset)
	s.Queues.Files.RemoveTopics(ledger.TopicsDeletedIn(checkpoint))
	timerindex.RemoveUnlisted(s.Log, checkpoint.Timers, checkpoint.Timers.GetNextRun())
	if err := configjson.Export(s.Folder, checkpoint.State); err != nil {
		s.Log.Logger.Warn("cannot export topics, groups and offsets; the commit log still has them", "error", err)
	}
	return nil
}

// Cut removes the log from an entry's start on, applied or not, and returns the path
// of the side file that keeps it. Nothing else may write to the store, which must
// then be opened again.
func (s *Store) Cut(end int64) (sideFile string, err error) {
	if end >= s.Log.End() {
		return "", nil
	}
	sideFile, err = s.Log.SaveTail(end)
	if err != nil {
		return "", err
	}
	if s.Folder.ReadCheckpoint(s.Log.ID(), s.Log.Logger).GetLogOffset() > end {
		if err := s.Folder.Remove(datadir.CheckpointFile); err != nil {
			return "", err
		}
	}
	return sideFile, s.Log.Cut(end)
}

// Reset closes the store and empties its folder, so that its log goes on from the start of another.
func (s *Store) Reset(to *messages.LogShape) error {
	s.Close()
	f := s.Folder
	reset, err := s.Log.NewReset()
	if err != nil {
		return err
	}
	// The disk may have no room for a new state file. These can go while the log still counts.
	if err := f.Remove(datadir.BallastFile, datadir.QueueDir); err != nil {
		return err
	}
	if err := reset.Empty(); err != nil {
		return err
	}
	// A checkpoint that outlived the log would make it look damaged.
	if err := f.Remove(datadir.CheckpointFile); err != nil {
		return err
	}
	if err := f.Remove(commitlog.LogDir, datadir.QueueDir, datadir.TimerDir); err != nil {
		return err
	}
	if err := f.MakeLogDirs(); err != nil {
		return err
	}
	if err := reset.Adopt(to); err != nil {
		return err
	}
	checkpoint := &messages.Checkpoint{LogOffset: to.Start, Index: to.StartIndex, Term: to.StartTerm, MessageLogOffset: -1,
		State: []*messages.Change{{Membership: to.Membership}}, DeadLetters: new(messages.DeadLetterIndex)}
	if to.StartIndex > 0 {
		checkpoint.Terms = []*messages.TermStart{{Term: to.StartTerm, Index: to.StartIndex, LogOffset: to.Start - 1}}
	}
	if err := f.WriteCheckpoint(to.LogId, checkpoint); err != nil {
		return err
	}
	return reset.Finish()
}
