package storage

import "bytes"

// Entries returns whole entries from a log offset at which one begins, up to a
// limit at which one ends: one, and more up to maxBytes. An applied entry that is
// damaged gives ErrRepairing while a peer may repair it, and is salvaged otherwise.
func (s *Store) Entries(logOffset, limit int64, maxBytes int) (entries [][]byte, err error) {
	w := window{reader: logReader{log: s.log}}
	defer w.reader.close()
	for size := 0; logOffset < limit; {
		entry, err := w.wholeEntryAt(logOffset, limit)
		if entry == nil && err == nil {
			w.reader.close()
			entry, err = s.salvage(logOffset)
		}
		if size += len(entry); len(entries) > 0 && (entry == nil || size > maxBytes) {
			break
		}
		if err != nil {
			return nil, err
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
		f, at, err := w.nextFrame(logOffset, min(limit+entryHeaderBytes, s.End()))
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

// headerBefore finds the last intact entry header that begins before a log offset. If
// there is none its index and length are 0, and its place is the log's start.
func (s *Store) headerBefore(logOffset int64) (header entryHeader, headerAt int64, err error) {
	for back := int64(64 << 10); ; back *= 4 {
		start := s.Start()
		headerAt = max(start, logOffset-back)
		first := headerAt == start
		err = s.log.traverse(headerAt, min(logOffset+entryHeaderBytes-1, s.End()), func(f frame, at int64) error {
			if f.kind() == kindEntry {
				header, headerAt = f.entryHeader(), at
			}
			return nil
		}, func(extent) error { return nil })
		if err != nil || header.index > 0 || first {
			return header, headerAt, err
		}
	}
}
