package keyindex

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/internal/sortedrun"
)

// Snapshot is the key index at one moment. Any number of goroutines may search it.
type Snapshot struct {
	log       *commitlog.Log
	messageID func(logOffset int64) int64
	runs      []run
}

// Snapshot is cheap: it shares the postings.
func (x *Index) Snapshot() *Snapshot { return &Snapshot{x.log, x.messageID, slices.Clone(x.runs)} }

// UnindexedBytes is how many bytes of the log before a log offset are not indexed.
func (k *Snapshot) UnindexedBytes(logOffset int64) int64 {
	start := k.log.Start()
	lacking := max(0, logOffset-start)
	for _, r := range k.runs {
		if !r.damaged() {
			lacking -= max(0, min(r.end, logOffset)-max(r.start, start))
		}
	}
	return lacking
}

// IndexedTo is the log offset before which all is indexed, and the store time of the last message there, or 0.
func (k *Snapshot) IndexedTo() (logOffset, timeMS int64) {
	whole, logOffset := firstGap(k.runs, k.log.Start())
	for _, r := range k.runs[:whole] {
		timeMS = max(timeMS, r.lastMS)
	}
	return logOffset, timeMS
}

// Query says which of a topic's messages to find.
type Query struct {
	Generation uint32
	// Key is one of a message's keys or its unique id. With Unique it is only the id.
	Key    string
	Unique bool
	// The range of store times includes both ends.
	FromMS, ToMS int64
	MaxMessages  int
	// MaxBytes never holds back the newest match.
	MaxBytes int
	// Host goes into each record as its store host.
	Host netip.AddrPort
	// Hidden, unless it is nil, tells the messages that are past their topic's retention.
	Hidden func(logOffset, storeTimeMS int64) bool
}

func (q *Query) matches(id messages.QueueID, record messages.Record) bool {
	if id.Generation != q.Generation {
		return false
	}
	if q.Unique {
		return string(record.Properties().Get(messages.PropertyUniqueID)) == q.Key
	}
	for key := range keysOf(record) {
		if string(key) == q.Key {
			return true
		}
	}
	return false
}

// Find returns the newest matches in what is indexed, as served records, oldest first.
func (k *Snapshot) Find(ctx context.Context, query Query) ([]byte, error) {
	s := search{Query: query, Snapshot: k, hash: Hash(k.log.ID(), query.Generation, []byte(query.Key))}
	var damage error
	for i := len(k.runs) - 1; i >= 0 && !s.done; i-- {
		r := &k.runs[i]
		inRange := r.firstMS <= s.ToMS && r.lastMS >= s.FromMS
		if r.count == 0 || !inRange || r.end <= k.log.Start() {
			continue
		}
		// Going on after damage finds all of it, so that one rebuild is enough.
		if err := s.searchRun(ctx, r); errors.Is(err, ErrDamaged) {
			damage = err
		} else if err != nil {
			return nil, err
		}
	}
	if damage != nil {
		return nil, damage
	}
	slices.Reverse(s.found)
	return slices.Concat(s.found...), nil
}

// search is one query on its way back through the log.
type search struct {
	Query
	*Snapshot
	hash uint32

	found [][]byte // newest first
	bytes int
	done  bool
}

func (s *search) searchRun(ctx context.Context, r *run) error {
	if r.file == nil {
		var hits []posting
		for _, p := range r.postings {
			if p.hash() == s.hash {
				hits = append(hits, p)
			}
		}
		return s.check(ctx, r, 0, int64(len(hits)), func(i int64) (posting, error) { return hits[i], nil })
	}
	reader, err := r.open(s.log.FS)
	if err != nil {
		return err
	}
	defer reader.Close()
	from, to, err := reader.span(s.hash)
	if err != nil {
		return err
	}
	return s.check(ctx, r, from, to, reader.At)
}

// check reads the messages of some postings that are in the log's order, and so in that of time.
func (s *search) check(ctx context.Context, r *run, from, to int64, at func(int64) (posting, error)) (err error) {
	if r.lastMS > s.ToMS {
		to, err = sortedrun.Search(from, to, func(i int64) (bool, error) {
			p, err := at(i)
			if err != nil {
				return false, err
			}
			_, record, err := s.message(r.start + p.distance())
			return record != nil && record.StoreTimeMS() > s.ToMS, err
		})
		if err != nil {
			return err
		}
	}
	previous := noPosting
	for i := to - 1; i >= from && !s.done && ctx.Err() == nil; i-- {
		p, err := at(i)
		if err == nil && p != previous { // a message may have one key twice
			err = s.take(r.start + p.distance())
		}
		if err != nil {
			return err
		}
		previous = p
	}
	return ctx.Err()
}

// take adds the message at a log offset if it matches, and ends the search if no earlier one can.
func (s *search) take(logOffset int64) error {
	id, record, err := s.message(logOffset)
	switch {
	case record == nil:
		s.done = logOffset < s.log.Start()
	case record.StoreTimeMS() < s.FromMS, s.Hidden != nil && s.Hidden(logOffset, record.StoreTimeMS()):
		s.done = true
	case record.StoreTimeMS() <= s.ToMS && s.matches(id, record):
		served := record.AppendServed(nil, s.messageID(logOffset), s.Host)
		s.bytes += len(served)
		if s.bytes <= s.MaxBytes || len(s.found) == 0 {
			s.found = append(s.found, served)
		}
		s.done = s.bytes >= s.MaxBytes || len(s.found) >= s.MaxMessages
	}
	return err
}

// message returns a nil record for one that is damaged or expired.
func (s *search) message(logOffset int64) (id messages.QueueID, record messages.Record, err error) {
	f, err := s.log.MessageFrame(logOffset)
	if f != nil {
		id, record, _ = f.Message()
	}
	return id, record, err
}
