package persist

import (
	"maps"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/consumequeue"
)

// Reput decides when a checkpoint is taken, and makes it from its ledger. Flush has the queues write their files, and then writes it.

// A checkpoint is due after this much time or log, which bounds recovery. Each
// changed queue costs it a write and a sync, so with many it comes less often.
const (
	checkpointInterval      = 5 * time.Second
	checkpointTimePerQueue  = 3 * time.Millisecond
	checkpointBytes         = 256 << 20
	checkpointBytesPerQueue = 256 << 10
	maxCheckpointBytes      = 4 << 30
)

// checkpoints is what reput knows of the checkpoints of one opening.
type checkpoints struct {
	// unflushed are the queues that have had entries since the last checkpoint.
	unflushed      map[messages.QueueID]struct{}
	checkpointedTo int64
	due            *actorkit.Timer
	// askers wait for a checkpoint; nil stands for reput itself. The next one has the queues give up what is before logStart.
	askers   []*actor.PID
	logStart int64
	// checkpointing: one is under way. checkpointFailed: the last one could not be written.
	checkpointing, checkpointFailed bool
}

func (r *reput) markAllUnflushed() {
	for topic := range r.ledger.Topics() {
		for id, end := range topic.Ends() {
			if end > 0 {
				r.unflushed[id] = struct{}{}
			}
		}
	}
}

// checkpointIfLogHasGrown asks for a checkpoint once there is enough log to replay, and then calls checkpoint.
func (r *reput) checkpointIfLogHasGrown() {
	limit := min(max(checkpointBytes, int64(len(r.unflushed))*checkpointBytesPerQueue), maxCheckpointBytes)
	if r.ledger.LogOffset()-r.checkpointedTo > limit && len(r.askers) == 0 && !r.checkpointFailed {
		r.askers = append(r.askers, nil)
	}
	r.checkpoint()
}

// checkpoint starts one if it is asked for, and otherwise sees that one is due.
func (r *reput) checkpoint() {
	if r.checkpointing || r.publishing {
		return
	}
	if len(r.askers) == 0 {
		if r.ledger.LogOffset() > r.checkpointedTo && !r.due.Pending() {
			began := r.ctx.Now()
			r.due = r.ctx.After(checkpointInterval, func() { r.checkpointWhenDue(began) })
		}
		return
	}
	request := &local.WriteCheckpoint{Opening: r.opened.Number, Checkpoint: r.ledger.Checkpoint(), LogStart: r.logStart}
	if request.LogStart > 0 {
		r.markAllUnflushed()
	}
	for _, id := range slices.SortedFunc(maps.Keys(r.unflushed), messages.QueueID.Compare) {
		request.Queues = append(request.Queues, id.At(0))
	}
	clear(r.unflushed)
	r.due.Stop()
	r.checkpointing, r.logStart = true, 0
	served := len(r.askers)
	done := func(answer proto.Message) { r.checkpointDone(request, served, answer) }
	// The question follows the timers' last news, so the index is that of the checkpoint's offset.
	r.ask(r.Timers, &local.GetTimerIndex{}, actorkit.Expect(done, func(index *messages.TimerIndex) {
		request.Checkpoint.Timers = index
		r.ask(r.Flush, request, done)
	}))
}

func (r *reput) checkpointWhenDue(began time.Time) {
	wait := time.Duration(len(r.unflushed))*checkpointTimePerQueue - r.ctx.Since(began)
	if wait > 0 {
		r.due = r.ctx.After(wait, func() { r.checkpointWhenDue(began) })
		return
	}
	r.askers = append(r.askers, nil)
	r.checkpoint()
}

// checkpointDone answers the first askers, whom a checkpoint has served. Flush has logged a failure.
func (r *reput) checkpointDone(request *local.WriteCheckpoint, served int, answer proto.Message) {
	refusal := actorkit.Refusal(answer)
	if refusal == nil {
		r.checkpointedTo = request.Checkpoint.LogOffset
	} else {
		for _, queue := range request.Queues {
			r.unflushed[messages.QueueOf(queue)] = struct{}{}
		}
	}
	for _, asker := range r.askers[:served] {
		r.ctx.Answer(asker, answer)
	}
	r.checkpointing, r.checkpointFailed, r.askers = false, refusal != nil, r.askers[served:]
	r.checkpoint()
}

// flushQueues has the queues write their files, and then writes the checkpoint.
func (f *flush) flushQueues(asker *actor.PID, msg *local.WriteCheckpoint) {
	actorkit.Gather(func(expect func() func(proto.Message)) {
		request := &local.FlushQueue{Opening: msg.Opening, LogStart: msg.LogStart}
		for _, queue := range msg.Queues {
			id := messages.QueueOf(queue)
			pid := f.View.Queue(id)
			if pid == nil {
				continue
			}
			arrived := expect()
			f.ctx.Ask(pid, request, actorTimeout, func(answer proto.Message) {
				state, refusal := actorkit.As[*messages.QueueState](answer)
				if refusal == nil {
					f.starts[id] = state
				} else if refusal.Code == messages.Error_NO_TOPIC {
					answer = nil
				}
				arrived(answer)
			})
		}
	}, func(outcome proto.Message) {
		if refusal := actorkit.Refusal(outcome); refusal != nil || f.halted {
			f.endCheckpoint(asker, messages.Errorf(messages.Error_UNAVAILABLE, "a consume queue cannot be written: %s", refusal.GetText()))
			return
		}
		f.writeCheckpoint(asker, msg.Checkpoint)
	})
}

// writeCheckpoint adds the queues' starts to a checkpoint, which reput has given up, and writes it.
func (f *flush) writeCheckpoint(asker *actor.PID, checkpoint *messages.Checkpoint) {
	maps.DeleteFunc(f.starts, func(id messages.QueueID, _ *messages.QueueState) bool { return f.View.Queue(id) == nil })
	for _, id := range slices.SortedFunc(maps.Keys(f.starts), messages.QueueID.Compare) {
		consumequeue.AddToCheckpoint(checkpoint, id, f.starts[id])
	}
	write := func() error { return f.opened.Store.WriteCheckpoint(checkpoint) }
	f.ctx.Go(func() error { return f.opened.Do(write) }, func(err error) {
		f.endCheckpoint(asker, err)
		if err != nil && !f.halted {
			f.sync() // fails too if the fault was in the log
		}
	})
}

// endCheckpoint answers reput. It logs the first failure in a row, unless a recovery has cut the checkpoint short.
func (f *flush) endCheckpoint(asker *actor.PID, err error) {
	f.ctx.Answer(asker, actorkit.Outcome(err))
	if err != nil && !f.checkpointFailed && !f.halted {
		f.Log.Warn("cannot write a checkpoint; nothing is lost, but the next start will take longer", "error", err)
	}
	f.checkpointFailed = err != nil
}
