package commitlog

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"slices"

	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/internal/handles"
	"github.com/troupemq/troupe/storage/vfs"
)

type Options struct {
	SegmentBytes int64
	Logger       *slog.Logger
	Random       func() uint64
	// Role is Master, Slave or Voter, as the broker is configured.
	Role Role
	// Synced is a log offset that the caller knows to be durable, whatever the state file says.
	Synced  int64
	History *History
	// MarkTailLost is called when the log finds that clients may know offsets which it does not.
	MarkTailLost func() error
}

// History is what a process has learnt about a log, and keeps from one opening to the next.
type History struct {
	// EndMoved: an opening found the log's end torn or missing. It holds until the caller clears it.
	EndMoved bool
	// losses is the damage that no peer could repair.
	losses extentSet
}

// newLog makes a log of files, to their very end. It can be read at once.
func newLog(fsys vfs.FS, root string, id uint64, start int64, files []SegmentFile) *Log {
	l := &Log{FS: fsys, Root: root, Dir: filepath.Join(root, LogDir), statePath: filepath.Join(root, StateFile), id: id,
		files: handles.New(fsys, vfs.OpenFilesOf(fsys).Segments), namedTo: -1, Logger: slog.New(slog.DiscardHandler), history: new(History)}
	segments, end := make([]segment, len(files)), start
	for i, s := range files {
		segments[i], end = s.segment, max(end, s.End)
	}
	l.segments.Store(&segments)
	l.start.Store(start)
	l.written.Store(end)
	return l
}

// Open finds the log's end and makes everything before it durable. Recovery goes on
// with BeginReplay, Replay and EndReplay.
//
// Before the synced mark nothing is cut. Past it, entries are kept up to the
// first torn one, and each is written again: after a failed fsync the page
// cache can hold bytes that the disk never got.
func Open(found *Found, options Options) (*Log, error) {
	l := found.newLog(options.Synced)
	l.SegmentBytes, l.Logger, l.random = options.SegmentBytes, options.Logger, options.Random
	l.configured, l.history, l.markTailLost = options.Role, options.History, options.MarkTailLost
	if err := l.recoverEnd(found.Segments); err != nil {
		l.Close()
		return nil, fmt.Errorf("recovering the commit log in %s: %w", l.Root, err)
	}
	l.OpenedAt = l.End()
	l.replicaState.Store(l.state.replicaState(false))
	l.hasPeers.Store(l.state.expectsPeers(options.Role))
	var err error
	l.stateFile, err = l.FS.Open(l.statePath, false)
	if err == nil {
		// This writes even if the mark has not moved, to show that the disk works.
		err = l.updateState(func(next *state) { next.Synced, next.Sequence = l.End(), next.Sequence+2 })
	}
	if err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// recoverEnd writes the entries past the mark again, cuts what is torn, and syncs.
func (l *Log) recoverEnd(files []SegmentFile) error {
	mark := l.Synced()
	end, err := l.walkTail(func(w *window, entry []byte, logOffset int64) error {
		_, err := w.file.WriteAt(entry, w.segment.Position(logOffset))
		return err
	})
	if err != nil {
		return err
	}
	if !l.endsCleanly(files, end) {
		l.history.EndMoved = true
	}
	if l.hasFrameAfterDamage(end) {
		l.saveSuspectTail(l.sideFile(end, "recovery", l.state.Sequence), end)
	}
	if err := l.cutTornTail(files, mark, end); err != nil {
		return err
	}
	return l.Sync()
}

// endsCleanly reports whether the files end where the log does, but for an entry whose write
// kill -9 interrupted. Nobody has heard of that entry.
func (l *Log) endsCleanly(files []SegmentFile, end int64) bool {
	if len(files) == 0 {
		return end == 0
	}
	last := files[len(files)-1]
	if last.End <= end || last.Position(last.End)%pageBytes != 0 {
		return last.End == end
	}
	if last.End-end < frame.EntryHeaderBytes {
		return true
	}
	w := l.newWindow()
	defer w.Close()
	header, _ := w.frameAt(end, last.End)
	return header.IsEntryHeader() && end+int64(header.EntryHeader().Length) > last.End
}

// walkTail visits the entries past the mark up to the first torn one, and returns where they end.
func (l *Log) walkTail(visit func(w *window, entry []byte, logOffset int64) error) (end int64, err error) {
	w := l.newWindow()
	defer w.Close()
	for end = l.Synced(); end < l.End(); {
		entry, err := w.keptEntryAt(end, l.End())
		if entry == nil {
			return end, err
		}
		if err := visit(&w, entry, end); err != nil {
			return 0, err
		}
		end += int64(len(entry))
	}
	return end, nil
}

// cutTornTail removes all that lies past end, and leaves a segment that ends exactly there.
func (l *Log) cutTornTail(found []SegmentFile, mark, end int64) error {
	var kept []segment
	var cutBytes int64
	reachesEnd := false
	for _, s := range found {
		cutBytes += max(0, s.End-max(end, s.Base))
		// An unfinished roll goes too, for its header may not fit on the disk.
		if s.Base > end || s.Base == end && reachesEnd && !s.Intact() {
			if err := l.files.Remove(s.Path); err != nil {
				return err
			}
			continue
		}
		err := l.files.With(s.Path, false, func(file vfs.File) error {
			if !s.Intact() && s.Base < mark {
				l.Logger.Error("the commit log is damaged", "where", fmt.Sprintf("segment %s, byte 0: its header; no message is lost by that", s.Path))
			}
			if s.Base >= mark || !s.Intact() {
				if _, err := file.WriteAt(s.encodeHeader(l.id), 0); err != nil {
					return err
				}
			}
			if s.End > end {
				return file.Truncate(s.Position(end))
			}
			return nil
		})
		if err != nil {
			return err
		}
		kept, reachesEnd = append(kept, s.segment), s.End >= end
	}
	if cutBytes > 0 {
		l.Logger.Warn("cut an unfinished write from the end of the commit log", "folder", l.Dir, "logOffset", end, "bytes", cutBytes)
	}
	l.segments.Store(&kept)
	l.written.Store(end)
	if reachesEnd {
		return nil
	}
	// A new log, or one whose last synced bytes are missing. Their offsets are not given out again.
	return l.roll(-1)
}

// OpenReadOnly returns the log as Open would leave it, and changes nothing. Its Synced is the
// mark, and torn is the tail that Open would cut. synced is as in Options.
func OpenReadOnly(found *Found, synced int64) (l *Log, torn Extent, err error) {
	l = found.newLog(synced)
	end, err := l.walkTail(func(*window, []byte, int64) error { return nil })
	if err != nil {
		l.Close()
		return nil, Extent{}, err
	}
	return l, Extent{end, l.written.Swap(end)}, nil
}

// OpenFile reads one segment or side file as a log. It returns nil and no error if path is not a readable file.
func OpenFile(fsys vfs.FS, path string) (*Log, error) {
	file, err := fsys.Open(path, false)
	if err != nil {
		return nil, nil
	}
	defer file.Close()
	s := SegmentFile{segment: segment{Path: path}, header: make([]byte, SegmentHeaderBytes)}
	size, sizeErr := file.Size()
	_, err = file.ReadAt(s.header, 0)
	switch {
	case sizeErr != nil, err != nil && !errors.Is(err, io.EOF): // some systems open a folder too
		return nil, nil
	case !s.sealed():
		return nil, fmt.Errorf("%s is not a segment or a side file, or its header is damaged", path)
	case s.format() > Format:
		return nil, fmt.Errorf("%s has format %d and this Troupe reads format %d; upgrade Troupe", path, s.format(), Format)
	}
	s.Base = int64(be.Uint64(s.header[20:]))
	s.End = s.Base + size - SegmentHeaderBytes
	return newLog(fsys, "", s.logID(), s.Base, []SegmentFile{s}), nil
}

// A power loss takes unsynced writes in pieces of this size, which then read as zeros.
const sectorBytes = 512

// A write that kill -9 interrupts ends on a multiple of this in its file.
const pageBytes = 4096

// keptEntryAt returns the bytes of the entry at a log offset past the mark, or nil if the log
// is to end there. An entry that is damaged is kept, since it may have been acknowledged. One
// that is torn is not: it was never synced, and so neither was anything after it.
func (w *window) keptEntryAt(logOffset, limit int64) ([]byte, error) {
	entry, err := w.wholeEntryAt(logOffset, limit)
	if entry != nil || err != nil {
		return entry, err
	}
	end, err := w.endOfBadEntry(logOffset, min(limit, w.limit, logOffset+frame.MaxEntryBytes))
	if end == logOffset || err != nil {
		return nil, err
	}
	entry, err = w.at(logOffset, int(end-logOffset))
	if int64(len(entry)) < end-logOffset {
		return nil, err
	}
	entry = entry[:end-logOffset]
	log, position, torn := w.log, w.segment.Position(logOffset), false
	err = log.Scan(logOffset, end, nil, func(bad Extent) error {
		within := Extent{bad.From - logOffset, bad.To - logOffset}
		if at, found := frame.OneBitOff(entry[within.From:within.To], log.id, bad.From); found {
			// Only the sector of that bit counts, which a power loss may have taken with nothing else in it.
			within = Extent{within.From + int64(at), within.From + int64(at) + 1}
		}
		torn = torn || lacksSector(entry, position, within)
		return nil
	})
	if torn || err != nil {
		return nil, err
	}
	return entry, nil
}

// endOfBadEntry says where an entry ends, by its header or else by the intact frames that
// follow. It returns the entry's start if it is longer than the limit allows, or nothing tells.
func (w *window) endOfBadEntry(logOffset, limit int64) (int64, error) {
	header, err := w.frameAt(logOffset, limit)
	if err != nil {
		return 0, err
	}
	if header != nil {
		if header.Kind() != frame.KindEntry || len(header) < frame.EntryHeaderBytes || int64(header.EntryHeader().Length) > limit-logOffset {
			return logOffset, nil
		}
		return logOffset + int64(header.EntryHeader().Length), nil
	}
	end := logOffset
	err = w.log.Scan(logOffset, limit, func(f frame.Frame, at int64) error {
		if f.Kind() == frame.KindEntry {
			end = at
			return ErrStopScan
		}
		end = at + int64(len(f))
		return nil
	}, nil)
	return end, err
}

// lacksSector reports whether an entry, which is at a position in its file, has only zeros
// in one of the sectors that a bad extent of it touches.
func lacksSector(entry []byte, position int64, bad Extent) bool {
	// With its header lost, the entry's true end may lie within its first sector.
	if bad.From == 0 && allZeros(entry[:min(len(entry), frame.HeaderBytes)]) {
		return true
	}
	for at := bad.From - (position+bad.From)%sectorBytes; at < bad.To; at += sectorBytes {
		if allZeros(entry[max(at, 0):min(at+sectorBytes, int64(len(entry)))]) {
			return true
		}
	}
	return false
}

func allZeros(data []byte) bool {
	return !slices.ContainsFunc(data, func(b byte) bool { return b != 0 })
}

// hasFrameAfterDamage reports whether an intact frame follows a bad one, from a log offset on.
func (l *Log) hasFrameAfterDamage(from int64) (resumes bool) {
	// A part that cannot be read has no intact frames.
	_ = l.Scan(from, l.End(), nil, func(bad Extent) error {
		resumes = bad.To < l.End()
		return ErrStopScan
	})
	return resumes
}

// saveSuspectTail saves a tail that is about to be cut and may not be torn. A disk
// without room for the copy does not stop the start.
func (l *Log) saveSuspectTail(path string, from int64) {
	const warning = "intact records follow a lost sector at the end of the commit log, and are cut with it; " +
		"a power loss does that to unsynced writes, but if the cause is damage they may have been acknowledged"
	space, err := l.Space()
	if err == nil && space.FreeBytes-(l.End()-from) < ReserveBytes(space) {
		err = errors.New("the disk is full")
	}
	if err == nil {
		err = l.copyTail(path, from)
	}
	if err != nil {
		l.Logger.Warn(warning, "logOffset", from, "notCopied", err)
	} else {
		l.Logger.Warn(warning, "logOffset", from, "copy", path)
	}
}
