package persist

import (
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/decide"
	"github.com/troupemq/troupe/actors/internal/guard"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/buffer"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/ledger"
)

// An entry is written once the mailbox is empty, or it has grown to this.
const entryBytes = 1 << 20

// writer is the one actor that puts records in the log. It takes every request that decide.Decider
// does, writes the records of all that are waiting as one entry, and answers once reput has applied it.
// After a restart it waits for recovery, then confirms the requests that reached the log and runs the others again.
type writer struct {
	*Persistence
	*writerState
	ctx *actorkit.Context

	// opened is nil while halted.
	opened *view.OpenStore
	// decider is nil unless this broker writes its own log: as a master, or as the leader in term.
	decider        *decide.Decider
	term           uint64
	applied        int64
	writeScheduled bool
	// sendsInEntry counts the batches of the sends that the open entry has.
	sendsInEntry int
	// buffer is the open entry's, and lent are those of the entries that reput still reads.
	buffer      buffer.Buffer
	lent        []lentBuffer
	bufferBytes int
	// window is nil until one is needed, and after a decider has ended.
	window *windowReader

	expiryTimer, slaveTimer, parkTimer *actorkit.Timer
}

// writerState is the part of the writer that outlives a restart.
type writerState struct {
	// The jobs in the log's order: written (or about to be) and not yet applied, and then applied and waiting for a slave.
	unapplied, unreplicated []job
	// parked jobs wait for recovery, or for a new master's slaves.
	parked []job
	// waitingForWindow has sends that have come before the decider's window.
	waitingForWindow []job

	haltReason string
	haltedAt   time.Time
	disk       *local.DiskSpace
	replicated *local.Replicated
}

// job is a request to the writer, and later its answer.
type job struct {
	asker   *actor.PID
	request proto.Message
	answer  proto.Message
	// logEnd is the log offset that must be applied before the answer is true.
	logEnd int64
	since  time.Time
}

type lentBuffer struct {
	buffer.Buffer
	logEnd int64
}

func (w *writer) Receive(ctx *actorkit.Context) {
	w.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		w.halt(ctx.Cause())
		w.reportRestart(ctx)
		if ctx.KeepsFailing() { // the other jobs expire while it is halted
			w.abandon(w.unreplicated, "the writer failed")
			w.unreplicated = nil
		}
		w.answerReplicated()
	case *local.Halt:
		w.halt(msg.Reason)
		ctx.Respond(&messages.Done{})
	case *local.Recovered:
		w.resume(msg)
	case *local.Applied:
		if w.opened != nil && msg.Opening == w.opened.Number {
			w.answerApplied(msg.LogOffset)
			w.followWindow(msg.LogOffset)
		}
	case *local.Lead:
		if w.opened != nil && msg.Opening == w.opened.Number {
			w.lead(msg)
			ctx.Respond(&messages.Done{})
		}
	case *local.Replicated:
		w.replicated = msg
		w.answerReplicated()
	case *local.DiskSpace:
		w.disk = msg
		if w.decider != nil {
			w.decider.SetDiskSpace(msg)
		}
	case *actor.Restarting, *actor.Stopping, *actor.DeadLetterResponse:
	case proto.Message:
		w.take(job{asker: ctx.Sender(), request: msg, since: ctx.Now()})
	}
}

// take has a job decided, and sees that its records are written.
func (w *writer) take(j job) {
	if w.opened == nil {
		w.parked = append(w.parked, j)
		w.expireJobs()
		return
	}
	if refusal := w.admit(j.request); refusal != nil {
		w.ctx.Answer(j.asker, refusal)
		return
	}
	if w.answersProbe(j) {
		w.ctx.Answer(j.asker, &messages.Sent{})
		return
	}
	if w.mustWaitForSlaves(j) {
		w.park(j)
		return
	}
	if w.mustWaitForWindow(j) {
		w.waitingForWindow = append(w.waitingForWindow, j)
		return
	}
	if refusal := w.tooFewReplicas(j); refusal != nil {
		w.ctx.Answer(j.asker, refusal)
		return
	}
	if snapshot, ok := j.request.(*local.TakeSnapshot); ok {
		j.answer = w.snapshot(j.asker, snapshot)
	} else {
		j.answer = w.decider.Decide(j.request)
	}
	if send, ok := j.request.(*messages.Send); ok && w.decider.EntryBytes() > 0 {
		w.sendsInEntry += len(send.Batches)
	}
	j.logEnd = w.decider.LogEnd()
	w.unapplied = append(w.unapplied, j)
	switch size := w.decider.EntryBytes(); {
	case size == 0:
		w.answerApplied(w.applied)
	case size >= entryBytes || needsOwnEntry(j.request):
		w.write()
	case !w.writeScheduled:
		w.writeScheduled = true
		w.ctx.Later(func() {
			w.writeScheduled = false
			w.write()
		})
	}
}

// needsOwnEntry reports whether a request is a change of a voting group's members, which is alone in its entry.
func needsOwnEntry(request proto.Message) bool {
	_, membership := request.(*messages.Membership)
	return membership
}

// admit refuses a request unless this broker leads, and otherwise readies the log for it.
// The replica's own requests pass while the broker takes no others.
func (w *writer) admit(request proto.Message) *messages.Error {
	_, drain := request.(*local.Drain)
	fromReplica := drain || needsOwnEntry(request)
	leadership := w.View.Leadership()
	if w.decider == nil || !leadership.Leader && !fromReplica {
		return leadership.Refusal()
	}
	if w.opened.Store.TailLost() {
		if err := w.decider.JumpOffsets(); err != nil {
			return messages.AsError(err)
		}
	}
	if needsOwnEntry(request) {
		w.write()
	}
	return nil
}

// write appends the open entry. If that fails, the writer restarts and leaves the unapplied jobs to recovery.
func (w *writer) write() {
	w.ctx.FailOn(w.appendEntry())
}

// appendEntry appends the open entry, if there is one, and tells reput and flush. In a voting group it
// proposes it to the replica instead. It takes a panic as an error, or the request in hand would be
// answered now and again after recovery.
func (w *writer) appendEntry() error {
	if w.decider == nil || w.decider.EntryBytes() == 0 {
		return nil
	}
	entry, sends := w.decider.TakeEntry(), w.sendsInEntry
	w.sendsInEntry = 0
	// The next buffer fits the largest of the recent entries, so that one seldom has to grow.
	w.bufferBytes = min(max(entry.Len(), w.bufferBytes-w.bufferBytes/256), 2*entryBytes)
	if w.opened.Role.InGroup() {
		w.ctx.Send(w.Replica, &local.Propose{Opening: w.opened.Number, Term: w.term, Entry: slices.Clone(entry.Finish())})
		w.buffer.Release()
		return nil
	}
	var bytes []byte
	err := guard.Run(w.Log, w.Writer.Id, func() (err error) {
		bytes, err = w.opened.Store.Append(entry)
		return err
	})
	if err != nil {
		return err
	}
	w.lent = append(w.lent, lentBuffer{w.buffer, w.opened.Store.Log.End()})
	// Reput applies the entry at once or, if it must be synced first, when flush says that it is.
	w.ctx.Send(w.Reput, &local.Written{Opening: w.opened.Number, Entry: bytes})
	w.sendsWritten.Add(int64(sends))
	alreadyTold := w.flushTold.Swap(true)
	if !alreadyTold {
		w.ctx.Send(w.Flush, &local.Unsynced{})
	}
	return nil
}

// answerApplied answers the jobs, and releases the buffers, up to a log offset that is applied.
func (w *writer) answerApplied(applied int64) {
	w.applied = applied
	done, syncMaster := 0, w.View.Settings().SyncMaster
	for ; done < len(w.unapplied) && w.unapplied[done].logEnd <= applied; done++ {
		j := w.unapplied[done]
		if syncMaster && waitsForSlave(j) {
			w.unreplicated = append(w.unreplicated, j)
		} else {
			w.answer(j)
		}
	}
	w.unapplied = slices.Delete(w.unapplied, 0, done)
	w.answerReplicated()

	for done = 0; done < len(w.lent) && w.lent[done].logEnd <= applied; done++ {
		w.lent[done].Release()
	}
	w.lent = slices.Delete(w.lent, 0, done)
}

func (w *writer) answer(j job) {
	if _, sent := j.answer.(*messages.Sent); sent {
		w.View.Meters.SendTime.Add(w.ctx.Since(j.since))
	}
	w.ctx.Answer(j.asker, j.answer)
}

// snapshot states the whole ledger in the log, in as many entries as that takes.
func (w *writer) snapshot(asker *actor.PID, msg *local.TakeSnapshot) proto.Message {
	write := func() {
		if err := w.appendEntry(); err != nil { // the job is in no list yet, so recovery would not answer it
			w.ctx.Answer(asker, messages.AsError(err))
			w.ctx.FailOn(err)
		}
	}
	write()
	return w.decider.Snapshot(msg, func() {
		if w.decider.EntryBytes() >= entryBytes {
			write()
		}
	})
}

// brokerState is the decide.Broker of a running broker. The view has the methods that are not here.
type brokerState struct {
	*view.View
	w *writer
}

func (b brokerState) NewEntry(state *ledger.Ledger) *ledger.Entry {
	b.w.buffer = buffer.Get(b.w.bufferBytes)
	return b.w.opened.Store.NewEntry(state, b.w.buffer.Bytes, 0) // the decider gives it its time
}

func (b brokerState) RetentionClockMS() (int64, bool) {
	clock := b.Opened().Ages().Clock
	return b.ReadClock(clock), clock.Known
}

func (b brokerState) SlaveInSync() bool { return b.w.canConfirm() }

// JustWithdrawn counts a change that is in the ledger, and not yet in the view, as made just now.
func (b brokerState) JustWithdrawn(topic *messages.Topic) (writes, queues bool) {
	shown := b.Generations.Get(topic.Generation)
	if shown == nil {
		return false, false
	}
	withdrawn := shown.After(topic, b.Monotonic())
	return b.IsRecent(withdrawn.Writes), b.IsRecent(withdrawn.Queues)
}

func (b brokerState) HasGroup(name string) bool { return b.Groups.Get(name) != nil }

func (b brokerState) ConsumesInOrder(name string) bool {
	group := b.Groups.Get(name)
	if group == nil {
		return false
	}
	until := group.Live.OrderedUntil()
	return until != nil && b.Monotonic().Before(*until)
}
