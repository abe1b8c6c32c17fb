package main

import (
	"fmt"

	"github.com/troupemq/troupe/cmd/internal/lean"
)

// readBackSkip makes the audit read about one message in sixteen, and both ends of every queue.
const readBackSkip = 15 * 32

// ledger checks each run's acknowledgements against what the server holds.
type ledger struct {
	queues []lean.Queue
	ends   []int64 // each queue's max offset after the last run
}

func newLedger(queues []lean.Queue) ledger { return ledger{queues, make([]int64, len(queues))} }

// settle fails unless the queues grew by what was acknowledged and a sample reads back as sent.
// Only refused sends, which may have been stored all the same, can account for more.
func (l *ledger) settle(broker lean.Reader, result lean.Result) error {
	counts := make([]int64, len(l.queues))
	for _, ack := range result.Acks {
		if ack.Offset < l.ends[ack.Queue] {
			return fmt.Errorf("%s: offset %d was acknowledged again", l.queues[ack.Queue], ack.Offset)
		}
		counts[ack.Queue]++
	}
	if err := (lean.Audit{Queues: l.queues, Skip: readBackSkip}).Check(broker, result.Acks); err != nil {
		return err
	}
	var surplus int64
	for i, queue := range l.queues {
		due := l.ends[i] + counts[i]
		end, err := broker.AwaitMaxOffset(queue, due, lean.Patience)
		if err != nil {
			return err
		}
		l.ends[i], surplus = end, surplus+end-due
	}
	if surplus > int64(result.Refusals) {
		return fmt.Errorf("the queues hold %d messages that were not acknowledged, after %d refusals", surplus, result.Refusals)
	}
	return nil
}
