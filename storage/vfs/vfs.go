// Package vfs is the file system that a store is handed: the real one, or one
// that a test makes fail.
package vfs

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
)

// ErrLocked means that another holder has the lock.
var ErrLocked = errors.New("locked by another process")

// FS is a file system. A missing file or folder is reported as fs.ErrNotExist.
// A created, renamed or removed name is durable once its folder is synced.
type FS interface {
	// Open opens a file for reading and writing, creating it if create is set.
	Open(path string, create bool) (File, error)
	// List returns a folder's entries, sorted by name.
	List(dir string) ([]Entry, error)
	MkdirAll(dir string) error
	// RemoveAll removes a file, or a folder with its contents, if there is one.
	RemoveAll(path string) error
	Rename(from, to string) error
	SyncDir(dir string) error
	// Space describes the volume that holds dir.
	Space(dir string) (Space, error)
	// Lock creates the file if need be and holds it until Close or the end of the process.
	Lock(path string) (io.Closer, error)
	// Boot names this run of the machine, whose cache holds the unsynced writes. It is "" if unknown.
	Boot() string
}

// File is an open file, safe for concurrent use.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Size() (int64, error)
	Truncate(size int64) error
	// Sync makes the contents and the size durable.
	Sync() error
}

// Gatherer is a File that can read many small spans for the price of a few.
type Gatherer interface {
	// Gather copies one or more spans, which are in rising order, one after the other. If it
	// reports false, as it does when that would wait for the disk, they must be read with ReadAt.
	Gather(into []byte, spans []Span) bool
}

// Span is a part of a file.
type Span struct {
	At    int64
	Bytes int
}

// Entry is a name in a folder.
type Entry struct {
	Name  string
	Bytes int64
	IsDir bool
}

// Space is a volume's size, and how much of it this process may still use.
type Space struct {
	TotalBytes, FreeBytes int64
}

// Identity tells a file from every copy of it, and outlasts a rename and a restart of
// the machine. It is "" if the file system cannot say.
func Identity(fsys FS, path string) string {
	if able, ok := fsys.(interface{ Identity(path string) string }); ok {
		return able.Identity(path)
	}
	return ""
}

// Exists reports whether there is a file at path.
func Exists(fsys FS, path string) (bool, error) {
	file, err := fsys.Open(path, false)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, file.Close()
}

// ListIfExists is List, with no entries for a folder that is missing.
func ListIfExists(fsys FS, dir string) ([]Entry, error) {
	entries, err := fsys.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}

// ReadAt opens a file for one read.
func ReadAt(fsys FS, path string, data []byte, at int64) (int, error) {
	file, err := fsys.Open(path, false)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	return file.ReadAt(data, at)
}

func ReadFile(fsys FS, path string) ([]byte, error) {
	file, err := fsys.Open(path, false)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	size, err := file.Size()
	if err != nil {
		return nil, err
	}
	data := make([]byte, size)
	_, err = io.ReadFull(io.NewSectionReader(file, 0, size), data)
	return data, err
}

// Replace writes a file so that a crash leaves either the old contents or the new.
func Replace(fsys FS, path string, data []byte) error {
	next := path + ".next"
	file, err := fsys.Open(next, true)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(data, 0)
	if err == nil {
		err = file.Truncate(int64(len(data)))
	}
	if err == nil {
		err = file.Sync()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, fsys.RemoveAll(next))
	}
	if err := fsys.Rename(next, path); err != nil {
		return err
	}
	return fsys.SyncDir(filepath.Dir(path))
}
