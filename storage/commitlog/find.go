package commitlog

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/vfs"
)

// The log's names in a data folder.
const (
	LogDir    = "commitlog"
	CutDir    = "cut"
	StateFile = "state"
)

// Found is what a data folder has of a log, before it is opened.
type Found struct {
	// Segments are in the log's order.
	Segments []SegmentFile
	// StateLost: there is no intact state file.
	StateLost bool

	fsys   vfs.FS
	root   string
	state  state
	format uint32 // that the state file claims
}

// Find reads a data folder's state file and its segments' headers. It changes nothing.
func Find(fsys vfs.FS, root string) (*Found, error) {
	known, format, err := readState(fsys, filepath.Join(root, StateFile))
	if err != nil {
		return nil, err
	}
	found := &Found{fsys: fsys, root: root, format: format, StateLost: known == nil}
	found.Segments, err = findSegments(fsys, filepath.Join(root, LogDir))
	if err != nil {
		return nil, err
	}
	if known != nil {
		found.state = *known
	} else if i := slices.IndexFunc(found.Segments, SegmentFile.Intact); i >= 0 {
		found.state.LogID = found.Segments[i].logID()
	}
	return found, nil
}

// LogID is the log's id. A new log has none until CreateState.
func (f *Found) LogID() uint64 { return f.state.LogID }

// Role is the part that the broker played last.
func (f *Found) Role() Role { return f.state.Role }

// Recognized reports whether any of the files is surely Troupe's.
func (f *Found) Recognized() bool {
	return !f.StateLost || slices.ContainsFunc(f.Segments, SegmentFile.Intact)
}

// FirstFormatMaster returns the synced part of a log whose state file a master of format 1 wrote last. For any other it is empty.
func (f *Found) FirstFormatMaster() Extent {
	if f.StateLost || f.format != FirstFormat || f.Role() != Master {
		return Extent{}
	}
	return Extent{f.state.Start, f.state.Synced}
}

// Check refuses files of a later format, and those of more than one log.
func (f *Found) Check() error {
	newest := f.format
	for _, s := range f.Segments {
		if !s.Intact() {
			continue
		}
		newest = max(newest, s.format())
		if newest <= Format && s.logID() != f.LogID() {
			return fmt.Errorf("%s is not from the same broker as the rest of the data folder %s; move the files that do not belong away", s.Path, f.root)
		}
	}
	if newest > Format {
		return fmt.Errorf("the data folder %s has format %d and this Troupe reads format %d; upgrade Troupe, or choose another folder with --data", f.root, newest, Format)
	}
	return nil
}

// CreateState writes a state file in place of one that is lost, or for a new log.
func (f *Found) CreateState(configured Role, random func() uint64) error {
	if !f.Recognized() {
		f.state.LogID = random()
	}
	f.state.MemberID = newMemberID(random)
	if configured == Voter { // the end of its log may never have been committed
		f.state.Role, f.state.Configured = Joiner, Voter
	}
	return f.state.create(f.fsys, filepath.Join(f.root, StateFile))
}

// newLog makes a log that is synced up to the best mark there is, and ends where the files do, or at that mark.
func (f *Found) newLog(synced int64) *Log {
	l := newLog(f.fsys, f.root, f.LogID(), f.state.Start, f.Segments)
	noted := l.readNote(syncedNote)
	l.state, l.hadSyncNote = f.state, noted >= 0
	l.synced.Store(max(f.state.Synced, synced, noted))
	l.written.Store(max(l.End(), l.Synced()))
	return l
}

// SkipForeign leaves out the files that only have a segment's name, and returns their paths. Taken
// for segments they would hide the real ones, or be cut as a torn tail. It must come before Open.
func (f *Found) SkipForeign() (foreign []string, err error) {
	var own []SegmentFile
	start := f.state.Start
	next := start
	for _, s := range f.Segments {
		inPlace := s.Base == next || s.Base == start
		// An unfinished roll leaves some of a header, or zeros.
		unfinished := bytes.HasPrefix([]byte(segmentMagic), bytes.TrimRight(s.header[:len(segmentMagic)], "\x00")) && !s.sealed()
		belongs := s.Intact() || inPlace && (s.Base < f.state.Synced || unfinished)
		if !belongs {
			belongs, err = s.holdsFrame(f.fsys, f.LogID())
			if err != nil {
				return foreign, err
			}
		}
		if belongs {
			own, next = append(own, s), s.End
		} else {
			foreign = append(foreign, s.Path)
		}
	}
	f.Segments = own
	if f.StateLost && len(own) > 0 { // with no mark to go by, all that the files hold counts as synced, so nothing is cut
		f.state.Start, f.state.Synced = own[0].Base, own[len(own)-1].End
	}
	return foreign, nil
}

// holdsFrame reports whether the file has any intact frame of this log.
func (s SegmentFile) holdsFrame(fsys vfs.FS, logID uint64) (bool, error) {
	alone := newLog(fsys, "", logID, 0, []SegmentFile{s})
	defer alone.Close()
	w := alone.newWindow()
	defer w.Close()
	f, _, err := w.nextFrame(s.Base, s.End)
	return f != nil, err
}

// renameForeignFile renames a foreign file that has the name a new segment needs.
func (l *Log) renameForeignFile(path string) error {
	if taken, err := vfs.Exists(l.FS, path); !taken {
		return err
	}
	for n := 1; ; n++ {
		renamed := fmt.Sprintf("%s.stray%d", path, n)
		if taken, err := vfs.Exists(l.FS, renamed); err != nil {
			return err
		} else if !taken {
			return l.FS.Rename(path, renamed)
		}
	}
}

// SegmentFile is a segment as a folder's listing shows it.
type SegmentFile struct {
	segment
	End    int64
	header []byte
}

// Intact reports whether the header is intact and is this file's own, not a copy's.
func (s SegmentFile) Intact() bool { return s.sealed() && int64(be.Uint64(s.header[20:])) == s.Base }

func (s SegmentFile) sealed() bool {
	return string(s.header[:8]) == segmentMagic && be.Uint32(s.header[36:]) == frame.Checksum(s.header[:36])
}

func (s SegmentFile) format() uint32 { return be.Uint32(s.header[8:]) }

func (s SegmentFile) logID() uint64 { return be.Uint64(s.header[12:]) }

// findSegments lists a log's folder in order, passing over files with other names.
func findSegments(fsys vfs.FS, dir string) ([]SegmentFile, error) {
	entries, err := vfs.ListIfExists(fsys, dir)
	if err != nil {
		return nil, err
	}
	var found []SegmentFile
	for _, entry := range entries {
		base, ok := ParseOffsetName(entry.Name)
		if !ok || entry.IsDir {
			continue
		}
		s := SegmentFile{
			segment: segment{Path: filepath.Join(dir, entry.Name), Base: base, earlierMessageMS: -1},
			End:     base + max(0, entry.Bytes-SegmentHeaderBytes),
			header:  make([]byte, SegmentHeaderBytes),
		}
		_, err := vfs.ReadAt(fsys, s.Path, s.header, 0)
		if errors.Is(err, fs.ErrNotExist) { // a running broker, whose lock is tried next, has deleted it
			continue
		} else if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		if s.Intact() {
			s.earlierMessageMS = int64(be.Uint64(s.header[28:]))
		}
		found = append(found, s)
	}
	return found, nil
}
