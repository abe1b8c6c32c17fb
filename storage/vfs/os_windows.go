package vfs

import (
	"errors"
	"io/fs"
	"math"
	"os"

	"golang.org/x/sys/windows"
)

// SyncDir has nothing to do: NTFS journals names, and Windows cannot sync a folder.
func (OS) SyncDir(string) error { return nil }

// OpenFileLimit is no limit, since Windows has none that a node could reach.
func (OS) OpenFileLimit() int { return math.MaxInt32 }

func (OS) Space(dir string) (Space, error) {
	name, err := windows.UTF16PtrFromString(dir)
	var free, total uint64
	if err == nil {
		err = windows.GetDiskFreeSpaceEx(name, &free, &total, nil)
	}
	if err != nil {
		return Space{}, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	return Space{TotalBytes: int64(total), FreeBytes: int64(free)}, nil
}

func lock(file *os.File) error {
	const flags = windows.LOCKFILE_EXCLUSIVE_LOCK | windows.LOCKFILE_FAIL_IMMEDIATELY
	err := windows.LockFileEx(windows.Handle(file.Fd()), flags, 0, 1, 0, new(windows.Overlapped))
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return ErrLocked
	}
	return err
}
