package clusteradmin

import (
	"cmp"
	"slices"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

// This file puts together who belongs to each broker group: from the routes, from what the name
// server remembers, and from what the group says. Either of the last two may have restarted.

// brokerGroup is the brokers of one name.
type brokerGroup struct {
	name string
	// listed are those in the routes, the master first. There are none if the whole group has left.
	listed []listedMember
	absent []*messages.Overview_Absent
}

// listedMember is a broker in the routes, with its answers.
type listedMember struct {
	*messages.Overview_Broker
	node *messages.BrokerNode
	// seen is what its master knows of it, or nil.
	seen *messages.Replica
}

// brokerGroups sorts the answers of describeNodes, and the brokers that are missed, into groups by name.
func (j *job) brokerGroups(nodes []*messages.Overview_Broker) []*brokerGroup {
	groups, remembered := map[string]*brokerGroup{}, map[string][]*messages.AbsentBroker{}
	groupOf := func(name string) *brokerGroup {
		if groups[name] == nil {
			groups[name] = &brokerGroup{name: name}
		}
		return groups[name]
	}
	for i, node := range nodes {
		g := groupOf(node.Name)
		g.listed = append(g.listed, listedMember{Overview_Broker: node, node: j.nodes[i].node})
	}
	for _, one := range j.absent {
		g := groupOf(one.Node.Name)
		remembered[g.name] = append(remembered[g.name], one)
	}
	for name, g := range groups {
		g.findAbsent(remembered[name])
	}
	return collect.ValuesByKey(groups)
}

// master is nil if the routes have none.
func (g *brokerGroup) master() *listedMember {
	if len(g.listed) == 0 || g.listed[0].Id != 0 {
		return nil
	}
	return &g.listed[0]
}

// report is the best account of the group: its master's, or else that of the member with the longest log. It may be nil.
func (g *brokerGroup) report() (best *messages.Replicas) {
	if master := g.master(); master != nil && master.Replicas != nil {
		return master.Replicas
	}
	for _, m := range g.listed {
		if m.Replicas != nil && (best == nil || m.Replicas.LogEnd > best.LogEnd) {
			best = m.Replicas
		}
	}
	return best
}

// findAbsent lists the members that are not in the routes, and notes what the master knows of those that are.
func (g *brokerGroup) findAbsent(remembered []*messages.AbsentBroker) {
	report := g.report()
	fromMaster := g.master() != nil && g.master().Replicas == report
	for _, other := range report.GetOthers() {
		isOther := func(node *messages.BrokerNode) bool { return node.IsReplica(other.Name, other.Address, other.BrokerId) }
		isListed := func(m listedMember) bool { return isOther(m.node) || other.Name != "" && other.Name == m.Member }
		if i := slices.IndexFunc(g.listed, isListed); i >= 0 {
			if fromMaster {
				g.listed[i].seen = other
			}
			continue
		}
		absent := &messages.Overview_Absent{Name: g.name, Member: other.Name, Id: other.BrokerId, ReplicaAddress: other.Address, Replica: other}
		if i := slices.IndexFunc(remembered, func(one *messages.AbsentBroker) bool { return isOther(one.Node) }); i >= 0 {
			absent.Address, absent.AgoMs = remembered[i].Node.Address, remembered[i].AgoMs
			remembered = slices.Delete(remembered, i, i+1)
		}
		g.absent = append(g.absent, absent)
	}
	// A voter knows all the members. A master knows only the slaves that have come since its start.
	if report.GetSelf().GetName() == "" {
		for _, one := range remembered {
			g.absent = append(g.absent, &messages.Overview_Absent{Name: g.name, Member: one.Node.Member, Id: one.Node.Id,
				Address: one.Node.Address, ReplicaAddress: one.Node.HaAddress, AgoMs: one.AgoMs})
		}
	}
	slices.SortFunc(g.absent, func(a, b *messages.Overview_Absent) int {
		return cmp.Or(cmp.Compare(a.Member, b.Member), cmp.Compare(a.Id, b.Id))
	})
}
