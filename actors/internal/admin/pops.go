package admin

import (
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

// planPops gives a question for reput to each row whose group has popped.
func (j *job) planPops(rows []row, states map[string]*messages.GroupState, probes map[int32]int64, then func()) {
	askActor(j, j.reput, &local.GetPopGroups{}, func(groups *local.PopGroups) {
		pulled := pulledQueues(states, groups)
		for i, r := range rows {
			if !groups.Names[r.group] || pulled[groupQueue{r.group, r.topic, r.QueueId}] {
				continue
			}
			question := &local.MeasurePops{Group: r.group, Generation: r.id.Generation, QueueId: r.QueueId,
				Committed: r.GetCommitted(), Filters: liveFilters(states[r.group], r.topic)}
			if offset, probed := probes[r.QueueId]; probed {
				question.Probe = &offset
			}
			rows[i].popsQuestion = question
		}
		then()
	})
}

type groupQueue struct {
	group, topic string
	id           int32
}

// pulledQueues has the queues that a member of one of the groups pulls. It goes on from the committed offset, whatever has been popped.
func pulledQueues(states map[string]*messages.GroupState, groups *local.PopGroups) map[groupQueue]bool {
	pulled := map[groupQueue]bool{}
	for name := range groups.Names {
		for _, owner := range states[name].GetOwners() {
			pulled[groupQueue{name, owner.Topic, owner.QueueId}] = true
		}
	}
	return pulled
}

// liveFilters lists a group's filters on a topic that have not retired. One that has no member may return.
func liveFilters(state *messages.GroupState, topic string) (filters []*messages.Subscription) {
	for _, filter := range state.Filters {
		if filter.Topic == topic && !filter.Retired {
			filters = append(filters, filter.Subscription)
		}
	}
	return filters
}

// measurePops replaces a row's position and lag, if its group pops the queue. The row has its state.
func (j *job) measurePops(r row, then func(*local.PopsMeasured)) {
	if r.popsQuestion == nil {
		then(nil)
		return
	}
	r.popsQuestion.State = r.State
	askActor(j, j.reput, r.popsQuestion, func(measured *local.PopsMeasured) {
		if measured.Pops != nil {
			r.Pops, r.Position, r.Lag = measured.Pops, measured.Position, measured.Lag
			unpopped := r.State.Count(r.Pops.Next, r.State.MaxOffset) // the rest of the lag is claims, which some filter wanted
			r.LagUpTo = unpopped > 0 && !r.State.IsExact(messages.Place{Earliest: r.Pops.Next, Latest: r.Pops.Furthest, Filtered: r.filtered})
		}
		then(measured)
	})
}

// timePops fills in the times of a row that has pops.
func (j *job) timePops(r row, firstUndelivered int64, done func()) {
	j.firstStoreTime(r, r.Position, func(waitingMS int64) {
		r.WaitingTimeMs = waitingMS
		j.firstStoreTime(r, firstUndelivered, func(undeliveredMS int64) {
			if undeliveredMS > 0 && (r.Pops.RetainedFromMs == 0 || undeliveredMS < r.Pops.RetainedFromMs) {
				r.Pops.RetainedFromMs = undeliveredMS
			}
			j.timePassed(r, done)
		})
	})
}

// firstStoreTime finds when the first message from an offset on was stored, even if it is hidden. It gives 0 if there is none.
func (j *job) firstStoreTime(r row, offset int64, then func(timeMS int64)) {
	queue := j.view.Queue(r.id)
	if offset >= r.State.MaxOffset || queue == nil {
		then(0)
		return
	}
	askActor(j, queue, &local.GetStoreTime{Offset: offset}, func(stored *local.StoreTime) { then(max(stored.TimeMs, 0)) })
}
