package storage

import (
	"bytes"
	"fmt"
)

// Entries returns whole entries from a log offset at which one begins, up to a
// limit at which one ends: one, and more up to maxBytes.
func (s *Store) Entries(logOffset, limit int64, maxBytes int) (entries [][]byte, err error) {
	w := window{reader: logReader{log: s.log}}
	defer w.reader.close()
	for size := 0; logOffset < limit; {
		entry, err := w.wholeEntryAt(logOffset, limit)
		if size += len(entry); len(entries) > 0 && (entry == nil || size > maxBytes) {
			break
		}
		if err != nil {
			return nil, err
		}
		if entry == nil {
			return nil, fmt.Errorf("storage: %v", s.log.damageAt(logOffset, 1))
		}
		entries, logOffset = append(entries, bytes.Clone(entry)), logOffset+int64(len(entry))
	}
	return entries, nil
}

// headerFrom finds the first intact entry header that begins from a log offset on
// and before a limit. Its index is 0 if there is none.
func (s *Store) headerFrom(logOffset, limit int64) (entryHeader, int64, error) {
	w := window{reader: logReader{log: s.log}}
	defer w.reader.close()
	for logOffset < limit {
		f, at, err := w.nextFrame(logOffset, s.End())
		if f == nil || at >= limit {
			return entryHeader{}, 0, err
		}
		if f.kind() == kindEntry && f.wellFormed() {
			return f.entryHeader(), at, nil
		}
		logOffset = at + int64(len(f))
	}
	return entryHeader{}, 0, nil
}
