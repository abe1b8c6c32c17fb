package commitlog

import (
	"errors"
	"fmt"
	"slices"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/vfs"
)

const (
	// maxDamageReports keeps a badly damaged segment from flooding the log, or memory.
	maxDamageReports = 1000
	// Damage past this many extents is found again once those are dealt with.
	maxRepairs = 4096
)

// Place is an extent of the log that should hold records and does not.
type Place struct {
	// Segment is the file's path, and Byte the position in it.
	Segment string
	Byte    int64
	Length  int64
}

func (d Place) String() string {
	return fmt.Sprintf("segment %s, byte %d: %d bytes are damaged or missing", d.Segment, d.Byte, d.Length)
}

// Place gives the file and the position of an extent.
func (l *Log) Place(logOffset, length int64) Place {
	segments := l.segmentList()
	if i := segmentIndex(segments, logOffset); i >= 0 {
		return Place{Segment: segments[i].Path, Byte: segments[i].Position(logOffset), Length: length}
	}
	return Place{Segment: l.SegmentPath(logOffset), Length: length}
}

// describe is Place for the server log, and also looks whether the file is there.
func (l *Log) describe(bad Extent) string {
	place := l.Place(bad.From, bad.Length())
	if exists, err := vfs.Exists(l.FS, place.Segment); !exists && err == nil {
		return fmt.Sprintf("segment %s is missing, and %d bytes with it", place.Segment, place.Length)
	}
	return place.String()
}

// OnDamage names a function that readers call, on their own goroutines, when they add to what NextRepair gives.
func (l *Log) OnDamage(notify func()) {
	l.repairs.mu.Lock()
	defer l.repairs.mu.Unlock()
	l.onDamage = notify
}

// awaitingRepair lists the damage that waits for a peer's copy, less what retention has deleted.
func (l *Log) awaitingRepair() Extents {
	l.repairs.remove(Extent{0, l.Start()})
	return l.repairs.list()
}

// Repairing reports whether any damage waits for a peer's copy.
func (l *Log) Repairing() bool { return len(l.awaitingRepair()) > 0 }

// NoteDamage takes note of damage in the applied log that begins and ends where frames do.
// It returns nil if the reader is to pass over it, and otherwise ErrRepairing.
func (l *Log) NoteDamage(bad Extent) error {
	var repairable Extents
	if l.HasPeers() {
		repairable = Extents{bad}
		for _, lost := range l.history.losses.list().Within(bad.From, bad.To) {
			repairable = repairable.Without(lost)
		}
	}
	if len(repairable) == 0 {
		l.ReportLoss(bad)
		return nil
	}
	l.markPast(bad)
	if l.requestRepair(repairable) {
		l.Logger.Warn("the commit log is damaged; asking the other brokers of the group for their copy", "where", l.describe(bad))
	}
	return errRepairing
}

// requestRepair adds to the damage that waits for a peer's copy, and reports whether any of it is new.
func (l *Log) requestRepair(repairable Extents) bool {
	r := &l.repairs
	r.mu.Lock()
	defer r.mu.Unlock()
	before := r.all
	for _, part := range repairable {
		if len(r.all) < maxRepairs {
			r.all = r.all.With(part)
		}
	}
	added := !slices.Equal(before, r.all)
	if added && l.onDamage != nil {
		l.onDamage()
	}
	return added
}

// locateDamage is NoteDamage for a reader of a broker with peers that has found no intact frame at a log
// offset. If it returns nil the reader looks once more, since a repair may just have ended.
func (l *Log) locateDamage(logOffset int64) error {
	if l.awaitingRepair().Contains(logOffset) {
		return errRepairing
	} else if l.history.losses.list().Contains(logOffset) {
		return nil
	}
	_, from, err := l.headerBefore(logOffset + 1)
	if err != nil {
		return err
	}
	return l.Scan(from, l.Applied(), func(_ frame.Frame, at int64) error {
		if at >= logOffset {
			return ErrStopScan
		}
		return nil
	}, func(bad Extent) error {
		if bad.From <= logOffset && logOffset < bad.To {
			return l.NoteDamage(bad)
		}
		return nil
	})
}

// Losses describes up to count of the extents that have been reported lost.
func (l *Log) Losses(count int) (places []string) {
	l.reported.Range(func(bad, _ any) bool {
		if lost := bad.(Extent); lost.To > l.Start() {
			places = append(places, l.describe(lost))
		}
		return len(places) < count
	})
	slices.Sort(places)
	return places
}

// ReportLoss logs, once, that an extent is lost, and adds it to Losses.
func (l *Log) ReportLoss(bad Extent) {
	l.markPast(bad)
	if l.reports.Load() >= maxDamageReports {
		return
	}
	if _, again := l.reported.LoadOrStore(bad, nil); !again {
		l.Logger.Error("the commit log is damaged; the messages there are lost and will not be delivered", "where", l.describe(bad))
		if l.reports.Add(1) == maxDamageReports {
			l.Logger.Error("further damage to the commit log will not be listed", "folder", l.Dir)
		}
	}
}

// HasPeers reports whether another broker has a copy of the log. For a master that is a slave
// which has copied from it, and has not been given up since.
func (l *Log) HasPeers() bool { return l.hasPeers.Load() }

// SetHasSlaves records whether a master is to wait for a slave's copy when it finds damage.
func (l *Log) SetHasSlaves(has bool) error {
	if has == l.HasPeers() {
		return nil
	}
	flag := uint64(0)
	if has {
		flag = 1
	}
	err := l.updateBothSlots(func(next *state) { next.HasSlaves = flag })
	if err == nil {
		l.hasPeers.Store(has)
	}
	return err
}

// NextRepair returns the request for the first damage from a log offset on that waits for a peer's copy, or nil.
func (p *ReplicationLog) NextRepair(from int64) (*messages.ReadLog, error) {
	l := p.log
	waiting := l.awaitingRepair().After(from)
	if len(waiting) == 0 {
		return nil, nil
	}
	request := &messages.ReadLog{LogId: l.ID(), LogOffset: max(from, waiting[0].From), End: waiting[0].To}
	before, at, err := l.headerBefore(request.LogOffset)
	if end := at + int64(before.Length); err == nil && end > request.LogOffset {
		request.End, request.Term = min(request.End, end), before.Term
		return request, nil
	}
	var after frame.EntryHeader
	if err == nil {
		after, _, err = l.headerFrom(request.End, l.End())
	}
	if errors.Is(err, ErrExpired) {
		return p.NextRepair(from)
	}
	request.Term = after.Term
	if after.Index == 0 {
		request.Term = l.ReplicaState().Term
	}
	request.TermUnsure = request.Term != before.Term
	return request, err
}

// ReadForPeer answers a peer's request with the frames of one run: one, and more up to maxBytes.
func (p *ReplicationLog) ReadForPeer(request *messages.ReadLog, maxBytes int) (*messages.LogFrames, error) {
	l, answer := p.log, new(messages.LogFrames)
	shape, err := p.Shape()
	if err != nil || request.LogId != shape.LogId {
		return answer, err
	}
	// The two logs are surely the same up to here.
	same := termEnd(shape, request.Term)
	for _, start := range shape.Terms {
		if request.TermUnsure && messages.SameEpoch(start.Term, request.Term) {
			same = max(same, min(termEnd(shape, start.Term), l.Applied()))
		}
	}
	if p.DamagedAt >= 0 {
		same = min(same, p.knownTo)
	}
	err = l.Scan(max(request.LogOffset, l.Start()), min(request.End, same, l.Synced()), func(f frame.Frame, logOffset int64) error {
		follows := logOffset == answer.LogOffset+int64(len(answer.Frames))
		switch {
		case len(answer.Frames) > 0 && (!follows || len(answer.Frames)+len(f) > maxBytes):
			return ErrStopScan
		case f.Kind() == frame.KindFiller: // another peer may have the records
			return nil
		case len(answer.Frames) == 0:
			answer.LogOffset = logOffset
		}
		answer.Frames = append(answer.Frames, f...)
		return nil
	}, nil)
	return answer, err
}

// RepairFromPeer checks a peer's answer to a request, writes it in place and syncs it.
func (p *ReplicationLog) RepairFromPeer(request *messages.ReadLog, logOffset int64, frames []byte) error {
	l, repaired := p.log, Extent{logOffset, logOffset + int64(len(frames))}
	asked := request.LogOffset <= repaired.From && repaired.To <= request.End
	if !asked || len(frames) == 0 || frame.Check(frames, l.id, logOffset) != nil {
		return ErrBadCopy
	}
	if err := l.overwrite(logOffset, frames); err != nil {
		return fmt.Errorf("storage: repairing %v: %w", l.Place(logOffset, repaired.Length()), err)
	}
	l.history.losses.remove(repaired)
	l.repairs.remove(repaired)
	p.firstOffset = -1
	return nil
}

// GiveUpRepair reports the extent of a request as lost. Readers pass over it until the process ends.
func (p *ReplicationLog) GiveUpRepair(request *messages.ReadLog) {
	l, lost := p.log, Extent{request.LogOffset, request.End}
	l.history.losses.add(lost)
	l.repairs.remove(lost)
	l.ReportLoss(lost)
}

// overwrite writes data in place and syncs it. It shuts out other syncs, since a file's failure is told only to the first.
func (l *Log) overwrite(logOffset int64, data []byte) error {
	l.syncing.Lock()
	defer l.syncing.Unlock()
	for len(data) > 0 && l.syncFailure == nil {
		segments := l.segmentList()
		i := segmentIndex(segments, logOffset)
		part := data[:min(int64(len(data)), segmentEnd(segments, i)-logOffset)]
		if i >= 0 { // or else retention has been here
			err := l.withSegment(segments[i], func(file vfs.File) error {
				_, err := file.WriteAt(part, segments[i].Position(logOffset))
				if err == nil {
					l.syncFailure = file.Sync()
				}
				return err
			})
			if err != nil {
				return err
			}
		}
		logOffset, data = logOffset+int64(len(part)), data[len(part):]
	}
	return l.syncFailure
}

// withSegment borrows a segment's file, making it anew if it is missing. The caller syncs the file.
func (l *Log) withSegment(s segment, use func(vfs.File) error) error {
	return l.files.With(s.Path, true, func(file vfs.File) error {
		size, err := file.Size()
		if err == nil && size < SegmentHeaderBytes {
			err = l.FS.SyncDir(l.Dir)
			if err == nil {
				_, err = file.WriteAt(s.encodeHeader(l.id), 0)
			}
		}
		if err != nil {
			return err
		}
		return use(file)
	})
}
