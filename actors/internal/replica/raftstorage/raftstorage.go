// Package raftstorage shows the commit log to etcd's Raft as its storage. An entry's data is its
// bytes in the log. Those of a change of members are wrapped in a ConfChange, so that Raft
// does not campaign while one is committed and not applied.
package raftstorage

import (
	"errors"
	"slices"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/frame"
)

// recentBytes of the log's end stay in memory, for applying and for followers that are a little behind.
const recentBytes = 16 << 20

// Storage is a raft.Storage. Only the replica actor may use it.
type Storage struct {
	// Membership is the last that is known to be committed.
	Membership *messages.Membership

	commitLog *commitlog.Log
	log       *commitlog.ReplicationLog
	hard      *raftpb.HardState
	// failOn leaves a fault to recovery, where Raft would panic.
	failOn      func(error)
	recent      []*raftpb.Entry
	recentBytes int
	// changes has the indexes of the changes of members that came after Membership, and perhaps its own.
	changes []uint64
}

// New is for a log that has just been opened, and is applied up to an index.
func New(log *commitlog.Log, membership *messages.Membership, appliedIndex uint64, failOn func(error)) *Storage {
	state, commit := log.ReplicaState(), appliedIndex
	// A change of members is proposed only once the one before it is committed. Not
	// knowing that would let this member campaign two changes behind the others.
	if changes := log.Replication.Unapplied; len(changes) > 1 {
		commit = changes[len(changes)-2]
	}
	return &Storage{Membership: membership, commitLog: log, log: log.Replication, failOn: failOn, changes: slices.Clone(log.Replication.Unapplied),
		hard: &raftpb.HardState{Term: &state.Term, Vote: &state.Vote, Commit: &commit}}
}

// ToRaft wraps an entry of the log for Raft.
func ToRaft(entry []byte) (*raftpb.Entry, error) {
	info, err := frame.InspectEntry(entry)
	wrapped := &raftpb.Entry{Index: &info.Index, Term: &info.Term, Data: entry}
	if info.Role == frame.EntryMembership {
		wrapped.Type = raftpb.EntryConfChange.Enum()
		wrapped.Data, err = proto.Marshal(&raftpb.ConfChange{Context: entry})
	}
	return wrapped, err
}

// FromRaft returns an entry's bytes in the log, or nothing for the entry with which Raft opens a term.
func FromRaft(entry *raftpb.Entry) ([]byte, error) {
	if entry.GetType() == raftpb.EntryNormal {
		return entry.Data, nil
	}
	change := new(raftpb.ConfChange)
	err := proto.Unmarshal(entry.Data, change)
	return change.Context, err
}

// Append writes entries to the log, in place of any that have their indexes.
func (s *Storage) Append(entries []*raftpb.Entry) error {
	if last, _ := s.log.Last(); entries[0].GetIndex() <= last {
		s.recent, s.recentBytes = nil, 0
		s.changes = slices.DeleteFunc(s.changes, func(index uint64) bool { return index >= entries[0].GetIndex() })
		if err := s.log.Truncate(entries[0].GetIndex()); err != nil {
			return err
		}
	}
	for _, entry := range entries {
		data, err := FromRaft(entry)
		if err == nil && len(data) == 0 {
			data = s.log.EmptyEntry(entry.GetTerm())
			entry, err = ToRaft(data)
		}
		if err == nil {
			err = s.log.Append(data)
		}
		if err != nil {
			return err
		}
		if IsChange(entry) {
			s.changes = slices.DeleteFunc(s.changes, func(index uint64) bool { return index <= s.Membership.GetVersion() })
			s.changes = append(s.changes, entry.GetIndex())
		}
		s.recent, s.recentBytes = append(s.recent, entry), s.recentBytes+len(entry.Data)
		for s.recentBytes > recentBytes && len(s.recent) > 1 {
			s.recentBytes -= len(s.recent[0].Data)
			s.recent[0], s.recent = nil, s.recent[1:]
		}
	}
	return nil
}

// IsChange reports whether an entry changes the members.
func IsChange(entry *raftpb.Entry) bool { return entry.GetType() == raftpb.EntryConfChange }

// ChangeAfter returns the index of the log's first change of members past an index and past Membership, or 0.
func (s *Storage) ChangeAfter(index uint64) uint64 {
	for _, change := range s.changes {
		if change > max(index, s.Membership.GetVersion()) {
			return change
		}
	}
	return 0
}

// ConfState lists the voters and learners of a membership.
func ConfState(membership *messages.Membership) *raftpb.ConfState {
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

func (s *Storage) InitialState() (*raftpb.HardState, *raftpb.ConfState, error) {
	return s.hard, ConfState(s.Membership), nil
}

func (s *Storage) FirstIndex() (uint64, error) {
	first, _, err := s.log.First()
	s.failOn(err)
	return first, nil
}

func (s *Storage) LastIndex() (uint64, error) {
	last, _ := s.log.Last()
	return last, nil
}

func (s *Storage) Term(index uint64) (uint64, error) {
	first, _ := s.FirstIndex() // it never returns an error
	last, _ := s.log.Last()
	switch {
	case index+1 < first:
		return 0, raft.ErrCompacted
	case index > last:
		return 0, raft.ErrUnavailable
	}
	return s.log.Term(index), nil
}

func (s *Storage) Entries(low, high, maxBytes uint64) ([]*raftpb.Entry, error) {
	var entries []*raftpb.Entry
	if len(s.recent) > 0 && low >= s.recent[0].GetIndex() {
		entries = s.recent[low-s.recent[0].GetIndex():]
	} else {
		read, err := s.log.Read(low, int(min(maxBytes, recentBytes)))
		// Retention may have been here since Raft looked. While damage waits for repair, Raft turns to Snapshot and tries again later.
		if first, _ := s.FirstIndex(); low < first || errors.Is(err, commitlog.ErrRepairing) {
			return nil, raft.ErrCompacted
		}
		s.failOn(err)
		for _, data := range read {
			entry, err := ToRaft(data)
			if err != nil {
				return nil, err
			}
			entries = append(entries, entry)
		}
	}
	entries = entries[:min(uint64(len(entries)), high-low)]
	size := uint64(0)
	for i, entry := range entries {
		size += uint64(len(entry.Data))
		if size > maxBytes && i > 0 {
			entries = entries[:i]
			break
		}
	}
	return slices.Clone(entries), nil
}

// Snapshot only says where the log starts. The state itself is in the entries that follow.
func (s *Storage) Snapshot() (*raftpb.Snapshot, error) {
	shape, err := s.log.Shape()
	if err != nil || shape.StartIndex == 0 || s.commitLog.Repairing() {
		return nil, raft.ErrSnapshotTemporarilyUnavailable
	}
	shape.Membership = s.Membership
	data, err := proto.Marshal(shape)
	return &raftpb.Snapshot{Data: data, Metadata: &raftpb.SnapshotMetadata{ConfState: ConfState(s.Membership), Index: &shape.StartIndex, Term: &shape.StartTerm}}, err
}
