package clusteradmin

import (
	"fmt"
	"slices"
	"strings"

	"github.com/troupemq/troupe/messages"
)

// A cancellation drops the timers that are due less than this long after it.
const cancelReachMS = 2000

func (j *job) listTimers(msg *messages.ListTimers) *messages.TimerList {
	list := new(messages.TimerList)
	wanted := min(max(msg.MaxTimers, 0), maxMessages)
	request := &messages.GetTimers{MaxTimers: min(2*wanted, maxMessages)} // each may have a cancellation before it
	for i, timers := range readEach[*messages.Timers](j, j.brokers, request) {
		if timers != nil {
			foldCancellations(timers)
			timers.Next = timers.Next[:min(len(timers.Next), int(wanted))]
			list.Brokers = append(list.Brokers, &messages.TimerList_Broker{Name: j.brokers[i].name, Timers: timers})
		}
	}
	list.Missing = j.missingOrStale()
	return list
}

// foldCancellations takes the cancellations out of a broker's timers, since they are no messages,
// and marks the timers that they name. A cancellation is due a second before those.
func foldCancellations(timers *messages.Timers) {
	type timerID struct{ topic, uniqueID string }
	cancelledMS := map[timerID]int64{}
	var kept []*messages.Timers_Waiting
	for _, timer := range timers.Next {
		if timer.Cancels != "" {
			cancelledMS[timerID{timer.Topic, timer.Cancels}] = timer.DueMs
			timers.Pending--
			continue
		}
		dueMS, found := cancelledMS[timerID{timer.Topic, timer.UniqueId}]
		timer.Recalled = found && timer.DueMs > dueMS && timer.DueMs < dueMS+cancelReachMS
		kept = append(kept, timer)
	}
	timers.Next = kept
}

func (j *job) recallTimer(msg *messages.RecallTimer) (*messages.Recalled, error) {
	b := j.named(msg.BrokerName)
	if b == nil {
		return nil, j.notInRoutes(msg.BrokerName)
	}
	handle := messages.RecallHandle{Topic: msg.Topic, Broker: b.name, DueMS: msg.DueMs, UniqueID: j.spellingOf(b, msg)}
	recalled, refusal := ask[*messages.Recalled](j, b, &messages.Recall{Topic: msg.Topic, Handle: handle.String()})
	if refusal != nil {
		return nil, refusal
	}
	return recalled, nil
}

// spellingOf returns a timer's unique id as the broker has it, since a recall with any other would cancel nothing.
func (j *job) spellingOf(b *broker, msg *messages.RecallTimer) string {
	spelling := msg.UniqueId
	for _, m := range j.searchOn(b, &messages.SearchMessages{Topic: msg.Topic, Id: msg.UniqueId}, noBody).messages {
		if m.id() == msg.UniqueId {
			return msg.UniqueId
		}
		if m.hold().GetDueMs() == msg.DueMs {
			spelling = m.id()
		}
	}
	return spelling
}

func (j *job) listUndecided(msg *messages.ListUndecided) *messages.UndecidedList {
	list := new(messages.UndecidedList)
	for i, page := range readEach[*messages.Transactions](j, j.brokers, &messages.ListTransactions{AbandonedOnly: msg.AbandonedOnly}) {
		if page != nil {
			list.Brokers = append(list.Brokers, &messages.UndecidedList_Broker{Name: j.brokers[i].name, Transactions: page})
		}
	}
	list.Missing = j.missingOrStale()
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
			if namesTransaction(id, b, transaction) {
				matches = append(matches, transaction)
			}
		}
	}
	return matches
}

// namesTransaction reports whether an id is a transaction's unique id, its offset id or its BROKER_NAME:HANDLE.
func namesTransaction(id string, b *broker, transaction *messages.Transaction) bool {
	if messages.SameID(id, transaction.UniqueId) || messages.SameID(id, fmt.Sprint(b.name, ":", transaction.Handle)) {
		return true
	}
	host, handle, err := messages.ParseOffsetID(strings.TrimSpace(id))
	return err == nil && handle == transaction.Handle && slices.Contains(b.group.IdHosts, host.String())
}
