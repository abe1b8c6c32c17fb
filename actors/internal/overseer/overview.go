package overseer

import (
	"slices"
	"time"

	"github.com/troupemq/troupe/actors/internal/kit"
	"github.com/troupemq/troupe/messages"
)

func (s *survey) describeNodes() []*messages.Overview_Broker {
	return each(s.nodes, func(b *broker) *messages.Overview_Broker {
		described := &messages.Overview_Broker{Cluster: b.cluster, Name: b.name, Id: b.id, Address: b.address}
		runtime, refusal := ask[*messages.Runtime](s, b, &messages.GetRuntime{})
		if refusal != nil {
			described.Error = refusal.Text
			s.note(b, refusal)
			return described
		}
		described.Runtime = runtime
		described.Replicas, _ = ask[*messages.Replicas](s, b, &messages.GetReplicas{}) // not while it opens its store
		return described
	})
}

func (s *survey) overview() *messages.Overview {
	overview, now := &messages.Overview{Brokers: s.describeNodes()}, &messages.Overview_Sample{TimeMs: time.Now().UnixMilli()}
	for _, b := range overview.Brokers {
		if b.Id == 0 {
			now.InRate += b.Runtime.GetStored().GetTraffic().GetTenSeconds().GetRate()
		}
		now.OutRate += b.Runtime.GetPulled().GetTraffic().GetTenSeconds().GetRate()
	}
	for _, progress := range each(s.brokers, func(b *broker) *messages.Progress { return read[*messages.Progress](s, b, &messages.GetProgress{}) }) {
		for _, reading := range progress.GetReadings() {
			for _, queue := range reading.Queues {
				if !isInternal(reading.Group) {
					now.Lag += queue.Lag
				}
			}
		}
	}
	overview.History, overview.Missing = append(slices.Clone(s.history), now), s.missing()
	return overview
}

func (s *survey) actors(address string) (*messages.Actors, error) {
	if address == "" {
		return kit.Census(s.system), nil
	}
	i := slices.IndexFunc(s.nodes, func(b *broker) bool { return b.address == address })
	if i < 0 {
		return nil, messages.Errorf(messages.Error_NOT_FOUND, "no broker in the routes has the address %.200q", address)
	}
	tree, refusal := ask[*messages.Actors](s, s.nodes[i], &messages.GetActors{})
	if refusal != nil {
		return nil, refusal
	}
	return tree, nil
}
