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
)

// Reput decides when a checkpoint is taken, and makes it from its ledger. Flush writes it (checkpoint_write.go).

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
	// unflushed are the queues that have had entries since the last checkpoint, or have their tails in it.
	unflushed      map[messages.QueueID]struct{}
	checkpointedTo int64
	due            *actorkit.Timer
	// askers wait for a checkpoint; nil stands for reput itself. The next one has the queues give up what is before logStart.
	askers   []*actor.PID
	logStart int64
	// hurried: the next one is for a start, a stop or a hand-over, and need not write the queues' files.
	hurried bool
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

// onTakeCheckpoint adds an asker. One who is in a hurry does not wait for the files of the checkpoint under way either.
func (r *reput) onTakeCheckpoint(msg *local.TakeCheckpoint) {
	r.askers = append(r.askers, r.ctx.Sender())
	r.logStart = max(r.logStart, msg.LogStart)
	if msg.LogStart == 0 {
		r.hurried = true
		if r.checkpointing {
			r.ctx.Send(r.Flush, &local.HurryCheckpoint{Opening: r.opened.Number})
		}
	}
	r.checkpoint()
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
		behind := r.ledger.LogOffset() > r.checkpointedTo || len(r.unflushed) > 0
		if behind && !r.due.Pending() {
			began := r.ctx.Now()
			r.due = r.ctx.After(checkpointInterval, func() { r.checkpointWhenDue(began) })
		}
		return
	}
	request := &local.WriteCheckpoint{Opening: r.opened.Number, Checkpoint: r.ledger.Checkpoint(), LogStart: r.logStart, Hurried: r.hurried}
	if request.LogStart > 0 {
		r.markAllUnflushed()
	}
	for _, id := range slices.SortedFunc(maps.Keys(r.unflushed), messages.QueueID.Compare) {
		request.Queues = append(request.Queues, id.At(0))
	}
	clear(r.unflushed)
	r.due.Stop()
	r.checkpointing, r.logStart, r.hurried = true, 0, false
	served := len(r.askers)
	done := func(answer proto.Message) { r.checkpointDone(request, served, answer) }
	// The question follows the timers' last news, so the index is that of the checkpoint's offset.
	r.ask(r.Timers, &local.GetTimerIndex{}, actorkit.Expect(done, func(index *messages.TimerIndex) {
		request.Checkpoint.Timers = index
		request.Hurried = request.Hurried || r.hurried // flush has not heeded a HurryCheckpoint that came first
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
	written, refusal := actorkit.As[*local.CheckpointWritten](answer)
	unflushed := request.Queues
	if refusal == nil {
		r.checkpointedTo, unflushed, answer = request.Checkpoint.LogOffset, written.Unflushed, &messages.Done{}
	}
	for _, queue := range unflushed {
		r.unflushed[messages.QueueOf(queue)] = struct{}{}
	}
	for _, asker := range r.askers[:served] {
		r.ctx.Answer(asker, answer)
	}
	r.checkpointing, r.checkpointFailed, r.askers = false, refusal != nil, r.askers[served:]
	r.checkpoint()
}
