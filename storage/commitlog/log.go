package commitlog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"path/filepath"
	"slices"
	"sort"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/internal/handles"
	"github.com/troupemq/troupe/storage/vfs"
)

var be = binary.BigEndian

var (
	// ErrClosed is the result of using a log after Close, or after it was opened again.
	ErrClosed = handles.ErrClosed
	// ErrExpired means that retention has deleted the bytes.
	ErrExpired = errors.New("deleted by retention")
	// ErrRepairing is the result of a read that must wait for damage to be repaired from a peer.
	ErrRepairing = errors.New("the commit log is damaged, and is being repaired from another broker")
	// ErrStopScan is what a visitor returns to end a Scan early. The Scan then returns nil.
	ErrStopScan = errors.New("the scan has gone far enough")
	// ErrBadCopy is the result of a repair with frames that are not those asked for.
	ErrBadCopy = errors.New("the frames do not belong in the damaged stretch")

	errRepairing = fmt.Errorf("storage: %w", ErrRepairing)
)

// Log is an opened commit log. One goroutine appends; any may read or sync. After an error
// from Append or Sync it can still be read, and must be opened again before it is written.
type Log struct {
	// The indexes keep their files in the same data folder, Root. Dir is the segments' folder in it.
	FS        vfs.FS
	Root, Dir string
	Logger    *slog.Logger
	// SegmentBytes is the size at which a segment is full.
	SegmentBytes int64
	// OpenedAt is where the log ended when it was opened.
	OpenedAt int64
	// FormerTerm is the last term that a master's folder had before this opening began one.
	FormerTerm uint64
	// Replication has one owner, who gets it as it is at the log's recovered end.
	Replication *ReplicationLog

	id           uint64
	configured   Role
	statePath    string
	files        *handles.Cache
	random       func() uint64
	history      *History
	markTailLost func() error

	// segments is replaced whole, under resizing, and is never empty.
	segments atomic.Pointer[[]segment]
	resizing sync.Mutex

	start, written, synced atomic.Int64
	// lastIndex is that of the last entry. It moves after written.
	lastIndex atomic.Uint64

	syncing sync.Mutex
	// namedTo is the base of the last segment whose name is durable.
	namedTo int64
	// syncFailure is final: the kernel may have dropped the pages, and would
	// report success next time.
	syncFailure error

	// applied is how far the log's entries have taken effect, and committed how far a voter knows them to be final.
	applied, committed atomic.Int64
	// hadSyncNote: the state file had an intact syncedNote when the log was opened.
	hadSyncNote bool

	stateMu   sync.Mutex
	state     state
	stateFile vfs.File
	// current: the log is recovered, and no later opening has taken over the state file.
	current bool
	// replicaState and cutFloor are the state's, for readers that must not wait for its sync.
	replicaState atomic.Pointer[ReplicaState]
	cutFloor     atomic.Int64

	// hasPeers: damage waits for another broker's copy. needsRepair: recovery found such damage.
	hasPeers    atomic.Bool
	needsRepair bool
	repairs     extentSet // the damage that waits for that copy
	onDamage    func()    // under the lock of repairs
	reported    sync.Map  // Extent to nothing
	reports     atomic.Int32

	// terms is the replication log's table, with a master's present term, for readers that rebuild entries.
	terms          atomic.Pointer[Terms]
	lastHeaderless atomic.Pointer[headerless]
}

// Start is the log offset of the oldest byte that is kept.
func (l *Log) Start() int64 { return l.start.Load() }

// End is the log offset of the next entry.
func (l *Log) End() int64 { return l.written.Load() }

// Synced is the log offset before which everything is durable.
func (l *Log) Synced() int64 { return l.synced.Load() }

// Applied is the log offset before which every entry has taken effect, and may be read.
func (l *Log) Applied() int64 { return l.applied.Load() }

// ID tells this log, and its replicas, from all others.
func (l *Log) ID() uint64 { return l.id }

// Space describes the commit log's volume.
func (l *Log) Space() (vfs.Space, error) { return l.FS.Space(l.Dir) }

// ReserveBytes is the free space that sends and indexes may not use. It keeps room for
// offsets, snapshots and checkpoints, without which nothing could be deleted.
func ReserveBytes(space vfs.Space) int64 { return min(space.TotalBytes/20, 1<<30) }

// SetApplied moves Applied. Only the one who applies the entries calls it.
func (l *Log) SetApplied(logOffset int64) { l.applied.Store(logOffset) }

// Close closes the files, once reads and writes under way have ended. It syncs nothing.
func (l *Log) Close() {
	l.files.Close()
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	if l.stateFile != nil {
		_ = l.stateFile.Close()
		l.stateFile = nil
	}
}

func (l *Log) segmentList() []segment { return *l.segments.Load() }

func (l *Log) active() segment {
	segments := l.segmentList()
	return segments[len(segments)-1]
}

// Append hands an entry to the operating system. An entry never spans segments, so one that is larger
// than a segment gets its own. earlierMessageMS is the store time of the last message before the entry.
func (l *Log) Append(entry []byte, earlierMessageMS int64) error {
	at := l.End()
	active, header := l.active(), frame.Frame(entry).EntryHeader()
	full := active.Position(at)+int64(len(entry)) > l.SegmentBytes
	if at > active.Base && (full || header.Role == frame.EntryOpensSegment) {
		if err := l.roll(earlierMessageMS); err != nil {
			return err
		}
		active = l.active()
	}
	if err := l.files.Write(active.Path, false, entry, active.Position(at)); err != nil {
		return err
	}
	l.written.Add(int64(len(entry)))
	l.lastIndex.Store(header.Index)
	return nil
}

// roll starts a segment at the log's end.
func (l *Log) roll(earlierMessageMS int64) error {
	base := l.End()
	next := segment{l.SegmentPath(base), base, earlierMessageMS}
	if err := l.renameForeignFile(next.Path); err != nil {
		return err
	}
	if err := l.files.Write(next.Path, true, next.encodeHeader(l.id), 0); err != nil {
		return err
	}
	l.resizing.Lock()
	defer l.resizing.Unlock()
	l.segments.Store(new(append(slices.Clip(l.segmentList()), next)))
	return nil
}

// Sync makes durable all that was written before the call.
func (l *Log) Sync() error {
	l.syncing.Lock()
	defer l.syncing.Unlock()
	if l.syncFailure == nil {
		l.syncFailure = l.syncFiles()
	}
	return l.syncFailure
}

func (l *Log) syncFiles() error {
	from, to := l.Synced(), l.End()
	segments := l.segmentList()
	last := segments[len(segments)-1].Base
	if from == to && last == l.namedTo {
		return nil
	}
	for _, s := range segments[max(0, segmentIndex(segments, from)):] {
		if err := l.files.With(s.Path, false, vfs.File.Sync); err != nil {
			return err
		}
	}
	if last != l.namedTo {
		if err := l.FS.SyncDir(l.Dir); err != nil {
			return err
		}
		l.namedTo = last
	}
	_ = l.writeNote(syncedNote, to) // without it, recovery goes by the mark
	l.synced.Store(to)
	return nil
}

const (
	// Format is the version of a data folder. It is in the state file, so that an older Troupe refuses the folder.
	Format = 2
	// FirstFormat is in the files whose layout has not changed since: segments and the key index.
	FirstFormat = 1

	segmentMagic = "TROUPLOG"
	// SegmentHeaderBytes take no log offsets, so where segments end does not affect them.
	SegmentHeaderBytes = 40
)

// segment is one file of the log, named after the log offset of its first byte.
type segment struct {
	Path string
	Base int64
	// earlierMessageMS is the store time of the last message before the segment, and
	// so tells the age of the one before it. It is -1 if the header is damaged.
	earlierMessageMS int64
}

// Position is where in the file a log offset is.
func (s segment) Position(logOffset int64) int64 { return logOffset - s.Base + SegmentHeaderBytes }

func (s segment) encodeHeader(logID uint64) []byte {
	header := be.AppendUint32([]byte(segmentMagic), FirstFormat)
	header = be.AppendUint64(header, logID)
	header = be.AppendUint64(header, uint64(s.Base))
	header = be.AppendUint64(header, uint64(s.earlierMessageMS))
	return be.AppendUint32(header, frame.Checksum(header))
}

// segmentIndex returns the last segment that starts at or before logOffset, or -1.
func segmentIndex(segments []segment, logOffset int64) int {
	return sort.Search(len(segments), func(i int) bool { return segments[i].Base > logOffset }) - 1
}

// segmentEnd is where the segment after the i-th starts. The last one has no end.
func segmentEnd(segments []segment, i int) int64 {
	if i+1 < len(segments) {
		return segments[i+1].Base
	}
	return math.MaxInt64
}

// SegmentPath is the file of a segment that begins at a log offset.
func (l *Log) SegmentPath(base int64) string { return filepath.Join(l.Dir, OffsetName(base)) }

// OffsetName is the name of a file that starts at an offset: 20 digits, as in RocketMQ.
func OffsetName(offset int64) string { return fmt.Sprintf("%020d", offset) }

// ParseOffsetName is the reverse of OffsetName.
func ParseOffsetName(name string) (int64, bool) {
	offset, err := strconv.ParseUint(name, 10, 62)
	return int64(offset), err == nil && len(name) == 20
}

// SegmentStart is where the kept part of the segment that has a log offset begins.
func (l *Log) SegmentStart(logOffset int64) int64 {
	segments := l.segmentList()
	if i := segmentIndex(segments, logOffset); i >= 0 {
		return max(l.Start(), segments[i].Base)
	}
	return l.Start()
}
