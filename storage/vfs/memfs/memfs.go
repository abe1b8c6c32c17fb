// Package memfs is a file system in memory that can fail, stall, fill up and lose
// power. It starts no goroutine and no timer, so it works in a synctest bubble.
package memfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/troupemq/troupe/messages/collect"
	"github.com/troupemq/troupe/storage/vfs"
)

// ErrGone is the result of every call after Crash or Kill.
var ErrGone = errors.New("the process has ended")

// ErrPretend, from a hook, makes an operation do nothing and report success, as a disk that lies about syncs does.
var ErrPretend = errors.New("the operation is only pretended")

// Op is a kind of operation, as a hook sees it.
type Op string

// Create is an Open that may create the file. Rename has the new name as its path.
const (
	Open     Op = "open"
	Create   Op = "create"
	List     Op = "list"
	Mkdir    Op = "mkdir"
	Remove   Op = "remove"
	Rename   Op = "rename"
	SyncDir  Op = "syncdir"
	Space    Op = "space"
	Lock     Op = "lock"
	Read     Op = "read"
	Write    Op = "write"
	Size     Op = "size"
	Truncate Op = "truncate"
	Sync     Op = "sync"
)

// Changes reports whether the operation can change what is on the disk.
func (op Op) Changes() bool {
	return !slices.Contains([]Op{Open, List, Space, Read, Size}, op)
}

// FS is a vfs.FS, safe for concurrent use. Relative paths start at the root.
type FS struct {
	boot string
	hook atomic.Pointer[func(Op, string) error]

	mu                                 sync.Mutex
	root                               *node
	gone                               bool
	totalBytes, othersBytes, usedBytes int64
}

var boots atomic.Int64

func newBoot() string { return fmt.Sprint("boot-", boots.Add(1)) }

// New returns an empty volume of 1 TiB.
func New() *FS { return &FS{boot: newBoot(), root: newDir(), totalBytes: 1 << 40} }

// SetHook has hook called before each operation, with no lock held. If it returns
// an error the operation fails with it and does nothing, except that a failed Sync
// acts as on Linux: the writes since the last one still read back, but never reach
// the disk unless they are made again. A nil hook removes it.
func (m *FS) SetHook(hook func(op Op, path string) error) { m.hook.Store(&hook) }

// SetSpace sizes the volume. A write stores what fits, and then fails with ENOSPC.
func (m *FS) SetSpace(total, usedByOthers int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.totalBytes, m.othersBytes = total, usedByOthers
}

// Crash returns what a power loss leaves, with no locks and no hook. Of the unsynced
// names, and the unsynced writes in pieces of 512 bytes, any may be lost; with a
// nil rng all are. It may be called again for another outcome.
func (m *FS) Crash(rng *rand.Rand) *FS {
	survives := func() bool { return false }
	if rng != nil {
		// Some crashes lose nearly everything and some nearly nothing.
		share := []float64{0.1, 0.5, 0.9, 0.99}[rng.IntN(4)]
		survives = func() bool { return rng.Float64() < share }
	}
	return m.end(newBoot(), func(root *node) *node { return root.afterPowerLoss(survives) })
}

// Kill returns what the next process finds: the cache as it was, with no locks and no hook.
func (m *FS) Kill() *FS {
	return m.end(m.boot, func(root *node) *node { return root.clone(map[*node]*node{}) })
}

func (m *FS) end(boot string, remains func(*node) *node) *FS {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.gone = true
	next := &FS{boot: boot, root: remains(m.root), totalBytes: m.totalBytes, othersBytes: m.othersBytes}
	next.root.walk(func(n *node) { next.usedBytes += int64(len(n.data)) })
	return next
}

// do runs the hook and then, under the lock, either action or refused, which may be nil.
func (m *FS) do(op Op, path string, action func() error, refused func()) (err error) {
	if hook := m.hook.Load(); hook != nil && *hook != nil {
		err = (*hook)(op, path)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.gone:
		err = ErrGone
	case err == nil:
		err = action()
	case errors.Is(err, ErrPretend):
		err = nil
	case refused != nil:
		refused()
	}
	if err != nil {
		return &fs.PathError{Op: string(op), Path: path, Err: err}
	}
	return nil
}

func split(path string) []string {
	return slices.DeleteFunc(strings.Split(filepath.ToSlash(filepath.Clean(path)), "/"),
		func(name string) bool { return name == "" || name == "." })
}

func (m *FS) dir(names []string, create bool) (*node, error) {
	dir := m.root
	for _, name := range names {
		if dir.names[name] == nil && create {
			dir.link(naming{name: newDir()})
		}
		dir = dir.names[name]
		if dir == nil {
			return nil, fs.ErrNotExist
		} else if !dir.isDir() {
			return nil, syscall.ENOTDIR
		}
	}
	return dir, nil
}

func (m *FS) parent(path string) (dir *node, name string, err error) {
	names := split(path)
	if len(names) == 0 {
		return nil, "", syscall.EISDIR
	}
	dir, err = m.dir(names[:len(names)-1], false)
	return dir, names[len(names)-1], err
}

func (m *FS) file(path string, create bool) (*node, error) {
	dir, name, err := m.parent(path)
	if err != nil {
		return nil, err
	}
	if dir.names[name] == nil && create {
		dir.link(naming{name: new(node)})
	}
	n := dir.names[name]
	if n == nil {
		return nil, fs.ErrNotExist
	} else if n.isDir() {
		return nil, syscall.EISDIR
	}
	return n, nil
}

func (m *FS) freeBytes() int64 { return max(0, m.totalBytes-m.othersBytes-m.usedBytes) }

// release gives back the space of a file or folder that has lost its name.
func (m *FS) release(removed *node) {
	if removed != nil {
		removed.walk(func(n *node) { m.usedBytes, n.removed = m.usedBytes-int64(len(n.data)), true })
	}
}

func (m *FS) Boot() string { return m.boot }

func (m *FS) Open(path string, create bool) (vfs.File, error) {
	op, f := Open, &file{fs: m, path: path}
	if create {
		op = Create
	}
	if err := m.do(op, path, func() (err error) { f.node, err = m.file(path, create); return err }, nil); err != nil {
		return nil, err
	}
	return f, nil
}

func (m *FS) List(path string) (entries []vfs.Entry, err error) {
	err = m.do(List, path, func() error {
		dir, err := m.dir(split(path), false)
		if err != nil {
			return err
		}
		for name, n := range collect.ByKey(dir.names) {
			entries = append(entries, vfs.Entry{Name: name, Bytes: int64(len(n.data)), IsDir: n.isDir()})
		}
		return nil
	}, nil)
	return entries, err
}

func (m *FS) MkdirAll(path string) error {
	return m.do(Mkdir, path, func() error { _, err := m.dir(split(path), true); return err }, nil)
}

func (m *FS) RemoveAll(path string) error {
	return m.do(Remove, path, func() error {
		dir, name, err := m.parent(path)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err == nil && dir.names[name] != nil {
			m.release(dir.names[name])
			dir.link(naming{name: nil})
		}
		return err
	}, nil)
}

// Rename is atomic across a power loss only within one folder.
func (m *FS) Rename(from, to string) error {
	return m.do(Rename, to, func() error {
		source, oldName, err := m.parent(from)
		if err != nil {
			return err
		}
		target, newName, err := m.parent(to)
		if err != nil {
			return err
		}
		moved, replaced := source.names[oldName], target.names[newName]
		switch {
		case moved == nil:
			return fs.ErrNotExist
		case moved == replaced:
			return nil
		case replaced != nil && replaced.isDir():
			return fs.ErrExist
		case source == target:
			source.link(naming{oldName: nil, newName: moved})
		default:
			source.link(naming{oldName: nil})
			target.link(naming{newName: moved})
		}
		m.release(replaced)
		return nil
	}, nil)
}

func (m *FS) SyncDir(path string) error {
	return m.do(SyncDir, path, func() error {
		dir, err := m.dir(split(path), false)
		if err == nil {
			dir.durableNames, dir.namings = maps.Clone(dir.names), nil
		}
		return err
	}, nil)
}

func (m *FS) Space(path string) (space vfs.Space, err error) {
	err = m.do(Space, path, func() error {
		space = vfs.Space{TotalBytes: m.totalBytes, FreeBytes: m.freeBytes()}
		_, err := m.dir(split(path), false)
		return err
	}, nil)
	return space, err
}

func (m *FS) Lock(path string) (io.Closer, error) {
	f := &file{fs: m, path: path}
	err := m.do(Lock, path, func() (err error) {
		f.node, err = m.file(path, true)
		if err != nil {
			return err
		}
		if f.node.holder != nil {
			return vfs.ErrLocked
		}
		f.node.holder = f
		return nil
	}, nil)
	if err != nil {
		return nil, err
	}
	return f, nil
}
