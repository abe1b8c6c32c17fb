package storage

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"syscall"

	"github.com/troupemq/troupe/storage/vfs"
)

const (
	rewindsFile  = "rewinds"
	rewindsMagic = "TROUPREW"
	// Past this many losses in a row, the oldest is forgotten.
	maxRewinds = 32
)

// Rewind is where the queues ended after the log had lost its tail. One that is not listed was empty.
type Rewind map[QueueID]int64

// Rewinds lists the lost tails that are not forgotten, oldest first. fresh says that this opening found the last.
func (s *Store) Rewinds() (all []Rewind, fresh bool) {
	if kept := s.rewinds.Load(); kept != nil {
		return *kept, s.freshRewind
	}
	return nil, false
}

// ExpectRewind makes the next opening as a master count as a lost tail. It needs no free space.
func (s *Store) ExpectRewind() error {
	file, err := s.folder.fsys.Open(s.folder.path(rewindsFile), true)
	if err != nil {
		return err
	}
	return errors.Join(file.Truncate(0), file.Close(), s.folder.fsys.SyncDir(s.folder.dir))
}

// ForgetRewinds is for when consumers have had the time to come back.
func (s *Store) ForgetRewinds() error {
	s.rewinds.Store(nil)
	return s.folder.fsys.RemoveAll(s.folder.path(rewindsFile))
}

// recallRewinds must have saved a loss before the boot id is, which is the only other sign of it.
func (s *Store) recallRewinds(ledger *Ledger) error {
	f := s.folder
	data, err := vfs.ReadFile(f.fsys, f.path(rewindsFile))
	found := err == nil
	if !found && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if s.Post().Role != Master { // what it has lost comes back from another broker, at the same offsets
		if found {
			return f.remove(rewindsFile)
		}
		return nil
	}
	all := decodeRewinds(data, s.ID())
	if s.freshRewind = !s.spoilt && (f.rewindDue || found && all == nil); s.freshRewind {
		ends := Rewind{}
		for generation, topic := range ledger.generations {
			for queueID, tip := range topic.queues {
				if tip.end > 0 {
					ends[QueueID{generation, int32(queueID)}] = tip.end
				}
			}
		}
		all = slices.DeleteFunc(all, func(earlier Rewind) bool { return maps.Equal(earlier, ends) })
		all = append(all[max(0, len(all)+1-maxRewinds):], ends)
		if err := vfs.Replace(f.fsys, f.path(rewindsFile), encodeRewinds(all, s.ID())); errors.Is(err, syscall.ENOSPC) {
			s.logger.Warn("cannot save where the queues end after the lost tail; another restart will forget that", "error", err)
		} else if err != nil {
			return err
		}
	}
	s.rewinds.Store(&all)
	return nil
}

func rewindsHeader(logID uint64) []byte {
	return be.AppendUint64(be.AppendUint32([]byte(rewindsMagic), format), logID)
}

func encodeRewinds(all []Rewind, logID uint64) []byte {
	data := rewindsHeader(logID)
	for _, ends := range all {
		data = be.AppendUint32(data, uint32(len(ends)))
		for _, id := range slices.SortedFunc(maps.Keys(ends), QueueID.compare) {
			data = be.AppendUint64(be.AppendUint32(be.AppendUint32(data, id.Generation), uint32(id.Queue)), uint64(ends[id]))
		}
	}
	return be.AppendUint32(data, checksum(data))
}

// decodeRewinds returns nil unless the file is intact and of this log.
func decodeRewinds(data []byte, logID uint64) (all []Rewind) {
	sealed := data[:max(0, len(data)-4)]
	rest, ours := bytes.CutPrefix(sealed, rewindsHeader(logID))
	if !ours || be.Uint32(data[len(sealed):]) != checksum(sealed) {
		return nil
	}
	for len(rest) >= 4 {
		ends, count := Rewind{}, be.Uint32(rest)
		for rest = rest[4:]; count > 0 && len(rest) >= queueEndBytes; count, rest = count-1, rest[queueEndBytes:] {
			ends[QueueID{be.Uint32(rest), int32(be.Uint32(rest[4:]))}] = int64(be.Uint64(rest[8:]))
		}
		all = append(all, ends)
	}
	return all
}
