package storage

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"iter"
	"math"
	"slices"
	"syscall"

	"github.com/troupemq/troupe/messages"
)

const keyDir = "index"

// keyLimits size the runs. They are no part of the format.
type keyLimits struct {
	// A run is full at this many postings or bytes of log, which bounds memory and the work at a start.
	postings int
	logBytes int64
	// merge is how many runs become one.
	merge int
}

var defaultKeyLimits = keyLimits{postings: 256 << 10, logBytes: 64 << 20, merge: 16}

// KeyIndex follows the log, and knows where the messages with a key may be. One
// goroutine at a time uses it; the snapshots that it gives out are for any.
// docs/key-index.md has the design and the format.
type KeyIndex struct {
	store  *Store
	limits keyLimits
	loaded bool
	// runs are in the log's order, and do not overlap.
	runs []keyRun
	// trash has the files that the next Save or Prune deletes.
	trash []string
}

// KeyIndex returns an index that has read nothing yet. A store has one at a time.
func (s *Store) KeyIndex() *KeyIndex { return &KeyIndex{store: s, limits: defaultKeyLimits} }

// keysOf yields a message's unique id, if it has one, and then its keys.
func keysOf(record messages.Record) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		var id, keys []byte
		for name, value := range record.Properties().All() {
			switch string(name) {
			case messages.PropertyUniqueID:
				id = value
			case messages.PropertyKeys:
				keys = value
			}
		}
		if id != nil && !yield(id) {
			return
		}
		for len(keys) > 0 {
			key := keys
			if space := bytes.IndexByte(keys, ' '); space >= 0 {
				key = keys[:space]
			}
			if keys = keys[min(len(key)+1, len(keys)):]; len(key) > 0 && !yield(key) {
				return
			}
		}
	}
}

func (s *Store) keyHash(generation uint32, key []byte) uint32 {
	return crc32.Update(salt(s.log.id, int64(generation)), castagnoli, key)
}

// Extend indexes up to one run's worth of what the index lacks, oldest first, and
// reports whether there is more to do at once. It changes no file.
func (x *KeyIndex) Extend() (more bool, err error) {
	if err := x.refresh(); err != nil {
		return false, err
	}
	applied := x.store.Applied()
	i, from := firstGap(x.runs, x.store.Start())
	to := applied
	if i < len(x.runs) {
		to = x.runs[i].start
	}
	if from >= to || x.unsaved() >= 2*x.limits.postings {
		return false, nil
	}
	if i > 0 && x.runs[i-1].growing {
		i--
	} else {
		x.runs = slices.Insert(x.runs, i, keyRun{start: from, end: from, anchor: -1, growing: true})
	}
	run := x.runs[i]
	if err := x.grow(&run, to); err != nil {
		return false, err
	}
	run.growing = run.growing && i == len(x.runs)-1
	x.runs[i] = run
	return !run.growing, nil
}

// firstGap returns the first log offset from start on that no run covers, and how many runs lie before it.
func firstGap(runs []keyRun, start int64) (int, int64) {
	for i, run := range runs {
		if run.start > start {
			return i, start
		}
		start = max(start, run.end)
	}
	return len(runs), start
}

// unsaved counts the postings of the runs that wait for Save.
func (x *KeyIndex) unsaved() (postings int) {
	for _, run := range x.runs {
		if !run.growing {
			postings += len(run.postings)
		}
	}
	return postings
}

var errRunFull = errors.New("the run is full")

// grow adds the log up to a log offset to a run, or as much as fits.
func (x *KeyIndex) grow(run *keyRun, to int64) error {
	err := x.store.log.traverse(run.end, to, func(f frame, logOffset int64) error {
		if len(run.postings) >= x.limits.postings || logOffset-run.start >= x.limits.logBytes {
			to, run.growing = logOffset, false
			return errRunFull
		}
		if f.kind() == kindEntry || run.anchor < 0 {
			run.anchor, run.anchorSum = logOffset, be.Uint32(f)
		}
		id, record, ok := f.message()
		if !ok {
			return nil
		}
		if run.lastMS = record.StoreTimeMS(); len(run.postings) == 0 {
			run.firstMS = run.lastMS
		}
		for key := range keysOf(record) {
			if len(run.postings) == cap(run.postings) { // append would copy five times as much
				run.postings = slices.Grow(run.postings, min(len(run.postings), x.limits.postings/4))
			}
			run.postings = append(run.postings, newPosting(x.store.keyHash(id.Generation, key), logOffset-run.start))
		}
		return nil
	}, x.store.meet)
	if err != nil && !errors.Is(err, errRunFull) {
		return err
	}
	run.end, run.count = to, len(run.postings)
	return nil
}

// refresh lets go of the runs that have expired or been found damaged.
func (x *KeyIndex) refresh() error {
	if !x.loaded {
		if err := x.load(); err != nil {
			return fmt.Errorf("storage: reading the key index: %w", err)
		}
	}
	start, damaged := x.store.Start(), []string(nil)
	x.runs = slices.DeleteFunc(x.runs, func(run keyRun) bool {
		if run.end > start && !run.damaged() {
			return false
		}
		if run.file != nil {
			x.trash = append(x.trash, run.file.path)
		}
		if run.end > start {
			damaged = append(damaged, run.file.path)
		}
		return true
	})
	x.warn(damaged)
	return nil
}

func (x *KeyIndex) warn(damaged []string) {
	if len(damaged) > 0 {
		x.store.logger.Warn("key index files are missing, damaged or not of this log; rebuilding them from the commit log",
			"files", len(damaged), "first", damaged[0])
	}
}

// load takes up the files that describe this log. Files with other names are left alone.
func (x *KeyIndex) load() error {
	entries, err := x.store.folder.fsys.List(x.store.folder.path(keyDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var found []keyRun
	var trash, damaged []string
	for _, entry := range entries {
		start, end, ok := parseKeyFileName(entry.Name)
		if !ok {
			continue
		}
		path := x.store.folder.path(keyDir, entry.Name)
		if end <= x.store.Start() {
			trash = append(trash, path)
			continue
		}
		run, sound, err := x.store.loadKeyRun(start, end, entry.Bytes)
		if err != nil {
			return err
		} else if sound {
			found = append(found, run)
		} else {
			trash, damaged = append(trash, path), append(damaged, path)
		}
	}
	// A merge that was interrupted leaves its sources beside its result.
	slices.SortFunc(found, func(a, b keyRun) int { return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(b.end, a.end)) })
	for _, run := range found {
		if len(x.runs) > 0 && run.start < x.runs[len(x.runs)-1].end {
			trash = append(trash, run.file.path)
		} else {
			x.runs = append(x.runs, run)
		}
	}
	x.trash, x.loaded = trash, true
	x.warn(damaged)
	return nil
}

// Prune deletes the files that are expired, damaged or merged into others.
func (x *KeyIndex) Prune() error {
	if err := x.refresh(); err != nil {
		return err
	}
	for ; len(x.trash) > 0; x.trash = x.trash[1:] {
		if err := x.store.folder.fsys.RemoveAll(x.trash[0]); err != nil {
			return err
		}
	}
	return nil
}

// Save prunes, writes the full runs whose part of the log is synced, and merges
// once if it can. It reports whether it wrote anything. After an error the index
// is as good as before, and Save may be called again.
func (x *KeyIndex) Save() (wrote bool, err error) {
	if err := x.Prune(); err != nil {
		return false, err
	}
	for i, run := range x.runs {
		if run.file != nil || run.growing || run.end > x.store.Synced() {
			continue
		}
		sorted := sortPostings(run.postings)
		if err := x.write(&run, func(w *keyWriter) error { w.add(sorted...); return nil }); err != nil {
			return wrote, err
		}
		x.runs[i], wrote = run, true
	}
	merged, err := x.merge()
	return wrote || merged, err
}

// write leaves alone the free space that is held back from sends too.
func (x *KeyIndex) write(run *keyRun, fill func(*keyWriter) error) error {
	space, err := x.store.Space()
	if err == nil && space.FreeBytes-run.fileBytes() < ReserveBytes(space) {
		err = syscall.ENOSPC
	}
	if err == nil {
		err = x.store.writeKeyRun(run, fill)
	}
	if err != nil {
		return fmt.Errorf("storage: writing to %s: %w", x.store.folder.path(keyDir), err)
	}
	return nil
}

// merge makes one run of the first neighbours that are enough for it. Their files
// stay until the next Save, for the searches under way.
func (x *KeyIndex) merge() (bool, error) {
	from := 0
	for i, run := range x.runs {
		if run.file == nil || run.merged {
			from = i + 1
			continue
		}
		if i > from && (run.start != x.runs[i-1].end || run.end-x.runs[from].start > math.MaxUint32) {
			from = i
		}
		if sources := x.runs[from : i+1]; len(sources) == x.limits.merge {
			whole := spanOf(sources)
			err := x.write(&whole, func(w *keyWriter) error { return x.store.mergeKeyRuns(w, sources) })
			if errors.Is(err, ErrKeysDamaged) { // Extend rebuilds the source
				return false, nil
			} else if err != nil {
				return false, err
			}
			for _, source := range sources {
				x.trash = append(x.trash, source.file.path)
			}
			x.runs = slices.Replace(x.runs, from, i+1, whole)
			return true, nil
		}
	}
	return false, nil
}
