package storage

import (
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/datadir"
	"github.com/troupemq/troupe/storage/ledger"
)

// MarkTailLost makes the offsets jump once the store is opened again. It is for a log that
// takes over from one that may have been longer, and needs no free space.
func (s *Store) MarkTailLost() error {
	s.jumpPending.Store(false) // or else a jump that this opening has made would take the file away
	return s.Folder.MarkTailLost()
}

// TailLost reports whether clients may know offsets that the log does not. The writer
// must then call Entry.JumpOffsets before it gives out any.
func (r *Reader) TailLost() bool { return r.jumpPending.Load() && r.lastJumpAt() < r.log.OpenedAt }

// lastJumpAt is the log offset of the last jump of the queue offsets, or -1.
func (r *Reader) lastJumpAt() int64 {
	if all := r.jumps(); len(all) > 0 && all.FirstQueueOffset() > 0 {
		return all[len(all)-1].LogOffset
	}
	return -1
}

// forgetLostTail removes the file once the jump is synced. If that fails, the next start jumps once more.
func (s *Store) forgetLostTail() {
	if at := s.lastJumpAt(); at < s.Log.OpenedAt || at >= s.Log.Synced() {
		return
	}
	if s.jumpPending.Swap(false) {
		_ = s.Folder.Remove(datadir.LostTailFile)
	}
}

// detectLostTail decides, at the end of an opening, whether offsets must jump. It saves its
// finding before the boot id and the origin are written anew, since those may be the only signs.
func (s *Store) detectLostTail(formerRole commitlog.Role, state *ledger.Ledger, previous *Store) error {
	f, role := s.Folder, s.Log.ReplicaState().Role
	marked, err := f.Has(datadir.LostTailFile)
	if err != nil {
		return err
	}
	rewound, err := f.Has(datadir.RewindsFile)
	if err != nil {
		return err
	}
	lost := marked || rewound || f.IsCopy()
	switch {
	case role == commitlog.Slave: // what it has lost comes back from its master, at the same offsets
		lost = false
	case previous != nil: // within one process the old end is known, and a torn write past it was never handed out
		stillMaster := role == commitlog.Master && formerRole == commitlog.Master
		lost = lost || stillMaster && s.Log.End() < previous.Log.End()
	case role == commitlog.Master || formerRole == commitlog.Master && s.Log.End() > 0:
		lost = lost || f.CacheLost() || f.History.EndMoved
	case len(state.Membership().GetMembers()) == 1: // no other voter has what it lacks
		lost = lost || f.History.EndMoved
	}
	if lost && !marked {
		err = s.MarkTailLost()
	} else if marked && !lost {
		err = f.Remove(datadir.LostTailFile)
	}
	if err == nil && rewound {
		err = f.Remove(datadir.RewindsFile)
	}
	if err == nil && previous == nil {
		f.RecordOrigin()
	}
	s.jumpPending.Store(lost)
	return err
}
