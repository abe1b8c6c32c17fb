package replica

import (
	"errors"
	"slices"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage"
)

// recentBytes of the log's end stay in memory, for applying and for followers that are a little behind.
const recentBytes = 16 << 20

// raftLog shows the commit log to Raft as its storage. An entry's data is its bytes
// in the log. Those of a change of members are wrapped in a ConfChange, so that Raft
// does not campaign while one is committed and not applied.
type raftLog struct {
	spine *storage.Spine
	hard  *raftpb.HardState
	// check leaves a fault to recovery, where Raft would panic.
	check func(error)
	// repairing: damage waits for a peer's copy.
	repairing func() bool
	// membership is the last that is known to be committed.
	membership  *messages.Membership
	recent      []*raftpb.Entry
	recentBytes int
}

func toRaft(entry []byte) (*raftpb.Entry, error) {
	info, err := storage.Inspect(entry)
	wrapped := &raftpb.Entry{Index: &info.Index, Term: &info.Term, Data: entry}
	if info.Membership {
		wrapped.Type = raftpb.EntryConfChange.Enum()
		wrapped.Data, err = proto.Marshal(&raftpb.ConfChange{Context: entry})
	}
	return wrapped, err
}

// fromRaft returns nothing for the entry with which Raft opens a term.
func fromRaft(entry *raftpb.Entry) ([]byte, error) {
	if entry.GetType() == raftpb.EntryNormal {
		return entry.Data, nil
	}
	change := new(raftpb.ConfChange)
	err := proto.Unmarshal(entry.Data, change)
	return change.Context, err
}

// append first removes the entries that the new ones replace.
func (l *raftLog) append(entries []*raftpb.Entry) error {
	if last, _ := l.spine.Last(); entries[0].GetIndex() <= last {
		l.recent, l.recentBytes = nil, 0
		if err := l.spine.Truncate(entries[0].GetIndex()); err != nil {
			return err
		}
	}
	for _, entry := range entries {
		data, err := fromRaft(entry)
		if err == nil && len(data) == 0 {
			data = l.spine.Blank(entry.GetTerm())
			entry, err = toRaft(data)
		}
		if err == nil {
			err = l.spine.Copy(data)
		}
		if err != nil {
			return err
		}
		l.recent, l.recentBytes = append(l.recent, entry), l.recentBytes+len(entry.Data)
		for l.recentBytes > recentBytes && len(l.recent) > 1 {
			l.recentBytes -= len(l.recent[0].Data)
			l.recent[0], l.recent = nil, l.recent[1:]
		}
	}
	return nil
}

func confState(membership *messages.Membership) *raftpb.ConfState {
	state := new(raftpb.ConfState)
	for _, member := range membership.GetMembers() {
		if member.Voter {
			state.Voters = append(state.Voters, member.Id)
		} else if member.Id != 0 {
			state.Learners = append(state.Learners, member.Id)
		}
	}
	return state
}

func (l *raftLog) InitialState() (*raftpb.HardState, *raftpb.ConfState, error) {
	return l.hard, confState(l.membership), nil
}

func (l *raftLog) FirstIndex() (uint64, error) {
	first, _, err := l.spine.First()
	l.check(err)
	return first, nil
}

func (l *raftLog) LastIndex() (uint64, error) {
	last, _ := l.spine.Last()
	return last, nil
}

func (l *raftLog) Term(index uint64) (uint64, error) {
	first, err := l.FirstIndex()
	switch last, _ := l.spine.Last(); {
	case err != nil:
		return 0, err
	case index+1 < first:
		return 0, raft.ErrCompacted
	case index > last:
		return 0, raft.ErrUnavailable
	}
	return l.spine.Term(index), nil
}

func (l *raftLog) Entries(low, high, maxBytes uint64) ([]*raftpb.Entry, error) {
	var entries []*raftpb.Entry
	if len(l.recent) > 0 && low >= l.recent[0].GetIndex() {
		entries = l.recent[low-l.recent[0].GetIndex():]
	} else {
		read, err := l.spine.Read(low, int(min(maxBytes, recentBytes)))
		if first, _ := l.FirstIndex(); low < first { // retention has been here since Raft looked
			return nil, raft.ErrCompacted
		} else if errors.Is(err, storage.ErrRepairing) { // Raft turns to Snapshot, and tries again later
			return nil, raft.ErrCompacted
		}
		l.check(err)
		for _, data := range read {
			entry, err := toRaft(data)
			if err != nil {
				return nil, err
			}
			entries = append(entries, entry)
		}
	}
	entries = entries[:min(uint64(len(entries)), high-low)]
	size := uint64(0)
	for i, entry := range entries {
		if size += uint64(len(entry.Data)); size > maxBytes && i > 0 {
			entries = entries[:i]
			break
		}
	}
	return slices.Clone(entries), nil
}

// Snapshot only says where the log starts. The state itself is in the entries that follow.
func (l *raftLog) Snapshot() (*raftpb.Snapshot, error) {
	shape, err := l.spine.Shape()
	if err != nil || shape.StartIndex == 0 || l.repairing() {
		return nil, raft.ErrSnapshotTemporarilyUnavailable
	}
	shape.Membership = l.membership
	data, err := proto.Marshal(shape)
	return &raftpb.Snapshot{Data: data, Metadata: &raftpb.SnapshotMetadata{ConfState: confState(l.membership), Index: &shape.StartIndex, Term: &shape.StartTerm}}, err
}
