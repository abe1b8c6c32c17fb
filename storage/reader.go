package storage

import (
	"sync/atomic"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/ledger"
	"github.com/troupemq/troupe/storage/vfs"
)

// Reader is the part of a Store that cannot change it. Any goroutine may use it.
type Reader struct {
	Log LogInfo

	log *commitlog.Log
	// jumpPending: the folder has the marker of a lost tail. knownJumps and hasFormat2 are the applied ledger's.
	jumpPending atomic.Bool
	knownJumps  atomic.Pointer[ledger.Jumps]
	hasFormat2  atomic.Bool
}

// LogInfo is what a Reader shows of its [commitlog.Log].
type LogInfo interface {
	ID() uint64
	Start() int64
	End() int64
	Synced() int64
	Applied() int64
	Space() (vfs.Space, error)
	Losses(count int) []string
}

// Message returns the message at a log offset, whether it is in a queue or pending, or nil.
func (r *Reader) Message(logOffset int64) (messages.Record, error) {
	f, err := r.log.MessageFrame(logOffset)
	if f == nil {
		return nil, err
	}
	return f.Record(), nil
}

// Frame returns the frame of the message at a log offset, or nil.
func (r *Reader) Frame(logOffset int64) (frame.Frame, error) { return r.log.MessageFrame(logOffset) }

// Queued is Message for those that are in a queue.
func (r *Reader) Queued(logOffset int64) (messages.Record, error) {
	f, err := r.log.MessageFrame(logOffset)
	if f == nil {
		return nil, err
	}
	_, record, _ := f.Message()
	return record, nil
}

// Pending returns the timer or half message at a log offset. Its record is empty if
// there is none with that handle.
func (r *Reader) Pending(handle, logOffset int64) (*local.PendingMessage, error) {
	pending := &local.PendingMessage{Handle: handle, LogOffset: logOffset}
	f, err := r.log.MessageFrame(logOffset)
	isPending := f != nil && (f.Kind() == frame.KindTimer || f.Kind() == frame.KindHalf)
	if !isPending || f.Handle() != handle {
		return pending, err
	}
	pending.Generation, pending.Record = f.Generation(), f.Record()
	if f.Kind() == frame.KindTimer {
		pending.DueMs = f.DueMS()
	}
	return pending, nil
}

func (r *Reader) jumps() ledger.Jumps { return *r.knownJumps.Load() }

// MessageID is the number by which clients know the message at a log offset; see [ledger.Jumps.MessageID].
func (r *Reader) MessageID(logOffset int64) int64 { return r.jumps().MessageID(logOffset) }

// LogOffsetOf is the reverse of MessageID. It is -1 for an id from a lost tail, or from before an import.
func (r *Reader) LogOffsetOf(id int64) int64 { return r.jumps().LogOffsetOf(id) }

// HasFormat2 reports whether the applied log has a record of format 2.
func (r *Reader) HasFormat2() bool { return r.hasFormat2.Load() }

// WritesFormat2 reports whether records of format 2 may be written: the log has one, or no other broker copies it.
func (r *Reader) WritesFormat2() bool { return r.HasFormat2() || !r.log.HasPeers() }
