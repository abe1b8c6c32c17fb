package queue

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/guard"
	"github.com/troupemq/troupe/actors/internal/queue/fair"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/rpc"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/consumequeue"
)

const (
	maxRepairs = 8
	// A read that finds the store closed waits this long, in all, for recovery.
	recoveryTimeout = 2 * time.Second
	// A pull waits this long for its turns, which is less than clients wait. Any other read waits for maxQueryWait.
	maxPullWait  = 5 * time.Second
	maxQueryWait = 30 * time.Second
	// roomWait is how long a long poll waits for memory for its answer.
	roomWait = 50 * time.Millisecond
)

var (
	errAbandoned = errors.New("its client has gone")
	errLate      = errors.New("the broker is busy with other reads; try again")
)

// read is a request that looks at the queue's files or at the log.
type read struct {
	asker *actor.PID
	// pull is nil unless the read is for one.
	pull *pull
	// lane is nil for a read inside the actor. One that may be long, or wait for the disk, would hold up other readers there.
	lane *fair.Lane
	// deadline is when it has waited too long for a turn in its lane.
	deadline time.Time
	run      func(*consumequeue.Queue, *work) (proto.Message, error)
	// then takes the result, inside the actor. If it is nil the result is the answer.
	then    func(*queue, proto.Message)
	repairs int
	// opening is that of the store in which it last ran. giveUpAt is zero until it finds one closed.
	opening  uint64
	giveUpAt time.Time
}

// work is one run of a read.
type work struct {
	// cost is added to by the read.
	cost time.Duration
	// mayGoOn reports whether the read may have another slice.
	mayGoOn func() bool
	// turn is nil inside the actor.
	turn *fair.Turn
}

func never() bool { return false }

// newQuery returns a read that is short, but if it is slow may wait for the disk.
func (q *queue) newQuery(asker *actor.PID, slow bool, run func(*consumequeue.Queue) (proto.Message, error)) *read {
	r := &read{asker: asker, run: func(entries *consumequeue.Queue, _ *work) (proto.Message, error) { return run(entries) }}
	if slow {
		r.lane, r.deadline = q.lanes.plain, q.ctx.Now().Add(maxQueryWait)
	}
	return r
}

func (q *queue) query(asker *actor.PID, slow bool, run func(*consumequeue.Queue) (proto.Message, error)) {
	q.start(q.newQuery(asker, slow, run))
}

// start runs a read: inside the actor, or else in its turn, on a snapshot of the queue.
func (q *queue) start(r *read) {
	r.opening = q.opened.Number
	if r.lane != nil {
		q.startInTurn(r)
		return
	}
	var result proto.Message
	err := q.guard(func() (err error) {
		result, err = r.run(q.entries, &work{mayGoOn: never})
		return err
	})
	q.finish(r, result, err)
}

// startInTurn has a read wait in its lane. It is not run if by then it is of no use, so
// a client that has gone costs no more than the rest of one slice.
func (q *queue) startInTurn(r *read) {
	snapshot, system, lanes := *q.entries, q.ctx.ActorSystem(), q.lanes
	turn := r.lane.NewTurn(q.partyOf(r.asker))
	turn.Continues = r.pull != nil && r.pull.filterCost > 0
	w := &work{mayGoOn: never, turn: turn}
	if r.lane == lanes.heavy {
		w.mayGoOn = func() bool {
			return !lanes.waitersComeFirst(lanes.clock.Now()) && turn.Extend() && rpc.Awaits(system, r.asker)
		}
	}
	place := q.readsInLanes.PushBack(r)
	var result proto.Message
	turn.Await(q.ctx.Job(func() (err error) {
		defer func() { turn.End(w.cost) }()
		switch {
		case !rpc.Awaits(system, r.asker):
			return errAbandoned
		case lanes.clock.Now().After(r.deadline):
			return errLate
		}
		w.cost = requestCost
		result, err = r.run(&snapshot, w)
		return err
	}, func(err error) {
		q.readsInLanes.Remove(place)
		q.finish(r, result, err)
	}))
}

// interruptibleReads lists those that are outside the actor, and then those that wait for recovery.
func (q *queue) interruptibleReads() (reads []*read) {
	for place := q.readsInLanes.Front(); place != nil; place = place.Next() {
		reads = append(reads, place.Value.(*read))
	}
	return append(reads, q.awaitingRecovery...)
}

// retryReads runs the reads that have waited for recovery.
func (q *queue) retryReads() {
	reads := q.awaitingRecovery
	q.awaitingRecovery = nil
	for _, r := range reads {
		q.start(r)
	}
}

// guard confines a panic to one read. A restart would try a held pull again, and so without end.
func (q *queue) guard(work func() error) error { return guard.Run(q.Log, q.ctx.Self().Id, work) }

// finish passes on the result of a read. It runs the read again after rebuilding a bad
// entry, or once a closed store has been recovered.
func (q *queue) finish(r *read, result proto.Message, err error) {
	if bad, ok := errors.AsType[consumequeue.BadEntryError](err); ok && r.repairs < maxRepairs {
		r.repairs++
		err = q.guard(func() error { return q.entries.Rebuild(bad) })
		if err == nil {
			q.start(r)
			return
		}
	}
	closed := errors.Is(err, commitlog.ErrClosed)
	if closed && r.giveUpAt.IsZero() {
		r.giveUpAt = q.ctx.Now().Add(recoveryTimeout)
	}
	switch {
	case closed && r.opening != q.opened.Number:
		q.start(r)
	case closed && q.ctx.Now().Before(r.giveUpAt):
		q.awaitingRecovery = append(q.awaitingRecovery, r)
		q.ctx.After(r.giveUpAt.Sub(q.ctx.Now()), func() {
			if at := slices.Index(q.awaitingRecovery, r); at >= 0 {
				q.awaitingRecovery = slices.Delete(q.awaitingRecovery, at, at+1)
				q.start(r)
			}
		})
	case errors.Is(err, errLate) && r.pull != nil && r.pull.selection.Offset > r.pull.askedFor: // its next pull goes on from there
		q.reply(r.pull, &messages.Pulled{Status: messages.Pulled_NO_MATCHED_MESSAGE, NextOffset: r.pull.selection.Offset})
	case errors.Is(err, consumequeue.ErrNoRoom):
		q.lackRoom(r)
	case err != nil:
		q.ctx.Answer(r.asker, messages.Errorf(messages.Error_UNAVAILABLE, "cannot read queue %d of topic %s: %v", q.id.Queue, q.topic, err))
	case r.then != nil && actorkit.Refusal(result) == nil:
		r.then(q, result)
	default:
		q.ctx.Answer(r.asker, result)
	}
}

// lackRoom deals with a read that has found no memory for its first message. A long poll waits a moment, and is then told to
// ask again from where it is. A consumer that has stopped reading never does, so those take no turns before the live ones.
func (q *queue) lackRoom(r *read) {
	p, now := r.pull, q.ctx.Now()
	switch {
	case p == nil || !p.mayWait:
		q.ctx.Answer(r.asker, messages.Errorf(messages.Error_UNAVAILABLE, "%v", q.View.Budget.Replies.Full()))
	case now.Before(p.until):
		p.until = now.Add(min(p.until.Sub(now), roomWait))
		q.hold(p)
	default:
		q.reply(p, &messages.Pulled{Status: messages.Pulled_NO_MATCHED_MESSAGE, NextOffset: p.selection.Offset})
	}
}

func describe(entries *consumequeue.Queue, withTimes bool) (_ proto.Message, err error) {
	state := entries.State()
	if withTimes {
		state.FirstTimeMs, err = entries.StoreTime(entries.Start(), +1)
		if err == nil {
			state.LastTimeMs, err = entries.StoreTime(entries.End()-1, -1)
		}
	}
	return state, err
}

func search(entries *consumequeue.Queue, msg *messages.SearchOffset) (proto.Message, error) {
	if !msg.Upper {
		offset, err := entries.OffsetAt(msg.TimeMs)
		return &messages.Offset{Offset: offset}, err
	}
	offset, err := entries.OffsetAt(max(msg.TimeMs, msg.TimeMs+1)) // max keeps the greatest time from wrapping round
	return &messages.Offset{Offset: entries.State().Before(offset, 1)}, err
}

// deliverOversized answers a pull that has read one record too large for a client's frame,
// which release 1's import let in. The record is compressed, outside the actor. If it still
// does not fit, the pull goes past it, since it would otherwise hold up its queue for good.
func (p *pull) deliverOversized(q *queue, found readResult) {
	record := messages.Record(found.Records)
	shrink := func(*consumequeue.Queue) (proto.Message, error) {
		return &messages.Pulled{Records: record.Within(messages.MaxServedBytes), NextOffset: found.NextOffset}, nil
	}
	r := q.newQuery(p.asker, true, shrink)
	r.then = func(q *queue, result proto.Message) {
		pulled, count := result.(*messages.Pulled), 1
		pulled.SetLease(messages.LeaseOf(found.Pulled))
		if len(pulled.Records) == 0 {
			pulled.Status, count = messages.Pulled_NO_MATCHED_MESSAGE, 0
			place := fmt.Sprintf("topic %s, queue %d, offset %d", q.topic, q.id.Queue, record.QueueOffset())
			q.View.Meters.Oversized.Add(place)
			q.Log.Error("A MESSAGE IS PASSED OVER: it is too large for any client, even compressed",
				"group", p.group, "message", place, "bytes", len(record), "limit", messages.MaxServedBytes)
		}
		p.deliver(q, readResult{Pulled: pulled, count: count, slow: found.slow, reachedEnd: found.reachedEnd})
	}
	q.start(r)
}
