package storage

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/troupemq/troupe/storage/internal/handles"
	"github.com/troupemq/troupe/storage/vfs"
)

// withoutStrays drops the files that only have a segment's name. Taken for
// segments they would hide the real ones, or be cut as a torn tail.
func withoutStrays(fsys vfs.FS, found []foundSegment, known state, stray func(path string)) ([]foundSegment, error) {
	var own []foundSegment
	next := int64(known.start)
	for _, s := range found {
		inPlace := s.base == next || s.base == int64(known.start)
		// An unfinished roll leaves some of a header, or zeros.
		unfinished := bytes.HasPrefix([]byte(segmentMagic), bytes.TrimRight(s.header[:len(segmentMagic)], "\x00")) && !s.sealed()
		if !s.intact() && (!inPlace || s.base >= int64(known.synced) && !unfinished) {
			if holds, err := s.holdsFrame(fsys, known.logID); err != nil {
				return nil, err
			} else if !holds {
				stray(s.path)
				continue
			}
		}
		own, next = append(own, s), s.end
	}
	return own, nil
}

// holdsFrame reports whether the file has any intact frame of this log.
func (s foundSegment) holdsFrame(fsys vfs.FS, logID uint64) (bool, error) {
	alone := &commitLog{id: logID, files: handles.New(fsys, 1)}
	defer alone.files.Close()
	alone.segments.Store(&[]segment{s.segment})
	alone.written.Store(s.end)
	w := window{reader: logReader{log: alone}}
	defer w.reader.close()
	f, _, err := w.nextFrame(s.base, s.end)
	return f != nil, err
}

// vacate renames a stray file that has the name a new segment needs.
func (l *commitLog) vacate(path string) error {
	file, err := l.fsys.Open(path, false)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	_ = file.Close()
	entries, err := l.fsys.List(l.dir)
	if err != nil {
		return err
	}
	for n := 1; ; n++ {
		aside := fmt.Sprintf("%s.stray%d", path, n)
		if !slices.ContainsFunc(entries, func(e vfs.Entry) bool { return e.Name == filepath.Base(aside) }) {
			return l.fsys.Rename(path, aside)
		}
	}
}
