package remote

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"time"
)

const (
	maxWatchedBytes = 16 << 20
	watchInterval   = 500 * time.Millisecond
)

type file struct {
	path    string
	content []byte
}

// watched is some files that are loaded again when they change. It goes by their
// content, since times and inodes mislead where a folder is swapped by a symlink.
type watched struct {
	what  string
	paths func() ([]string, error)
	// load changes nothing if it fails.
	load func([]file) error

	tried, seen reading
}

type reading struct {
	files []file
	err   error
}

func (r reading) equal(other reading) bool {
	return fmt.Sprint(r.err) == fmt.Sprint(other.err) &&
		slices.EqualFunc(r.files, other.files, func(a, b file) bool { return a.path == b.path && bytes.Equal(a.content, b.content) })
}

func (w *watched) read() (r reading) {
	paths, err := w.paths()
	if err != nil {
		return reading{err: err}
	}
	for _, path := range paths {
		content, err := readFile(path)
		if err != nil {
			return reading{err: err}
		}
		r.files = append(r.files, file{path, content})
	}
	return r
}

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	content, err := io.ReadAll(io.LimitReader(f, maxWatchedBytes+1))
	if len(content) > maxWatchedBytes {
		return nil, fmt.Errorf("%s is larger than %d bytes, which is the limit", path, maxWatchedBytes)
	}
	return content, err
}

func (w *watched) try(r reading) error {
	if w.tried, w.seen = r, r; r.err != nil {
		return r.err
	}
	return w.load(r.files)
}

func (w *watched) start() error {
	if err := w.try(w.read()); err != nil {
		return fmt.Errorf("read the %s: %w", w.what, err)
	}
	return nil
}

// follow takes a change once two readings agree: half a file may be valid, and lack a DENY.
func (w *watched) follow(ctx context.Context, log *slog.Logger) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(watchInterval):
		}
		switch now := w.read(); {
		case !now.equal(w.seen):
			w.seen = now
		case now.equal(w.tried):
		default:
			if err := w.try(now); err != nil {
				log.Error("cannot reload the "+w.what+"; the last good ones stay in force", "error", err)
			} else {
				log.Info("reloaded the " + w.what)
			}
		}
	}
}
