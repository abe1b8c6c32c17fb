package ledger

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/frame"
)

// transactions is the section for the undecided transactions, sorted by handle. Each is replaced, never changed.
type transactions []*messages.Transaction

func (t *transactions) apply(change *messages.Change, _ *Ledger) {
	for _, transaction := range change.Transactions {
		t.put(transaction)
	}
	for _, handle := range change.EndedTransactions {
		t.end(handle)
	}
}

func (t *transactions) topicDeleted(topic *Topic) {
	*t = slices.DeleteFunc(*t, func(undecided *messages.Transaction) bool { return undecided.Topic == topic.Config.Name })
}

func (t *transactions) snapshot(s *snapshot) {
	for _, transaction := range *t {
		part := s.shared(1)
		part.Transactions = append(part.Transactions, transaction)
	}
}

func (t *transactions) find(handle int64) (int, bool) {
	return slices.BinarySearchFunc(*t, handle, func(t *messages.Transaction, handle int64) int { return cmp.Compare(t.Handle, handle) })
}

func (t *transactions) put(transaction *messages.Transaction) {
	if i, found := t.find(transaction.Handle); found {
		(*t)[i] = transaction
	} else {
		*t = slices.Insert(*t, i, transaction)
	}
}

func (t *transactions) end(handle int64) {
	if i, found := t.find(handle); found {
		*t = slices.Delete(*t, i, i+1)
	}
}

// stored takes in a half message, which begins a transaction or is retention's copy of an earlier one.
func (t *transactions) stored(half frame.Frame, logOffset int64) {
	if half.Handle() == logOffset {
		t.put(transactionOf(half.Record(), logOffset))
	} else if i, found := t.find(half.Handle()); found {
		moved := proto.CloneOf((*t)[i])
		moved.LogOffset = logOffset
		(*t)[i] = moved
	}
}

// transactionOf describes a new half message. It cuts the producer's texts short, since every checkpoint repeats them.
func transactionOf(half messages.Record, handle int64) *messages.Transaction {
	text := func(name string) string {
		value := half.Properties().Get(name)
		return strings.ToValidUTF8(string(value[:min(len(value), messages.MaxGroupBytes)]), "?")
	}
	seconds, _ := strconv.ParseInt(text(messages.PropertyImmunitySeconds), 10, 64)
	return &messages.Transaction{Handle: handle, LogOffset: handle, TimeMs: half.StoreTimeMS(), Topic: string(half.Topic()),
		ProducerGroup: text(messages.PropertyProducerGroup), UniqueId: text(messages.PropertyUniqueID),
		ImmunityMs: min(max(seconds, 0), math.MaxInt32) * 1000}
}

// Transactions returns the undecided ones from a handle on, in order. The slice is
// good until the ledger next changes.
func (l *Ledger) Transactions(fromHandle int64) []*messages.Transaction {
	i, _ := l.transactions.find(fromHandle)
	return l.transactions[i:]
}

// Transaction returns nil unless the handle names an undecided one.
func (l *Ledger) Transaction(handle int64) *messages.Transaction {
	if i, found := l.transactions.find(handle); found {
		return l.transactions[i]
	}
	return nil
}
