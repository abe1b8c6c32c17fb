package persist

import (
	"slices"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

// unfinished copies what a search needs of the ledger, so that the search can run outside any actor.
func (r *reput) unfinished() *local.Unfinished {
	state := &local.Unfinished{Opening: r.opened.Number, LogOffset: r.ledger.LogOffset(), Transactions: slices.Clone(r.ledger.Transactions(0))}
	state.TimerMarks, state.PendingTimers = r.ledger.Timers()
	for generation, handle := range r.ledger.RetrySkips() {
		state.Skips = append(state.Skips, &messages.RetryTimers{Generation: generation, SkippedBefore: handle})
	}
	for _, queues := range r.ledger.Pops() {
		for id, popped := range queues {
			topic := r.View.Generations.Get(id.Generation)
			if topic == nil || topic.Retention == 0 { // it hides nothing
				continue
			}
			for run := range popped.Claims.Runs() {
				if r.View.KeepsClaim(topic, run.DueMS) {
					state.Claimed = append(state.Claimed, &local.Unfinished_Span{From: id.At(run.First), To: run.First + int64(run.Count)})
				}
			}
		}
	}
	return state
}
