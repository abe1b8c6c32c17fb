package vfs

import (
	"errors"
	"io"
)

const (
	// badPageBytes is the unit in which a disk fails.
	badPageBytes = 4096
	// maxBadPages is where a reader stops asking a failing disk.
	maxBadPages = 256
)

// ZeroBadPages returns a file system for reading one file, in which a page that cannot be read reads as zeros.
func ZeroBadPages(fsys FS) FS { return zeroingFS{fsys, map[int64]bool{}} }

type zeroingFS struct {
	FS
	// failed has the places of the bad pages, which are not tried again.
	failed map[int64]bool
}

func (z zeroingFS) Open(path string, create bool) (File, error) {
	file, err := z.FS.Open(path, create)
	if err != nil {
		return nil, err
	}
	return zeroingFile{file, z.failed}, nil
}

type zeroingFile struct {
	File
	failed map[int64]bool
}

func (f zeroingFile) ReadAt(data []byte, at int64) (done int, err error) {
	if len(f.failed) == 0 {
		read, err := f.File.ReadAt(data, at)
		if err == nil || errors.Is(err, io.EOF) {
			return read, err
		}
	}
	for done < len(data) {
		place := at + int64(done)
		page := place - place%badPageBytes
		part := data[done:min(len(data), int(page+badPageBytes-at))]
		if !f.failed[page] {
			read, err := f.File.ReadAt(part, place)
			if errors.Is(err, io.EOF) || err != nil && len(f.failed) >= maxBadPages {
				return done + read, err
			}
			if err != nil {
				f.failed[page] = true
			}
		}
		if f.failed[page] {
			clear(part)
		}
		done += len(part)
	}
	return done, nil
}
