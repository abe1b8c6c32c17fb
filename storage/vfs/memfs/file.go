package memfs

import (
	"io"
	"io/fs"
	"slices"
	"syscall"

	"github.com/troupemq/troupe/storage/vfs"
)

// file is an open file. Its fields are under its file system's lock.
type file struct {
	fs     *FS
	path   string
	node   *node
	closed bool
}

func (f *file) do(op Op, action func() error, refused func()) error {
	return f.fs.do(op, f.path, func() error {
		if f.closed {
			return fs.ErrClosed
		}
		return action()
	}, refused)
}

func (f *file) ReadAt(p []byte, at int64) (n int, err error) {
	err = f.do(Read, func() error {
		if at < 0 {
			return fs.ErrInvalid
		}
		if f.node.touchesBadPage(at, len(p)) {
			return syscall.EIO
		}
		n = copy(p, f.node.data[min(at, int64(len(f.node.data))):])
		return nil
	}, nil)
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (f *file) WriteAt(p []byte, at int64) (n int, err error) {
	err = f.do(Write, func() error {
		if at < 0 {
			return fs.ErrInvalid
		}
		overwritten := func(page int64) bool { return at <= page && page+pageBytes <= at+int64(len(p)) }
		f.node.badPages = slices.DeleteFunc(f.node.badPages, overwritten)
		if f.node.touchesBadPage(at, len(p)) {
			return syscall.EIO
		}
		n = int(max(0, min(int64(len(p)), int64(len(f.node.data))+f.fs.freeBytes()-at)))
		if n > 0 {
			f.apply(edit{at: int(at), data: slices.Clone(p[:n])})
		}
		if n < len(p) {
			return syscall.ENOSPC
		}
		return nil
	}, nil)
	return n, err
}

func (f *file) Truncate(size int64) error {
	return f.do(Truncate, func() error {
		if size < 0 {
			return fs.ErrInvalid
		}
		f.apply(edit{at: int(size)})
		return nil
	}, nil)
}

func (f *file) apply(e edit) {
	n, before := f.node, len(f.node.data)
	n.data, n.edits = e.applyTo(n.data), append(n.edits, e)
	if !n.removed {
		f.fs.usedBytes += int64(len(n.data) - before)
	}
}

func (f *file) Size() (size int64, err error) {
	err = f.do(Size, func() error { size = int64(len(f.node.data)); return nil }, nil)
	return size, err
}

func (f *file) Sync() error { return f.do(Sync, f.node.sync, f.node.dropWrites) }

func (f *file) Close() error {
	f.fs.mu.Lock()
	defer f.fs.mu.Unlock()
	if f.fs.gone {
		return ErrGone
	} else if f.closed {
		return fs.ErrClosed
	}
	f.closed = true
	if f.node.holder == f {
		f.node.holder = nil
	}
	return nil
}

// Gather implements vfs.Gatherer, so that tests take the path of a mapped read on Linux. Hooks see
// it as a Read. Whatever would fail a read makes it give up, as a page that is not in memory does.
func (f *file) Gather(into []byte, spans []vfs.Span) bool {
	err := f.do(Read, func() error {
		for _, span := range spans {
			if span.At+int64(span.Bytes) > int64(len(f.node.data)) || f.node.touchesBadPage(span.At, span.Bytes) {
				return syscall.EFAULT
			}
			into = into[copy(into[:span.Bytes], f.node.data[span.At:]):]
		}
		return nil
	}, nil)
	return err == nil
}

const pageBytes = 4096

// FailPage makes the page that has a byte of a file unreadable, as a bad sector does. A write
// of a part of it fails too, and one of all of it cures it. So does Kill or Crash.
func (m *FS) FailPage(path string, at int64) error {
	opened, err := m.Open(path, false)
	if err != nil {
		return err
	}
	m.mu.Lock()
	n := opened.(*file).node
	n.badPages = append(n.badPages, at-at%pageBytes)
	m.mu.Unlock()
	return opened.Close()
}

func (n *node) touchesBadPage(at int64, length int) bool {
	return slices.ContainsFunc(n.badPages, func(page int64) bool { return page < at+int64(length) && at < page+pageBytes })
}
