package registry

import (
	"maps"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

const (
	// A group's epoch is remembered for this long after its last broker has left.
	epochMemory = 24 * time.Hour
	// Masters of earlier terms stay out of the routes for this long after the latest was last heard.
	// By then a deposed leader has stepped down, so one that still claims to lead is a restored backup.
	masterMemory = time.Minute
	maxHistories = 100_000
	// maxPastSlaves is as many as a master takes.
	maxPastSlaves = 32
)

// histories has a history for each broker name. The slaves are kept in a file, for a master that
// comes back on an empty disk while they are down, after this name server has restarted too.
type histories struct {
	byName map[string]*history
	// serial goes up when a history that has slaves changes.
	serial uint64
}

// history is what a group's log has been through. It outlives the group's brokers,
// and does not bind one with another log: that group was wiped and started anew.
type history struct {
	logID, term uint64
	heard       time.Time
	master      *messages.BrokerNode
	masterHeard time.Time
	// slaves are the brokers that have had a copy of the log, by broker id.
	slaves map[int64]pastSlave
	// replaced are the masters whose place another broker has taken, the latest last.
	replaced []pastSlave
	// idHosts are the addresses in its offset ids. The brokers keep them, and tell them again after a start.
	idHosts *messages.IdHosts
}

type pastSlave struct {
	node  *messages.BrokerNode
	heard time.Time
	// restored: it is known only from the file, and heard is when that was read.
	restored bool
}

// remember takes note of a node that is listed.
func (h *histories) remember(node *messages.BrokerNode, now time.Time) {
	past := h.byName[node.Name]
	if past == nil && len(h.byName) >= maxHistories {
		return
	}
	if past == nil || past.logID != node.LogId && (node.Id == 0 || node.Term > past.term) {
		if past != nil && len(past.slaves) > 0 {
			h.serial++
		}
		past = &history{logID: node.LogId, slaves: map[int64]pastSlave{}}
		h.byName[node.Name] = past
	}
	if past.logID != node.LogId {
		return
	}
	slaveChanged := past.rememberSlave(node, now)
	if slaveChanged || node.Term > past.term && len(past.slaves) > 0 {
		h.serial++
	}
	past.term, past.heard = max(past.term, node.Term), now
	if node.Id == 0 {
		past.rememberReplaced(node)
		past.master, past.masterHeard = node, now
	}
}

// rememberSlave notes a node that is a slave, and reports whether it is new or has moved.
func (h *history) rememberSlave(node *messages.BrokerNode, now time.Time) bool {
	before, known := h.slaves[node.Id]
	if node.Id == 0 || !known && len(h.slaves) >= maxPastSlaves {
		return false
	}
	h.slaves[node.Id] = pastSlave{node: node, heard: now}
	return !known || before.node.HaAddress != node.HaAddress
}

// forget drops the slaves and the groups that have been silent for too long.
func (h *histories) forget(now time.Time) {
	for name, past := range h.byName {
		before := len(past.slaves)
		maps.DeleteFunc(past.slaves, func(_ int64, slave pastSlave) bool { return now.Sub(slave.heard) > epochMemory })
		if len(past.slaves) < before {
			h.serial++
		}
		if now.Sub(past.heard) > epochMemory {
			delete(h.byName, name)
		}
	}
}

func (h *histories) changes() uint64 { return h.serial }

// snapshot lists the slaves of every group, each with the highest term of its log.
func (h *histories) snapshot() proto.Message {
	stored := new(messages.History)
	for _, past := range collect.ValuesByKey(h.byName) {
		for _, slave := range collect.ValuesByKey(past.slaves) {
			node := proto.CloneOf(slave.node)
			node.Term = past.term
			stored.Slaves = append(stored.Slaves, node)
		}
	}
	return stored
}

// restore counts each slave as heard just now, so no time counts in which this name server could not hear it.
func (h *histories) restore(data []byte, now time.Time) error {
	stored := new(messages.History)
	if err := proto.Unmarshal(data, stored); err != nil {
		return err
	}
	for _, slave := range stored.Slaves {
		h.remember(slave, now)
	}
	for _, past := range h.byName {
		for id, slave := range past.slaves {
			slave.restored = true
			past.slaves[id] = slave
		}
	}
	return nil
}

// history tells a starting master whether its group has had more than it has, and who may have that.
func (r *routes) history(name string, now time.Time) *messages.History {
	told := new(messages.History)
	if group := r.groups[name]; group != nil {
		for _, m := range collect.ValuesByKey(group.members) {
			told.Running = append(told.Running, m.node)
		}
	}
	past := r.histories.byName[name]
	if past == nil {
		return told
	}
	told.LogId, told.Term = past.logID, past.term
	for _, slave := range collect.ValuesByKey(past.slaves) {
		if now.Sub(slave.heard) <= epochMemory {
			told.Slaves = append(told.Slaves, slave.node)
		}
	}
	return told
}

// rank gives the highest term of a node's group, and says whether the node's claim to id 0 has been overtaken.
func (r *routes) rank(node *messages.BrokerNode, now time.Time) (term uint64, superseded bool) {
	// A broker that comes from the address of another has taken its place.
	beats := func(master *messages.BrokerNode) bool {
		return master.GetTerm() > node.Term && master.Address != node.Address
	}
	term = node.Term
	if group := r.groups[node.Name]; group != nil {
		for id, m := range group.members {
			if m.node.Address != node.Address {
				term = max(term, m.node.Term)
				superseded = superseded || id == 0 && beats(m.node)
			}
		}
	}
	if past := r.histories.byName[node.Name]; past != nil && past.logID == node.LogId {
		term = max(term, past.term)
		superseded = superseded || now.Sub(past.masterHeard) < masterMemory && beats(past.master)
	}
	return term, node.Id == 0 && (superseded || messages.LaterEpoch(term, node.Term))
}
