package storage

import (
	"math"
	"sync/atomic"
)

// posting says that a message may have a key: the key's hash in the upper half,
// and in the lower how far into the run's stretch of the log the message is.
type posting uint64

// noPosting sorts after every real one, since no frame starts at a stretch's last byte.
const noPosting posting = math.MaxUint64

func newPosting(hash uint32, distance int64) posting { return posting(hash)<<32 | posting(distance) }

func (p posting) hash() uint32    { return uint32(p >> 32) }
func (p posting) distance() int64 { return int64(uint32(p)) }

// keyRun has the postings of one stretch of the log, in memory or in a file.
type keyRun struct {
	start, end int64
	// anchor is the log offset of the stretch's last entry header, or else of another
	// frame, or -1. That frame's checksum changes if the log is cut and written anew.
	anchor    int64
	anchorSum uint32
	// The store times of the messages with postings lie between these.
	firstMS, lastMS int64
	count           int
	merged          bool

	// postings are in the log's order, and only ever appended to, so a snapshot can share them.
	postings []posting
	growing  bool
	file     *keyFile
}

// keyFile is shared by the index and its snapshots.
type keyFile struct {
	path string
	// seal is the header's checksum, to which those of the blocks are tied.
	seal    uint32
	damaged atomic.Bool
}

func (r *keyRun) damaged() bool { return r.file != nil && r.file.damaged.Load() }

// sortPostings returns a sorted copy of postings that are in the log's order. It is
// a radix sort of the hashes, which is several times faster than slices.Sort.
func sortPostings(postings []posting) []posting {
	const bits, mask = 11, 1<<11 - 1
	buffers := [2][]posting{make([]posting, len(postings)), make([]posting, len(postings))}
	for pass := range 3 {
		shift, sorted := 32+bits*pass, buffers[pass%2]
		var places [mask + 1]int32
		for _, p := range postings {
			places[p>>shift&mask]++
		}
		var next int32
		for digit, count := range places {
			places[digit], next = next, next+count
		}
		for _, p := range postings {
			place := &places[p>>shift&mask]
			sorted[*place] = p
			*place++
		}
		postings = sorted
	}
	return postings
}

// spanOf describes the run that neighbours are merged into.
func spanOf(runs []keyRun) keyRun {
	whole := keyRun{start: runs[0].start, end: runs[len(runs)-1].end, anchor: -1, merged: true}
	for _, run := range runs {
		if run.anchor >= 0 {
			whole.anchor, whole.anchorSum = run.anchor, run.anchorSum
		}
		if whole.count == 0 {
			whole.firstMS = run.firstMS
		}
		whole.lastMS = max(whole.lastMS, run.lastMS)
		whole.count += run.count
	}
	return whole
}

// mergeKeyRuns gives w the postings of neighbouring runs in order, holding one block of each.
func (s *Store) mergeKeyRuns(w *keyWriter, runs []keyRun) error {
	readers := make([]*keyReader, len(runs))
	heads, taken := make([]posting, len(runs)), make([]int, len(runs))
	advance := func(i int) error {
		if heads[i] = noPosting; taken[i] == runs[i].count {
			return nil
		}
		p, err := readers[i].at(taken[i])
		heads[i] = p + posting(runs[i].start-runs[0].start)
		taken[i]++
		return err
	}
	for i := range runs {
		var err error
		if readers[i], err = s.openKeyRun(&runs[i]); err != nil {
			return err
		}
		defer readers[i].close()
		if err := advance(i); err != nil {
			return err
		}
	}
	for {
		first, least := 0, noPosting
		for i, head := range heads {
			if head < least {
				first, least = i, head
			}
		}
		if least == noPosting {
			return nil
		}
		w.add(least)
		if err := advance(first); err != nil {
			return err
		}
	}
}
