package registry

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

// This file works out, from the groups' histories, which brokers should be in the routes and are not.

// sameBroker reports whether two registrations of one group are for the same place in it, wherever that runs now.
func sameBroker(a, b *messages.BrokerNode) bool {
	if a.Member != "" && b.Member != "" {
		return a.Member == b.Member
	}
	idsAreFixed := !a.Voting && !b.Voting
	return a.Address == b.Address || idsAreFixed && a.Id == b.Id
}

// rememberReplaced keeps the last master if another broker, and not the same at a new address, is the next.
func (h *history) rememberReplaced(next *messages.BrokerNode) {
	last := h.master
	switch {
	case last == nil || last.Address == next.Address:
		return
	case next.FormerId > 0 && messages.LaterEpoch(next.Term, last.Term): // a promotion, in which the two swap ids
		last = proto.CloneOf(last)
		last.Id = next.FormerId
	case sameBroker(last, next):
		return
	}
	h.replaced = slices.DeleteFunc(h.replaced, func(earlier pastSlave) bool { return sameBroker(earlier.node, last) })
	if len(h.replaced) >= maxPastSlaves {
		h.replaced = h.replaced[1:]
	}
	h.replaced = append(h.replaced, pastSlave{node: last, heard: h.masterHeard})
}

// members lists the registrations that a group's brokers have made in the last day, the latest first.
func (h *history) members(now time.Time) []pastSlave {
	all := slices.Concat(collect.ValuesByKey(h.slaves), h.replaced)
	if h.master != nil {
		all = slices.Insert(all, 0, pastSlave{node: h.master, heard: h.masterHeard})
	}
	slices.SortStableFunc(all, func(a, b pastSlave) int { return b.heard.Compare(a.heard) })
	names := h.master.GetMembers()
	return slices.DeleteFunc(all, func(one pastSlave) bool {
		removed := len(names) > 0 && one.node.Member != "" && !slices.Contains(names, one.node.Member)
		leftBehind := len(names) > 0 && !one.node.Voting // from before the group voted
		return removed || leftBehind || now.Sub(one.heard) > epochMemory
	})
}

// absent lists the brokers that have left the routes, of the groups that are listed or missed.
func (r *routes) absent(now time.Time) (all []*messages.AbsentBroker) {
	names := slices.AppendSeq(slices.Collect(maps.Keys(r.groups)), maps.Keys(r.departures.missed))
	slices.Sort(names)
	for _, name := range names {
		all = append(all, r.absentFrom(name, now)...)
	}
	return all
}

func (r *routes) absentFrom(name string, now time.Time) (absent []*messages.AbsentBroker) {
	var candidates []pastSlave
	if gone, missed := r.departures.missed[name]; missed {
		candidates = append(candidates, pastSlave{node: gone.node, heard: gone.left})
	}
	if past := r.histories.byName[name]; past != nil {
		candidates = append(candidates, past.members(now)...)
	}
	var counted []*messages.BrokerNode
	if group := r.groups[name]; group != nil {
		for _, m := range group.members {
			counted = append(counted, m.node)
		}
	}
	for _, one := range candidates {
		if slices.ContainsFunc(counted, func(node *messages.BrokerNode) bool { return sameBroker(node, one.node) }) {
			continue
		}
		counted = append(counted, one.node)
		described := &messages.AbsentBroker{Node: one.node}
		if !one.restored {
			described.AgoMs = new(now.Sub(one.heard).Milliseconds())
		}
		absent = append(absent, described)
	}
	slices.SortFunc(absent, func(a, b *messages.AbsentBroker) int {
		return cmp.Or(cmp.Compare(a.Node.Member, b.Node.Member), cmp.Compare(a.Node.Id, b.Node.Id))
	})
	return absent
}
