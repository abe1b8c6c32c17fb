// Package keyindex finds messages by key or unique id, in queues or not. It follows the commit log, and keeps
// a sorted run of key hashes for each extent of it. Nothing is synced: a file that is missing or
// damaged is rebuilt from the log. docs/internals/key-index.md has the design and the format.
//
//	index := keyindex.New(log, messageID)
//	more, err := index.Extend()
//	wrote, err := index.Save()
//	records, err := index.Snapshot().Find(ctx, query)
package keyindex

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/datadir"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/vfs"
)

// Limits size the runs. They are no part of the format.
type Limits struct {
	// A run is full at this many postings or bytes of log, which bounds memory and the work at a start.
	Postings int
	LogBytes int64
	// Merge is how many runs become one.
	Merge int
}

// DefaultLimits are a broker's.
var DefaultLimits = Limits{Postings: 256 << 10, LogBytes: 64 << 20, Merge: 16}

// Index knows where the messages with a key may be. One goroutine at
// a time uses it; the snapshots that it gives out are for any.
type Index struct {
	Limits Limits

	log       *commitlog.Log
	dir       string
	messageID func(logOffset int64) int64
	loaded    bool
	// runs are in the log's order, and do not overlap from their first on.
	runs []run
	// obsolete has the files that the next Save or Prune deletes.
	obsolete []string
}

// New returns an index that has read nothing yet. A log has one at a time. messageID
// gives the number by which clients know the message at a log offset.
func New(log *commitlog.Log, messageID func(logOffset int64) int64) *Index {
	return &Index{Limits: DefaultLimits, log: log, dir: filepath.Join(log.Root, datadir.KeyDir), messageID: messageID}
}

// Extend indexes up to one run's worth of what the index lacks, oldest first, and
// reports whether there is more to do at once. It changes no file.
func (x *Index) Extend() (more bool, err error) {
	if err := x.refresh(); err != nil {
		return false, err
	}
	if more, err := x.fillGap(); more || err != nil {
		return more, err
	}
	return x.renew()
}

// fillGap is Extend for the part of the log that no run covers.
func (x *Index) fillGap() (more bool, err error) {
	to := x.log.Applied()
	i, from := firstGap(x.runs, x.log.Start())
	if i < len(x.runs) {
		to = x.runs[i].first()
	}
	if from >= to || x.Unsaved() >= 2*x.Limits.Postings {
		return false, nil
	}
	if i > 0 && x.runs[i-1].growing {
		i--
	} else {
		x.runs = slices.Insert(x.runs, i, run{start: from, end: from, anchor: -1, growing: true})
	}
	r := x.runs[i]
	if err := x.grow(&r, to); err != nil {
		return false, err
	}
	r.growing = r.growing && i == len(x.runs)-1
	x.runs[i] = r
	return !r.growing, nil
}

// firstGap returns the first log offset from start on that no run covers, and how many runs lie before it.
func firstGap(runs []run, start int64) (int, int64) {
	for i, r := range runs {
		if r.first() > start {
			return i, start
		}
		start = max(start, r.end)
	}
	return len(runs), start
}

// Unsaved counts the postings of the runs that wait for Save.
func (x *Index) Unsaved() (postings int) {
	for _, r := range x.runs {
		if !r.growing {
			postings += len(r.postings)
		}
	}
	return postings
}

// grow adds the log up to a log offset to a run, or as much as fits.
func (x *Index) grow(r *run, to int64) error {
	logID, distance := x.log.ID(), int64(0)
	post := func(term Term) {
		if len(r.postings) == cap(r.postings) { // append would copy five times as much
			r.postings = slices.Grow(r.postings, min(len(r.postings), x.Limits.Postings/4))
		}
		r.postings = append(r.postings, newPosting(term.hash(logID), distance))
	}
	err := x.log.Scan(r.end, to, func(f frame.Frame, logOffset int64) error {
		if len(r.postings) >= x.Limits.Postings || logOffset-r.start >= x.Limits.LogBytes {
			to, r.growing = logOffset, false
			return commitlog.ErrStopScan
		}
		if f.Kind() == frame.KindEntry || r.anchor < 0 {
			r.anchor, r.anchorSum = logOffset, be.Uint32(f)
		}
		if f.Kind().RecordAt() == 0 {
			return nil
		}
		r.lastMS = f.Record().StoreTimeMS()
		if len(r.postings) == 0 {
			r.firstMS = r.lastMS
		}
		distance = logOffset - r.start
		x.postTerms(f, logOffset, post)
		return nil
	}, x.log.NoteDamage)
	if err != nil {
		return err
	}
	r.end, r.count = to, int64(len(r.postings))
	return nil
}

// refresh lets go of the runs that have expired or been found damaged.
func (x *Index) refresh() error {
	if !x.loaded {
		if err := x.load(); err != nil {
			return fmt.Errorf("storage: reading the key index: %w", err)
		}
	}
	start, damaged := x.log.Start(), []string(nil)
	x.runs = slices.DeleteFunc(x.runs, func(r run) bool {
		if r.end > start && !r.damaged() {
			return false
		}
		if r.file != nil {
			x.obsolete = append(x.obsolete, r.file.path)
		}
		if r.end > start {
			damaged = append(damaged, r.file.path)
		}
		return true
	})
	x.warn(damaged)
	return nil
}

func (x *Index) warn(damaged []string) {
	if len(damaged) > 0 {
		x.log.Logger.Warn("key index files are missing, damaged or not of this log; rebuilding them from the commit log",
			"files", len(damaged), "first", damaged[0])
	}
}

// listRuns sorts an index's files into intact runs, those before the log's start, and those that are
// damaged or not of the log. It reads only their headers. Files with other names are left alone.
func (x *Index) listRuns(entries []vfs.Entry) (found []run, expired, damaged []string, err error) {
	for _, entry := range entries {
		start, end, ok := parseFileName(entry.Name)
		if !ok {
			continue
		}
		path := filepath.Join(x.dir, entry.Name)
		if end <= x.log.Start() {
			expired = append(expired, path)
			continue
		}
		r, intact, err := x.loadRun(path, start, end, entry.Bytes)
		if err != nil {
			return nil, nil, nil, err
		}
		if intact {
			found = append(found, r)
		} else {
			damaged = append(damaged, path)
		}
	}
	return found, expired, damaged, nil
}

// load takes up the files that describe this log.
func (x *Index) load() error {
	entries, err := vfs.ListIfExists(x.log.FS, x.dir)
	if err != nil {
		return err
	}
	found, expired, damaged, err := x.listRuns(entries)
	if err != nil {
		return err
	}
	x.obsolete = slices.Concat(expired, damaged)
	// A merge that was interrupted leaves its sources beside its result.
	slices.SortFunc(found, func(a, b run) int { return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(b.end, a.end)) })
	for _, r := range found {
		if len(x.runs) > 0 && r.start < x.runs[len(x.runs)-1].end {
			x.obsolete = append(x.obsolete, r.file.path)
		} else {
			x.runs = append(x.runs, r)
		}
	}
	x.loaded = true
	x.warn(damaged)
	return nil
}

// Prune deletes the files that are expired, damaged or merged into others.
func (x *Index) Prune() error {
	if err := x.refresh(); err != nil {
		return err
	}
	for ; len(x.obsolete) > 0; x.obsolete = x.obsolete[1:] {
		if err := x.log.FS.RemoveAll(x.obsolete[0]); err != nil {
			return err
		}
	}
	return nil
}

// Save prunes, writes the full runs whose part of the log is synced, and merges
// once if it can. It reports whether it wrote anything. After an error the index
// is as good as before, and Save may be called again.
func (x *Index) Save() (wrote bool, err error) {
	if err := x.Prune(); err != nil {
		return false, err
	}
	for i, r := range x.runs {
		if r.file != nil || r.growing || r.end > x.log.Synced() {
			continue
		}
		err := x.write(&r, func(add func(posting)) error {
			for _, p := range sortPostings(r.postings) {
				add(p)
			}
			return nil
		})
		if err != nil {
			return wrote, err
		}
		x.runs[i], wrote = r, true
	}
	merged, err := x.merge()
	return wrote || merged, err
}

// write moves a run to its file. It leaves alone the free space that is held back from sends too.
func (x *Index) write(r *run, fill source) error {
	space, err := x.log.Space()
	if err == nil && space.FreeBytes-r.fileBytes() < commitlog.ReserveBytes(space) {
		err = syscall.ENOSPC
	}
	if err == nil {
		err = x.writeRun(r, fill)
	}
	if err != nil {
		return fmt.Errorf("storage: writing to %s: %w", x.dir, err)
	}
	return nil
}

// merge makes one run of the first neighbours that are enough for it. Their files
// stay until the next Save, for the searches under way.
func (x *Index) merge() (bool, error) {
	from := 0
	for i, r := range x.runs {
		if r.file == nil || r.merged || r.outdated {
			from = i + 1
			continue
		}
		tooLong := r.end-x.runs[from].start > math.MaxUint32 // for a posting's distance
		if i > from && (tooLong || r.start != x.runs[i-1].end) {
			from = i
		}
		if sources := x.runs[from : i+1]; len(sources) == x.Limits.Merge {
			whole := spanOf(sources)
			err := x.write(&whole, func(add func(posting)) error { return x.mergeRuns(add, sources) })
			if errors.Is(err, ErrDamaged) { // Extend rebuilds the source
				return false, nil
			}
			if err != nil {
				return false, err
			}
			for _, source := range sources {
				x.obsolete = append(x.obsolete, source.file.path)
			}
			x.runs = slices.Replace(x.runs, from, i+1, whole)
			return true, nil
		}
	}
	return false, nil
}
