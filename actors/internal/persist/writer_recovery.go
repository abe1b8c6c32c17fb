package persist

import (
	"slices"
	"time"

	"github.com/troupemq/troupe/actors/internal/decide"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/ledger"
)

// A request waits this long for recovery. Clients give up after 3 s.
const recoveryTimeout = 2 * time.Second

// halt lets go of the store. Only a master keeps its unapplied jobs, since nobody else writes its log.
func (w *writer) halt(reason string) {
	if w.haltedAt.IsZero() {
		w.haltedAt = w.ctx.Now()
	}
	w.parked = append(w.waitingForWindow, w.parked...)
	w.window, w.waitingForWindow = nil, nil
	if w.Stores.Current().Role != commitlog.Master {
		w.stopDeciding()
	}
	w.opened, w.decider, w.lent, w.haltReason = nil, nil, nil, reason
	w.expireJobs()
}

// expireJobs answers, while halted, the jobs that have waited long enough. Once the
// halt itself has lasted that long, new ones are refused at once.
func (w *writer) expireJobs() {
	if w.opened != nil {
		return
	}
	expire := func(jobs []job, all bool, code messages.Error_Code, text string) []job {
		return slices.DeleteFunc(jobs, func(j job) bool {
			late := all || w.ctx.Since(j.since) >= recoveryTimeout
			if late {
				w.ctx.Answer(j.asker, messages.Errorf(code, "%s: %s", text, w.haltReason))
			}
			return late
		})
	}
	readOnly := w.ctx.Since(w.haltedAt) >= recoveryTimeout
	if readOnly || !w.expiryTimer.Pending() {
		w.unapplied = expire(w.unapplied, false, messages.Error_UNCERTAIN, "the store failed, and the request may or may not be in it")
		w.parked = expire(w.parked, readOnly, messages.Error_UNAVAILABLE, "the broker is read-only")
	}
	if len(w.unapplied)+len(w.parked) > 0 && !w.expiryTimer.Pending() {
		w.expiryTimer = w.ctx.After(50*time.Millisecond, w.expireJobs)
	}
}

// resume confirms the jobs that are in the recovered log, and takes the others again.
func (w *writer) resume(msg *local.Recovered) {
	opened := w.Stores.Current()
	if opened.Number != msg.Opening { // there is a later one
		return
	}
	w.opened, w.haltedAt = opened, time.Time{}
	if w.opened.Role == commitlog.Master {
		// Nothing was written in between, so what recovery kept is what these jobs wrote.
		w.startDeciding(msg.State)
	} else {
		w.stopDeciding()
		w.followWindow(msg.State.LogOffset)
	}
	w.unapplied, w.parked = nil, append(w.unapplied, w.parked...)
	for range len(w.parked) { // a send may be parked again
		j := w.unpark()
		if w.ctx.Since(j.since) < recoveryTimeout {
			w.retake(j)
		} else {
			w.ctx.Answer(j.asker, messages.Errorf(messages.Error_UNAVAILABLE, "the broker is read-only: %s", w.haltReason))
		}
	}
}

// retake runs a job that is not the message in hand, and so answers it if it panics.
func (w *writer) retake(j job) {
	taken := false
	defer func() {
		queued := len(w.unapplied) > 0 && w.unapplied[len(w.unapplied)-1].request == j.request
		if !taken && !queued {
			w.ctx.Answer(j.asker, messages.Errorf(messages.Error_UNCERTAIN, "the writer failed"))
		}
	}()
	w.take(j)
	taken = true
}

// lead follows a voting group's change of leader. A term of 0 means that another leads.
func (w *writer) lead(msg *local.Lead) {
	w.stopDeciding()
	if msg.Term > 0 {
		w.startDeciding(msg.State)
	}
	w.term = msg.Term
}

// startDeciding makes a decider from the state at the log's end.
func (w *writer) startDeciding(state *messages.Checkpoint) {
	w.decider = decide.New(ledger.Restore(state), brokerState{w.View, w}, w.ctx.Rand(), w.Log)
	if w.disk == nil { // the first sends may come before clean has measured
		if space, err := w.opened.Store.Log.Space(); err == nil {
			w.disk = diskSpaceOf(w.opened.Store.Log.Dir, space)
		}
	}
	if w.disk != nil {
		w.decider.SetDiskSpace(w.disk)
	}
	w.answerApplied(state.LogOffset)
	w.prepareWindow(state)
}

// stopDeciding answers the unapplied jobs, since another broker now decides what becomes of their entries.
func (w *writer) stopDeciding() {
	w.abandon(w.unapplied, "the broker has stopped leading its group, and the request may or may not be in the log")
	if w.decider != nil { // its window has the messages of those entries
		w.window = nil
	}
	w.unapplied, w.decider, w.lent = nil, nil, nil
	w.takeWaitingForWindow()
}

func (w *writer) abandon(jobs []job, reason string) {
	for _, j := range jobs {
		w.ctx.Answer(j.asker, messages.Errorf(messages.Error_UNCERTAIN, "%s", reason))
	}
}
