package overseer

import (
	"fmt"

	"github.com/troupemq/troupe/messages"
)

func (s *survey) listTimers(msg *messages.ListTimers) *messages.TimerList {
	list := new(messages.TimerList)
	for i, timers := range each(s.brokers, func(b *broker) *messages.Timers {
		return read[*messages.Timers](s, b, &messages.GetTimers{MaxTimers: msg.MaxTimers})
	}) {
		if timers != nil {
			list.Brokers = append(list.Brokers, &messages.TimerList_Broker{Name: s.brokers[i].name, Timers: timers})
		}
	}
	list.Missing = s.missing()
	return list
}

func (s *survey) listUndecided(msg *messages.ListUndecided) *messages.UndecidedList {
	list := new(messages.UndecidedList)
	for i, page := range each(s.brokers, func(b *broker) *messages.Transactions {
		return read[*messages.Transactions](s, b, &messages.ListTransactions{AbandonedOnly: msg.AbandonedOnly})
	}) {
		if page != nil {
			list.Brokers = append(list.Brokers, &messages.UndecidedList_Broker{Name: s.brokers[i].name, Transactions: page})
		}
	}
	list.Missing = s.missing()
	return list
}

func (s *survey) settle(msg *messages.Settle) (*messages.Transaction, error) {
	var home *broker
	var transaction *messages.Transaction
	for i, matches := range each(s.brokers, func(b *broker) []*messages.Transaction { return s.undecided(b, msg.Id) }) {
		if len(matches) > 1 || len(matches) > 0 && home != nil {
			return nil, messages.Errorf(messages.Error_BAD_REQUEST, "several transactions have the id %.100q; name one as BROKER_NAME:HANDLE", msg.Id)
		} else if len(matches) > 0 {
			home, transaction = s.brokers[i], matches[0]
		}
	}
	if home == nil {
		return nil, s.notFound(messages.Error_NOT_FOUND, "no undecided transaction has the id %.100q", msg.Id)
	}
	decision := &messages.EndTransaction{Handle: transaction.Handle, Stamp: transaction.TimeMs, ProducerGroup: transaction.ProducerGroup, Outcome: messages.EndTransaction_ROLLBACK}
	if msg.Commit {
		decision.Outcome = messages.EndTransaction_COMMIT
	}
	if !msg.DryRun {
		if _, refusal := ask[*messages.Done](s, home, decision); refusal != nil {
			return nil, refusal
		}
	}
	return transaction, nil
}

func (s *survey) undecided(b *broker, id string) (matches []*messages.Transaction) {
	for page := (&messages.Transactions{More: true}); page.GetMore(); {
		page = read[*messages.Transactions](s, b, &messages.ListTransactions{AfterHandle: page.LastHandle})
		for _, transaction := range page.GetTransactions() {
			if id != "" && transaction.UniqueId == id || fmt.Sprint(b.name, ":", transaction.Handle) == id {
				matches = append(matches, transaction)
			}
		}
	}
	return matches
}
