package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
)

// OS is the real file system. What it creates is private to the user.
type OS struct {
	// ReadOnly opens and locks files without creating them or asking to write, as on a backup.
	ReadOnly bool
}

type osFile struct {
	*os.File
	mapping mapping
}

func (o OS) open(path string, create bool) (*os.File, error) {
	flags := os.O_RDWR
	if o.ReadOnly {
		flags = os.O_RDONLY
	} else if create {
		flags |= os.O_CREATE
	}
	file, err := os.OpenFile(path, flags, 0o600)
	return file, ExplainLimit(err)
}

func (o OS) Open(path string, create bool) (File, error) {
	file, err := o.open(path, create)
	if err != nil {
		return nil, err
	}
	return &osFile{File: file}, nil
}

func (OS) List(dir string) ([]Entry, error) {
	found, err := os.ReadDir(dir)
	if err != nil {
		return nil, ExplainLimit(err)
	}
	entries := make([]Entry, 0, len(found))
	for _, entry := range found {
		info, err := os.Stat(dir + string(os.PathSeparator) + entry.Name())
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		entries = append(entries, Entry{Name: entry.Name(), Bytes: info.Size(), IsDir: info.IsDir()})
	}
	return entries, nil
}

func (OS) MkdirAll(dir string) error    { return os.MkdirAll(dir, 0o700) }
func (OS) RemoveAll(path string) error  { return ExplainLimit(os.RemoveAll(path)) }
func (OS) Rename(from, to string) error { return os.Rename(from, to) }

func (o OS) Lock(path string) (io.Closer, error) {
	file, err := o.open(path, true)
	if err != nil {
		return nil, err
	}
	if err := lock(file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// Boot is known only on Linux.
func (OS) Boot() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}

func (f *osFile) Close() error {
	defer f.mapping.release()
	return f.File.Close()
}

func (f *osFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}
