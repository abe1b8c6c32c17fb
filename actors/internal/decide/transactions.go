package decide

import (
	"cmp"
	"math"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

const (
	// maxTransactions bounds the undecided ones, which are in memory and in each checkpoint.
	maxTransactions     = 200_000
	transactionsPerPage = 1000
)

// admitHalf checks the send of a half message.
func (d *Decider) admitHalf(record messages.Record) *messages.Error {
	if d.settings.RejectTransactions {
		return messages.Errorf(messages.Error_NO_PERMISSION, "broker %s takes no transactional messages (rejectTransactionMessage)", d.settings.Name)
	}
	if refusal := messages.CheckGroupName(string(record.Properties().Get(messages.PropertyProducerGroup))); refusal != nil {
		return messages.Errorf(messages.Error_BAD_MESSAGE, "a transactional message needs a producer group (PGROUP): %v", refusal)
	}
	if len(d.ledger.Transactions(0)) >= maxTransactions {
		return messages.Errorf(messages.Error_UNAVAILABLE, "broker %s has %d undecided transactions, which is the limit", d.settings.Name, maxTransactions)
	}
	return nil
}

// endTransaction commits or rolls back a transaction. The first decision stands.
func (d *Decider) endTransaction(msg *local.DecideTransaction) *messages.Error {
	decision := msg.Decision
	transaction := d.ledger.Transaction(decision.Handle)
	if transaction == nil || transaction.TimeMs != decision.Stamp {
		return d.refuseLateDecision(decision)
	}
	if transaction.ProducerGroup != decision.ProducerGroup {
		return messages.Errorf(messages.Error_BAD_REQUEST, "transaction %d is not of the producer group %.300q", decision.Handle, decision.ProducerGroup)
	}
	end := &messages.Change{EndedTransactions: []int64{decision.Handle}}
	switch decision.Outcome {
	case messages.EndTransaction_COMMIT:
		return d.commit(transaction, msg.Half, end)
	case messages.EndTransaction_ROLLBACK:
		d.rolledBack.add(transaction)
		return d.record(end)
	}
	return nil
}

// commit puts a half message in its queue, or makes it a timer. It may use the disk's reserve:
// a decision is one-way, so a producer would not hear of a refusal.
func (d *Decider) commit(transaction *messages.Transaction, half *local.PendingMessage, end *messages.Change) *messages.Error {
	if len(half.GetRecord()) == 0 && transaction.LogOffset != half.GetLogOffset() {
		return messages.Errorf(messages.Error_UNAVAILABLE, "retention has just moved transaction %d; decide it again", transaction.Handle)
	}
	topic := d.topicOf(half)
	if topic == nil {
		_ = d.record(end) // a small change of format 1 is never refused
		return messages.Errorf(messages.Error_INTERNAL, "the message of transaction %d is damaged, and cannot be delivered", transaction.Handle)
	}
	if refusal := d.takeRoom(len(half.Record), d.disk.GetCarryBytes()); refusal != nil {
		return refusal
	}
	d.noteCommit(transaction.Handle)
	d.committed.add(transaction)
	record := messages.Record(half.Record)
	fields := record.Fields()
	fields.SysFlag, fields.PreparedOffset = fields.SysFlag&^messages.FlagTransaction|messages.FlagCommitted, d.ledger.MessageID(transaction.Handle)
	fields.QueueID = remainingQueue(topic.Config, fields.QueueID)
	// The delay runs from the commit. It was checked when the message was stored, and
	// stands even if the limit has been lowered since, or the clock has gone back.
	delay := storePropertiesOf(record).delay
	dueMS, _ := delay.due(d.settings.DelayLevels, math.MaxInt64, d.advanceTime())
	if dueMS > 0 {
		d.addTimer(topic, fields.QueueID, fields, nil, dueMS)
		return d.record(end)
	}
	if delay.isCancellation() { // it is too late to cancel, and a cancellation is no message
		return d.record(end)
	}
	d.openEntry().Commit(topic, transaction.Handle, messages.AppendRecord(nil, &fields))
	return nil
}

// page lists the transactions after a handle that are wanted.
func (d *Decider) page(afterHandle int64, wanted func(*messages.Transaction) bool) *messages.Transactions {
	page := &messages.Transactions{Undecided: int64(len(d.ledger.Transactions(0)))}
	for _, transaction := range d.ledger.Transactions(max(afterHandle, afterHandle+1)) {
		if len(page.Transactions) == transactionsPerPage {
			page.More = true
			break
		}
		page.LastHandle = transaction.Handle
		if wanted(transaction) {
			page.Transactions = append(page.Transactions, transaction)
		}
	}
	return page
}

// countChecks returns the transactions that are due a check-back, and counts one for each.
// It abandons those that have had their last.
func (d *Decider) countChecks(msg *local.CountChecks) proto.Message {
	nowMS := d.broker.Now().UnixMilli()
	page := d.page(msg.AfterHandle, func(t *messages.Transaction) bool {
		// Store times never go back, so after the clock has, waiting for one could take
		// for ever. A small step back is waited out, since an early check may be answered wrongly.
		distanceMS := max(nowMS-t.TimeMs, t.TimeMs-nowMS)
		return !t.Abandoned && distanceMS >= cmp.Or(t.ImmunityMs, d.settings.TransactionTimeout.Milliseconds())
	})
	if len(page.Transactions) == 0 {
		return page
	}
	change, due := new(messages.Change), page.Transactions
	page.Transactions = nil
	for _, transaction := range due {
		next := proto.CloneOf(transaction)
		next.Abandoned = int(next.Checks) >= d.settings.TransactionCheckMax
		if !next.Abandoned {
			next.Checks++
			page.Transactions = append(page.Transactions, next)
		}
		change.Transactions = append(change.Transactions, next)
	}
	if abandoned := len(due) - len(page.Transactions); abandoned > 0 {
		d.log.Warn("no producer has decided these transactions; they wait for a decision by hand", "transactions", abandoned)
	}
	if refusal := d.record(change); refusal != nil {
		return refusal
	}
	return page
}
