//go:build unix

package vfs

import (
	"errors"
	"io/fs"
	"math"
	"os"

	"golang.org/x/sys/unix"
)

func (OS) SyncDir(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return ExplainLimit(err)
	}
	return errors.Join(file.Sync(), file.Close())
}

// OpenFileLimit is how many files and sockets the process may have open. Go has raised it as far as it may.
func (OS) OpenFileLimit() int {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxInt32
	}
	return int(min(limit.Cur, math.MaxInt32))
}

func (OS) Space(dir string) (Space, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return Space{}, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	// As df does, leave out the blocks that are reserved for root.
	block := uint64(stat.Bsize)
	return Space{TotalBytes: int64((stat.Blocks - stat.Bfree + stat.Bavail) * block), FreeBytes: int64(stat.Bavail * block)}, nil
}

func lock(file *os.File) error {
	err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return ErrLocked
	}
	return err
}
