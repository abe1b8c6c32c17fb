package clusteradmin

import (
	"slices"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/messages"
)

func (j *job) describeNodes() []*messages.Overview_Broker {
	return each(j, j.nodes, func(b *broker) *messages.Overview_Broker {
		described := &messages.Overview_Broker{Cluster: b.cluster, Name: b.name, Id: b.id, Address: b.address}
		runtime, refusal := ask[*messages.Runtime](j, b, &messages.GetRuntime{})
		if refusal != nil {
			described.Error = refusal.Text
			j.noteRefusal(b, refusal)
			return described
		}
		described.Runtime = runtime
		described.Replicas, _ = ask[*messages.Replicas](j, b, &messages.GetReplicas{}) // not while it opens its store
		return described
	})
}

// overview adds the cluster's present rates and lag to the history.
// Only masters count for the rate in, since slaves store the same messages.
func (j *job) overview() *messages.Overview {
	nodes := j.describeNodes()
	sample := &messages.Overview_Sample{TimeMs: j.ctx.Now().UnixMilli()}
	for _, b := range nodes {
		if b.Id == 0 {
			sample.InRate += b.Runtime.GetStored().GetTraffic().GetTenSeconds().GetRate()
		}
		sample.OutRate += b.Runtime.GetPulled().GetTraffic().GetTenSeconds().GetRate()
	}
	for _, progress := range readEach[*messages.Progress](j, j.brokers, &messages.GetProgress{}) {
		for _, reading := range progress.GetReadings() {
			for _, queue := range reading.Queues {
				if !catalog.IsToolGroup(reading.Group) {
					sample.Lag += queue.Lag
				}
			}
		}
	}
	return &messages.Overview{Brokers: nodes, History: append(slices.Clone(j.history), sample), Missing: j.missing()}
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
