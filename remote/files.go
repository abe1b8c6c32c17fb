package remote

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"reflect"
	"time"

	"github.com/troupemq/troupe/messages/rpc"
)

const (
	maxWatchedBytes = 16 << 20
	watchInterval   = 500 * time.Millisecond
)

type file struct {
	path    string
	content []byte
}

// watchedFiles is some files that are loaded again when they change. It goes by their
// content, since times and inodes mislead where a folder is swapped by a symlink.
type watchedFiles struct {
	what  string
	paths func() ([]string, error)
	// load changes nothing if it fails.
	load func([]file) error

	// tried is what load was last given, and seen what was last read.
	tried, seen contents
}

type contents struct {
	files []file
	err   error
}

func (w *watchedFiles) read() (r contents) {
	paths, err := w.paths()
	if err != nil {
		return contents{err: err}
	}
	for _, path := range paths {
		content, err := readFile(path)
		if err != nil {
			return contents{err: err}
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

func (w *watchedFiles) try(r contents) error {
	w.tried, w.seen = r, r
	if r.err != nil {
		return r.err
	}
	return w.load(r.files)
}

// watch loads a change once two readings agree: half a file may be valid, and lack a DENY.
func (w *watchedFiles) watch(ctx context.Context, log *slog.Logger) {
	for rpc.Sleep(ctx, watchInterval) {
		switch now := w.read(); {
		case !reflect.DeepEqual(now, w.seen):
			w.seen = now
		case reflect.DeepEqual(now, w.tried):
		default:
			if err := w.try(now); err != nil {
				log.Error("cannot reload the "+w.what+"; the last good ones stay in force", "error", err)
			} else {
				log.Info("reloaded the " + w.what)
			}
		}
	}
}
