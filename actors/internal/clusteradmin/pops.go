package clusteradmin

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/filter"
	"github.com/troupemq/troupe/messages"
)

// This file has what differs for a group that pops, whose committed offset stays at its first unacknowledged message.

// probe describes some of a topic's queues for a group, and one offset in each. It gives nil if the broker does not.
func (j *job) probe(b *broker, group, topic string, offsets map[int32]int64) *messages.Progress_Reading {
	readings := read[*messages.Progress](j, b, &messages.GetProgress{Group: group, Topics: []string{topic}, Probes: offsets}).GetReadings()
	if len(readings) == 0 {
		return nil
	}
	return readings[0]
}

// stateByPops says what popping has done with a message. It gives PASSED if that does not tell.
func stateByPops(pops *messages.Pops, m storedMessage) messages.Life_Reader_State {
	claim, passedBy := pops.GetProbe().GetClaim(), pops.GetProbe().GetPassedBy()
	switch {
	case claim.GetDying():
		return messages.Life_Reader_DEAD
	case claim.GetInFlight():
		return messages.Life_Reader_IN_FLIGHT
	case claim.GetDueMs() != 0:
		return messages.Life_Reader_RETURNING
	case claim != nil:
		return messages.Life_Reader_HELD_BACK
	case slices.ContainsFunc(passedBy, m.isFor):
		return messages.Life_Reader_ACKNOWLEDGED
	case pops != nil && m.QueueOffset() >= pops.Next:
		return messages.Life_Reader_WAITING
	case len(passedBy) > 0:
		return messages.Life_Reader_FILTERED
	}
	return messages.Life_Reader_PASSED
}

// isFor reports whether a filter wants a message. A retry is for the filters on the topic that it came from.
func (m storedMessage) isFor(subscription *messages.Subscription) bool {
	if messages.IsRetryTopic(text(m.Topic())) && m.property(messages.PropertyRetryTopic) != subscription.Topic {
		return false
	}
	compiled, _ := filter.Compile(subscription)
	return compiled == nil || compiled.Matches(m.Record)
}

// resetPopped resets a group that pops on one broker, and gives nil if that fails. The group's actor counts only offsets,
// so this first counts what the reset will skip and repeat by the claims, which the reset clears.
func (j *job) resetPopped(b *broker, request *messages.ResetOffsets) *messages.Moved {
	dryRun := proto.CloneOf(request)
	dryRun.DryRun = true
	moved := read[*messages.Moved](j, b, dryRun)
	if moved == nil {
		return nil
	}
	targets := targetsOf(moved)
	reading := j.probe(b, request.Group, request.Topic, targets)
	if !request.DryRun {
		moved = read[*messages.Moved](j, b, request)
	}
	if moved == nil || moved.Broadcast {
		return moved
	}
	popped := map[int32]*messages.Progress_Queue{}
	for _, queue := range reading.GetQueues() {
		popped[queue.QueueId] = queue
	}
	for _, queue := range moved.Queues {
		if before := popped[queue.QueueId]; before.GetPops() != nil {
			queue.Effect = effectOnPops(before, reading.Filtered, targets[queue.QueueId], queue.To)
		}
	}
	return moved
}

// effectOnPops is that of a reset on a queue which was probed at the planned target. By the reset itself its end may have moved on.
func effectOnPops(queue *messages.Progress_Queue, filtered bool, planned, reached int64) *messages.Moved_Effect {
	pops, state := queue.Pops, queue.State
	skipped := pops.Probe.GetLagBefore() + max(0, reached-planned)
	lagAfter := queue.Lag - pops.Probe.GetLagBefore()
	acknowledged := max(0, state.Count(planned, state.GetMaxOffset())-lagAfter)
	hadByOthers := state.Count(max(planned, pops.Next), pops.Furthest) // the lag has them, though a filter that is ahead may be done with them
	repeated := min(acknowledged+hadByOthers+pops.Probe.GetInFlightFrom(), state.Count(planned, state.GetMaxOffset()))
	return messages.NewEffect(skipped, repeated, state.IsExact(messages.Place{Earliest: pops.Next, Latest: pops.Furthest, Filtered: filtered}))
}

func targetsOf(moved *messages.Moved) map[int32]int64 {
	targets := map[int32]int64{}
	for _, queue := range moved.GetQueues() {
		targets[queue.QueueId] = queue.To
	}
	return targets
}

// pops reports whether a queue needs no owner: it is popped, or a member that pops subscribes to its topic.
func (g *group) pops(queue *messages.GroupDetail_Queue) bool {
	return queue.Progress.Pops != nil || slices.ContainsFunc(g.Members, func(m *messages.GroupDetail_Member) bool {
		return m.Consumer.GetPops() && slices.ContainsFunc(m.Consumer.Subscriptions, func(s *messages.Subscription) bool { return s.Topic == queue.Topic })
	})
}

// checkInFlight finds a group that gets no new messages because it has not acknowledged the old ones.
func (d *doctor) checkInFlight(g *group) {
	var queues, inFlight, waiting int64
	for _, queue := range g.Queues {
		if pops := queue.Progress.Pops; pops.GetAtLimit() {
			queues++
			inFlight += pops.InFlight
			waiting += pops.Waiting
		}
	}
	if queues > 0 {
		d.find(messages.Diagnosis_Finding_IN_FLIGHT_LIMIT, true,
			fmt.Sprintf("It is at the limit of unacknowledged messages in %s, with %d in flight and %d waiting, so it gets no new ones there.", plural(queues, "queue"), inFlight, waiting),
			"See which with `troupe group show "+g.GetName()+"`. Check that its consumers acknowledge what they receive. In a FIFO group, look for a message that fails again and again.")
	}
}
