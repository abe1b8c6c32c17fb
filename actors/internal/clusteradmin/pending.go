package clusteradmin

import (
	"fmt"
	"slices"

	"github.com/troupemq/troupe/messages"
)

func (j *job) listTimers(msg *messages.ListTimers) *messages.TimerList {
	list := new(messages.TimerList)
	for i, timers := range readEach[*messages.Timers](j, j.brokers, &messages.GetTimers{MaxTimers: msg.MaxTimers}) {
		if timers != nil {
			list.Brokers = append(list.Brokers, &messages.TimerList_Broker{Name: j.brokers[i].name, Timers: timers})
		}
	}
	list.Missing = j.missing()
	return list
}

func (j *job) listUndecided(msg *messages.ListUndecided) *messages.UndecidedList {
	list := new(messages.UndecidedList)
	for i, page := range readEach[*messages.Transactions](j, j.brokers, &messages.ListTransactions{AbandonedOnly: msg.AbandonedOnly}) {
		if page != nil {
			list.Brokers = append(list.Brokers, &messages.UndecidedList_Broker{Name: j.brokers[i].name, Transactions: page})
		}
	}
	list.Missing = j.missing()
	return list
}

// endTransaction commits or rolls back the one undecided transaction that has an id.
func (j *job) endTransaction(msg *messages.Settle) (*messages.Transaction, error) {
	byBroker := each(j, j.brokers, func(b *broker) []*messages.Transaction { return j.undecided(b, msg.Id) })
	at := slices.IndexFunc(byBroker, func(matches []*messages.Transaction) bool { return len(matches) > 0 })
	if at < 0 {
		return nil, j.notFound(messages.Error_NOT_FOUND, "no undecided transaction has the id %.100q", msg.Id)
	}
	if len(slices.Concat(byBroker...)) > 1 {
		return nil, messages.Errorf(messages.Error_BAD_REQUEST, "several transactions have the id %.100q; name one as BROKER_NAME:HANDLE", msg.Id)
	}
	transaction := byBroker[at][0]
	decision := &messages.EndTransaction{Handle: transaction.Handle, Stamp: transaction.TimeMs, ProducerGroup: transaction.ProducerGroup, Outcome: messages.EndTransaction_ROLLBACK}
	if msg.Commit {
		decision.Outcome = messages.EndTransaction_COMMIT
	}
	if !msg.DryRun {
		if _, refusal := ask[*messages.Done](j, j.brokers[at], decision); refusal != nil {
			return nil, refusal
		}
	}
	return transaction, nil
}

func (j *job) undecided(b *broker, id string) (matches []*messages.Transaction) {
	for page := (&messages.Transactions{More: true}); page.GetMore(); {
		page = read[*messages.Transactions](j, b, &messages.ListTransactions{AfterHandle: page.LastHandle})
		for _, transaction := range page.GetTransactions() {
			if id != "" && transaction.UniqueId == id || fmt.Sprint(b.name, ":", transaction.Handle) == id {
				matches = append(matches, transaction)
			}
		}
	}
	return matches
}
