package commitlog

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/vfs"
)

// truncate ends the log at an entry's start. The mark goes back first, so a crash in
// between leaves whole entries past it, which are cut again.
func (l *Log) truncate(end int64) error {
	if err := l.Sync(); err != nil {
		return err
	}
	l.syncing.Lock()
	defer l.syncing.Unlock()
	// The note goes back with the mark, whose sync covers it. A full disk has none that could.
	if err := l.writeNote(syncedNote, end); err != nil && l.readNote(syncedNote) != -1 {
		return err
	}
	l.synced.Store(end)
	l.written.Store(end)
	l.syncFailure = l.updateBothSlots(func(next *state) { next.Synced, next.Committed = end, min(next.Committed, end) })
	if l.syncFailure == nil {
		l.syncFailure = l.cutFiles(end)
	}
	return l.syncFailure
}

// cutFiles deletes the segments past end, newest first, and shortens the one that has it.
func (l *Log) cutFiles(end int64) error {
	l.resizing.Lock()
	segments := l.segmentList()
	kept := slices.Clip(segments[:max(0, segmentIndex(segments, end))+1])
	l.segments.Store(&kept)
	l.resizing.Unlock()
	for _, s := range slices.Backward(segments[len(kept):]) {
		if err := l.files.Remove(s.Path); err != nil {
			return err
		}
	}
	last := kept[len(kept)-1]
	if err := l.FS.SyncDir(l.Dir); err != nil {
		return err
	}
	l.namedTo = last.Base
	return l.withSegment(last, func(file vfs.File) error {
		if err := file.Truncate(last.Position(max(end, last.Base))); err != nil {
			return err
		}
		return file.Sync()
	})
}

// Cut removes the log from an entry's start on, applied or not. The log must then be opened again.
func (l *Log) Cut(end int64) error {
	l.history.losses.remove(Extent{end, l.End()})
	return l.truncate(end)
}

// Segment is an extent of the log that retention can delete as one.
type Segment struct {
	Start, End int64
	// LastMessageMS is no earlier than the store time of any message in it.
	LastMessageMS int64
}

// Segments lists the log's segments, oldest first, given the store time of the newest message.
func (l *Log) Segments(lastMessageMS int64) []Segment {
	end := l.End() // before the list, so that it lies in no segment that the list lacks
	files := l.segmentList()
	segments := make([]Segment, len(files))
	end = max(end, files[len(files)-1].Base)
	for i, file := range slices.Backward(files) {
		segments[i] = Segment{file.Base, end, lastMessageMS}
		end = file.Base
		if file.earlierMessageMS >= 0 {
			lastMessageMS = file.earlierMessageMS
		}
	}
	return segments
}

// DropBefore deletes the segments before start, which is where one begins.
func (l *Log) DropBefore(start int64) error {
	start = max(start, l.Start())
	// With the start in one slot only, the loss of that would make the segments look missing.
	if err := l.updateBothSlots(func(next *state) { next.Start = start }); err != nil {
		return err
	}
	return l.deleteSegments(start)
}

// deleteSegments deletes the segments that end at or before start.
func (l *Log) deleteSegments(start int64) error {
	l.resizing.Lock()
	segments := l.segmentList()
	keep := max(0, segmentIndex(segments, start))
	l.start.Store(start)
	l.segments.Store(new(segments[keep:]))
	l.resizing.Unlock()
	for _, s := range segments[:keep] {
		if err := l.files.Remove(s.Path); err != nil {
			return err
		}
	}
	return nil
}

// sideFile is the path that keeps what is cut from a log offset on. The occasion and
// its number tell it from other cuts at that offset.
func (l *Log) sideFile(from int64, occasion string, number uint64) string {
	return filepath.Join(l.Root, CutDir, fmt.Sprintf("%s-%s-%d", OffsetName(from), occasion, number))
}

// SaveTail copies the log from an entry's start on to a side file, and returns its path.
func (l *Log) SaveTail(from int64) (path string, err error) {
	path = l.sideFile(from, "term", l.ReplicaState().Term)
	return path, l.copyTail(path, from)
}

// copyTail writes the log's end as a segment. One from an attempt that a crash
// interrupted is longer, and stays as it is.
func (l *Log) copyTail(path string, from int64) (err error) {
	dir := filepath.Dir(path)
	if err := l.FS.MkdirAll(dir); err != nil {
		return err
	}
	file, err := l.FS.Open(path, true)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	side := segment{Base: from, earlierMessageMS: -1}
	if _, err := file.WriteAt(side.encodeHeader(l.id), 0); err != nil {
		return err
	}
	err = l.Scan(from, l.End(), func(f frame.Frame, logOffset int64) error {
		_, err := file.WriteAt(f, side.Position(logOffset))
		return err
	}, nil)
	return errors.Join(err, file.Sync(), l.FS.SyncDir(dir), l.FS.SyncDir(filepath.Dir(dir)))
}

// Reset makes a closed log go on from the start of another. Each step writes a new state file,
// and the caller changes the folder's other files in between. A voter that crashes before
// Finish comes back as a new member, since it has lost entries that it had acknowledged.
type Reset struct {
	log  *Log
	next state
}

// NewReset reads the state file, and changes nothing.
func (l *Log) NewReset() (*Reset, error) {
	known, _, err := readState(l.FS, l.statePath)
	if known == nil {
		return nil, errors.Join(errors.New("storage: the state file is missing"), err)
	}
	replica := l.ReplicaState()
	next := state{LogID: known.LogID, MemberID: l.NewMemberID(), Term: replica.Term, Role: replica.Role,
		Configured: known.Configured, BrokerID: known.BrokerID, Start: known.Start, Synced: known.Start,
		LossTerm: known.LossTerm, LossEnd: known.LossEnd}
	if replica.Role == Voter {
		next.Role = Joiner
	}
	return &Reset{l, next}, nil
}

// Empty says that the log has nothing synced, so that its segments may go.
func (r *Reset) Empty() error {
	if err := r.next.create(r.log.FS, r.log.statePath); err != nil {
		return err
	}
	r.log.history.losses.remove(Extent{0, math.MaxInt64})
	return nil
}

// Adopt takes over the id and the start of the other log. The segments must be gone.
func (r *Reset) Adopt(other *messages.LogShape) error {
	r.next.LogID, r.next.Start, r.next.Synced = other.LogId, other.Start, other.Start
	return r.next.create(r.log.FS, r.log.statePath)
}

// Finish gives the broker back its place in its group.
func (r *Reset) Finish() error {
	replica := r.log.ReplicaState()
	r.next.Role, r.next.MemberID, r.next.Vote = replica.Role, replica.MemberID, replica.Vote
	return r.next.create(r.log.FS, r.log.statePath)
}
