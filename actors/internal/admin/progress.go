package admin

import (
	"maps"
	"slices"

	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/actors/internal/filter"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

// maxQueues bounds the queues in one Progress.
const maxQueues = messages.MaxQueuesPerTopic

func (j *job) topicState(msg *messages.GetTopicState) {
	topic := j.view.Topics.Get(msg.Topic)
	if topic == nil {
		j.finish(catalog.NoTopic(msg.Topic))
		return
	}
	count := max(topic.Config.ReadQueues, topic.Config.WriteQueues)
	if msg.WithRemovedQueues {
		count = int32(len(topic.Queues))
	}
	state := &messages.TopicState{BrokerName: j.view.Settings().Name, Queues: make([]*messages.QueueState, count), Stored: j.sampler.storedIn(topic)}
	state.BrokerPermission = new(j.view.Settings().Permission)
	each(len(state.Queues), func(id int, done func()) {
		ask(j, &messages.GetQueue{Topic: msg.Topic, QueueId: int32(id), WithTimes: true}, func(queue *messages.QueueState) {
			state.Queues[id] = queue
			done()
		})
	}, func() { j.finish(state) })
}

// eachGroup visits the state of the group named or, given no name, of every group.
func (j *job) eachGroup(name string, visit func(string, *messages.GroupState), then func()) {
	names := []string{name}
	if name == "" {
		names = slices.DeleteFunc(j.view.Groups.Keys(), func(name string) bool { return j.view.Group(name) == nil })
		for record := range j.view.Subscribers.All() { // with autoCreateSubscriptionGroup=false, the group may not be here yet
			if record.Active() && j.view.Topics.Get(record.Topic) != nil {
				names = append(names, record.Group)
			}
		}
		slices.Sort(names)
		names = slices.Compact(names)
	}
	each(len(names), func(i int, done func()) {
		ask(j, &messages.GetGroupState{Group: names[i]}, func(state *messages.GroupState) {
			visit(names[i], state)
			done()
		})
	}, then)
}

func subscribes(state *messages.GroupState, topic string) bool {
	return slices.ContainsFunc(state.Members, func(m *messages.GroupState_Member) bool {
		return slices.ContainsFunc(m.Consumer.GetSubscriptions(), func(s *messages.Subscription) bool { return s.Topic == topic })
	})
}

func (j *job) readers(msg *messages.GetReaders) {
	readers := new(messages.Readers)
	j.eachGroup("", func(name string, state *messages.GroupState) {
		known := j.view.Subscribers.Get(name, msg.Topic).Known()
		committed := slices.ContainsFunc(state.Offsets, func(p *messages.GroupState_Position) bool { return p.Topic == msg.Topic })
		if known || committed || subscribes(state, msg.Topic) {
			readers.Groups = append(readers.Groups, name)
		}
	}, func() {
		slices.Sort(readers.Groups)
		j.finish(readers)
	})
}

// offsets are one group's, by topic and queue.
type offsets map[string]map[int32]*messages.GroupState_Position

// offsetsToReport has an entry for each topic that a request wants of a group.
func (j *job) offsetsToReport(msg *messages.GetProgress, wanted map[string]bool, group string, state *messages.GroupState) offsets {
	found := offsets{}
	add := func(topic string) {
		if found[topic] == nil && (len(wanted) == 0 || wanted[topic]) {
			found[topic] = map[int32]*messages.GroupState_Position{}
		}
	}
	for _, p := range state.Offsets {
		add(p.Topic)
		if found[p.Topic] != nil {
			found[p.Topic][p.QueueId] = p
		}
	}
	for _, m := range state.Members {
		for _, subscription := range m.Consumer.GetSubscriptions() {
			if !m.Consumer.Broadcast {
				add(subscription.Topic)
			}
		}
	}
	for _, topic := range state.BroadcastTopics {
		add(topic)
	}
	for topic, record := range j.view.Subscribers.OfGroup(group) {
		if record.Known() {
			add(topic)
		}
	}
	if msg.Group != "" {
		for topic := range wanted {
			add(topic)
		}
	}
	return found
}

// wholeTopics has the topics of which a group is known to want every message, by this broker's filters and by
// the cluster's. Its retry topic is one, since a retry is always for one of its filters.
func (a *admin) wholeTopics(group string, state *messages.GroupState) map[string]bool {
	whole := map[string]bool{}
	note := func(topic string, language messages.Subscription_Language, expression string) {
		if soFar, noted := whole[topic]; soFar || !noted {
			whole[topic] = filter.KeyOf(&messages.Subscription{Language: language, Expression: expression}).WantsAll()
		}
	}
	for _, own := range state.Filters {
		if !own.Retired {
			note(own.Topic, own.Subscription.Language, own.Subscription.Expression)
		}
	}
	for _, m := range state.Members { // a topic that is newer than their heartbeats has no filters yet
		for _, subscription := range m.Consumer.GetSubscriptions() {
			if !m.Consumer.Broadcast {
				note(subscription.Topic, subscription.Language, subscription.Expression)
			}
		}
	}
	for topic, record := range a.view.Subscribers.OfGroup(group) {
		for _, known := range record.GetFilters().GetAll() {
			if !known.Retired {
				note(topic, known.Language, known.Expression)
			}
		}
	}
	whole[messages.RetryTopic(group)] = true
	return whole
}

// progress reports the groups' lag. It reads the offsets before the queues, so that none is beyond its queue's end for being newer.
func (j *job) progress(msg *messages.GetProgress) {
	wanted, groups, states := map[string]bool{}, map[string]offsets{}, map[string]*messages.GroupState{}
	for _, topic := range msg.Topics {
		wanted[topic] = true
		if len(wanted) > maxQueues {
			j.finish(tooManyQueues())
			return
		}
	}
	// Retries wait for a group even before it has an offset in their topic. That is listed only if some do.
	unasked := map[string]bool{}
	j.eachGroup(msg.Group, func(name string, state *messages.GroupState) {
		groups[name], states[name] = j.offsetsToReport(msg, wanted, name, state), state
		if retries := messages.RetryTopic(name); len(wanted) == 0 && groups[name][retries] == nil {
			groups[name][retries], unasked[name] = map[int32]*messages.GroupState_Position{}, true
		}
	}, func() {
		settings := j.view.Settings()
		progress := &messages.Progress{BrokerName: settings.Name, BrokerAddress: settings.Address()}
		rows, ok := j.layOut(progress, groups, states, msg)
		if !ok {
			j.finish(tooManyQueues())
			return
		}
		j.planPops(rows, states, msg.Probes, func() {
			each(len(rows), func(i int, done func()) { j.measure(rows[i], msg.WithTimes, done) }, func() {
				progress.Readings = slices.DeleteFunc(progress.Readings, func(r *messages.Progress_Reading) bool {
					lags := func(q *messages.Progress_Queue) bool { return q.Lag > 0 }
					return unasked[r.Group] && r.Topic == messages.RetryTopic(r.Group) && !slices.ContainsFunc(r.Queues, lags)
				})
				progress.NowMs = j.view.Now().UnixMilli()
				j.finish(progress)
			})
		})
	})
}

func tooManyQueues() *messages.Error {
	return messages.Errorf(messages.Error_BAD_REQUEST, "the answer would have more than %d queues; name a group or fewer topics", maxQueues)
}

// row is one queue of a Progress.
type row struct {
	*messages.Progress_Queue
	group, topic string
	id           messages.QueueID
	// filtered: the group may pass over messages. uneven: some of its filters are past its offset.
	filtered, uneven bool
	// popsQuestion is nil unless the group may pop the queue.
	popsQuestion *local.MeasurePops
}

// layOut adds the readings, and returns their queues unless there are too many.
func (a *admin) layOut(progress *messages.Progress, groups map[string]offsets, states map[string]*messages.GroupState, msg *messages.GetProgress) (rows []row, ok bool) {
	for _, group := range slices.Sorted(maps.Keys(groups)) {
		whole := a.wholeTopics(group, states[group])
		for _, name := range slices.Sorted(maps.Keys(groups[group])) {
			topic := a.view.Topics.Get(name)
			if topic == nil || msg.OrderedOnly && !topic.Config.Ordered {
				continue
			}
			reading := &messages.Progress_Reading{Group: group, Topic: name, Pulled: a.sampler.pulledBy(a.view.Groups.Get(group), name),
				Broadcast: slices.Contains(states[group].BroadcastTopics, name), Filtered: !whole[name]}
			count := topic.Config.ReadQueues
			switch {
			case reading.Broadcast:
				count = 0
			case msg.WithRemovedQueues:
				count = int32(len(topic.Queues))
			}
			if len(rows)+int(count) > maxQueues {
				return nil, false
			}
			for id := range count {
				if _, probed := msg.Probes[id]; !probed && len(msg.Probes) > 0 {
					continue
				}
				queue, committed := &messages.Progress_Queue{QueueId: id}, groups[group][name][id]
				if committed != nil {
					queue.Committed = &committed.Offset
				}
				reading.Queues = append(reading.Queues, queue)
				rows = append(rows, row{Progress_Queue: queue, group: group, topic: name, filtered: reading.Filtered, uneven: isUneven(committed, states[group], name),
					id: messages.QueueID{Generation: topic.Config.Generation, Queue: id}})
			}
			progress.Readings = append(progress.Readings, reading)
		}
	}
	return rows, true
}

// isUneven reports whether some of a group's filters may be past its offset, which is nil until they all have one.
func isUneven(committed *messages.GroupState_Position, state *messages.GroupState, topic string) bool {
	if committed != nil {
		return committed.Uneven
	}
	filters := 0
	for _, one := range state.Filters {
		if one.Topic == topic {
			filters++
		}
	}
	return filters > 1
}

// locate finds where a group goes on in a queue: at its offset or, if it has none, where the queue would start it. The row has its state.
func (j *job) locate(r row, then func(messages.Place)) {
	queue := j.view.Queue(r.id)
	if r.Committed != nil || queue == nil || r.State.Messages() == 0 {
		then(messages.Place{Earliest: r.GetCommitted(), Latest: r.GetCommitted(), Filtered: r.filtered})
		return
	}
	askActor(j, queue, &local.PredictStart{Group: r.group}, func(start *local.StartPredicted) {
		then(messages.Place{Earliest: start.Earliest, Latest: start.Latest, Filtered: r.filtered})
	})
}

// measure fills in a row's lag and, if asked, the times of the messages round its position.
func (j *job) measure(r row, withTimes bool, done func()) {
	ask(j, &messages.GetQueue{Topic: r.topic, QueueId: r.QueueId, WithTimes: withTimes}, func(state *messages.QueueState) {
		r.State = state
		j.locate(r, func(place messages.Place) {
			r.Position = min(max(place.Earliest, state.MinOffset), state.MaxOffset)
			r.Lag = state.Count(r.Position, state.MaxOffset)
			r.LagUpTo = r.Lag > 0 && (r.uneven || !state.IsExact(place))
			j.measurePops(r, func(popped *local.PopsMeasured) {
				if withTimes {
					j.measureTimes(r, popped, done)
				} else {
					done()
				}
			})
		})
	})
}

// measureTimes fills in the times of a row that has its lag.
func (j *job) measureTimes(r row, popped *local.PopsMeasured, done func()) {
	if r.Pops != nil {
		j.timePops(r, popped.FirstUndelivered, done)
		return
	}
	j.storeTime(r, r.State.Before(r.State.MaxOffset, r.Lag), func(waitingMS int64) {
		r.WaitingTimeMs = waitingMS
		j.timePassed(r, done)
	})
}

// timePassed fills in the store time of the message before a row's position.
func (j *job) timePassed(r row, done func()) {
	j.storeTime(r, min(r.State.Before(r.Position, 1), r.Position-1), func(passedMS int64) {
		r.PassedTimeMs = passedMS
		done()
	})
}

// storeTime finds when a message was stored. It gives 0 for an offset outside the queue.
func (j *job) storeTime(r row, offset int64, then func(timeMS int64)) {
	switch state := r.State; {
	case offset < state.MinOffset || offset >= state.MaxOffset || state.FirstTimeMs < 0:
		then(0)
	case offset == state.MinOffset:
		then(state.FirstTimeMs)
	case offset == state.MaxOffset-1:
		then(state.LastTimeMs)
	default:
		j.bisect(r, offset, state.FirstTimeMs, state.LastTimeMs, then)
	}
}

// bisect finds a message's store time between two bounds. Store times never go back, so
// it is the latest time from which a search does not pass the message.
func (j *job) bisect(r row, offset, earliestMS, latestMS int64, then func(timeMS int64)) {
	if earliestMS >= latestMS {
		then(earliestMS)
		return
	}
	middleMS := latestMS - (latestMS-earliestMS)/2
	ask(j, &messages.SearchOffset{Topic: r.topic, QueueId: r.QueueId, TimeMs: middleMS}, func(found *messages.Offset) {
		if found.Offset <= offset {
			j.bisect(r, offset, middleMS, latestMS, then)
		} else {
			j.bisect(r, offset, earliestMS, middleMS-1, then)
		}
	})
}

func (j *job) cloneOffsets(msg *messages.CloneOffsets) {
	if refusal := messages.CheckGroupName(msg.ToGroup); refusal != nil {
		j.finish(refusal)
		return
	}
	if j.view.Groups.Get(msg.FromGroup) == nil {
		j.finish(catalog.NoGroup(msg.FromGroup))
		return
	}
	ask(j, &messages.GetGroupState{Group: msg.FromGroup}, func(state *messages.GroupState) {
		chosen := slices.DeleteFunc(slices.Clone(state.Offsets), func(p *messages.GroupState_Position) bool {
			otherTopic := msg.Topic != "" && p.Topic != msg.Topic
			unsubscribed := msg.SubscribedOnly && len(state.Members) > 0 && !subscribes(state, p.Topic)
			return otherTopic || unsubscribed
		})
		each(len(chosen), func(i int, done func()) {
			p := chosen[i]
			ask(j, &messages.CommitOffset{Group: msg.ToGroup, Topic: p.Topic, QueueId: p.QueueId, Offset: p.Offset}, func(*messages.Done) { done() })
		}, func() { j.finish(&messages.Done{}) })
	})
}
