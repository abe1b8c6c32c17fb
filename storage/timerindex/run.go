package timerindex

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/datadir"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/internal/sortedrun"
	"github.com/troupemq/troupe/storage/ledger"
	"github.com/troupemq/troupe/storage/vfs"
)

const (
	timerBytes     = 24
	timersPerBlock = 128
	blockBytes     = timersPerBlock*timerBytes + sortedrun.ChecksumBytes
)

var be = binary.BigEndian

var format = &sortedrun.Format[ledger.Timer]{
	RecordBytes:  timerBytes,
	BlockRecords: timersPerBlock,
	Append: func(dst []byte, timer ledger.Timer) []byte {
		dst = be.AppendUint64(dst, uint64(timer.DueMS))
		dst = be.AppendUint64(dst, uint64(timer.Handle))
		return be.AppendUint64(dst, uint64(timer.LogOffset))
	},
	Parse: func(raw []byte) ledger.Timer {
		return ledger.Timer{DueMS: int64(be.Uint64(raw)), Handle: int64(be.Uint64(raw[8:])), LogOffset: int64(be.Uint64(raw[16:]))}
	},
}

// runFile is a file of sorted timers.
type runFile struct {
	log    *commitlog.Log
	path   string
	number uint64
	// first and last are the lowest and highest log offset in it.
	first, last int64
}

// Salt ties a block to its place and to the extent of the log, since a rebuilt index uses the numbers again.
func (f *runFile) Salt(position int64) uint32 {
	return frame.Salt(f.log.ID()^f.number<<32^uint64(f.last), f.first<<20^position/blockBytes*timersPerBlock)
}

// ReadAt opens the file for each block, since there may be very many runs.
func (f *runFile) ReadAt(block []byte, position int64) (int, error) {
	return vfs.ReadAt(f.log.FS, f.path, block, position)
}

func (f *runFile) Damaged(cause error) error { return badRunError{f, cause} }

// run is a place in some sorted timers. A copy of the value reads on by itself.
type run struct {
	// file is nil for timers that are in memory.
	file   *runFile
	timers sortedrun.Reader[ledger.Timer]
	next   int64
	// head is the timer at next, once readHead has read it.
	head ledger.Timer
}

func byHead(a, b *run) int { return a.head.Compare(b.head) }

// badRunError is about a run that is damaged, missing or unreadable.
type badRunError struct {
	file  *runFile
	cause error
}

func (e badRunError) Error() string { return e.file.path + ": " + e.cause.Error() }

func dir(log *commitlog.Log) string { return filepath.Join(log.Root, datadir.TimerDir) }

// openRun reads nothing yet.
func openRun(log *commitlog.Log, listed *messages.TimerIndex_Run) *run {
	file := &runFile{log: log, path: filepath.Join(dir(log), commitlog.OffsetName(int64(listed.Number))),
		number: listed.Number, first: listed.FirstLogOffset, last: listed.LastLogOffset}
	return &run{file: file, timers: format.NewReader(file, listed.Timers), next: listed.Passed}
}

// writeRun writes a file of sorted timers, of which there is at least one. It leaves the sync to the
// checkpoint that first lists the run, so that no delivery waits for the disk.
func writeRun(log *commitlog.Log, number uint64, timers []ledger.Timer) (*run, error) {
	listed := &messages.TimerIndex_Run{Number: number, Timers: int64(len(timers)), FirstLogOffset: timers[0].LogOffset}
	for _, timer := range timers {
		listed.FirstLogOffset = min(listed.FirstLogOffset, timer.LogOffset)
		listed.LastLogOffset = max(listed.LastLogOffset, timer.LogOffset)
	}
	r := openRun(log, listed)
	data := bytes.NewBuffer(make([]byte, 0, format.End(listed.Timers)))
	w := format.NewWriter(data, r.file.Salt)
	for _, timer := range timers {
		w.Add(timer)
	}
	w.Flush()
	if err := log.FS.MkdirAll(dir(log)); err != nil {
		return nil, err
	}
	file, err := log.FS.Open(r.file.path, true)
	if err != nil {
		return nil, err
	}
	_, err = file.WriteAt(data.Bytes(), 0)
	if err := errors.Join(err, file.Close()); err != nil {
		return nil, errors.Join(err, log.FS.RemoveAll(r.file.path))
	}
	return r, nil
}

// SyncRuns makes durable the runs that a checkpoint's index lists, from a number on.
// One that is missing, or that a failed sync has damaged, is rebuilt when it is read.
func SyncRuns(log *commitlog.Log, index *messages.TimerIndex, from uint64) error {
	synced := false
	for _, listed := range index.GetRuns() {
		if listed.Number < from {
			continue
		}
		file, err := log.FS.Open(openRun(log, listed).file.path, false)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		if err := errors.Join(file.Sync(), file.Close()); err != nil {
			return err
		}
		synced = true
	}
	if !synced {
		return nil
	}
	return errors.Join(log.FS.SyncDir(dir(log)), log.FS.SyncDir(log.Root))
}

func (r *run) done() bool { return r.next >= r.timers.Len() }

// readHead does nothing if the run is done.
func (r *run) readHead() (err error) {
	if !r.done() {
		r.head, err = r.timers.At(r.next)
	}
	return err
}

// RemoveUnlisted deletes the runs below a number that a checkpoint's index does not list. What it
// fails to delete only takes space, and is tried again at the next checkpoint.
func RemoveUnlisted(log *commitlog.Log, index *messages.TimerIndex, below uint64) {
	listed := map[uint64]bool{}
	for _, run := range index.GetRuns() {
		listed[run.Number] = true
	}
	entries, _ := log.FS.List(dir(log))
	for _, entry := range entries {
		number, isRun := commitlog.ParseOffsetName(entry.Name)
		if isRun && uint64(number) < below && !listed[uint64(number)] {
			_ = log.FS.RemoveAll(filepath.Join(dir(log), entry.Name))
		}
	}
}

// Verify visits each timer that a checkpoint's index lists, and returns the files that are missing or damaged. It changes nothing.
func Verify(log *commitlog.Log, index *messages.TimerIndex, visit func(ledger.Timer)) (badFiles []string) {
	for _, timer := range buffered(index) {
		visit(timer)
	}
	for _, listed := range index.GetRuns() {
		for r := openRun(log, listed); !r.done(); r.next++ {
			if r.readHead() != nil {
				badFiles = append(badFiles, r.file.path)
				break
			}
			visit(r.head)
		}
	}
	return badFiles
}
