package group

import (
	"slices"
	"time"
	"unicode/utf8"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/group/leases"
	"github.com/troupemq/troupe/actors/internal/group/turns"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

const (
	// A grant waits this long for the log, and is then answered without its new leases. Clients give up after 1 s.
	grantTimeout = 300 * time.Millisecond
	// In a voting group it is refused as a whole, after this long.
	votedGrantTimeout = 2 * time.Second
	maxClientIDBytes  = 1024
)

// grant is an answer to LockQueues that waits for its new owners to be in the log.
type grant struct {
	asker  *actor.PID
	answer *messages.Locked
	queues []leases.Key
	// isNew has the answer's entries for those queues.
	isNew map[*messages.QueueName]bool
	timer *actorkit.Timer
}

// lock grants and renews leases. A new ordered one is answered once the log has its owner.
func (g *group) lock(msg *messages.LockQueues) proto.Message {
	if id := msg.ClientId; id == "" || len(id) > maxClientIDBytes || !utf8.ValidString(id) {
		return messages.Errorf(messages.Error_BAD_REQUEST, "a lock needs a client id of 1 to %d bytes of UTF-8", maxClientIDBytes)
	}
	// A slave gives hand-over leases, which only spare its readers some repeats. Order needs the one leader.
	needsLeader := !msg.Handover || g.View.Leadership().Voting
	if refusal := g.notLeading(); refusal != nil && needsLeader {
		return refusal
	}
	now, granted := g.ctx.Now(), &grant{asker: g.ctx.Sender(), answer: new(messages.Locked), isNew: map[*messages.QueueName]bool{}}
	m := g.locker(msg.ClientId)
	var noRoom *messages.Error
	for _, queue := range msg.Queues {
		target, exists := g.lockTargetOf(queue, m, msg.ClientId, now)
		if !exists {
			continue
		}
		if !g.leases.Has(target.key) {
			g.countMemory()
			if noRoom = g.checkRoom(leaseBytes, "another lock"); noRoom != nil {
				continue
			}
		}
		wanted := leases.Lease{Client: msg.ClientId, Filter: target.filter, Length: leases.Length(msg.LeaseMs), Handover: msg.Handover}
		acquired := g.leases.Acquire(target.key, wanted, now)
		if !acquired {
			g.lockRefused = g.lockRefused || !msg.Handover
			continue
		}
		if target.turns != nil {
			target.turns.HeardOf(queue.QueueId, m.session, now)
		}
		granted.answer.Queues = append(granted.answer.Queues, queue)
		if !msg.Handover && g.leases.IsUnsaved(target.key) {
			granted.queues = append(granted.queues, target.key)
			granted.isNew[queue] = true
		}
	}
	if !msg.Handover || g.leases.HasUnsaved() {
		g.leasesChanged()
	}
	if noRoom != nil && len(granted.answer.Queues) == 0 {
		return noRoom
	}
	if len(granted.queues) == 0 {
		return granted.answer
	}
	g.grants = append(g.grants, granted)
	g.limitWait(granted)
	return nil
}

// lockTarget is what a client's request to lock or unlock one queue refers to.
type lockTarget struct {
	key    leases.Key
	filter string
	// turns is nil unless the client is a member that takes them.
	turns *turns.Table
}

// lockTargetOf finds the lease that a client means, and reports whether the queue exists. The member may be nil.
func (g *group) lockTargetOf(queue *messages.QueueName, m *member, client string, now time.Time) (lockTarget, bool) {
	ts, refusal := g.locate(queue.Topic, queue.QueueId)
	if refusal != nil {
		return lockTarget{}, false
	}
	id, filter := ts.id(queue.QueueId), ts.leaseFilter(m)
	// After a rebuild, a lease may be for a filter whose track the log never had.
	severalFilters := len(ts.tracks) > 1 || now.Before(g.heartbeatsDue)
	if filter == "" && severalFilters {
		return lockTarget{key: g.leases.KeyForUnknownFilter(id, client, now)}, true
	}
	return lockTarget{g.leases.KeyFor(id, filter, now), filter, ts.turnsOf(ts.of(m))}, true
}

// limitWait has a grant answered even if the log does not take it.
func (g *group) limitWait(waiting *grant) {
	timeout := grantTimeout
	if g.View.Leadership().Voting {
		timeout = votedGrantTimeout
	}
	waiting.timer = g.ctx.After(timeout, func() {
		// A slow log will have the leases soon. One that refuses may need these very consumers to make room.
		if !g.leasesRefused {
			g.leaseWithheld = true
			waiting.answer.Queues = slices.DeleteFunc(waiting.answer.Queues, func(queue *messages.QueueName) bool { return waiting.isNew[queue] })
		}
		g.answerGrants(g.unlogged(), func(other *grant) bool { return other == waiting })
	})
}

// unlogged is the refusal of a grant that the log does not have, or nil if that stands anyway.
func (g *group) unlogged() *messages.Error {
	if g.View.Leadership().Voting {
		return messages.Errorf(messages.Error_UNAVAILABLE, "the voting group has not confirmed the lock")
	}
	return g.notLeading()
}

// answerGrants lets those that are due stand, unless there is a refusal.
func (g *group) answerGrants(refusal *messages.Error, due func(*grant) bool) {
	g.grants = slices.DeleteFunc(g.grants, func(waiting *grant) bool {
		if !due(waiting) {
			return false
		}
		waiting.timer.Stop()
		if refusal != nil {
			g.ctx.Answer(waiting.asker, refusal)
		} else {
			g.ctx.Answer(waiting.asker, waiting.answer)
		}
		return true
	})
}

func (g *group) answerAllGrants(refusal *messages.Error) {
	g.answerGrants(refusal, func(*grant) bool { return true })
}

func (g *group) unlock(msg *messages.UnlockQueues) {
	m := g.locker(msg.ClientId)
	for _, queue := range msg.Queues {
		target, exists := g.lockTargetOf(queue, m, msg.ClientId, g.ctx.Now())
		if !exists {
			continue
		}
		if target.turns != nil {
			free := target.turns.Release(queue.QueueId, m.contender())
			if !free {
				continue
			}
		}
		g.leases.Release(target.key, msg.ClientId)
		if m == nil || !m.duplicateID { // it may have taken the first lease with a filter that it has changed since
			g.leases.Release(leases.Key{QueueID: target.key.QueueID}, msg.ClientId)
		}
	}
	g.leasesChanged()
	if g.lockRefused { // RocketMQ's clients would ask again only with their next rebalance, in 20 s
		g.lockRefused = false
		g.promptRebalance()
	}
}

// leasesChanged publishes and saves the ordered leases, and looks out for the next to lapse.
func (g *group) leasesChanged() {
	now := g.ctx.Now()
	g.leases.Expire(now)
	g.countMemory()
	g.leaseExpiry.Stop()
	if first, last := g.leases.Ordered(); last.IsZero() {
		g.Live.SetOrderedUntil(nil)
	} else {
		g.Live.SetOrderedUntil(&last)
		g.leaseExpiry = g.ctx.After(first.Sub(now), g.leasesChanged)
	}
	g.keepSavingLeases()
}

// keepSavingLeases has one request at a time with the writer, so a stalled log gathers none.
func (g *group) keepSavingLeases() {
	if g.savingLeases || g.Tenure == 0 || !g.leases.HasUnsaved() {
		return
	}
	g.savingLeases = true
	again := func() {
		g.savingLeases = false
		g.keepSavingLeases()
	}
	g.saveLeases(func(answer proto.Message) {
		if actorkit.Refusal(answer) != nil {
			g.ctx.After(saveDelay, again)
		} else {
			again()
		}
	})
}

func (g *group) saveLeases(then func(proto.Message)) {
	if refusal := g.notLeading(); refusal != nil {
		then(refusal)
		return
	}
	batch, tenure := g.leases.ToSave(), g.Tenure
	if len(batch) == 0 {
		then(&messages.Done{})
		return
	}
	change := leases.AsChange(g.Name, batch)
	if len(change.Filters) > 0 && !g.View.WritesFormat2() {
		change.Filters = nil
	}
	g.ctx.Ask(g.Writer, &local.SaveGroupState{Change: change}, saveTimeout, func(answer proto.Message) {
		g.leasesRefused = actorkit.Refusal(answer) != nil
		switch {
		case g.Tenure != tenure:
		case g.leasesRefused:
			g.answerAllGrants(g.unlogged())
		default:
			g.leases.Saved(batch)
			g.answerGrants(nil, func(waiting *grant) bool { return !slices.ContainsFunc(waiting.queues, g.leases.IsUnsaved) })
		}
		if g.leaseWithheld && (g.leasesRefused || !g.leases.HasUnsaved()) {
			g.leaseWithheld = false
			g.promptRebalance()
		}
		then(answer)
	})
}
