package replica

import (
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/commitlog"
)

const (
	// maxRaftBytes is above the largest entry.
	maxRaftBytes = 72 << 20
	maxPeers     = 256
)

// peer is another member, as this one knows it.
type peer struct {
	id      uint64
	address string
	pid     *actor.PID
	heard   time.Time
	watched bool
	// heardTick is when it was heard, by the member's ticks. diskFull is what it then said of its disk.
	heardTick      int64
	diskFull       bool
	diskNearlyFull bool
	clock          view.RunningClock
	// standing is nil for a member of release 1. heardInsteadTicks is for compareListings.
	standing          *messages.Standing
	heardInsteadTicks int64
	// format is the newest storage format that it understands.
	format uint32
	// partial is the start of a message that is too large for one part.
	partial []byte
}

func (m *member) inTouch(p *peer) bool { return p != nil && m.recent(p.heard) }

// peer returns the member with an id, and adds it if it is new. It has no pid while its address is not known.
func (m *member) peer(id uint64) *peer {
	if m.peers[id] == nil {
		if len(m.peers) >= maxPeers {
			clear(m.peers)
		}
		m.peers[id] = &peer{id: id}
		m.setAddress(m.peers[id], m.memberWith(id).GetAddress())
	}
	return m.peers[id]
}

func (m *member) setAddress(p *peer, address string) {
	if address != p.address {
		p.address, p.pid, p.watched = address, m.Dial(address), false
	}
}

func (m *member) send(msg *raftpb.Message) {
	if m.withholdsVote(msg, m.commitLog.End()) {
		return
	}
	to := m.peer(msg.GetTo())
	data, err := proto.Marshal(msg)
	m.ctx.FailOn(err)
	for at := 0; at < len(data) && to.pid != nil; at += partBytes {
		envelope := &messages.Raft{LogId: m.commitLog.ID(), From: m.id, FromAddress: m.settings.ReplicaAddress, Format: commitlog.Format,
			Full: m.diskFull(), Cramped: m.View.Disk().NearlyFull, ClockMs: m.View.Wall().UnixMilli(),
			LogEnd: m.commitLog.End(), TailLost: m.reportsLostTail(msg), Standing: m.standing(),
			Part: data[at:min(at+partBytes, len(data))], PartOffset: int64(at), More: at+partBytes < len(data)}
		if agreed := m.opened.Voters().Clock; agreed.Known {
			envelope.AgreedClockMs = m.View.ReadClock(agreed)
		}
		m.ctx.Send(to.pid, envelope)
	}
	if msg.GetType() == raftpb.MsgSnap { // if it is lost, the next probe leads to another
		m.node.ReportSnapshot(msg.GetTo(), raft.SnapshotFinish)
	}
}

// assemble returns a message once it has all of its parts.
func (p *peer) assemble(msg *messages.Raft) *raftpb.Message {
	data := msg.Part
	if msg.PartOffset > 0 {
		if msg.PartOffset != int64(len(p.partial)) || msg.PartOffset > maxRaftBytes {
			return nil
		}
		data, p.partial = append(p.partial, data...), nil
	}
	if msg.More {
		p.partial = slices.Clip(data)
		return nil
	}
	whole := new(raftpb.Message)
	if err := proto.Unmarshal(data, whole); err != nil {
		return nil
	}
	return whole
}

func (m *member) onRaft(envelope *messages.Raft) {
	if m.node == nil || envelope.LogId != m.commitLog.ID() {
		return
	}
	from, term := m.peer(envelope.From), m.term()
	msg := from.assemble(envelope)
	if msg == nil {
		return
	}
	wellAddressed := msg.GetTo() == m.id && msg.GetFrom() == envelope.From && !raft.IsLocalMsgTarget(msg.GetFrom())
	// Members of two epochs may both have a majority of their own, and must not mix.
	if !wellAddressed || !messages.SameEpoch(msg.GetTerm(), term) || msg.GetType() == raftpb.MsgProp {
		return
	}
	m.setAddress(from, envelope.FromAddress)
	from.heard, from.heardTick = m.ctx.Now(), m.ticks
	from.diskFull, from.diskNearlyFull = envelope.Full, envelope.Cramped || envelope.Full
	from.format, from.standing = envelope.Format, envelope.Standing
	m.noteClocks(from, envelope)
	if m.withholdsVote(msg, envelope.LogEnd) {
		return
	}
	if envelope.TailLost && !m.elected() && !m.store.TailLost() {
		m.markTailLost()
		return
	}
	last, _ := m.replicationLog.Last()
	if msg.GetType() == raftpb.MsgHeartbeat && msg.GetTerm() >= term && msg.GetCommit() > last {
		// Only a leader with a majority of others can admit a new member. One without steps
		// down meanwhile, and the next learns anew how much this member has.
		if !m.mayHaveLost() || m.ticks > 3*electionTicks {
			m.rejoin(new(local.Reopen), "its log lacks entries that it had acknowledged")
		}
		return
	}
	_ = m.node.Step(msg) // it fails only for a sender that is no member
	m.noteLeaderContact(msg, term)
	m.noteLeaderEnd(envelope)
}

// majority reports whether most voters are as described. This member has no peer.
func (m *member) majority(self bool, other func(*peer) bool) bool {
	voters, count := m.voters(), 0
	for _, id := range voters {
		otherCounts := id != m.id && m.peers[id] != nil && other(m.peers[id])
		if otherCounts || id == m.id && self {
			count++
		}
	}
	return count > len(voters)/2
}

// heardRecently reports whether a peer has spoken within an election timeout. It goes
// by ticks, so that a pause of this process is not taken for the peer's silence.
func (m *member) heardRecently(p *peer) bool {
	return !p.heard.IsZero() && m.ticks-p.heardTick < electionTicks
}
