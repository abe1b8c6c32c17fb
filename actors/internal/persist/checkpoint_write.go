package persist

import (
	"maps"
	"slices"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/consumequeue"
)

const (
	// The queues of a checkpoint are flushed so many at a time. A stop waits for the files of one such step at most.
	queuesPerStep = 4096
	// A hurried checkpoint of up to this many queues writes their files all the same, since that is quick.
	maxHurriedFiles = 256
)

// checkpointWrite is one checkpoint on its way to the disk. It has the queues
// write their files, or hand over their tails, and then writes the checkpoint itself.
type checkpointWrite struct {
	*flush
	asker   *actor.PID
	request *local.WriteCheckpoint
	// left are the queues that are still to be asked.
	left []*messages.QueueOffset
}

func (f *flush) beginCheckpoint(asker *actor.PID, msg *local.WriteCheckpoint) {
	f.hurried = msg.Hurried
	w := &checkpointWrite{flush: f, asker: asker, request: msg, left: msg.Queues}
	w.step()
}

// step flushes the next queues.
func (w *checkpointWrite) step() {
	keepTails := w.hurried && len(w.request.Queues) > maxHurriedFiles
	request := &local.FlushQueue{Opening: w.request.Opening, LogStart: w.request.LogStart, KeepTail: keepTails}
	queues := w.left[:min(len(w.left), queuesPerStep)]
	w.left = w.left[len(queues):]
	// One timer serves the whole step, since a timer for each queue would cost as much as asking it.
	timeout := w.ctx.After(actorTimeout, func() {
		w.end(messages.Errorf(messages.Error_UNAVAILABLE, "a consume queue has not answered within %v", actorTimeout))
	})
	actorkit.Gather(func(expect func() func(proto.Message)) {
		for _, queue := range queues {
			w.flushQueue(messages.QueueOf(queue), request, expect())
		}
	}, func(outcome proto.Message) {
		if !timeout.Pending() {
			return
		}
		timeout.Stop()
		switch refusal := actorkit.Refusal(outcome); {
		case refusal != nil || w.halted:
			w.end(messages.Errorf(messages.Error_UNAVAILABLE, "a consume queue cannot be written: %s", refusal.GetText()))
		case len(w.left) == 0:
			w.write()
		case keepTails:
			w.step()
		default:
			w.onDisk(w.opened.Store.Queues.Files.Sync, w.step)
		}
	})
}

// flushQueue asks one queue, and notes its answer. A queue of a deleted topic counts as done.
func (w *checkpointWrite) flushQueue(id messages.QueueID, request *local.FlushQueue, done func(proto.Message)) {
	pid := w.View.Queue(id)
	if pid == nil {
		done(nil)
		return
	}
	w.ctx.Ask(pid, request, 0, func(answer proto.Message) {
		flushed, refusal := actorkit.As[*local.QueueFlushed](answer)
		switch {
		case refusal == nil:
			w.note(id, flushed)
			done(nil)
		case refusal.Code == messages.Error_NO_TOPIC:
			done(nil)
		default:
			done(refusal)
		}
	})
}

func (w *checkpointWrite) note(id messages.QueueID, flushed *local.QueueFlushed) {
	if state := flushed.State; state.MinOffset > 0 || len(state.Holes) > 0 {
		w.starts[id] = state
	} else {
		delete(w.starts, id)
	}
	if flushed.Tail != nil {
		w.request.Checkpoint.QueueTails = append(w.request.Checkpoint.QueueTails, flushed.Tail)
	}
}

// write adds the queues' starts to the checkpoint, which reput has given up, and writes it.
func (w *checkpointWrite) write() {
	checkpoint := w.request.Checkpoint
	maps.DeleteFunc(w.starts, func(id messages.QueueID, _ *messages.QueueState) bool { return w.View.Queue(id) == nil })
	for _, id := range slices.SortedFunc(maps.Keys(w.starts), messages.QueueID.Compare) {
		consumequeue.AddToCheckpoint(checkpoint, id, w.starts[id])
	}
	w.onDisk(func() error { return w.opened.Store.WriteCheckpoint(checkpoint) }, func() { w.end(nil) })
}

// onDisk does work outside the actor, and goes on if that succeeds.
func (w *checkpointWrite) onDisk(work func() error, then func()) {
	w.ctx.Go(func() error { return w.opened.Do(work) }, func(err error) {
		if err == nil {
			then()
			return
		}
		w.end(err)
		if !w.halted {
			w.sync() // fails too if the fault was in the log
		}
	})
}

// end answers reput. It logs the first failure in a row, unless a recovery has cut the checkpoint short.
func (w *checkpointWrite) end(err error) {
	if err != nil && !w.checkpointFailed && !w.halted {
		w.Log.Warn("cannot write a checkpoint; nothing is lost, but the next start will take longer", "error", err)
	}
	w.checkpointFailed = err != nil
	if err != nil {
		w.ctx.Answer(w.asker, messages.AsError(err))
		return
	}
	written := new(local.CheckpointWritten)
	for _, tail := range w.request.Checkpoint.QueueTails {
		written.Unflushed = append(written.Unflushed, tail.From)
	}
	w.ctx.Answer(w.asker, written)
}
