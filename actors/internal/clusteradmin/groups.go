package clusteradmin

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/messages"
)

// group is one consumer group on all the brokers that have it.
type group struct {
	*messages.GroupDetail
	brokers []*broker
	// parts has what each of the brokers knows.
	parts []*groupPart
}

// groupPart is what one broker knows of a group.
type groupPart struct {
	broker   *broker
	config   *messages.Group
	state    *messages.GroupState
	progress *messages.Progress
	failures *messages.Failures_Group
}

// groups lists all groups, those furthest behind first, or only the one named. With a topic
// it gives their figures for that alone.
func (j *job) groups(brokers []*broker, name *string, topic string) []*group {
	found := map[string]*group{}
	for _, parts := range each(j, brokers, func(b *broker) []*groupPart { return j.groupsOf(b, name, topic) }) {
		for _, part := range parts {
			if found[part.config.Name] == nil {
				found[part.config.Name] = &group{GroupDetail: &messages.GroupDetail{Config: part.config, Summary: &messages.GroupList_Row{Name: part.config.Name}}}
			}
			found[part.config.Name].add(part)
		}
	}
	groups := each(j, slices.Sorted(maps.Keys(found)), func(name string) *group {
		// A broker that may not create the group can still have its topics, and so a part of its lag.
		g := found[name]
		others := without(brokers, func(b *broker) bool { return slices.Contains(g.brokers, b) })
		for i, progress := range readEach[*messages.Progress](j, others, &messages.GetProgress{Group: name, WithTimes: true}) {
			readings := without(progress.GetReadings(), func(r *messages.Progress_Reading) bool { return topic != "" && r.Topic != topic })
			if len(readings) > 0 {
				g.add(&groupPart{broker: others[i], config: g.Config, progress: &messages.Progress{NowMs: progress.NowMs, Readings: readings}})
			}
		}
		return g
	})
	slices.SortStableFunc(groups, func(a, b *group) int { return cmp.Compare(b.Summary.Lag, a.Summary.Lag) })
	return groups
}

func (j *job) groupsOf(b *broker, name *string, topic string) []*groupPart {
	configs := read[*messages.Groups](j, b, &messages.GetGroups{Name: name}).GetGroups()
	if topic != "" {
		readers := read[*messages.Readers](j, b, &messages.GetReaders{Topic: topic}).GetGroups()
		configs = without(configs, func(config *messages.Group) bool { return !slices.Contains(readers, config.Name) })
	}
	configs = without(configs, func(config *messages.Group) bool { return name == nil && catalog.IsToolGroup(config.Name) })
	return each(j, configs, func(config *messages.Group) *groupPart {
		part := &groupPart{broker: b, config: config, state: read[*messages.GroupState](j, b, &messages.GetGroupState{Group: config.Name})}
		request := &messages.GetProgress{Group: config.Name, WithTimes: true}
		if topic != "" {
			request.Topics = []string{topic}
		}
		part.progress = read[*messages.Progress](j, b, request)
		part.failures = j.failuresOf(b, config.Name)
		return part
	})
}

func broadcasts(state *messages.GroupState) bool {
	return slices.ContainsFunc(state.GetMembers(), func(member *messages.GroupState_Member) bool { return member.Consumer.GetBroadcast() })
}

func (g *group) GetName() string { return g.Summary.Name }

// add counts one broker's members, queues and dead letters into the group.
func (g *group) add(part *groupPart) {
	g.brokers = append(g.brokers, part.broker)
	g.parts = append(g.parts, part)
	row := g.Summary
	// A client has a connection to each broker, and two on one broker are two clients.
	unmatched := map[string]int{}
	for _, member := range g.Members {
		unmatched[member.Client.GetId()]++
	}
	for _, member := range part.state.GetMembers() {
		unmatched[member.Client.GetId()]--
		if unmatched[member.Client.GetId()] < 0 {
			g.Members = append(g.Members, &messages.GroupDetail_Member{Client: member.Client, Consumer: member.Consumer})
		}
		row.Pops = row.Pops || member.Consumer.GetPops()
		for _, subscription := range member.Consumer.GetSubscriptions() {
			row.Topics = append(row.Topics, subscription.Topic)
		}
	}
	if len(g.Conflicts) == 0 { // each broker says the same, with other addresses
		g.Conflicts = part.state.GetConflicts()
	}
	owners := map[queue]string{}
	for _, owner := range part.state.GetOwners() {
		owners[queue{part.broker, owner.Topic, owner.QueueId}] = owner.ClientId
	}
	for _, reading := range part.progress.GetReadings() {
		row.Topics = append(row.Topics, reading.Topic)
		row.Broadcast = row.Broadcast || reading.Broadcast
		row.OutRate += reading.Pulled.GetTenSeconds().GetRate()
		row.RateUnknown = row.RateUnknown || reading.Pulled.GetJustBegun()
		for _, progress := range reading.Queues {
			owner := owners[queue{part.broker, reading.Topic, progress.QueueId}]
			described := &messages.GroupDetail_Queue{Topic: reading.Topic, BrokerName: part.broker.name, Progress: progress, Owner: owner}
			if progress.Lag > 0 && progress.WaitingTimeMs > 0 {
				described.LagMs = max(0, part.progress.NowMs-progress.WaitingTimeMs)
			}
			described.RetainedMs = described.LagMs
			if pops := progress.Pops; pops != nil {
				described.RetainedMs = max(0, part.progress.NowMs-cmp.Or(pops.RetainedFromMs, part.progress.NowMs))
				row.Pops = true
				row.InFlight += pops.InFlight
				row.Waiting += pops.Waiting
			}
			g.Queues = append(g.Queues, described)
			row.Lag += progress.Lag
			row.LagUpTo = row.LagUpTo || progress.LagUpTo
			row.LagMs = max(row.LagMs, described.LagMs)
			if reading.Topic == messages.RetryTopic(row.Name) {
				row.Retries += progress.Lag
				row.RetriesUpTo = row.RetriesUpTo || progress.LagUpTo
			}
		}
	}
	slices.Sort(row.Topics)
	row.Topics = slices.DeleteFunc(slices.Compact(row.Topics), func(topic string) bool { return topic == messages.RetryTopic(row.Name) })
	row.Members, row.DeadLetters = int32(len(g.Members)), row.DeadLetters+part.failures.GetDeadLetters()
	row.RetriesWaiting += part.failures.GetRetriesWaiting()
	row.Broadcast = row.Broadcast || broadcasts(part.state)
}

func (j *job) group(name string) (*group, error) {
	if found := j.groups(j.brokers, &name, ""); len(found) > 0 {
		return found[0], nil
	}
	return nil, j.noGroup(name)
}

func (j *job) noGroup(name string) *messages.Error {
	return j.notFound(messages.Error_NO_GROUP, "consumer group %.300q does not exist", name)
}

func (j *job) listGroups(msg *messages.ListGroups) *messages.GroupList {
	list := new(messages.GroupList)
	if msg.NamesOnly {
		for _, name := range j.groupNames() {
			list.Groups = append(list.Groups, &messages.GroupList_Row{Name: name})
		}
	} else {
		for _, g := range j.groups(j.brokers, nil, "") {
			list.Groups = append(list.Groups, g.Summary)
		}
	}
	list.Groups, list.Total = paged(list.Groups, msg.Page)
	list.Missing = j.missingOrStale()
	return list
}

// missingOrStale also has the brokers for which a replica has answered: it may lack its master's last messages.
func (j *job) missingOrStale() []string {
	missing := j.missingFromList()
	for _, b := range j.brokers {
		if b.id != 0 && !j.failed(b) {
			missing = append(missing, fmt.Sprintf("%v: it has no master, and this replica may lack the newest messages", b))
		}
	}
	return missing
}

func (j *job) groupNames() (names []string) {
	for _, list := range readEach[*messages.Groups](j, j.brokers, &messages.GetGroups{}) {
		for _, config := range list.GetGroups() {
			names = append(names, config.Name)
		}
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), catalog.IsToolGroup)
}

func (j *job) showGroup(name string) (*messages.GroupDetail, error) {
	g, err := j.group(name)
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(g.Queues, func(a, b *messages.GroupDetail_Queue) int { // the retry topic last
		return cmp.Or(cmp.Compare(strings.Count(a.Topic, "%RETRY%"), strings.Count(b.Topic, "%RETRY%")), strings.Compare(a.Topic, b.Topic))
	})
	g.Missing = j.missingOrStale()
	return g.GroupDetail, nil
}

func (j *job) dropGroup(name string) (*messages.Saved, error) {
	g, err := j.group(name)
	if err != nil {
		return nil, err
	}
	if len(g.Members) > 0 {
		return nil, messages.Errorf(messages.Error_BAD_REQUEST, "group %s has %s, which would create it again; stop its consumers first", name, plural(len(g.Members), "member"))
	}
	if err := j.refuseDeletionWhileAway(nil); err != nil {
		return nil, err
	}
	return j.change(g.brokers, func(*broker) []proto.Message {
		return []proto.Message{&messages.DeleteTopic{Name: messages.RetryTopic(name)}, &messages.DeleteTopic{Name: messages.DeadLetterTopic(name)},
			&messages.DeleteGroup{Name: name, WithOffsets: true}}
	})
}
