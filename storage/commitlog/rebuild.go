package commitlog

import (
	"fmt"
	"slices"

	"github.com/troupemq/troupe/storage/frame"
)

// Where nothing says how many entries were lost, they are taken to have had this many bytes each.
const guessedEntryBytes = frame.MaxEntryBytes / 2

// guessEntries estimates how many entries an amount of damage has taken.
func guessEntries(damagedBytes int64) uint64 { return 1 + uint64(damagedBytes/guessedEntryBytes) }

// rebuildEntry makes an intact entry of the damaged one at a log offset. It has the records
// that survive, at their log offsets, and fillers between them.
func (l *Log) rebuildEntry(logOffset int64) ([]byte, error) {
	header, rebuilt, err := l.headerOfDamaged(logOffset)
	if err != nil {
		return nil, err
	}
	entry, body := make([]byte, header.Length), logOffset+frame.EntryHeaderBytes
	done := body
	err = l.Scan(body, logOffset+int64(len(entry)), func(f frame.Frame, at int64) error {
		if at != done {
			return ErrExpired
		}
		done += int64(copy(entry[at-logOffset:], f))
		return nil
	}, func(bad Extent) error {
		if bad.From != done || bad.Length() < frame.HeaderBytes {
			return fmt.Errorf("storage: %v, and cannot be passed over", l.Place(bad.From, bad.Length()))
		}
		frame.Fill(entry[bad.From-logOffset:bad.To-logOffset], l.ID(), bad.From)
		done = bad.To
		if rebuilt { // the damage of its whole headerless run has been noted
			return nil
		}
		return l.NoteDamage(bad)
	})
	if err != nil {
		return nil, err
	} else if done != logOffset+int64(len(entry)) {
		return nil, ErrExpired
	}
	if rebuilt && frame.MembershipOf(entry).GetVersion() == header.Index {
		header.Role = frame.EntryMembership
	}
	header.Seal(entry, l.id, logOffset)
	return entry, nil
}

// headerOfDamaged returns a damaged entry's own header, or else a rebuilt one.
func (l *Log) headerOfDamaged(logOffset int64) (header frame.EntryHeader, rebuilt bool, err error) {
	if !l.lastHeaderless.Load().has(logOffset) {
		if header, at, err := l.headerFrom(logOffset, logOffset+1); err != nil || header.Index > 0 && at == logOffset {
			return header, false, err
		}
	}
	r, err := l.headerlessAt(logOffset)
	if err != nil {
		return header, false, err
	}
	i, found := slices.BinarySearch(r.starts, logOffset)
	if !found {
		return header, false, fmt.Errorf("storage: no entry is known to begin at %v", l.Place(logOffset, r.To-logOffset))
	}
	end := r.To
	if i+1 < len(r.starts) {
		end = r.starts[i+1]
	}
	return frame.EntryHeader{Length: int(end - logOffset), Index: r.first + uint64(i), Term: l.terms.Load().at(logOffset)}, true, nil
}

// headerless is a run of entries that have lost their headers, and the entries that stand
// in for them. Those are as many, and each term begins where it did.
type headerless struct {
	Extent
	damage Extents
	// first is the index of the entry at starts[0].
	first  uint64
	starts []int64
}

func (r *headerless) has(logOffset int64) bool {
	return r != nil && r.From <= logOffset && logOffset < r.To
}

// headerlessAt returns the headerless run that has a log offset, once no peer can repair any of it.
func (l *Log) headerlessAt(logOffset int64) (*headerless, error) {
	if r := l.lastHeaderless.Load(); r.has(logOffset) {
		return r, nil
	} else if l.awaitingRepair().Contains(logOffset) {
		return nil, errRepairing
	}
	r, err := l.layOutHeaderless(logOffset)
	if err != nil {
		return nil, err
	}
	if err := l.noteAllDamage(r.damage); err != nil {
		return nil, err
	}
	l.lastHeaderless.Store(r)
	return r, nil
}

// noteAllDamage is NoteDamage for each extent. It fails at one past the applied part that has not been given up.
func (l *Log) noteAllDamage(damage Extents) (err error) {
	for _, bad := range damage {
		if bad.To > l.Applied() && !l.history.losses.list().Contains(bad.From) {
			return fmt.Errorf("storage: %v", l.Place(bad.From, bad.Length()))
		} else if waits := l.NoteDamage(bad); waits != nil {
			err = waits
		}
	}
	return err
}

// layOutHeaderless lays out the headerless run round a log offset. The result depends only on the log and its terms.
func (l *Log) layOutHeaderless(logOffset int64) (*headerless, error) {
	last, end := l.lastIndex.Load(), l.End() // in this order, an entry that is appended meanwhile is seen
	before, at, err := l.headerBefore(logOffset)
	if err != nil {
		return nil, err
	}
	r := &headerless{Extent: Extent{at + int64(before.Length), end}}
	after, at, err := l.headerFrom(logOffset, end)
	if err != nil {
		return nil, err
	} else if after.Index > 0 {
		last, r.To = after.Index-1, at
	}
	r.damage, err = l.damageIn(r.From, r.To)
	if err != nil {
		return nil, err
	}
	from, index := r.From, before.Index+1
	// place lays out the entries up to a log offset, at which the entry with index next begins.
	place := func(to int64, next uint64) bool {
		damage := r.damage.Within(from, to)
		if from == r.From {
			if before.Index == 0 && from > 0 { // retention has deleted the entry before
				index = next - min(guessEntries(damage.length()), next-1)
			}
			r.first = index
		}
		starts := damage.placeHeaders(int64(next - index))
		r.starts, index = append(r.starts, starts...), next
		placed := len(starts) > 0 && starts[0] == from
		from = to
		return placed
	}
	placed := r.has(logOffset)
	for _, start := range *l.terms.Load() {
		if start.LogOffset > r.From && start.LogOffset < r.To {
			placed = placed && place(start.LogOffset, start.Index)
		}
	}
	if !placed || !place(r.To, last+1) {
		return nil, fmt.Errorf("storage: %v, and the entries there cannot be rebuilt", l.Place(logOffset, r.To-logOffset))
	}
	return r, nil
}

// placeHeaders spreads headers over damaged extents, one at the start of the first.
// It returns nil if they do not fit.
func (all Extents) placeHeaders(count int64) (starts []int64) {
	room, total := make([]int64, len(all)), int64(0)
	for i, s := range all {
		room[i] = s.Length() / frame.EntryHeaderBytes
		if rest := s.Length() % frame.EntryHeaderBytes; rest > 0 && rest < frame.HeaderBytes { // too little for a filler
			room[i] = max(0, room[i]-1)
		}
		total += room[i]
	}
	if count <= 0 || count > total {
		return nil
	}
	for i := 0; count > 0; i++ {
		here := (count*room[i] + total - 1) / total
		count, total = count-here, total-room[i]
		if here == 0 {
			continue
		}
		step := all[i].Length() / here
		if step < frame.EntryHeaderBytes+frame.HeaderBytes {
			step = frame.EntryHeaderBytes
		}
		for n := range here {
			starts = append(starts, all[i].From+n*step)
		}
	}
	return starts
}
