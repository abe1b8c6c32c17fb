package keyindex

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"slices"
	"sort"
	"strings"
	"sync/atomic"

	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/internal/sortedrun"
	"github.com/troupemq/troupe/storage/vfs"
)

// posting says that a message may have a key: the key's hash in the upper half,
// and in the lower how far into the run's extent of the log the message is.
type posting uint64

// noPosting sorts after every real one, since no frame starts at an extent's last byte.
const noPosting posting = math.MaxUint64

func newPosting(hash uint32, distance int64) posting { return posting(hash)<<32 | posting(distance) }

func (p posting) hash() uint32    { return uint32(p >> 32) }
func (p posting) distance() int64 { return int64(uint32(p)) }

// run has the postings of one extent of the log, in memory or in a file.
type run struct {
	start, end int64
	// anchor is the log offset of the extent's last entry header, or else of another
	// frame, or -1. That frame's checksum changes if the log is cut and written anew.
	anchor    int64
	anchorSum uint32
	// The store times of the messages with postings lie between these.
	firstMS, lastMS int64
	count           int64
	merged          bool
	// An outdated run lacks some terms. Its postings before renewedTo count no more.
	outdated  bool
	renewedTo int64

	// postings are in the log's order, and only ever appended to, so a snapshot can share them.
	postings []posting
	growing  bool
	file     *runFile
}

// runFile is shared by the index and its snapshots.
type runFile struct {
	path string
	// headerSum is the header's checksum, to which those of the blocks are tied.
	headerSum uint32
	damaged   atomic.Bool
}

// first is the log offset from which the run counts.
func (r *run) first() int64 { return max(r.start, r.renewedTo) }

func (r *run) damaged() bool { return r.file != nil && r.file.damaged.Load() }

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
func spanOf(runs []run) run {
	whole := run{start: runs[0].start, end: runs[len(runs)-1].end, anchor: -1, merged: true}
	for _, r := range runs {
		if r.anchor >= 0 {
			whole.anchor, whole.anchorSum = r.anchor, r.anchorSum
		}
		if whole.count == 0 {
			whole.firstMS = r.firstMS
		}
		whole.lastMS = max(whole.lastMS, r.lastMS)
		whole.count += r.count
	}
	return whole
}

// mergeRuns gives add the postings of neighbouring runs in order, holding one block of each.
func (x *Index) mergeRuns(add func(posting), runs []run) error {
	readers := make([]*runReader, len(runs))
	heads, taken := make([]posting, len(runs)), make([]int64, len(runs))
	advance := func(i int) error {
		if taken[i] == runs[i].count {
			heads[i] = noPosting
			return nil
		}
		p, err := readers[i].At(taken[i])
		heads[i] = p + posting(runs[i].start-runs[0].start)
		taken[i]++
		return err
	}
	for i := range runs {
		reader, err := runs[i].open(x.log.FS)
		if err != nil {
			return err
		}
		defer reader.Close()
		readers[i] = reader
		if err := advance(i); err != nil {
			return err
		}
	}
	for least := slices.Min(heads); least != noPosting; least = slices.Min(heads) {
		add(least)
		if err := advance(slices.Index(heads, least)); err != nil {
			return err
		}
	}
	return nil
}

const (
	magic            = "TROUPKEY"
	headerBytes      = 80
	postingsPerBlock = 511
)

var be = binary.BigEndian

// format is that of the postings. One more block follows them, the directory, which has each block's first hash.
var format = &sortedrun.Format[posting]{
	HeaderBytes:  headerBytes,
	RecordBytes:  8,
	BlockRecords: postingsPerBlock,
	ReuseBlock:   true,
	Append:       func(dst []byte, p posting) []byte { return be.AppendUint64(dst, uint64(p)) },
	Parse:        func(raw []byte) posting { return posting(be.Uint64(raw)) },
}

// ErrDamaged means that a file of the key index is missing or damaged. The
// index rebuilds it, and a later snapshot can be searched.
var ErrDamaged = errors.New("a file of the key index is missing or damaged")

func parseFileName(name string) (start, end int64, ok bool) {
	first, second, _ := strings.Cut(name, "-")
	start, startOK := commitlog.ParseOffsetName(first)
	end, endOK := commitlog.ParseOffsetName(second)
	return start, end, startOK && endOK
}

func directoryBytes(postings int64) int64 { return format.Blocks(postings) * 4 }

func (r *run) fileBytes() int64 {
	return format.End(r.count) + directoryBytes(r.count) + sortedrun.ChecksumBytes
}

// encodeHeader also returns the header's checksum.
func (r *run) encodeHeader(logID uint64) ([]byte, uint32) {
	header := be.AppendUint64(be.AppendUint32([]byte(magic), commitlog.FirstFormat), logID)
	for _, field := range []int64{r.start, r.end, r.firstMS, r.lastMS, r.count, r.anchor} {
		header = be.AppendUint64(header, uint64(field))
	}
	header = be.AppendUint32(header, r.anchorSum)
	header = append(header, 0, 0, 0, 0)
	if r.merged {
		header[72] = 1
	}
	if !r.outdated {
		header[73] = 1
	}
	headerSum := frame.Checksum(header)
	return be.AppendUint32(header, headerSum), headerSum
}

// loadRun reads a file's header, and checks that it describes the log as that is now.
// The error is from the log: a file that cannot be read is merely not intact.
func (x *Index) loadRun(path string, start, end, fileBytes int64) (r run, intact bool, err error) {
	header := make([]byte, headerBytes)
	_, _ = vfs.ReadAt(x.log.FS, path, header, 0)
	field := func(at int) int64 { return int64(be.Uint64(header[at:])) }
	r = run{start: start, end: end, firstMS: field(36), lastMS: field(44), count: field(52),
		anchor: field(60), anchorSum: be.Uint32(header[68:]), merged: header[72] == 1, outdated: header[73] == 0}
	expected, headerSum := r.encodeHeader(x.log.ID())
	if !slices.Equal(header, expected) || fileBytes != r.fileBytes() || end > x.log.Synced() {
		return r, false, nil
	}
	r.file = &runFile{path: path, headerSum: headerSum}
	if r.anchor < 0 {
		return r, true, nil
	}
	sum, found, err := x.log.ChecksumAt(r.anchor)
	return r, found && sum == r.anchorSum, err
}

func (f *runFile) Salt(position int64) uint32 {
	return frame.Salt(uint64(f.headerSum)<<32, position)
}

// source gives the postings of a run to add, in order.
type source func(add func(posting)) error

// writeRun moves a run to its file. Nothing is synced: what a power loss damages is noticed and rebuilt.
func (x *Index) writeRun(r *run, fill source) error {
	header, headerSum := r.encodeHeader(x.log.ID())
	name := commitlog.OffsetName(r.start) + "-" + commitlog.OffsetName(r.end)
	target := &runFile{path: filepath.Join(x.dir, name), headerSum: headerSum}
	if err := errors.Join(x.log.FS.MkdirAll(x.dir), x.log.FS.RemoveAll(target.path)); err != nil {
		return err
	}
	file, err := x.log.FS.Open(target.path, true)
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(io.NewOffsetWriter(file, 0), int(min(r.fileBytes(), 256<<10))) // keeps its first error for Flush
	_, _ = out.Write(header)
	blocks := format.NewWriter(out, target.Salt)
	var directory []byte
	err = fill(func(p posting) {
		if first := blocks.Add(p); first {
			directory = be.AppendUint32(directory, p.hash())
		}
	})
	if err == nil {
		blocks.Flush()
		blocks.WriteBlock(directory)
		err = out.Flush()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, x.log.FS.RemoveAll(target.path))
	}
	r.file, r.postings = target, nil
	return nil
}

// runReader reads a run's file. Each of its errors is an ErrDamaged, and has marked the run for rebuilding.
type runReader struct {
	vfs.File
	*runFile
	sortedrun.Reader[posting]
}

func (r *run) open(fsys vfs.FS) (*runReader, error) {
	file, err := fsys.Open(r.file.path, false)
	if err != nil {
		return nil, r.file.Damaged(err)
	}
	reader := &runReader{File: file, runFile: r.file}
	reader.Reader = format.NewReader(reader, r.count)
	return reader, nil
}

// Damaged marks the run for rebuilding.
func (f *runFile) Damaged(cause error) error {
	f.damaged.Store(true)
	return fmt.Errorf("%w: %s: %w", ErrDamaged, f.path, cause)
}

// span returns where the postings with a hash begin and end.
func (r *runReader) span(hash uint32) (from, to int64, err error) {
	directory, err := r.ReadBlock(nil, format.End(r.Len()), int(directoryBytes(r.Len())))
	if err != nil {
		return 0, 0, err
	}
	first := func(beyond func(hash uint32) bool) (int64, error) {
		end := int64(sort.Search(len(directory)/4, func(i int) bool { return beyond(be.Uint32(directory[i*4:])) })) * postingsPerBlock
		return sortedrun.Search(max(0, end-postingsPerBlock), min(end, r.Len()), func(i int64) (bool, error) {
			p, err := r.At(i)
			return beyond(p.hash()), err
		})
	}
	from, err = first(func(have uint32) bool { return have >= hash })
	if err != nil {
		return 0, 0, err
	}
	to, err = first(func(have uint32) bool { return have > hash })
	return from, to, err
}

// Verify reads all of an index's files, and returns those that are damaged or not of the log. It changes nothing.
func Verify(log *commitlog.Log) (badFiles []string, err error) {
	x := New(log, nil)
	entries, _ := log.FS.List(x.dir) // a folder that cannot be read is an index that is not built yet
	runs, _, badFiles, err := x.listRuns(entries)
	for _, r := range runs {
		if r.readAll(log.FS) != nil {
			badFiles = append(badFiles, r.file.path)
		}
	}
	return badFiles, err
}

func (r *run) readAll(fsys vfs.FS) error {
	reader, err := r.open(fsys)
	if err != nil {
		return err
	}
	defer reader.Close()
	_, _, err = reader.span(0)
	for i := int64(0); i < r.count && err == nil; i += postingsPerBlock {
		_, err = reader.At(i)
	}
	return err
}
