package persist

import (
	"slices"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/consumequeue"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/ledger"
)

// reput applies each entry once it counts as stored: it gives the queues their entries and the
// broker actor its changes, and then lets the writer answer. It takes Written and Committed, and
// owns the ledger from which checkpoints are made.
type reput struct {
	*workerContext
	ledger    *ledger.Ledger
	waiting   []*local.Written
	committed int64

	// What the entries applied since the last dispatch hold. lastBatch has each queue's last of the batches.
	batches   []*queueBatch
	lastBatch map[messages.QueueID]*queueBatch
	changes   []*messages.Change
	newTimers []*messages.Timer
	// foreign: another broker wrote the last entry.
	foreign bool
	// timersTold is what the timers actor last heard.
	timersTold *local.TimersApplied
	// publishing: the broker actor has changes, and reput waits until the view shows them.
	publishing bool

	checkpoints
}

// queueBatch is a run of one queue's entries. Only a replica's log can have a gap, which begins another.
type queueBatch struct {
	local.AppendQueueEntries
	queue messages.QueueID
	count int
	// ownCount and ownBytes are for the messages that this broker has taken itself. The rest
	// were traffic on another broker, perhaps long ago, and are only being copied or replayed here.
	ownCount, ownBytes int
}

func startReput(c *workerContext, state *messages.Checkpoint) worker {
	r := &reput{workerContext: c, ledger: ledger.Restore(state),
		lastBatch: map[messages.QueueID]*queueBatch{}, timersTold: new(local.TimersApplied),
		checkpoints: checkpoints{unflushed: map[messages.QueueID]struct{}{}, askers: []*actor.PID{nil}, hurried: true}}
	r.tellTimers()
	r.markAllUnflushed() // recovery leaves queue entries in memory
	r.checkpoint()
	return r
}

func (r *reput) receive(message any) {
	switch msg := message.(type) {
	case *local.Written:
		r.waiting = append(r.waiting, msg)
		r.advance()
	case *local.Committed:
		r.committed = msg.LogOffset
		r.advance()
	case *local.Lead:
		r.forwardLead(msg)
	case *local.GetLedger:
		r.ctx.Respond(r.ledger.Checkpoint())
	case *local.GetFailedGroups:
		r.ctx.Respond(failedGroups(r.ledger, msg))
	case *local.GetUnfinished:
		r.ctx.Respond(r.unfinished())
	case *local.TakeCheckpoint:
		r.onTakeCheckpoint(msg)
	default:
		r.answerPops(message)
	}
}

// forwardLead passes a change of leader from the replica to the writer, which thus hears that it no
// longer leads before it hears that another leader's entries are applied.
func (r *reput) forwardLead(msg *local.Lead) {
	lead := &local.Lead{Opening: msg.Opening, Term: msg.Term}
	if msg.Term > 0 {
		lead.State = r.ledger.Checkpoint()
	}
	r.ctx.RequestWithCustomSender(r.Writer, lead, r.ctx.Sender())
}

func (r *reput) halt() {
	for _, asker := range r.askers {
		r.ctx.Answer(asker, beingRecovered())
	}
	r.due.Stop()
}

// advance applies the waiting entries that count as stored. It stops after one that changes the catalog.
func (r *reput) advance() {
	applied := false
	for len(r.waiting) > 0 && !r.publishing && len(r.changes) == 0 {
		entry := r.waiting[0].Entry
		if r.opened.Syncs && r.ledger.LogOffset()+int64(len(entry)) > r.committed {
			break
		}
		r.foreign = r.waiting[0].Foreign
		r.waiting[0], r.waiting = nil, r.waiting[1:]
		applied = true
		r.ctx.FailOn(r.opened.Store.Apply(r.ledger, entry, r))
	}
	if applied {
		r.publish()
	}
}

// Queued collects a queue's next entry, for ledger.Follower.
func (r *reput) Queued(id messages.QueueID, queueOffset int64, f frame.Frame, logOffset int64) {
	batch := r.lastBatch[id]
	if batch == nil || batch.FirstOffset+int64(batch.count) != queueOffset {
		batch = &queueBatch{queue: id}
		batch.Opening, batch.FirstOffset = r.opened.Number, queueOffset
		r.batches, r.lastBatch[id] = append(r.batches, batch), batch
	}
	if f == nil {
		return
	}
	batch.Entries = consumequeue.AppendEntry(batch.Entries, f, logOffset)
	batch.count++
	if !r.foreign {
		batch.ownCount++
		batch.ownBytes += len(f)
	}
}

// TimerStored collects a new timer, for ledger.Follower.
func (r *reput) TimerStored(timer ledger.Timer) {
	r.newTimers = append(r.newTimers, timer.Stored())
}

// Changed collects a change that the broker actor must hear of, for ledger.Follower. That is any
// change, except the kinds that the view does not show. So a new kind needs nothing here.
func (r *reput) Changed(change *messages.Change) {
	for field := range change.ProtoReflect().Range {
		switch field.Name() {
		case "queue_ends", "transactions", "ended_transactions", "timer_marks", "pending_timers", "cancellations",
			"membership", "log_start", "format", "spent_offsets", "retention", "last_generation", "topics_version", "groups_version", "pops",
			"retry_timers", "dead_copies":
			continue
		case "offsets", "cleared_offsets", "leases", "filters":
			if !r.foreign { // the groups' actors know what this broker has written
				continue
			}
		}
		r.changes = append(r.changes, change)
		return
	}
}

// publish dispatches what is applied. If topics have changed it first waits for the view, since entries may be for their queues.
func (r *reput) publish() {
	if len(r.changes) == 0 {
		r.dispatch()
		return
	}
	r.publishing = true
	r.ask(r.Broker, &local.CatalogChanged{Changes: r.changes, Foreign: r.foreign}, func(answer proto.Message) {
		if refusal := actorkit.Refusal(answer); refusal != nil {
			r.ctx.FailOn(refusal)
		}
		r.publishing, r.changes = false, nil
		r.dispatch()
		r.advance()
	})
}

// dispatch tells the queues and the timers what is applied, and only then the writer,
// so whoever has an acknowledgement can read the message.
func (r *reput) dispatch() {
	r.publishAges()
	for _, batch := range r.batches {
		topic := r.View.Generations.Get(batch.queue.Generation)
		if pid := topic.Queue(batch.queue.Queue); pid != nil {
			topic.Stored.Add(batch.ownCount, batch.ownBytes)
			r.View.Meters.Queued.Add(int64(batch.count))
			r.ctx.Send(pid, &batch.AppendQueueEntries)
			r.unflushed[batch.queue] = struct{}{}
		}
	}
	r.batches = slices.Delete(r.batches, 0, len(r.batches))
	clear(r.lastBatch)
	r.tellTimers()
	r.opened.SetReadable(r.ledger.LogOffset())
	applied := &local.Applied{Opening: r.opened.Number, LogOffset: r.ledger.LogOffset()}
	r.ctx.Send(r.Writer, applied)
	if r.opened.Role != commitlog.Master {
		r.ctx.Send(r.Replica, applied)
	}
	r.checkpointIfLogHasGrown()
}

// tellTimers tells the timers actor if timers have come or gone. Other sends cost that actor nothing.
func (r *reput) tellTimers() {
	marks, pending := r.ledger.Timers()
	if len(r.newTimers) > 0 || pending != r.timersTold.Pending || !slices.Equal(marks, r.timersTold.Marks) {
		r.timersTold = &local.TimersApplied{Opening: r.opened.Number, LogOffset: r.ledger.LogOffset(), Added: r.newTimers, Marks: marks, Pending: pending,
			RetrySkips: r.ledger.RetrySkips()}
		r.newTimers = nil
		r.ctx.Send(r.Timers, r.timersTold)
	}
}
