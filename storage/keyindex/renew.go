package keyindex

import "slices"

// A run that release 1 wrote is outdated: it has only the messages in queues, and their ids only as they are spelled.
// That is all that clients look up, so it goes on serving them while new runs replace it, piece by piece.

// renew replaces the front of the oldest outdated run, and reports whether there was one. It waits until the last piece is saved.
func (x *Index) renew() (renewed bool, err error) {
	i := slices.IndexFunc(x.runs, func(r run) bool { return r.outdated })
	if i < 0 || x.Unsaved() > 0 {
		return false, nil
	}
	old := &x.runs[i]
	from := max(old.first(), x.log.Start())
	piece := run{start: from, end: from, anchor: -1}
	if from >= old.end { // retention has just passed it
		return true, nil
	}
	if err := x.grow(&piece, old.end); err != nil {
		return false, err
	}
	if piece.end < old.end {
		old.renewedTo = piece.end
		x.runs = slices.Insert(x.runs, i, piece)
		return true, nil
	}
	x.obsolete = append(x.obsolete, old.file.path)
	x.runs[i] = piece
	return true, nil
}

// OutdatedBytes is how many bytes of the log are indexed only for Find, and not yet for every term.
func (k *Snapshot) OutdatedBytes() (bytes int64) {
	for _, r := range k.runs {
		if r.outdated {
			bytes += max(0, r.end-max(r.first(), k.log.Start()))
		}
	}
	return bytes
}
