package inspect

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sort"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/consumequeue"
	"github.com/troupemq/troupe/storage/datadir"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/keyindex"
	"github.com/troupemq/troupe/storage/ledger"
	"github.com/troupemq/troupe/storage/timerindex"
	"github.com/troupemq/troupe/storage/vfs"
)

// Verdict is what Verify finds. The store is intact if it has no Damage.
type Verdict struct {
	// Start and End are the log's, once a torn tail is cut.
	Start, End int64
	Segments   int
	// Messages counts the intact ones that are in a queue.
	Messages int64
	// Claims counts the messages that groups have popped and not acknowledged.
	Claims int64
	// Damage has a line for each bad extent of the log, with its segment and byte, and
	// Lost one for each run of offsets or pending message that this costs, with its topic.
	Damage, Lost []string
	// Notes are about what the broker repairs, or passes over, by itself.
	Notes []string
}

// Verify reads all of a data folder that no broker is using, and changes nothing.
func Verify(ctx context.Context, fsys vfs.FS, dir string) (*Verdict, error) {
	s, err := readStopped(fsys, dir)
	if err != nil {
		return nil, err
	}
	defer s.close()
	v := &verifier{stopped: s, verdict: Verdict{Start: s.log.Start(), End: s.log.End()},
		scans: map[messages.QueueID]*queueScan{}, rewritten: map[int64]int64{}, badFiles: map[string]bool{}}
	v.queues = consumequeue.NewFiles(fsys, s.dir.Path(datadir.QueueDir))
	defer v.queues.Close()
	v.checkFiles()
	if err := v.readAll(ctx); err != nil {
		return nil, err
	}
	for _, bad := range v.damaged {
		v.describe(bad)
	}
	if v.badTails {
		v.damage("%s has queue entries that differ from the log; delete it, and the next start builds them again", s.dir.Path(datadir.CheckpointFile))
	}
	v.listLost()
	v.checkClaims()
	badTimerFiles := v.checkTimers()
	badKeyFiles, err := keyindex.Verify(v.log)
	if err != nil {
		return nil, err
	}
	badFiles := slices.AppendSeq(slices.Concat(badTimerFiles, badKeyFiles), maps.Keys(v.badFiles))
	for _, path := range slices.Sorted(slices.Values(badFiles)) {
		v.note("%s is missing or damaged, and will be rebuilt from the log", path)
	}
	return &v.verdict, nil
}

// verifier is the ledger.Follower that checks a replayed log against the other files.
type verifier struct {
	*stopped
	verdict Verdict
	queues  *consumequeue.Files
	ledger  *ledger.Ledger
	damaged []damagedExtent
	scans   map[messages.QueueID]*queueScan
	// rewritten has, by handle, where timers were stored again after some damage.
	rewritten map[int64]int64
	// badFiles has the checkpoint and the consume queue files that must be rebuilt.
	badFiles map[string]bool
	// badTails: the checkpoint is intact, and yet some queue's tail in it is not what the log says.
	badTails bool
}

// damagedExtent is a part of the log that has no intact record.
type damagedExtent struct {
	commitlog.Extent
	// atEntry: the entry before it is whole. filler: it came so from another replica.
	atEntry, filler bool
}

// queueScan follows a queue through the log.
type queueScan struct {
	// next is the offset after the last one seen, or -1, and damaged is how many damaged extents there were by then.
	next    int64
	damaged int
	// start is the first offset that the checkpoint gives it.
	start int64
	// gaps go from an offset, or -1 if that is unknown, to the next that is not lost.
	gaps  []commitlog.Extent
	files consumequeue.Verifier
}

func (v *verifier) note(format string, args ...any) {
	v.verdict.Notes = append(v.verdict.Notes, fmt.Sprintf(format, args...))
}

func (v *verifier) damage(format string, args ...any) {
	v.verdict.Damage = append(v.verdict.Damage, fmt.Sprintf(format, args...))
}

func (v *verifier) lose(format string, args ...any) {
	v.verdict.Lost = append(v.verdict.Lost, fmt.Sprintf(format, args...))
}

func (v *verifier) checkFiles() {
	if v.found.StateLost {
		v.note("%s is missing or damaged, and will be written anew; without it a torn tail counts as damage, "+
			"and a missing first segment does not", v.dir.Path(commitlog.StateFile))
	}
	if v.checkpoint == nil && v.log.End() > 0 {
		v.badFiles[v.dir.Path(datadir.CheckpointFile)] = true
	}
	if aborted, _ := v.dir.Has(datadir.AbortFile); aborted { // it is only a note
		v.note("the broker did not stop cleanly")
	}
	for _, path := range v.foreign {
		v.note("%s has a segment's name but no record of this log, and will be left alone", path)
	}
	for _, s := range v.found.Segments {
		if s.Base < v.log.Start() || s.Base > v.log.End() {
			continue
		}
		v.verdict.Segments++
		if !s.Intact() && s.Base < v.log.Synced() {
			v.damage("segment %s, byte 0: its header is damaged, which costs no message", s.Path)
		}
	}
	if v.torn.Length() > 0 {
		at := v.log.Place(v.log.End(), 0)
		v.note("segment %s, byte %d: a write did not finish, and %d bytes will be cut; they were not known to be synced", at.Segment, at.Byte, v.torn.Length())
	}
}

// readAll replays the log. At the checkpoint it goes on with that ledger, which knows of queue ends that damage hides.
func (v *verifier) readAll(ctx context.Context) error {
	v.ledger = ledger.New()
	from, entryEnd := v.log.Start(), v.log.Start()
	readTo := func(to int64) error {
		return v.log.Scan(from, to, func(f frame.Frame, logOffset int64) error {
			if f.Kind() == frame.KindEntry {
				entryEnd = logOffset + int64(f.EntryHeader().Length)
			} else if f.Kind() == frame.KindFiller {
				v.damaged = append(v.damaged, damagedExtent{Extent: commitlog.Extent{From: logOffset, To: logOffset + int64(len(f))}, filler: true})
			}
			return cmp.Or(ctx.Err(), v.ledger.Apply(f, logOffset, v))
		}, func(bad commitlog.Extent) error {
			v.damaged = append(v.damaged, damagedExtent{Extent: bad, atEntry: bad.From == entryEnd})
			return nil
		})
	}
	if v.checkpoint != nil {
		for _, start := range v.checkpoint.QueueStarts {
			scan := v.queueScan(messages.QueueOf(start))
			scan.start, scan.next = start.Offset, start.Offset
		}
		for id, tail := range consumequeue.TailsIn(v.checkpoint) {
			v.queueScan(id).files.UseTail(tail)
		}
		if err := readTo(v.checkpoint.LogOffset); err != nil {
			return err
		}
		v.ledger, from, entryEnd = ledger.Restore(v.checkpoint), v.checkpoint.LogOffset, v.checkpoint.LogOffset
		for _, part := range v.checkpoint.State {
			for _, end := range part.QueueEnds {
				v.Queued(messages.QueueOf(end), end.Offset, nil, 0)
			}
		}
	}
	return readTo(v.log.End())
}

func (v *verifier) queueScan(id messages.QueueID) *queueScan {
	if v.scans[id] == nil {
		v.scans[id] = new(queueScan)
		if v.checkpoint == nil && v.log.Start() > 0 {
			v.scans[id].next = -1
		}
	}
	return v.scans[id]
}

// Queued checks a message against its consume queue, and notes a gap before it. Damage is blamed
// for that only if there was some since the queue was last seen: seeds and retention leave gaps too.
func (v *verifier) Queued(id messages.QueueID, offset int64, f frame.Frame, logOffset int64) {
	scan := v.queueScan(id)
	if offset > max(0, scan.next) && len(v.damaged) > scan.damaged && !v.jumpedTo(id, offset) {
		if last := len(scan.gaps) - 1; last >= 0 && scan.gaps[last].To == scan.next {
			scan.gaps[last].To = offset
		} else {
			scan.gaps = append(scan.gaps, commitlog.Extent{From: scan.next, To: offset})
		}
	}
	scan.next, scan.damaged = max(scan.next, offset), len(v.damaged)
	if f == nil {
		return
	}
	scan.next = max(scan.next, offset+1)
	v.verdict.Messages++
	checkpointed := offset >= scan.start && v.ledger.LogOffset() <= v.checkpoint.GetLogOffset()
	switch {
	case !checkpointed || scan.files.Matches(v.queues, id, offset, f, logOffset):
	case scan.files.InTail(offset):
		v.badTails = true
	default:
		v.badFiles[v.queues.Path(id, offset)] = true
	}
}

// jumpedTo reports whether a queue was made to go on at an offset, so that nothing is missing before it.
func (v *verifier) jumpedTo(id messages.QueueID, offset int64) bool {
	topic := v.ledger.Generation(id.Generation)
	return v.ledger.Jumps().LeadTo(offset) || topic != nil && topic.Config.FirstOffset == offset
}

func (v *verifier) Changed(*messages.Change) {}

func (v *verifier) TimerStored(timer ledger.Timer) {
	if len(v.damaged) > 0 && timer.Handle != timer.LogOffset {
		v.rewritten[timer.Handle] = timer.LogOffset
	}
}

// describe divides an extent among the files that have it, and those that should.
func (v *verifier) describe(bad damagedExtent) {
	files := v.found.Segments
	for at := bad.From; at < bad.To; {
		i, to := sort.Search(len(files), func(i int) bool { return files[i].Base > at })-1, bad.To
		if i+1 < len(files) {
			to = min(to, files[i+1].Base)
		}
		switch {
		case bad.filler:
			v.damage("segment %s, byte %d: %d bytes were already lost on the broker that this log was copied from, from log offset %d",
				files[i].Path, files[i].Position(at), to-at, at)
		case i >= 0 && at < files[i].End:
			to = min(to, files[i].End)
			v.damage("segment %s, byte %d: %d bytes are damaged, from log offset %d", files[i].Path, files[i].Position(at), to-at, at)
		case i < 0:
			v.damage("segment %s is missing: no file has the %d bytes from log offset %d", v.log.SegmentPath(at), to-at, at)
		case at == bad.From && bad.atEntry && at > files[i].Base:
			v.damage("segment %s is missing, or the one before it is cut short: no file has the %d bytes from log offset %d",
				v.log.SegmentPath(at), to-at, at)
		default:
			v.damage("segment %s, byte %d: it is cut short, and no file has the %d bytes from log offset %d", files[i].Path, files[i].Position(at), to-at, at)
		}
		at = to
	}
}

func (v *verifier) isDamaged(logOffset int64) bool {
	i := sort.Search(len(v.damaged), func(i int) bool { return v.damaged[i].To > logOffset })
	return i < len(v.damaged) && v.damaged[i].From <= logOffset
}

func (v *verifier) listLost() {
	for _, id := range slices.SortedFunc(maps.Keys(v.scans), messages.QueueID.Compare) {
		topic := v.ledger.Generation(id.Generation)
		if topic == nil {
			maps.DeleteFunc(v.badFiles, func(path string, _ bool) bool { return filepath.Dir(path) == v.queues.TopicDir(id.Generation) })
			continue
		}
		for _, gap := range v.scans[id].gaps {
			switch from, last := gap.From, gap.To-1; from {
			case -1:
				v.lose("topic %s, queue %d: the offsets up to %d, unless retention had deleted them", topic.Config.Name, id.Queue, last)
			case last:
				v.lose("topic %s, queue %d: offset %d", topic.Config.Name, id.Queue, last)
			default:
				v.lose("topic %s, queue %d: offsets %d to %d", topic.Config.Name, id.Queue, from, last)
			}
		}
	}
	for _, transaction := range v.ledger.Transactions(0) {
		if v.isDamaged(transaction.LogOffset) {
			v.lose("topic %s: the message of the undecided transaction at log offset %d", transaction.Topic, transaction.Handle)
		}
	}
}

// checkTimers reads the checkpoint's index, which alone knows of the timers in a damaged extent.
func (v *verifier) checkTimers() (badFiles []string) {
	lost := map[int64]bool{}
	marks, _ := v.ledger.Timers()
	badFiles = timerindex.Verify(v.log, v.checkpoint.GetTimers(), func(timer ledger.Timer) {
		if v.isDamaged(timer.LogOffset) && v.rewritten[timer.Handle] < timer.LogOffset && !marks.Cover(timer.DueMS, timer.Handle) {
			lost[timer.Handle] = true
		}
	})
	for _, handle := range slices.Sorted(maps.Keys(lost)) {
		v.lose("the delayed message at log offset %d", handle)
	}
	return badFiles
}
