package persist

import (
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/decide"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

// waitsForSlave reports whether a job's asker lets go of a message when it is answered, or counts
// on a setting. Timers' deliveries, copies that retention makes and consumer offsets need not wait:
// a slave has the log in order, so it has each of them only with all that came before.
func waitsForSlave(j job) bool {
	if _, refused := j.answer.(*messages.Error); refused {
		return false
	}
	switch j.request.(type) {
	case *messages.Send, *messages.Recall, *local.Retry, *local.SavePops, *local.DecideTransaction, *messages.ChangeLiveSettings, *messages.ChangeUser, *local.ReplaceUsers:
		return true
	}
	return false
}

// replicasInStep counts the master, and the slaves that it can wait for.
func (w *writer) replicasInStep() int { return 1 + int(w.replicated.GetInStep()) }

// copiesNeeded is how many replicas must have a job's records now, the master included.
func (w *writer) copiesNeeded() int { return w.View.Settings().InSync.Needed(w.replicasInStep()) }

// canConfirm reports whether enough slaves are in step to confirm what is stored now.
func (w *writer) canConfirm() bool { return w.replicasInStep() >= w.copiesNeeded() }

// confirmedEnd is the log offset up to which enough replicas have what the master has applied.
func (w *writer) confirmedEnd() int64 {
	slaves, offsets := w.copiesNeeded()-1, w.replicated.GetLogOffsets()
	switch {
	case slaves == 0:
		return math.MaxInt64
	case slaves > len(offsets):
		return 0
	}
	return offsets[slaves-1]
}

// tooFewReplicas refuses a send that a SYNC_MASTER is told not to store while so few slaves are in step.
// The text begins with the words of RocketMQ's SendMessageProcessor, which programs may look for.
func (w *writer) tooFewReplicas(j job) *messages.Error {
	settings := w.View.Settings()
	if _, isSend := j.request.(*messages.Send); !isSend || !settings.SyncMaster || !settings.InSync.Refuses(w.replicasInStep()) {
		return nil
	}
	return messages.Errorf(messages.Error_UNAVAILABLE, "in-sync replicas not enough: broker %s %s", settings.Name, settings.InSync.Shortage(w.replicasInStep()))
}

// answerReplicated answers a SYNC_MASTER's jobs once enough slaves have them too, or cannot be waited for any longer.
func (w *writer) answerReplicated() {
	done := 0
	defer func() { w.unreplicated = slices.Delete(w.unreplicated, 0, done) }()
	for _, j := range w.unreplicated {
		left := w.View.Settings().SlaveTimeout - w.ctx.Since(j.since)
		switch {
		case j.logEnd <= w.confirmedEnd():
		case !w.canConfirm():
			j.answer = unconfirmed(j, messages.Sent_NO_SLAVE)
		case left <= 0:
			j.answer = unconfirmed(j, messages.Sent_SLAVE_TIMEOUT)
		default:
			if !w.slaveTimer.Pending() {
				w.slaveTimer = w.ctx.After(left, w.answerReplicated)
			}
			return
		}
		w.answer(j)
		done++
	}
}

// unconfirmed is the answer to a job that too few slaves have. A producer gets the shortfall as a status.
// A consumer gets an error: when a send-back fails, RocketMQ's clients send the message to the
// retry topic themselves, and take any status for a success.
func unconfirmed(j job, shortfall messages.Sent_Shortfall) proto.Message {
	failure := messages.Errorf(messages.Error_UNCERTAIN, "the master has stored it, and no slave has confirmed that it has it too")
	if _, popped := j.request.(*local.SavePops); popped {
		return j.answer // consumers go on with no slave, and a promotion then repeats messages
	}
	sent, isSend := j.answer.(*messages.Sent)
	if !isSend {
		return failure
	}
	sent.Shortfall = shortfall
	send := j.request.(*messages.Send)
	earlier, rest := sent.Refusals, send.Records
	sent.Refusals = nil
	for batch, count := range send.Batches {
		var record messages.Record
		for range count {
			record, rest, _ = messages.CutRecord(rest)
		}
		if len(earlier) > 0 && earlier[0].Batch == uint32(batch) {
			sent.Refusals, earlier = append(sent.Refusals, earlier[0]), earlier[1:]
		} else if decide.IsSendBackTopic(record.Topic()) {
			sent.Refusals = append(sent.Refusals, &messages.Sent_Refusal{Batch: uint32(batch), Error: failure})
		}
	}
	return sent
}

// mustWaitForSlaves reports whether a job is a send that comes before a new master's slaves have had time to speak.
func (w *writer) mustWaitForSlaves(j job) bool {
	_, isSend := j.request.(*messages.Send)
	from := w.View.Leadership().SendsFrom
	return isSend && !from.IsZero() && (w.parkTimer.Pending() || w.ctx.Now().Before(from))
}

// park keeps a send until that time is up.
func (w *writer) park(j job) {
	w.parked = append(w.parked, j)
	if !w.parkTimer.Pending() {
		w.parkTimer = w.ctx.After(w.View.Leadership().SendsFrom.Sub(w.ctx.Now()), w.takeParked)
	}
}

func (w *writer) takeParked() {
	for w.opened != nil && len(w.parked) > 0 && !w.parkTimer.Pending() {
		w.retake(w.unpark())
	}
}

// unpark takes out the oldest parked job, and leaves no hold on its request.
func (w *writer) unpark() job {
	j := w.parked[0]
	w.parked[0], w.parked = job{}, w.parked[1:]
	return j
}
