package ledger

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

// groups is the section for the consumer groups' configuration.
type groups struct {
	byName  map[string]*messages.Group
	version *messages.DataVersion
}

func (g *groups) apply(change *messages.Change, _ *Ledger) {
	for _, name := range change.DeletedGroups {
		delete(g.byName, name)
	}
	for _, group := range change.Groups {
		put(&g.byName, group.Name, group)
	}
	g.version = cmp.Or(change.GroupsVersion, g.version)
}

func (g *groups) snapshot(s *snapshot) {
	s.head().GroupsVersion = g.version
	for _, name := range slices.Sorted(maps.Keys(g.byName)) {
		part := s.shared(1)
		part.Groups = append(part.Groups, g.byName[name])
	}
}

// Group returns nil if there is no such group.
func (l *Ledger) Group(name string) *messages.Group { return l.groups.byName[name] }

// consumerOffsets is the section for the offsets that each group has committed.
type consumerOffsets struct {
	byGroup collect.Table[string, messages.QueueID, int64]
}

func (c *consumerOffsets) apply(change *messages.Change, l *Ledger) {
	for _, group := range change.ClearedOffsets {
		delete(c.byGroup, group)
	}
	for _, committed := range change.Offsets {
		for _, offset := range committed.Offsets {
			if id := messages.QueueOf(offset); l.hasQueue(id) {
				c.byGroup.Put(committed.Group, id, offset.Offset)
			}
		}
	}
}

func (c *consumerOffsets) topicDeleted(topic *Topic) { c.byGroup.DeleteColumns(topic.owns) }

func (c *consumerOffsets) snapshot(s *snapshot) {
	for group, offsets := range collect.ByKey(c.byGroup) {
		for ids := range slices.Chunk(slices.SortedFunc(maps.Keys(offsets), messages.QueueID.Compare), snapshotPartItems) {
			committed := &messages.GroupOffsets{Group: group}
			for _, id := range ids {
				committed.Offsets = append(committed.Offsets, id.At(offsets[id]))
			}
			part := s.shared(len(ids))
			part.Offsets = append(part.Offsets, committed)
		}
	}
}

// Commits yields each group that has committed offsets, with those. They must not be changed.
func (l *Ledger) Commits() iter.Seq2[string, map[messages.QueueID]int64] {
	return maps.All(l.consumerOffsets.byGroup)
}

// CommittedTopics yields each group with each topic on which it has an offset, in no order.
func (l *Ledger) CommittedTopics() iter.Seq2[string, string] {
	return func(yield func(group, topic string) bool) {
		for group, offsets := range l.Commits() {
			generations := map[uint32]bool{}
			for id := range offsets {
				generations[id.Generation] = true
			}
			for generation := range generations {
				if !yield(group, l.Generation(generation).Config.Name) {
					return
				}
			}
		}
	}
}

// leases is the section for the queues that ordered consumers have locked.
type leases struct {
	byGroup collect.Table[string, messages.QueueID, *messages.GroupLeases_Lease]
}

func (ls *leases) apply(change *messages.Change, l *Ledger) {
	for _, group := range change.DeletedGroups {
		delete(ls.byGroup, group)
	}
	for _, changed := range change.Leases {
		for _, lease := range changed.Leases {
			id := messages.QueueID{Generation: lease.Generation, Queue: lease.QueueId}
			if lease.ClientId == "" || !l.hasQueue(id) {
				ls.byGroup.Delete(changed.Group, id)
			} else {
				ls.byGroup.Put(changed.Group, id, lease)
			}
		}
	}
}

func (ls *leases) topicDeleted(topic *Topic) { ls.byGroup.DeleteColumns(topic.owns) }

func (ls *leases) snapshot(s *snapshot) {
	for _, group := range slices.Sorted(maps.Keys(ls.byGroup)) {
		for _, id := range slices.SortedFunc(maps.Keys(ls.byGroup[group]), messages.QueueID.Compare) {
			part := s.shared(1)
			part.Leases = append(part.Leases, &messages.GroupLeases{Group: group, Leases: []*messages.GroupLeases_Lease{ls.byGroup[group][id]}})
		}
	}
}

// filters is the section for each group's filters, with their own offsets and leases. Filters end with the
// group's offsets or with their topic, and their leases end with the group. Values are replaced, never changed.
type filters struct {
	// topics is by group and generation, and leases by group.
	topics collect.Table[string, uint32, *messages.TopicFilters]
	leases collect.Table[string, filterLeaseID, *messages.FilterLease]
}

type filterLeaseID struct {
	queue  messages.QueueID
	filter string
}

func (id filterLeaseID) compare(other filterLeaseID) int {
	return cmp.Or(id.queue.Compare(other.queue), cmp.Compare(id.filter, other.filter))
}

func (f *filters) apply(change *messages.Change, l *Ledger) {
	for _, group := range change.DeletedGroups {
		delete(f.leases, group)
	}
	for _, group := range change.ClearedOffsets {
		delete(f.topics, group)
	}
	for _, changed := range change.Filters {
		f.put(changed, l)
	}
}

func (f *filters) put(changed *messages.GroupFilters, l *Ledger) {
	for _, topic := range changed.Topics {
		if len(topic.Filters) == 0 || l.Generation(topic.Generation) == nil {
			f.topics.Delete(changed.Group, topic.Generation)
		} else {
			f.topics.Put(changed.Group, topic.Generation, topic)
		}
	}
	for _, lease := range changed.Leases {
		id := filterLeaseID{messages.QueueID{Generation: lease.Generation, Queue: lease.QueueId}, lease.Filter}
		if lease.ClientId == "" || !l.hasQueue(id.queue) {
			f.leases.Delete(changed.Group, id)
		} else {
			f.leases.Put(changed.Group, id, lease)
		}
	}
}

func (f *filters) topicDeleted(topic *Topic) {
	f.topics.DeleteColumns(func(generation uint32) bool { return generation == topic.Config.Generation })
	f.leases.DeleteColumns(func(id filterLeaseID) bool { return topic.owns(id.queue) })
}

func (f *filters) snapshot(s *snapshot) {
	const expressionBytesPerItem = 64
	groups := slices.AppendSeq(slices.Collect(maps.Keys(f.topics)), maps.Keys(f.leases))
	slices.Sort(groups)
	for _, group := range slices.Compact(groups) {
		for _, generation := range slices.Sorted(maps.Keys(f.topics[group])) {
			topic, items := f.topics[group][generation], 0
			for _, filter := range topic.Filters {
				items += 1 + len(filter.Offsets) + len(filter.Starts) + len(filter.Subscription.GetExpression())/expressionBytesPerItem
			}
			part := s.shared(items)
			part.Filters = append(part.Filters, &messages.GroupFilters{Group: group, Topics: []*messages.TopicFilters{topic}})
		}
		for _, id := range slices.SortedFunc(maps.Keys(f.leases[group]), filterLeaseID.compare) {
			part := s.shared(1)
			part.Filters = append(part.Filters, &messages.GroupFilters{Group: group, Leases: []*messages.FilterLease{f.leases[group][id]}})
		}
	}
}
