package decide

import (
	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/messages"
)

// RememberedDecisions is how many commits a Decider remembers, and how many rollbacks.
const RememberedDecisions = 1 << 16

// decided remembers the last transactions that had one outcome, so that a contrary decision can be
// told from a repeated one. The ledger forgets a transaction as soon as it ends.
type decided struct {
	// stamps are by handle.
	stamps map[int64]int64
	// handles is a ring. Once it is full, its oldest is at next.
	handles []int64
	next    int
}

func (d *decided) add(transaction *messages.Transaction) {
	if d.stamps == nil {
		d.stamps = map[int64]int64{}
	}
	if len(d.handles) < RememberedDecisions {
		d.handles = append(d.handles, transaction.Handle)
	} else {
		delete(d.stamps, d.handles[d.next])
		d.handles[d.next] = transaction.Handle
		d.next = (d.next + 1) % RememberedDecisions
	}
	d.stamps[transaction.Handle] = transaction.TimeMs
}

// take reports whether the transaction that a decision names is here. It forgets it, so that each counts once.
func (d *decided) take(decision *messages.EndTransaction) bool {
	stamp, found := d.stamps[decision.Handle]
	if !found || stamp != decision.Stamp {
		return false
	}
	delete(d.stamps, decision.Handle)
	return true
}

// refuseLateDecision answers a decision on a transaction that has ended. One that goes against the
// first is an incident: the producer's database and its consumers now disagree, and most clients do not read this answer.
func (d *Decider) refuseLateDecision(decision *messages.EndTransaction) *messages.Error {
	switch {
	case decision.Outcome == messages.EndTransaction_COMMIT && d.rolledBack.take(decision):
		d.noteLateDecision(messages.Incident_COMMIT_AFTER_ROLLBACK, decision, "a commit has come after a rollback, so the message is not delivered")
	case decision.Outcome == messages.EndTransaction_ROLLBACK && d.committed.take(decision):
		d.noteLateDecision(messages.Incident_ROLLBACK_AFTER_COMMIT, decision, "a rollback has come after a commit, so the message is delivered all the same")
	}
	return catalog.NoTransaction(decision.Handle)
}

func (d *Decider) noteLateDecision(kind messages.Incident_Kind, decision *messages.EndTransaction, warning string) {
	id := string(messages.AppendOffsetID(nil, d.settings.Host(), d.ledger.MessageID(decision.Handle)))
	group := decision.ProducerGroup[:min(len(decision.ProducerGroup), messages.MaxGroupBytes)]
	d.log.Warn(warning, "producerGroup", group, "offsetId", id)
	d.broker.Incidents().Note(kind, group, id)
}
