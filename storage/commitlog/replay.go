package commitlog

import (
	"errors"
	"math"
	"slices"

	"github.com/troupemq/troupe/storage/frame"
)

// BeginReplay sets Applied to where recovery is to stop: the log's end, or for a voter
// the end of what it knows to be committed, which is at least applied.
func (l *Log) BeginReplay(found *Found, applied int64) error {
	// This finishes a deletion that a crash interrupted, now that the start is surely durable.
	if err := l.deleteSegments(l.Start()); err != nil {
		return err
	}
	end := l.End()
	if l.state.Role.InGroup() && l.configured == Voter {
		end = min(end, max(applied, l.state.Committed))
	}
	l.applied.Store(end)
	return l.noteGaps(found.Segments)
}

// noteGaps finds, from the files' sizes alone, the extents of the log that no file holds.
func (l *Log) noteGaps(found []SegmentFile) error {
	gaps := Extents{{0, math.MaxInt64}}
	for _, s := range found {
		gaps = gaps.Without(Extent{s.Base, s.End})
	}
	for _, gap := range gaps.Within(l.Start(), l.End()) {
		if err := l.listMissing(gap); err != nil {
			return err
		}
		if !l.HasPeers() {
			l.ReportLoss(gap)
		} else if gap.From < l.Applied() {
			if err := l.locateDamage(gap.From); err != nil && !errors.Is(err, ErrRepairing) {
				return err
			}
		}
	}
	return nil
}

// listMissing puts a segment that has no file in the list, if a gap begins where one would.
func (l *Log) listMissing(gap Extent) error {
	header, at, err := l.headerBefore(gap.From)
	segments := l.segmentList()
	i := segmentIndex(segments, gap.From)
	afterWholeEntry := err == nil && at+int64(header.Length) == gap.From
	if afterWholeEntry && (i < 0 || segments[i].Base < gap.From) {
		l.segments.Store(new(slices.Insert(slices.Clone(segments), i+1, segment{l.SegmentPath(gap.From), gap.From, -1})))
	}
	return err
}

// Replay visits the intact frames from an entry's start up to Applied. lostEntries is a guess
// at how many entries at the end have lost their headers.
func (l *Log) Replay(from int64, visit func(frame.Frame, int64) error) (lostEntries uint64, err error) {
	entryEnd, intactTo, damagedBytes := from, from, int64(0)
	err = l.Scan(from, l.Applied(), func(f frame.Frame, logOffset int64) error {
		if f.Kind() == frame.KindEntry {
			entryEnd, damagedBytes = logOffset+int64(f.EntryHeader().Length), 0
		}
		intactTo = logOffset + int64(len(f))
		return visit(f, logOffset)
	}, func(bad Extent) error {
		damagedBytes += bad.Length()
		err := l.NoteDamageInRecovery(bad)
		if bad.To >= entryEnd && !l.needsRepair { // an entry's end says which offsets it gave out
			l.history.EndMoved = true
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	if intactTo < l.Applied() {
		l.history.EndMoved = true
	}
	if entryEnd < l.Applied() {
		lostEntries = guessEntries(damagedBytes)
	}
	return lostEntries, nil
}

// NoteDamageInRecovery is NoteDamage for recovery, which goes on so that all of the damage
// is found at once. It always returns nil, and sets NeedsRepair in place of an error.
func (l *Log) NoteDamageInRecovery(bad Extent) error {
	if l.NoteDamage(bad) != nil {
		l.needsRepair = true
	}
	return nil
}

// NeedsRepair reports whether recovery found damage that a peer may repair. What was derived
// from the log is then wrong, until the log is opened again.
func (l *Log) NeedsRepair() bool { return l.needsRepair }

// EndReplay reads the entries past the applied part, and takes the role that is configured.
// messageMS is the store time of the newest applied message, and members counts those of the voting group.
func (l *Log) EndReplay(applied Position, messageMS int64, members int) error {
	p := &ReplicationLog{log: l, applied: applied, messageMS: messageMS, firstOffset: -1, offsets: map[uint64]int64{}}
	l.Replication = p
	if err := p.readTail(); err != nil {
		return err
	}
	if l.state.Role == Voter && !l.needsRepair {
		if err := p.noteTailDamage(); err != nil {
			return err
		}
	}
	if err := p.undoFounding(); err != nil {
		return err
	}
	if err := l.applyConfiguredRole(members); err != nil {
		return err
	}
	l.replicaState.Store(l.state.replicaState(l.needsRepair))
	p.publish()
	return nil
}

// SetCurrent says whether this is the recovered opening that owns the state file. Readers of any other do not write to it.
func (l *Log) SetCurrent(current bool) {
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	l.current = current
}

// The rest of this file is about damage past the applied part of a voter's log. Those entries may have been
// committed, and this may be the only copy of the intact ones among them. So they are not cut,
// as long as the index and the term of each is certain.

// readTail takes the replication log from the applied part to the log's end, or as far as it can tell one entry from the next.
func (p *ReplicationLog) readTail() error {
	l, at := p.log, p.applied.LogOffset
	p.index, p.term, p.terms = p.applied.Index, p.applied.Term, p.applied.Terms
	p.Unapplied, p.DamagedAt = nil, -1
	w := l.newWindow()
	defer w.Close()
	for at < l.End() {
		entry, err := w.wholeEntryAt(at, l.End())
		if err != nil {
			return err
		}
		if entry != nil {
			p.advance(entry, at)
			if frame.Frame(entry).EntryHeader().Role == frame.EntryMembership {
				p.Unapplied = append(p.Unapplied, p.index)
			}
			at += int64(len(entry))
			continue
		}
		if p.DamagedAt < 0 {
			p.DamagedAt = at
		}
		w.Close()
		w.data = nil
		header, headerAt, err := l.headerFrom(at, l.End())
		if err != nil {
			return err
		}
		// Entries that have lost their headers are of the term on both sides of them.
		end := headerAt + int64(header.Length)
		termKnown := headerAt == at || header.Term == p.term
		if header.Index == 0 || !termKnown || header.Length < frame.EntryHeaderBytes || end > l.End() {
			break
		}
		p.index, p.term, p.terms = header.Index, header.Term, p.terms.With(header, headerAt)
		at = end
	}
	p.knownTo = at
	p.publish()
	return nil
}

// noteTailDamage has the peers asked for the damage in the tail. Once they have all denied it, the tail is rebuilt.
func (p *ReplicationLog) noteTailDamage() error {
	damage, err := p.tailDamage()
	if err != nil || len(damage) == 0 {
		return err
	}
	for _, bad := range damage {
		_ = p.log.NoteDamageInRecovery(bad)
	}
	if p.log.needsRepair {
		return nil
	}
	return p.rebuildTail()
}

// tailDamage lists the damage before knownTo, after moving that past each header that it can put right.
func (p *ReplicationLog) tailDamage() (damage Extents, err error) {
	for p.knownTo < p.log.End() {
		before := p.knownTo
		if err := p.log.correctHeader(before); err != nil {
			return nil, err
		}
		if err := p.readTail(); err != nil {
			return nil, err
		}
		if p.knownTo == before {
			break
		}
	}
	if p.DamagedAt < 0 {
		return nil, nil
	}
	return p.log.damageIn(p.DamagedAt, p.knownTo)
}

// correctHeader writes the entry's header at a log offset again, if one changed bit has damaged it.
func (l *Log) correctHeader(logOffset int64) error {
	reader := l.NewReader()
	header, err := reader.Read(logOffset, frame.EntryHeaderBytes)
	reader.Close()
	if len(header) < frame.EntryHeaderBytes {
		return err
	}
	for bit := range 8 * frame.EntryHeaderBytes {
		corrected := slices.Clone(header)
		corrected[bit/8] ^= 1 << (bit % 8)
		if f := frame.Intact(corrected, l.id, logOffset); f != nil && f.Kind() == frame.KindEntry {
			return l.overwrite(logOffset, f)
		}
	}
	return nil
}

// rebuildTail gives up the damage in the tail, and writes in its place the entries that a replica would
// be sent. The tail stays damaged where none can be made.
func (p *ReplicationLog) rebuildTail() error {
	l := p.log
	damage, err := p.tailDamage()
	if err != nil || len(damage) == 0 {
		return err
	}
	if err := l.markTailLost(); err != nil { // the damaged records may have said which offsets were given out
		return err
	}
	for _, bad := range damage {
		l.history.losses.add(bad)
	}
	// A leader may yet replace these entries, and damage to the new ones would be news.
	defer l.history.losses.remove(Extent{p.DamagedAt, p.knownTo})
	defer l.lastHeaderless.Store(nil)
	w := l.newWindow()
	defer w.Close()
	for at := p.DamagedAt; at < p.knownTo; {
		entry, err := w.wholeEntryAt(at, p.knownTo)
		if err != nil {
			return err
		}
		if entry == nil {
			w.Close()
			entry, err = l.rebuildEntry(at)
			if err != nil {
				l.Logger.Warn("cannot keep the entries after the damage at the end of the commit log", "error", err)
				break
			}
			if err := l.overwrite(at, entry); err != nil {
				return err
			}
		}
		at += int64(len(entry))
	}
	w.Close()
	return p.readTail()
}
