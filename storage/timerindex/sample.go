package timerindex

import (
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/ledger"
)

// One reading of a segment adds at most so many records, each of which stands for at least so many bytes.
const (
	sampleRecords = 1024
	sampleBytes   = 4 << 10
)

// PendingSample estimates how much of a segment is timers and half messages that are still
// pending, and so what deleting it would cost in copies. The segment is read only once.
type PendingSample struct {
	readTo  int64
	records []sampledRecord
	// restBytes are those read since the last record was picked.
	restBytes int64
}

// sampledRecord stands for itself and for the timers and half messages since the one before it.
type sampledRecord struct {
	half                 bool
	generation           uint32
	handle, dueMS, bytes int64
}

// Read takes in the applied part of a segment that the sample does not cover yet.
func (p *PendingSample) Read(log *commitlog.Log, segment commitlog.Segment) error {
	from, to := max(p.readTo, segment.Start), min(segment.End, log.Applied())
	stepBytes := max(sampleBytes, (segment.End-segment.Start)/sampleRecords)
	return log.Scan(from, to, func(f frame.Frame, logOffset int64) error {
		p.readTo = logOffset + int64(len(f))
		if f.Kind() != frame.KindTimer && f.Kind() != frame.KindHalf {
			return nil
		}
		p.restBytes += int64(len(f))
		if p.restBytes < stepBytes {
			return nil
		}
		picked := sampledRecord{half: f.Kind() == frame.KindHalf, generation: f.Generation(), handle: f.Handle(), bytes: p.restBytes}
		if !picked.half {
			picked.dueMS = f.DueMS()
		}
		p.records, p.restBytes = append(p.records, picked), 0
		return nil
	}, nil)
}

// PendingBytes is the estimate, by what a ledger says is over.
func (p *PendingSample) PendingBytes(l *ledger.Ledger) int64 {
	bytes := p.restBytes
	marks, _ := l.Timers()
	for _, record := range p.records {
		pending := !marks.Cover(record.dueMS, record.handle)
		if record.half {
			pending = l.Transaction(record.handle) != nil
		}
		if pending && l.Generation(record.generation) != nil {
			bytes += record.bytes
		}
	}
	return bytes
}
