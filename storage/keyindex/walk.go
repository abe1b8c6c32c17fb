package keyindex

import (
	"context"
	"errors"

	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/internal/sortedrun"
)

// Span is the part of the log that a walk looks at.
type Span struct {
	// The range of store times includes both ends.
	FromMS, ToMS  int64
	FromLogOffset int64
}

// Walk visits the frames that may have a term, newest first, until a visit fails or returns
// [commitlog.ErrStopScan]. Terms may share a hash, so a visit must check its frame.
func (k *Snapshot) Walk(ctx context.Context, term Term, span Span, visit func(f frame.Frame, logOffset int64) error) error {
	w := walk{Span: span, log: k.log, hash: term.hash(k.log.ID()), visit: visit}
	var damage error
	for i := len(k.runs) - 1; i >= 0; i-- {
		r := &k.runs[i]
		inRange := r.firstMS <= w.ToMS && r.lastMS >= w.FromMS
		if r.count == 0 || !inRange || r.end <= w.start() {
			continue
		}
		err := w.walkRun(ctx, r)
		switch {
		case errors.Is(err, ErrDamaged): // going on finds all of it, so that one rebuild is enough
			damage = err
		case errors.Is(err, commitlog.ErrStopScan):
			return damage
		case err != nil:
			return err
		}
	}
	return damage
}

// walk is one call of Walk on its way back through the log.
type walk struct {
	Span
	log   *commitlog.Log
	hash  uint32
	visit func(frame.Frame, int64) error
}

func (w *walk) start() int64 { return max(w.FromLogOffset, w.log.Start()) }

func (w *walk) walkRun(ctx context.Context, r *run) error {
	if r.file == nil {
		var hits []posting
		for _, p := range r.postings {
			if p.hash() == w.hash {
				hits = append(hits, p)
			}
		}
		return w.follow(ctx, r, 0, int64(len(hits)), func(i int64) (posting, error) { return hits[i], nil })
	}
	reader, err := r.open(w.log.FS)
	if err != nil {
		return err
	}
	defer reader.Close()
	from, to, err := reader.span(w.hash)
	if err != nil {
		return err
	}
	return w.follow(ctx, r, from, to, reader.At)
}

// follow visits the frames of some postings that are in the log's order, and so in that of time.
func (w *walk) follow(ctx context.Context, r *run, from, to int64, at func(int64) (posting, error)) (err error) {
	if r.lastMS > w.ToMS {
		to, err = sortedrun.Search(from, to, func(i int64) (bool, error) {
			p, err := at(i)
			if err != nil {
				return false, err
			}
			f, err := w.log.MessageFrame(r.start + p.distance())
			return f != nil && f.Record().StoreTimeMS() > w.ToMS, err
		})
		if err != nil {
			return err
		}
	}
	previous := noPosting
	for i := to - 1; i >= from && ctx.Err() == nil; i-- {
		p, err := at(i)
		if err != nil {
			return err
		}
		logOffset := r.start + p.distance()
		if logOffset < r.first() {
			break
		}
		if p == previous { // a message may have one key twice
			continue
		}
		previous = p
		if err := w.take(logOffset); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// take visits the frame at a log offset, and ends the walk if no earlier one is in its span.
func (w *walk) take(logOffset int64) error {
	if logOffset < w.start() {
		return commitlog.ErrStopScan
	}
	f, err := w.log.MessageFrame(logOffset)
	switch {
	case f == nil: // it is damaged, or has just expired
		return err
	case f.Record().StoreTimeMS() < w.FromMS:
		return commitlog.ErrStopScan
	case f.Record().StoreTimeMS() > w.ToMS:
		return nil
	}
	return w.visit(f, logOffset)
}
