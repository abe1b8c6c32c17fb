package commitlog

import (
	"errors"
	"fmt"
	"slices"
	"sort"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/frame"
)

// ReplicationLog is the log as a run of numbered entries, for the one who copies it to or
// from other replicas. On a slave and in a voting group, only its owner appends.
type ReplicationLog struct {
	log   *Log
	terms Terms
	// Of the last entry, and the last message.
	index, term uint64
	messageMS   int64
	// first is the index of the entry at firstOffset, which was the log's start.
	first       uint64
	firstOffset int64
	// offsets has the log offsets of some entries that are likely to be asked for.
	offsets map[uint64]int64

	// Unapplied are the indexes of the changes of members past the applied part, as the log was opened.
	Unapplied []uint64
	// DamagedAt is where the log past the applied part is damaged, or -1. It must be cut there,
	// unless the log waits for a repair.
	DamagedAt int64
	// applied is where the applied part ended as the log was opened. From there to knownTo,
	// each entry's index and term were known.
	applied Position
	knownTo int64
}

const maxCachedOffsets = 4096

// advance takes note of an entry that has become the last.
func (p *ReplicationLog) advance(entry []byte, logOffset int64) {
	header := frame.Frame(entry).EntryHeader()
	p.index, p.term, p.terms = header.Index, header.Term, p.terms.With(header, logOffset)
	p.remember(header.Index, logOffset)
	for rest := entry; len(rest) > 0; rest = rest[frame.Length(rest):] {
		if frame.Frame(rest).Kind().RecordAt() > 0 {
			p.messageMS = max(p.messageMS, header.TimeMS)
			break
		}
	}
}

// publish tells the log's other readers of the terms and the last index.
func (p *ReplicationLog) publish() {
	l, known := p.log, p.terms
	if replica := l.ReplicaState(); replica.Role == Master { // its writer appends from here on
		known = known.With(frame.EntryHeader{Index: p.index + 1, Term: replica.Term}, l.OpenedAt)
	}
	l.terms.Store(&known)
	l.lastIndex.Store(p.index)
}

func (p *ReplicationLog) remember(index uint64, logOffset int64) {
	if len(p.offsets) >= maxCachedOffsets {
		p.ClearCache()
	}
	p.offsets[index] = logOffset
}

// ClearCache forgets the entries' log offsets that Locate has at hand.
func (p *ReplicationLog) ClearCache() { clear(p.offsets) }

// Last gives the index and term of the last entry. On a master it does not move.
func (p *ReplicationLog) Last() (index, term uint64) { return p.index, p.term }

// Term returns that of an entry from the one before the first to the last.
func (p *ReplicationLog) Term(index uint64) uint64 {
	known := *p.log.terms.Load() // a master's own term is only there
	if index == 0 || len(known) == 0 {
		return 0
	}
	later := sort.Search(len(known), func(i int) bool { return known[i].Index > index })
	return known[max(0, later-1)].Term
}

// First gives the index and log offset of the first entry that is kept.
func (p *ReplicationLog) First() (uint64, int64, error) {
	start := p.log.Start()
	if start == p.firstOffset {
		return p.first, start, nil
	}
	end := p.log.End()
	header, at, err := p.log.headerFrom(start, end)
	switch {
	case errors.Is(err, ErrExpired):
		return p.First()
	case err != nil:
		return 0, 0, err
	case start == 0:
		header.Index = 1
	case header.Index == 0 && start == end:
		header.Index = p.log.lastIndex.Load() + 1
	case at != start: // the first header is damaged
		if r, err := p.log.layOutHeaderless(start); err == nil {
			header.Index = r.first
			_ = p.log.noteAllDamage(r.damage) // RepairFromPeer has this looked at again
		} else {
			header.Index = max(header.Index, 2) - 1
		}
	}
	p.first, p.firstOffset = header.Index, start
	return p.first, start, nil
}

// StartUnsure reports whether the first entry's index is a guess that a repair may yet correct.
func (p *ReplicationLog) StartUnsure() bool {
	_, start, _ := p.First()
	return start > 0 && p.log.awaitingRepair().Contains(start)
}

func (p *ReplicationLog) Shape() (*messages.LogShape, error) {
	first, start, err := p.First()
	if err != nil {
		return nil, err
	}
	return &messages.LogShape{LogId: p.log.ID(), Start: start, StartIndex: first - 1, StartTerm: p.Term(first - 1), End: p.log.End(),
		Terms: *p.log.terms.Load(), HasMessages: p.messageMS > 0 || start > 0 && start < p.log.End()}, nil
}

// Append checks an entry that another replica or the writer has made, and appends it.
func (p *ReplicationLog) Append(entry []byte) error {
	at := p.log.End()
	info, err := frame.InspectEntry(entry)
	if err == nil && (info.Length != len(entry) || !p.mayComeNext(info)) {
		err = fmt.Errorf("entry %d of term %d does not follow entry %d of term %d", info.Index, info.Term, p.index, p.term)
	}
	if err == nil {
		err = frame.Check(entry, p.log.id, at)
	}
	if err != nil {
		return fmt.Errorf("storage: the entry for log offset %d is refused: %w", at, err)
	}
	if err := p.log.Append(entry, p.messageMS); err != nil {
		return err
	}
	p.advance(entry, at)
	p.publish()
	return nil
}

func (p *ReplicationLog) mayComeNext(entry frame.EntryHeader) bool {
	// A log that has lost its checkpoint while it was empty does not know its index.
	empty := p.log.End() == p.log.Start()
	// A master or slave that has lost its last headers has guessed it, and those two go by log offsets.
	laterOnSlave := p.log.ReplicaState().Role == Slave && (entry.Index > p.index || entry.Term > p.term)
	return entry.Term >= p.term && (entry.Index == p.index+1 || empty || laterOnSlave)
}

// EmptyEntry makes the next entry, with nothing in it. It is the same on every replica.
func (p *ReplicationLog) EmptyEntry(term uint64) []byte {
	entry := make([]byte, frame.EntryHeaderBytes)
	frame.EntryHeader{Length: len(entry), Index: p.index + 1, Term: term}.Seal(entry, p.log.id, p.log.End())
	return entry
}

// membershipEntry makes the next entry, which only states who is in a voting group.
func (p *ReplicationLog) membershipEntry(term uint64, membership *messages.Membership) ([]byte, error) {
	membership = proto.CloneOf(membership)
	membership.Version = p.index + 1
	entry := frame.Begin(make([]byte, frame.EntryHeaderBytes), frame.KindChange)
	entry, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend(entry, &messages.Change{Membership: membership})
	if err != nil {
		return nil, err
	}
	frame.Frame(entry[frame.EntryHeaderBytes:]).Seal(p.log.id, p.log.End()+frame.EntryHeaderBytes)
	frame.EntryHeader{Length: len(entry), Index: p.index + 1, Term: term, Role: frame.EntryMembership}.Seal(entry, p.log.id, p.log.End())
	return entry, nil
}

// FoundGroup makes this broker the first voter of a group, in a new epoch, with all of
// its log committed. The log must then be opened again.
func (p *ReplicationLog) FoundGroup(membership *messages.Membership) error {
	l := p.log
	if p.DamagedAt >= 0 {
		if err := p.rebuildTail(); err != nil {
			return err
		}
	}
	if p.DamagedAt >= 0 {
		return fmt.Errorf("storage: %v, among the last entries; choose another member", l.Place(p.DamagedAt, 1))
	}
	term := messages.NextEpoch(max(l.ReplicaState().Term, p.term))
	entry, err := p.membershipEntry(term, membership)
	if err == nil {
		err = p.Append(entry)
	}
	if err == nil {
		err = l.Sync()
	}
	if err != nil {
		return err
	}
	return l.updateBothSlots(func(next *state) {
		next.Role, next.Term, next.Vote = Voter, term, 0
		next.Synced, next.Committed = l.End(), l.End()
	})
}

// undoFounding removes the entry of a FoundGroup that a crash interrupted, which no other member has seen.
func (p *ReplicationLog) undoFounding() error {
	replica, last := p.log.ReplicaState(), len(p.Unapplied)-1
	endsWithMembership := last >= 0 && p.Unapplied[last] == p.index
	if !endsWithMembership || p.DamagedAt >= 0 || !messages.LaterEpoch(p.term, replica.Term) {
		return nil
	}
	entries, err := p.Read(p.index, 0)
	if err != nil || !slices.ContainsFunc(frame.MembershipOf(entries[0]).GetMembers(), func(m *messages.Member) bool { return m.Id == replica.MemberID }) {
		return err
	}
	p.Unapplied = p.Unapplied[:last]
	return p.Truncate(p.index)
}

// Truncate removes an entry that is not applied, and all after it.
func (p *ReplicationLog) Truncate(index uint64) error {
	at, err := p.Locate(index)
	if err != nil {
		return err
	}
	if at < p.log.Applied() {
		return fmt.Errorf("storage: entry %d is applied, and cannot be taken back", index)
	}
	if err := p.log.truncate(at); err != nil {
		return err
	}
	p.index, p.term, p.terms = index-1, p.Term(index-1), p.terms.before(at)
	p.ClearCache()
	p.publish()
	return nil
}

// Locate returns the log offset of an entry from the first to the one after the last.
func (p *ReplicationLog) Locate(index uint64) (int64, error) {
	first, low, err := p.First()
	if at, known := p.offsets[index]; known || err != nil {
		return at, err
	}
	high := p.log.End()
	switch index {
	case p.index + 1:
		return high, nil
	case first:
		return low, nil
	}
	for low < high {
		middle := low + (high-low)/2
		header, at, err := p.log.headerFrom(middle, high)
		switch {
		case err != nil:
			return 0, err
		case header.Index == index:
			p.remember(index, at)
			return at, nil
		case header.Index == index-1:
			p.remember(index, at+int64(header.Length))
			return at + int64(header.Length), nil
		case header.Index == 0 || header.Index > index:
			high = middle
		default:
			low = at + int64(header.Length)
		}
	}
	if index > first && index <= p.index { // it has lost its header, and so has the one before it
		if r, err := p.log.headerlessAt(low); err != nil {
			return 0, err
		} else if i := index - r.first; i < uint64(len(r.starts)) {
			return r.starts[i], nil
		}
	}
	return 0, fmt.Errorf("storage: entry %d is not found near log offset %d", index, low)
}

// Read returns entries from an index on: one, and more up to maxBytes.
func (p *ReplicationLog) Read(index uint64, maxBytes int) ([][]byte, error) {
	at, err := p.Locate(index)
	if err != nil {
		return nil, err
	}
	entries, err := p.log.Entries(at, p.log.End(), maxBytes)
	for _, entry := range entries {
		index, at = index+1, at+int64(len(entry))
	}
	if index <= p.index {
		p.remember(index, at)
	}
	return entries, err
}

// Position is a place in the log: its offset, the last entry before it, and where the terms up to there begin.
type Position struct {
	LogOffset   int64
	Index, Term uint64
	Terms       Terms
}

// Terms says where each term begins in a log. Two logs that have an entry of one term
// at one offset are the same up to there. The slice is replaced, never changed.
type Terms []*messages.TermStart

// With adds the term of the entry at a log offset, if that begins one.
func (t Terms) With(header frame.EntryHeader, logOffset int64) Terms {
	if len(t) > 0 && t[len(t)-1].Term == header.Term {
		return t
	}
	return append(slices.Clip(t), &messages.TermStart{Term: header.Term, Index: header.Index, LogOffset: logOffset})
}

// before returns the terms that begin before a log offset.
func (t Terms) before(logOffset int64) Terms {
	return t[:sort.Search(len(t), func(i int) bool { return t[i].LogOffset >= logOffset })]
}

// From leaves out the terms that end before the last entry before a log offset.
func (t Terms) From(logOffset int64) Terms { return t[max(0, len(t.before(logOffset))-1):] }

// at returns the term of the entry that has a log offset.
func (t Terms) at(logOffset int64) uint64 {
	if len(t) == 0 {
		return 0
	}
	return t.From(logOffset + 1)[0].Term
}

// termEnd is where a term ends in a log, or -1 if that has none of it.
func termEnd(shape *messages.LogShape, term uint64) int64 {
	i := slices.IndexFunc(shape.Terms, func(start *messages.TermStart) bool { return start.Term == term })
	switch {
	case i < 0:
		return -1
	case i+1 < len(shape.Terms):
		return shape.Terms[i+1].LogOffset
	}
	return shape.End
}

// LeadsUpTo reports whether a copy of a log, which ends at a log offset with an
// entry of a term, can go on from there. An empty copy has term 0.
func LeadsUpTo(shape *messages.LogShape, end int64, term uint64) bool {
	if term == 0 {
		return end == shape.Start
	}
	return end >= shape.Start && end <= termEnd(shape, term)
}

// LineUp says what must happen to a log before it can follow another. It returns nil
// if nothing must. One with another id is given up whole.
func LineUp(own, other *messages.LogShape) *local.Reopen {
	plan, common := new(local.Reopen), own.Start
	if own.LogId != other.LogId {
		return &local.Reopen{CutAt: &common, ResetTo: other}
	}
	for _, start := range own.Terms {
		common = max(common, min(termEnd(own, start.Term), termEnd(other, start.Term)))
	}
	if common < own.End && own.End > other.Start {
		plan.CutAt = &common
	}
	emptyElsewhere := own.Start == own.End && (own.Start != other.Start || own.StartIndex != other.StartIndex)
	// A cut may take the snapshot that stands in for what this log has deleted and the other has not.
	cutsSnapshot := plan.CutAt != nil && (own.Start > other.Start || common == own.Start)
	if emptyElsewhere || common < other.Start || cutsSnapshot {
		plan.ResetTo = other
	}
	if plan.CutAt == nil && plan.ResetTo == nil {
		return nil
	}
	return plan
}
