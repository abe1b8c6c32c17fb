package clusteradmin

import (
	"slices"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

func (j *job) describeNodes() []*messages.Overview_Broker {
	return each(j, j.nodes, func(b *broker) *messages.Overview_Broker {
		described := &messages.Overview_Broker{Cluster: b.cluster, Name: b.name, Id: b.id, Address: b.address,
			Member: b.node.Member, Draining: b.node.Draining, Wiped: b.group.Wiped}
		runtime, refusal := ask[*messages.Runtime](j, b, &messages.GetRuntime{})
		if refusal != nil {
			described.Error = refusal.Text
			j.noteRefusal(b, refusal)
			return described
		}
		described.Runtime = runtime
		described.Replicas, _ = ask[*messages.Replicas](j, b, &messages.GetReplicas{}) // not while it opens its store
		if described.Member == "" {                                                    // one of release 1 registers without it
			described.Member = described.Replicas.GetSelf().GetName()
		}
		return described
	})
}

// overview adds the cluster's present rates and lag to the history.
func (j *job) overview() *messages.Overview {
	nodes := j.describeNodes()
	incomplete := j.lacksAMaster()
	sample := &messages.Overview_Sample{TimeMs: j.ctx.Now().UnixMilli(), RatesIncomplete: incomplete, LagIncomplete: incomplete}
	addRates(sample, nodes)
	j.addLag(sample)
	overview := &messages.Overview{Brokers: nodes, History: append(slices.Clone(j.history), sample), Missing: j.missing()}
	for _, g := range j.brokerGroups(nodes) {
		overview.Absent = append(overview.Absent, g.absent...)
	}
	return overview
}

// lacksAMaster reports whether some group that may have messages has no master in the routes. With no group at all, nothing is known.
func (j *job) lacksAMaster() bool {
	return len(j.brokers) == 0 ||
		slices.ContainsFunc(j.brokers, func(b *broker) bool { return b.id != 0 }) ||
		slices.ContainsFunc(j.gone, func(gone *local.Roster_Departed) bool { return !gone.Empty })
}

func addRates(sample *messages.Overview_Sample, nodes []*messages.Overview_Broker) {
	for _, b := range nodes {
		stored, pulled := b.Runtime.GetStored().GetTraffic(), b.Runtime.GetPulled().GetTraffic()
		if b.Runtime == nil || b.Id == 0 && stored.GetJustBegun() {
			sample.RatesIncomplete = true
			continue
		}
		if b.Id == 0 { // a replica of release 1 counts what it copies
			sample.InRate += stored.GetTenSeconds().GetRate()
		}
		sample.OutRate += pulled.GetTenSeconds().GetRate()
	}
}

// addLag asks only masters. A replica that has lost its master has old offsets, so its lag may be too high as well as too low.
func (j *job) addLag(sample *messages.Overview_Sample) {
	masters := without(j.brokers, func(b *broker) bool { return b.id != 0 })
	for _, progress := range readEach[*messages.Progress](j, masters, &messages.GetProgress{}) {
		if progress == nil {
			sample.LagIncomplete = true
		}
		for _, reading := range progress.GetReadings() {
			for _, queue := range reading.Queues {
				if !catalog.IsToolGroup(reading.Group) {
					sample.Lag += queue.Lag
					sample.LagUpTo = sample.LagUpTo || queue.LagUpTo
				}
			}
		}
	}
}

// actors returns the actor tree of the broker at an address or, with none, of this node.
func (j *job) actors(msg *messages.ShowActors) (*messages.Actors, error) {
	if msg.Address == "" {
		return actorkit.ListActors(j.ctx.ActorSystem()), nil
	}
	found := without(j.nodes, func(b *broker) bool {
		return b.address != msg.Address || msg.BrokerName != "" && b.name != msg.BrokerName
	})
	if len(found) == 0 {
		return nil, messages.Errorf(messages.Error_NOT_FOUND, "no broker in the routes has the address %.200q", msg.Address)
	}
	if len(found) > 1 {
		return nil, messages.Errorf(messages.Error_BAD_REQUEST, "%s and %s both have the address %s; name one", found[0].name, found[1].name, msg.Address)
	}
	tree, refusal := ask[*messages.Actors](j, found[0], &messages.GetActors{})
	if refusal != nil {
		return nil, refusal
	}
	return tree, nil
}
