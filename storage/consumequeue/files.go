package consumequeue

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/internal/handles"
	"github.com/troupemq/troupe/storage/vfs"
)

const (
	// EntriesPerFile is how many offsets a file spans.
	EntriesPerFile = 300_000
	// A checkpoint of few queues syncs one file at a time, to stay out of the log's way.
	filesPerSyncer = 64
	maxSyncers     = 64
)

// Files are the files of all consume queues. A topic's folder is named after
// its generation, so no topic name reaches the file system.
type Files struct {
	fsys  vfs.FS
	dir   string
	cache *handles.Cache
	// folderSyncers is how many folders may be open at once, to be synced. They are not in the cache.
	folderSyncers int

	mu       sync.Mutex
	unsynced map[string]bool
}

// NewFiles opens nothing yet.
func NewFiles(fsys vfs.FS, dir string) *Files {
	share := vfs.OpenFilesOf(fsys).QueueFiles
	folders := share / 8
	return &Files{fsys: fsys, dir: dir, cache: handles.New(fsys, share-folders), folderSyncers: folders, unsynced: map[string]bool{}}
}

// Close waits for reads and writes under way, and syncs nothing.
func (f *Files) Close() { f.cache.Close() }

// TopicDir is the folder of a topic's queues.
func (f *Files) TopicDir(generation uint32) string {
	return filepath.Join(f.dir, strconv.FormatUint(uint64(generation), 10))
}

func fileName(id messages.QueueID, offset int64) string {
	return fmt.Sprintf("%d-%020d", id.Queue, offset-offset%EntriesPerFile)
}

func parseFileName(name string) (queue int32, first int64, ok bool) {
	queueText, offsetText, _ := strings.Cut(name, "-")
	number, _ := strconv.ParseInt(queueText, 10, 32)
	first, _ = commitlog.ParseOffsetName(offsetText)
	return int32(number), first, name == fileName(messages.QueueID{Queue: int32(number)}, first)
}

// Path is the file that has an offset of a queue.
func (f *Files) Path(id messages.QueueID, offset int64) string {
	return f.TopicDir(id.Generation) + string(filepath.Separator) + fileName(id, offset)
}

func (f *Files) write(id messages.QueueID, offset int64, entries []byte) error {
	for len(entries) > 0 {
		piece := entries[:min(int64(len(entries)), (EntriesPerFile-offset%EntriesPerFile)*EntryBytes)]
		path := f.Path(id, offset)
		position := offset % EntriesPerFile * EntryBytes
		err := f.cache.Write(path, true, piece, position)
		if errors.Is(err, fs.ErrNotExist) {
			if err := f.fsys.MkdirAll(filepath.Dir(path)); err != nil {
				return err
			}
			err = f.cache.Write(path, true, piece, position)
		}
		if err != nil {
			return err
		}
		f.markUnsynced(path)
		entries, offset = entries[len(piece):], offset+int64(len(piece)/EntryBytes)
	}
	return nil
}

func (f *Files) markUnsynced(path string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.unsynced[path] = true
}

// read returns up to count entries from offset on, stopping at the end of a file.
// What a short or missing file lacks reads as zeros, which fail their checksums.
func (f *Files) read(id messages.QueueID, offset, count int64) ([]byte, error) {
	entries := make([]byte, min(count, EntriesPerFile-offset%EntriesPerFile)*EntryBytes)
	err := f.cache.With(f.Path(id, offset), false, func(file vfs.File) error {
		_, err := file.ReadAt(entries, offset%EntriesPerFile*EntryBytes)
		return err
	})
	if errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return entries, err
}

// Sync makes every write so far durable. If a failed sync loses entries, their
// checksums show it, and they are rebuilt when read.
func (f *Files) Sync() error {
	f.mu.Lock()
	paths := f.unsynced
	f.unsynced = map[string]bool{}
	f.mu.Unlock()
	dirs := map[string]bool{}
	for path := range paths {
		dirs[filepath.Dir(path)], dirs[f.dir] = true, true
	}
	err := syncEach(paths, maxSyncers, func(path string) error { return f.cache.With(path, false, vfs.File.Sync) })
	if err == nil {
		err = syncEach(dirs, f.folderSyncers, f.fsys.SyncDir)
	}
	if err != nil {
		for path := range paths {
			f.markUnsynced(path)
		}
	}
	return err
}

// syncEach syncs the paths that still exist. With many it has several syncs under way,
// which then share the disk's flushes. A panic in one is the caller's.
func syncEach(paths map[string]bool, atOnce int, syncOne func(path string) error) error {
	syncs, failed := errgroup.WithContext(context.Background())
	syncs.SetLimit(min(1+len(paths)/filesPerSyncer, atOnce))
	var panicked atomic.Pointer[any]
	for _, path := range slices.Sorted(maps.Keys(paths)) {
		syncs.Go(func() error {
			defer func() {
				if reason := recover(); reason != nil {
					panicked.Store(&reason)
				}
			}()
			if failed.Err() != nil {
				return nil
			}
			if err := syncOne(path); !errors.Is(err, fs.ErrNotExist) {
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
func (f *Files) sizes(generation uint32) map[string]int64 {
	entries, _ := f.fsys.List(f.TopicDir(generation))
	sizes := make(map[string]int64, len(entries))
	for _, entry := range entries {
		sizes[entry.Name] = entry.Bytes
	}
	return sizes
}

// generations lists the topics that have a folder.
func (f *Files) generations() (found []uint32) {
	dirs, _ := f.fsys.List(f.dir)
	for _, dir := range dirs {
		if generation, err := strconv.ParseUint(dir.Name, 10, 32); err == nil {
			found = append(found, uint32(generation))
		}
	}
	return found
}

// truncateTo removes the entries past each queue's end. They may be those of a lost tail,
// and would pass their checksums if a failed sync lost the entries written over them.
func (f *Files) truncateTo(end func(messages.QueueID) int64) error {
	for _, generation := range f.generations() {
		files, _ := f.fsys.List(f.TopicDir(generation))
		for _, found := range files {
			queue, first, ok := parseFileName(found.Name)
			id := messages.QueueID{Generation: generation, Queue: queue}
			keepBytes := min(max(0, end(id)-first), EntriesPerFile) * EntryBytes
			if !ok || found.IsDir || found.Bytes <= keepBytes {
				continue
			}
			if err := f.cache.With(f.Path(id, first), false, func(file vfs.File) error { return file.Truncate(keepBytes) }); err != nil {
				return err
			}
			f.markUnsynced(f.Path(id, first))
		}
	}
	return nil
}

// RemoveTopics deletes the folders of deleted topics. What it fails to delete
// only takes space, and is tried again at the next checkpoint.
func (f *Files) RemoveTopics(deleted func(generation uint32) bool) {
	for _, generation := range f.generations() {
		if !deleted(generation) {
			continue
		}
		for name := range f.sizes(generation) {
			f.cache.Forget(filepath.Join(f.TopicDir(generation), name))
		}
		_ = f.fsys.RemoveAll(f.TopicDir(generation))
	}
}

// EntryBytes is the size of an entry: log offset, size, tag hash and checksum.
const EntryBytes = 20

var be = binary.BigEndian

// entry is one message's place in the log. A size of 0 marks one that is lost. Its entry has the
// log offset of what follows it so that a queue's log offsets never fall.
type entry struct {
	logOffset int64
	size      int32
	tagHash   int32
}

// AppendEntry encodes the entry for a frame that puts a message in a queue.
func AppendEntry(dst []byte, f frame.Frame, logOffset int64) []byte {
	id, record, _ := f.Message()
	tagHash := messages.TagHash(record.Properties().Get(messages.PropertyTags))
	return entry{logOffset, int32(len(f)), tagHash}.append(dst, id, record.QueueOffset())
}

func entryChecksum(raw []byte, id messages.QueueID, offset int64) uint32 {
	return frame.Checksum(raw[:EntryBytes-4]) ^ frame.Salt(uint64(id.Generation)<<40^uint64(id.Queue)<<8, offset*0x10001)
}

func (e entry) append(dst []byte, id messages.QueueID, offset int64) []byte {
	dst = be.AppendUint64(dst, uint64(e.logOffset))
	dst = be.AppendUint32(dst, uint32(e.size))
	dst = be.AppendUint32(dst, uint32(e.tagHash))
	return be.AppendUint32(dst, entryChecksum(dst[len(dst)-(EntryBytes-4):], id, offset))
}

func decodeEntry(raw []byte) entry {
	return entry{int64(be.Uint64(raw)), int32(be.Uint32(raw[8:])), int32(be.Uint32(raw[12:]))}
}

func parseEntry(raw []byte, id messages.QueueID, offset int64) (e entry, intact bool) {
	e = decodeEntry(raw)
	return e, be.Uint32(raw[16:]) == entryChecksum(raw, id, offset)
}

// BadEntryError means that a queue's files are wrong at an offset. Queue.Rebuild corrects that.
type BadEntryError struct{ Offset int64 }

func (e BadEntryError) Error() string {
	return fmt.Sprintf("the consume queue is damaged at offset %d", e.Offset)
}

// Verifier compares one queue's files with the log, and changes nothing. The zero value is ready for use.
type Verifier struct {
	// entries are from the file, from offset first on.
	entries []byte
	first   int64
	// tail is what is left of the checkpoint's entries for the offsets from tailFrom on.
	tail     []byte
	tailFrom int64
}

// UseTail has the verifier go by a checkpoint's tail of the queue, and not by the files, where that reaches.
func (v *Verifier) UseTail(tail *messages.QueueTail) {
	v.tail, v.tailFrom = tail.Entries, tail.From.Offset
}

// InTail reports whether an offset's entry is to be in the checkpoint.
func (v *Verifier) InTail(offset int64) bool { return v.tail != nil && offset >= v.tailFrom }

// Matches reports whether the files have the right entry for a frame that puts a message in the queue.
func (v *Verifier) Matches(files *Files, id messages.QueueID, offset int64, f frame.Frame, logOffset int64) bool {
	const entriesPerRead = 128
	want := AppendEntry(make([]byte, 0, EntryBytes), f, logOffset)
	if v.InTail(offset) {
		// Calls come in the order of offsets. An entry that is passed over is that of a damaged message.
		_, rest, found := bytes.Cut(v.tail, want)
		if found {
			v.tail = rest
		}
		return found
	}
	if offset < v.first || offset >= v.first+int64(len(v.entries)/EntryBytes) {
		v.entries, _ = files.read(id, offset, entriesPerRead) // what cannot be read is zeros
		v.first = offset
	}
	return bytes.HasPrefix(v.entries[(offset-v.first)*EntryBytes:], want)
}
