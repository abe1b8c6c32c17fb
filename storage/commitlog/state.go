package commitlog

import (
	"encoding/binary"
	"errors"
	"io/fs"

	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/vfs"
)

const (
	stateMagic = "TROUPSTA"
	// The file has two slots, a page apart and written in turn, so a torn write
	// damages only the newer.
	slotBytes  = 128
	slotStride = 4096
)

// state is one slot of the state file, which holds what the log cannot say about itself.
// Its fields are written in this order, in 8 bytes each.
type state struct {
	Sequence uint64
	LogID    uint64
	MemberID uint64
	// Committed is how far a voting group's member may apply the log when it starts.
	Committed int64
	Term      uint64
	Vote      uint64
	// Synced is a log offset before which everything is durable.
	Synced int64
	// Start is where retention has moved the log's beginning.
	Start int64
	// Role is the part that the broker plays, and Configured the one it was last told to.
	Role, Configured Role
	BrokerID         int64
	// HasSlaves is 1 once a slave has copied from this broker.
	HasSlaves uint64
	// LossTerm and LossEnd hold a PossibleLoss.
	LossTerm, LossEnd uint64
}

func (s *state) encode() []byte {
	slot := make([]byte, slotBytes-4)
	header := be.AppendUint32(append(slot[:0], stateMagic...), Format)
	_, _ = binary.Encode(slot[len(header):], be, s) // it fails only if the fields outgrow the slot
	return be.AppendUint32(slot, frame.Checksum(slot))
}

// readState returns the newer intact slot, or nil if there is none. found is the
// format that the file claims, or 0.
func readState(fsys vfs.FS, path string) (newest *state, found uint32, err error) {
	data, err := vfs.ReadFile(fsys, path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, 0, nil
	} else if err != nil {
		return nil, 0, err
	}
	var unchecked uint32
	for at := 0; at <= slotStride && at+slotBytes <= len(data); at += slotStride {
		slot := data[at : at+slotBytes]
		if string(slot[:8]) != stateMagic {
			continue
		}
		if be.Uint32(slot[slotBytes-4:]) != frame.Checksum(slot[:slotBytes-4]) {
			unchecked = max(unchecked, be.Uint32(slot[8:]))
			continue
		}
		found = max(found, be.Uint32(slot[8:]))
		s := new(state)
		_, _ = binary.Decode(slot[12:], be, s) // as in encode
		if newest == nil || s.Sequence > newest.Sequence {
			newest = s
		}
	}
	if newest == nil {
		found = unchecked // a later format may keep its checksum elsewhere
	}
	return newest, found, nil
}

// create writes a new file with both slots.
func (s *state) create(fsys vfs.FS, path string) error {
	data := make([]byte, slotStride+slotBytes)
	copy(data, s.encode())
	copy(data[slotStride:], s.encode())
	return vfs.Replace(fsys, path, data)
}

// The places of the notes. A note is a log offset that is written with no sync of its own. Notes
// have a page to themselves, after the slots. A kill -9 leaves them as they were written,
// and a power loss may leave an earlier value, or none.
const (
	// syncedNote is the mark as of the last sync of the log, and so covers all that was acknowledged as synced.
	syncedNote = 2 * slotStride
	// scrubNote is where the scrub goes on.
	scrubNote = syncedNote + sectorBytes

	noteBytes = 12
)

func (l *Log) writeNote(note, logOffset int64) error {
	data := be.AppendUint64(make([]byte, 0, noteBytes), uint64(logOffset))
	return l.files.Write(l.statePath, false, be.AppendUint32(data, frame.Checksum(data)^frame.Salt(l.id, note)), note)
}

// readNote returns -1 unless there is an intact note about this log.
func (l *Log) readNote(note int64) int64 {
	data, err := vfs.ReadFile(l.FS, l.statePath)
	if err != nil || int64(len(data)) < note+noteBytes || be.Uint32(data[note+8:]) != frame.Checksum(data[note:note+8])^frame.Salt(l.id, note) {
		return -1
	}
	return int64(be.Uint64(data[note:]))
}

// cutFloor is the log offset before which recovery takes a bad record for damage, and cuts nothing.
func (s *state) cutFloor() int64 {
	if s.Role.InGroup() {
		return min(s.Synced, s.Committed)
	}
	return s.Synced
}

// Mark records how far the log is synced. Recovery cuts nothing before the mark.
func (l *Log) Mark() error { return l.updateState(l.mark) }

// SetCommitted has the next Mark record that a synced part of a voter's log is committed.
func (l *Log) SetCommitted(logOffset int64) { l.committed.Store(logOffset) }

func (l *Log) mark(next *state) {
	next.Synced = l.Synced()
	if next.Role.InGroup() {
		next.Committed = max(next.Committed, l.Applied(), l.committed.Load())
	}
}

// markPast saves the mark at once if damage lies beyond it. Recovery would take that
// for a torn write, and cut what follows. If it fails, so does the next timed flush.
func (l *Log) markPast(bad Extent) {
	if bad.To <= l.cutFloor.Load() {
		return
	}
	_ = l.updateState(func(next *state) {
		if l.current {
			l.mark(next)
		}
	})
}

// updateState changes the state and saves it, unless nothing changes. It writes in place,
// so it needs no free space. After a failure the same slot is tried again.
func (l *Log) updateState(update func(*state)) error {
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	next := l.state
	update(&next)
	if next == l.state {
		return nil
	}
	if l.stateFile == nil {
		return ErrClosed
	}
	next.Sequence++
	if _, err := l.stateFile.WriteAt(next.encode(), int64(next.Sequence%2)*slotStride); err != nil {
		return err
	}
	if err := l.stateFile.Sync(); err != nil {
		return err
	}
	l.state = next
	l.cutFloor.Store(next.cutFloor())
	l.replicaState.Store(next.replicaState(l.needsRepair))
	return nil
}

// updateBothSlots is updateState for a change that must survive the loss of either slot.
func (l *Log) updateBothSlots(update func(*state)) error {
	if err := l.updateState(update); err != nil {
		return err
	}
	return l.updateState(func(next *state) { next.Sequence += 2 })
}
