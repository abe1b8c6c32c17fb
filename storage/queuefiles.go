package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/troupemq/troupe/storage/internal/handles"
	"github.com/troupemq/troupe/storage/vfs"
)

const (
	linesPerFile      = 300_000
	maxOpenQueueFiles = 512
	// A checkpoint of few queues syncs one file at a time, to stay out of the log's way.
	filesPerSyncer = 64
	maxSyncers     = 64
)

// queueFiles are the files of all consume queues. A topic's folder is named after
// its generation, so no topic name reaches the file system.
type queueFiles struct {
	fsys  vfs.FS
	dir   string
	cache *handles.Cache

	mu       sync.Mutex
	unsynced map[string]bool
}

func newQueueFiles(fsys vfs.FS, dir string) *queueFiles {
	return &queueFiles{fsys: fsys, dir: dir, cache: handles.New(fsys, maxOpenQueueFiles), unsynced: map[string]bool{}}
}

func (f *queueFiles) topicDir(generation uint32) string {
	return filepath.Join(f.dir, strconv.FormatUint(uint64(generation), 10))
}

func queueFileName(id QueueID, offset int64) string {
	return fmt.Sprintf("%d-%020d", id.Queue, offset-offset%linesPerFile)
}

func parseQueueFileName(name string) (queue int32, first int64, ok bool) {
	queueText, offsetText, _ := strings.Cut(name, "-")
	number, _ := strconv.ParseInt(queueText, 10, 32)
	first, _ = parseOffsetName(offsetText)
	return int32(number), first, name == queueFileName(QueueID{Queue: int32(number)}, first)
}

func (f *queueFiles) path(id QueueID, offset int64) string {
	return f.topicDir(id.Generation) + string(filepath.Separator) + queueFileName(id, offset)
}

// write stores lines from offset on.
func (f *queueFiles) write(id QueueID, offset int64, lines []byte) error {
	for len(lines) > 0 {
		piece := lines[:min(int64(len(lines)), (linesPerFile-offset%linesPerFile)*lineBytes)]
		path := f.path(id, offset)
		write := func(file vfs.File) error {
			_, err := file.WriteAt(piece, offset%linesPerFile*lineBytes)
			return err
		}
		err := f.cache.With(path, true, write)
		if errors.Is(err, fs.ErrNotExist) {
			if err = f.fsys.MkdirAll(filepath.Dir(path)); err == nil {
				err = f.cache.With(path, true, write)
			}
		}
		if err != nil {
			return err
		}
		f.markUnsynced(path)
		lines, offset = lines[len(piece):], offset+int64(len(piece)/lineBytes)
	}
	return nil
}

func (f *queueFiles) markUnsynced(path string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.unsynced[path] = true
}

// read returns up to count lines from offset on, stopping at the end of a file.
// What a short or missing file lacks reads as zeros, which fail their checksums.
func (f *queueFiles) read(id QueueID, offset, count int64) ([]byte, error) {
	lines := make([]byte, min(count, linesPerFile-offset%linesPerFile)*lineBytes)
	err := f.cache.With(f.path(id, offset), false, func(file vfs.File) error {
		_, err := file.ReadAt(lines, offset%linesPerFile*lineBytes)
		return err
	})
	if errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return lines, err
}

// sync makes every write so far durable. If a failed sync loses lines, their
// checksums show it, and they are rebuilt when read.
func (f *queueFiles) sync() (err error) {
	f.mu.Lock()
	paths := f.unsynced
	f.unsynced = map[string]bool{}
	f.mu.Unlock()
	defer func() {
		for path := range paths {
			if err != nil {
				f.markUnsynced(path)
			}
		}
	}()
	dirs := map[string]bool{}
	for path := range paths {
		dirs[filepath.Dir(path)], dirs[f.dir] = true, true
	}
	if err := syncEach(paths, func(path string) error { return f.cache.With(path, false, vfs.File.Sync) }); err != nil {
		return err
	}
	return syncEach(dirs, f.fsys.SyncDir)
}

// syncEach syncs the paths that still exist. With many it has several syncs under way,
// which then share the disk's flushes. A panic in one is the caller's.
func syncEach(paths map[string]bool, syncOne func(path string) error) error {
	syncs, failed := errgroup.WithContext(context.Background())
	syncs.SetLimit(min(1+len(paths)/filesPerSyncer, maxSyncers))
	var panicked atomic.Pointer[any]
	for path := range paths {
		syncs.Go(func() error {
			defer func() {
				if reason := recover(); reason != nil {
					panicked.Store(&reason)
				}
			}()
			if failed.Err() != nil {
				return nil
			} else if err := syncOne(path); !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			return nil
		})
	}
	err := syncs.Wait()
	if reason := panicked.Load(); reason != nil {
		panic(*reason)
	}
	return err
}

// sizes lists a topic's files. A folder that cannot be read counts as empty, and is rebuilt.
func (f *queueFiles) sizes(generation uint32) map[string]int64 {
	entries, _ := f.fsys.List(f.topicDir(generation))
	sizes := make(map[string]int64, len(entries))
	for _, entry := range entries {
		sizes[entry.Name] = entry.Bytes
	}
	return sizes
}

// reaches reports whether a queue's last file is long enough for the queue to end at end.
func (f *queueFiles) reaches(sizes map[string]int64, id QueueID, end int64) bool {
	return sizes[queueFileName(id, end-1)] >= ((end-1)%linesPerFile+1)*lineBytes
}

// cutTo removes the lines past the ledger's ends. They may be those of a lost tail,
// and would pass their checksums if a failed sync lost the lines written over them.
func (f *queueFiles) cutTo(ledger *Ledger) error {
	entries, _ := f.fsys.List(f.dir)
	for _, entry := range entries {
		generation, err := strconv.ParseUint(entry.Name, 10, 32)
		if err != nil {
			continue
		}
		files, _ := f.fsys.List(f.topicDir(uint32(generation)))
		for _, found := range files {
			queue, first, ok := parseQueueFileName(found.Name)
			id, keepBytes := QueueID{uint32(generation), queue}, int64(0)
			if tip := ledger.tip(id); tip != nil {
				keepBytes = min(max(0, tip.end-first), linesPerFile) * lineBytes
			}
			if !ok || found.IsDir || found.Bytes <= keepBytes {
				continue
			}
			if err := f.cache.With(f.path(id, first), false, func(file vfs.File) error { return file.Truncate(keepBytes) }); err != nil {
				return err
			}
			f.markUnsynced(f.path(id, first))
		}
	}
	return nil
}

// removeOthers deletes the folders of topics that the ledger knows as deleted. What
// it fails to delete only takes space, and is tried again at the next checkpoint.
func (f *queueFiles) removeOthers(ledger *Ledger) {
	entries, _ := f.fsys.List(f.dir)
	for _, entry := range entries {
		generation, err := strconv.ParseUint(entry.Name, 10, 32)
		if err != nil || ledger.generations[uint32(generation)] != nil || uint32(generation) > ledger.lastGeneration {
			continue
		}
		dir := filepath.Join(f.dir, entry.Name)
		for name := range f.sizes(uint32(generation)) {
			f.cache.Forget(filepath.Join(dir, name))
		}
		_ = f.fsys.RemoveAll(dir)
	}
}
