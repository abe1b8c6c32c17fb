package persist

import (
	"slices"
	"time"

	"github.com/troupemq/troupe/messages"
)

// slaveWait has a SYNC_MASTER's sends that are stored, in the log's order, until a slave has them too.
type slaveWait struct {
	*messages.Replicated
	jobs []job
}

func (w *writer) answerReplicated() {
	if len(w.slaves.jobs) == 0 {
		return
	}
	timeout, done := w.View.Settings.Load().SlaveTimeout, 0
	for ; done < len(w.slaves.jobs); done++ {
		j := w.slaves.jobs[done]
		shortfall := messages.Sent_NONE
		if left := timeout - time.Since(j.since); j.logEnd > w.slaves.GetLogOffset() {
			if shortfall = messages.Sent_SLAVE_TIMEOUT; !w.slaves.GetInStep() {
				shortfall = messages.Sent_NO_SLAVE
			} else if left > 0 {
				if !w.slaveLimit.Pending() {
					w.slaveLimit = w.ctx.After(left, w.answerReplicated)
				}
				break
			}
		}
		j.answer.(*messages.Sent).Shortfall = shortfall
		w.finish(j)
	}
	w.slaves.jobs = slices.Delete(w.slaves.jobs, 0, done)
}
