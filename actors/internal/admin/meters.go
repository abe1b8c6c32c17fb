package admin

import (
	"cmp"
	"slices"

	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
)

// readMeters lists the oldest topics, so that those under the cap stay the same from one reading to the next.
func readMeters(v *view.View, maxRows int) *messages.Meters {
	meters := &messages.Meters{Send: v.SendTime.Read(), Sync: v.SyncTime.Read(), Replication: v.ReplicationTime.Read()}
	generations := map[string]uint32{}
	add := func(flows *[]*messages.Meters_Flow, topic *view.Topic, group string, meter *view.Meter) {
		if count := meter.Messages.Load(); count > 0 && topic != nil {
			generations[topic.Config.Name] = topic.Config.Generation
			*flows = append(*flows, &messages.Meters_Flow{Topic: topic.Config.Name, Group: group, Messages: count, Bytes: meter.Bytes.Load()})
		}
	}
	for _, topic := range v.Topics.All() {
		add(&meters.Stored, topic, "", topic.Stored)
	}
	for name, group := range v.Groups.All() {
		for topic, meter := range group.Live.Pulled.All() {
			add(&meters.Pulled, v.Topics.Get(topic), name, meter)
		}
	}
	for _, flows := range []*[]*messages.Meters_Flow{&meters.Stored, &meters.Pulled} {
		slices.SortFunc(*flows, func(a, b *messages.Meters_Flow) int {
			return cmp.Or(cmp.Compare(generations[a.Topic], generations[b.Topic]), cmp.Compare(a.Group, b.Group))
		})
		*flows = (*flows)[:min(len(*flows), max(maxRows, 0))]
	}
	return meters
}
