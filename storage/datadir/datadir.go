// Package datadir manages a data folder: its names and its lock, the markers that
// say how its last process ended, and the small files beside the commit log and the indexes.
package datadir

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/vfs"
)

var be = binary.BigEndian

// The names in a data folder, beside those that package commitlog has.
const (
	QueueDir       = "consumequeue"
	TimerDir       = "timers"
	KeyDir         = "index"
	ConfigDir      = "config"
	CheckpointFile = "checkpoint"
	// AbortFile is there while a process uses the folder, and has the id of the machine's boot.
	AbortFile = "abort"
	lockFile  = "lock"
)

// Dir is a data folder that this process has to itself.
type Dir struct {
	FS   vfs.FS
	Root string
	// History lasts from one opening of the log to the next.
	History commitlog.History

	lock      io.Closer
	cacheLost bool
	// checkpointBytes is the size of the last checkpoint read or written, without its queues' tails.
	checkpointBytes atomic.Int64
}

// Claim locks a data folder, creating it if need be. A folder that is in use, is
// not writable, has a newer format, is RocketMQ's or is half imported is refused and left as it was.
func Claim(fsys vfs.FS, dir string) (*Dir, error) {
	f := &Dir{FS: fsys, Root: dir}
	entries, err := vfs.ListIfExists(fsys, dir)
	if err != nil {
		return nil, f.Unwritable(err)
	}
	if named(entries, importFile) {
		return nil, fmt.Errorf("the data folder %s holds an import that has not finished; let `troupe import` finish, or run it again", dir)
	}
	if _, err := f.FindLog(); err != nil {
		return nil, err
	}
	return f.claim("another broker; stop that one, or", func() error { return f.Unwritable(f.markInUse()) })
}

// claim locks the folder and prepares it. inUseBy is for the refusal of a folder that is locked.
func (f *Dir) claim(inUseBy string, prepare func() error) (*Dir, error) {
	err := f.FS.MkdirAll(f.Root)
	if err == nil {
		f.lock, err = f.FS.Lock(f.Path(lockFile))
	}
	if errors.Is(err, vfs.ErrLocked) {
		return nil, fmt.Errorf("the data folder %s is in use by %s choose another folder with --data", f.Root, inUseBy)
	} else if err != nil {
		return nil, f.Unwritable(err)
	}
	if err := prepare(); err != nil {
		_ = f.lock.Close()
		return nil, err
	}
	return f, nil
}

// Path joins names to the folder.
func (f *Dir) Path(names ...string) string {
	return filepath.Join(append([]string{f.Root}, names...)...)
}

// Unwritable wraps a failure with what the operator can do about it. It leaves nil as it is.
func (f *Dir) Unwritable(cause error) error {
	if cause == nil {
		return nil
	}
	if vfs.OutOfDescriptors(cause) { // it has its remedy already, and another folder would not help
		return fmt.Errorf("cannot write to the data folder %s: %w", f.Root, cause)
	}
	if errors.Is(cause, fs.ErrPermission) {
		return fmt.Errorf("cannot write to the data folder %s: %w; or choose another folder with --data", f.Root, vfs.ExplainDenied(cause, f.Root))
	}
	return fmt.Errorf("cannot write to the data folder %s (%w); %s, or choose another folder with --data", f.Root, cause, remedy(cause))
}

// remedy is what an operator can do about an error from the data folder.
func remedy(cause error) string {
	switch {
	case errors.Is(cause, syscall.EROFS):
		return "mount its volume for writing"
	case errors.Is(cause, syscall.ENOSPC):
		return "free some space on its volume"
	case errors.Is(cause, syscall.EDQUOT):
		return "free some space or raise this user's disk quota"
	case errors.Is(cause, syscall.EIO):
		return "check its disk and the kernel's log"
	case errors.Is(cause, syscall.ENOTDIR), errors.Is(cause, syscall.EISDIR), errors.Is(cause, fs.ErrExist):
		return "move away what is in the way at that path"
	}
	return "check the path and its volume"
}

// markInUse learns how the last process ended, and makes the abort file and the subfolders.
func (f *Dir) markInUse() error {
	if err := f.checkSubfolders(); err != nil {
		return err
	}
	if err := f.markOldBackup(); err != nil {
		return err
	}
	boot, err := vfs.ReadFile(f.FS, f.Path(AbortFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	f.cacheLost = err == nil && (len(boot) == 0 || string(boot) != f.FS.Boot())
	if !f.cacheLost {
		if err := f.recordBoot(); err != nil {
			return err
		}
	}
	for _, name := range []string{commitlog.LogDir, QueueDir, ConfigDir} {
		if err := f.FS.MkdirAll(f.Path(name)); err != nil {
			return err
		}
	}
	// The names that lead to the folder must be durable too. Those folders may be
	// closed to us or on a volume that cannot sync, so only a failing disk counts.
	for dir := filepath.Clean(f.Root); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if err := f.FS.SyncDir(filepath.Dir(dir)); errors.Is(err, syscall.EIO) {
			return err
		}
	}
	return f.FS.SyncDir(f.Root)
}

// checkSubfolders finds one that takes no new files, which the broker might otherwise meet only hours later.
func (f *Dir) checkSubfolders() error {
	checker, ok := f.FS.(interface{ CheckWritable(dir string) error })
	if !ok {
		return nil
	}
	for _, name := range []string{".", commitlog.LogDir, QueueDir, TimerDir, KeyDir} {
		if err := checker.CheckWritable(f.Path(name)); err != nil {
			return err
		}
	}
	return nil
}

// recordBoot puts the boot id in the abort file. An id that a power loss or a full
// disk damages reads as another boot's, which is the safe side.
func (f *Dir) recordBoot() error {
	abort, err := f.FS.Open(f.Path(AbortFile), true)
	if err != nil {
		return err
	}
	boot := []byte(f.FS.Boot())
	_, _ = abort.WriteAt(boot, 0)
	_ = abort.Truncate(int64(len(boot)))
	return abort.Close()
}

// Release unlocks the folder. clean says that everything written is synced.
func (f *Dir) Release(clean bool) error {
	var err error
	if clean && !f.cacheLost {
		err = errors.Join(f.FS.RemoveAll(f.Path(AbortFile)), f.FS.SyncDir(f.Root))
	}
	return errors.Join(err, f.lock.Close())
}

// FindLog reads what the folder has of a commit log, and refuses one that this process cannot use.
func (f *Dir) FindLog() (*commitlog.Found, error) {
	found, err := commitlog.Find(f.FS, f.Root)
	if err != nil {
		return nil, f.Unwritable(err)
	}
	if err := found.Check(); err != nil || found.Recognized() {
		return found, err
	}
	// The folder has nothing of Troupe's, and may be RocketMQ's.
	entries, err := vfs.ListIfExists(f.FS, f.Root)
	if err != nil {
		return nil, f.Unwritable(err)
	}
	foreign := len(found.Segments) > 0 || slices.ContainsFunc(entries, func(e vfs.Entry) bool {
		return e.Name == CheckpointFile || e.Name == "timerwheel" || strings.HasPrefix(e.Name, "dledger-")
	})
	if foreign {
		return nil, fmt.Errorf("the data folder %s holds a RocketMQ store, which Troupe does not open in place; "+
			"copy it into an empty folder with `troupe import %[1]s --data DIR`, and start with --data DIR", f.Root)
	}
	return found, nil
}

// Remove deletes files or folders, durably.
func (f *Dir) Remove(names ...string) error {
	for _, name := range names {
		if err := f.FS.RemoveAll(f.Path(name)); err != nil {
			return err
		}
	}
	return f.FS.SyncDir(f.Root)
}

// MakeLogDirs makes the folders of the log and of the consume queues, durably.
func (f *Dir) MakeLogDirs() error {
	return errors.Join(f.FS.MkdirAll(f.Path(commitlog.LogDir)), f.FS.MkdirAll(f.Path(QueueDir)), f.FS.SyncDir(f.Root))
}

func (f *Dir) Has(name string) (bool, error) { return vfs.Exists(f.FS, f.Path(name)) }

// CacheLost reports whether the last process did not stop cleanly and the machine has
// restarted since. It holds, on disk too, until ClearCacheLost.
func (f *Dir) CacheLost() bool { return f.cacheLost }

// ClearCacheLost is for a recovery that has dealt with all that a power loss may have taken.
func (f *Dir) ClearCacheLost() error {
	if !f.cacheLost {
		return nil
	}
	err := f.recordBoot()
	f.cacheLost = err != nil
	return err
}

// OpenStopped keeps brokers out of a data folder until Release(false), and changes nothing.
func OpenStopped(fsys vfs.FS, dir string) (*Dir, error) {
	f := &Dir{FS: fsys, Root: dir, lock: io.NopCloser(nil)}
	entries, err := fsys.List(dir)
	if err == nil && named(entries, lockFile) {
		f.lock, err = fsys.Lock(f.Path(lockFile))
	}
	if errors.Is(err, vfs.ErrLocked) {
		return nil, fmt.Errorf("the data folder %s is in use; stop its broker first", dir)
	} else if err != nil {
		return nil, fmt.Errorf("cannot read the data folder: %w", vfs.ExplainDenied(err, dir))
	}
	return f, nil
}

func named(entries []vfs.Entry, name string) bool {
	return slices.ContainsFunc(entries, func(e vfs.Entry) bool { return e.Name == name })
}

// importFile is in a data folder from before an import writes to it until its result is verified.
const importFile = "importing"

// ClaimForImport is Claim for a folder that is empty, or that an import did not finish, whose
// work it deletes. No broker starts on the folder until FinishImport.
func ClaimForImport(fsys vfs.FS, dir string) (*Dir, error) {
	f := &Dir{FS: fsys, Root: dir}
	if err := f.refuseOccupied(); err != nil {
		return nil, err
	}
	return f.claim("a broker or another import;", f.beginImport)
}

func (f *Dir) beginImport() error {
	if err := f.refuseOccupied(); err != nil { // again, now that nobody else can change it
		return err
	}
	marker, err := f.FS.Open(f.Path(importFile), true)
	if err == nil {
		err = errors.Join(marker.Sync(), marker.Close(), f.FS.SyncDir(f.Root))
	}
	for _, name := range []string{commitlog.StateFile, CheckpointFile, commitlog.LogDir, QueueDir, TimerDir, ConfigDir, LostTailFile, originFile, AbortFile} {
		if err == nil {
			err = f.FS.RemoveAll(f.Path(name))
		}
	}
	if err == nil {
		err = f.markInUse()
	}
	return f.Unwritable(err)
}

// FinishImport lets brokers start on the folder. A checkpoint must cover the whole log.
func (f *Dir) FinishImport() error { return f.Remove(importFile) }

func (f *Dir) refuseOccupied() error {
	entries, err := vfs.ListIfExists(f.FS, f.Root)
	if err != nil {
		return f.Unwritable(err)
	}
	for _, entry := range entries {
		if entry.Name != lockFile && entry.Name != "lost+found" && !named(entries, importFile) {
			return fmt.Errorf("the data folder %s is not empty (it has %s), and an import overwrites nothing; choose an empty folder with --data", f.Root, entry.Name)
		}
	}
	return nil
}
