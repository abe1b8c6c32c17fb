package vfs

import (
	"errors"
	"fmt"
	"math"
	"syscall"
)

// A store keeps at most this many files open. With a low limit on open files, it takes a part of that limit.
const (
	maxOpenSegments   = 128
	maxOpenQueueFiles = 512
	// otherOpenFiles is for the lock and the state file, and for what is opened briefly: indexes, checkpoints and folders.
	otherOpenFiles = 32
)

// OpenFiles says how many files of each kind a store may have open at once.
type OpenFiles struct {
	Segments, QueueFiles, Others int
}

// OpenFilesWithin is a store's share of a process's limit on open files.
func OpenFilesWithin(limit int) OpenFiles {
	return OpenFiles{
		Segments:   min(max(limit/16, 4), maxOpenSegments),
		QueueFiles: min(max(limit/8, 8), maxOpenQueueFiles),
		Others:     otherOpenFiles,
	}
}

// OpenFilesOf is the share of a store on a file system, which need not have a limit.
func OpenFilesOf(fsys FS) OpenFiles {
	if limited, ok := fsys.(interface{ OpenFileLimit() int }); ok {
		return OpenFilesWithin(limited.OpenFileLimit())
	}
	return OpenFilesWithin(math.MaxInt32)
}

// Total is how many descriptors the store needs.
func (o OpenFiles) Total() int { return o.Segments + o.QueueFiles + o.Others }

// RaiseLimitAdvice tells an operator how to give a process more descriptors.
const RaiseLimitAdvice = "raise the limit with `ulimit -n`, LimitNOFILE in a systemd unit, or --ulimit nofile for a container"

// OutOfDescriptors reports whether an error comes from the process's or the machine's limit on open files.
func OutOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// ExplainLimit adds the cause and the remedy to an error that comes from a limit on open files.
// It leaves any other as it is.
func ExplainLimit(err error) error {
	switch {
	case errors.Is(err, syscall.EMFILE):
		return fmt.Errorf("%w: the process has reached its limit on open files; %s", err, RaiseLimitAdvice)
	case errors.Is(err, syscall.ENFILE):
		return fmt.Errorf("%w: the machine has reached its limit on open files; stop the program that holds them, or raise fs.file-max", err)
	}
	return err
}
