// Package transactions is the actor that takes decisions on half messages, and asks for those that are missing.
package transactions

import (
	"log/slog"
	"strconv"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

const (
	writerTimeout = time.Minute
	// A change of transactionCheckInterval takes effect within this time.
	longestPause = 5 * time.Second
	batchBytes   = 1 << 20
	// Check-backs go out at most this fast, since no client says when it has had enough.
	checkBytesPerSecond = 16 << 20
)

// Props describe the transactions actor.
func Props(v *view.View, log *slog.Logger, writer, producers *actor.PID) *actor.Props {
	return actorkit.Props(log, func() actorkit.Actor { return &transactions{view: v, writer: writer, producers: producers} })
}

// transactions reads half messages from the log, so that the writer never waits for
// a read. It takes EndTransaction, ListTransactions and CarryFrom, and runs the check-backs. What is
// undecided is in the writer's ledger, so a restart loses nothing.
type transactions struct {
	view              *view.View
	writer, producers *actor.PID
	ctx               *actorkit.Context
	replies           actorkit.PendingReplies
}

func (t *transactions) Receive(ctx *actorkit.Context) {
	t.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		t.awaitRound(ctx.Now())
	case *messages.EndTransaction:
		t.end(msg)
	case *messages.ListTransactions:
		t.list(msg, t.replies.Defer(ctx))
	case *local.CarryFrom:
		t.carry(msg.LogOffset, 0, t.replies.Defer(ctx))
	case *actor.Restarting, *actor.Stopping:
		t.replies.Abandon(ctx)
	}
}

// list gives the writer's page with handles as clients know them, which are message ids.
func (t *transactions) list(msg *messages.ListTransactions, answer func(proto.Message)) {
	request := proto.CloneOf(msg)
	request.AfterHandle = t.view.Opened().Reader.LogOffsetOf(msg.AfterHandle)
	t.page(request, answer, func(page *messages.Transactions) {
		page, store := proto.CloneOf(page), t.view.Opened().Reader
		page.LastHandle = store.MessageID(page.LastHandle)
		for _, transaction := range page.Transactions {
			transaction.Handle, transaction.LogOffset = store.MessageID(transaction.Handle), store.MessageID(transaction.LogOffset)
		}
		answer(page)
	})
}

// end hands the writer a decision. Decisions on one handle keep their order, for the first must stand.
func (t *transactions) end(msg *messages.EndTransaction) {
	handle := t.view.Opened().Reader.LogOffsetOf(msg.Handle)
	if handle < 0 {
		t.ctx.Respond(catalog.NoTransaction(msg.Handle))
		return
	}
	msg = proto.CloneOf(msg)
	msg.Handle = handle
	request, refusal := t.prepare(msg, handle)
	switch {
	case handle < t.view.Opened().Reader.Log.Start(): // read last, since retention may pass the handle at any moment
		t.endCarried(msg, t.replies.Defer(t.ctx))
	case refusal != nil:
		t.ctx.Respond(refusal)
	default:
		t.ctx.RequestWithCustomSender(t.writer, request, t.ctx.Sender())
	}
}

// endCarried ends a transaction whose half message retention has moved. The writer knows where to.
func (t *transactions) endCarried(msg *messages.EndTransaction, answer func(proto.Message)) {
	t.page(&messages.ListTransactions{AfterHandle: msg.Handle - 1}, answer, func(page *messages.Transactions) {
		if len(page.Transactions) == 0 || page.Transactions[0].Handle != msg.Handle {
			answer(catalog.NoTransaction(msg.Handle))
			return
		}
		request, refusal := t.prepare(msg, page.Transactions[0].LogOffset)
		if refusal != nil {
			answer(refusal)
			return
		}
		t.ctx.Ask(t.writer, request, writerTimeout, answer)
	})
}

// prepare reads the half message, if the decision needs it or its owner must be checked.
func (t *transactions) prepare(msg *messages.EndTransaction, logOffset int64) (*local.DecideTransaction, *messages.Error) {
	request, commits := &local.DecideTransaction{Decision: msg}, msg.Outcome == messages.EndTransaction_COMMIT
	if !commits && msg.AccountId == "" {
		return request, nil
	}
	half, refusal := t.read(msg.Handle, logOffset)
	if refusal != nil {
		return nil, refusal
	}
	if owner := ownerOf(half); msg.AccountId != "" && owner != "" && owner != msg.AccountId {
		return nil, messages.Errorf(messages.Error_NO_PERMISSION, "the transaction is another account's; only that account or an admin may decide it")
	}
	if commits {
		request.Half = half
	}
	return request, nil
}

// ownerOf is the account that sent a half message. It is empty if access control was off, or the message is damaged.
func ownerOf(half *local.PendingMessage) string {
	if len(half.GetRecord()) == 0 {
		return ""
	}
	return string(messages.Record(half.Record).Properties().Get(messages.PropertyTransactionOwner))
}

func (t *transactions) read(handle, logOffset int64) (*local.PendingMessage, *messages.Error) {
	half, err := t.view.Opened().Reader.Pending(handle, logOffset)
	if err != nil {
		return nil, messages.Errorf(messages.Error_UNAVAILABLE, "cannot read transaction %d: %v", handle, err)
	}
	return half, nil
}

// page asks the writer for a page of transactions.
func (t *transactions) page(request proto.Message, failed func(proto.Message), then func(*messages.Transactions)) {
	t.ctx.Ask(t.writer, request, writerTimeout, actorkit.Expect(failed, then))
}

// carry has the writer store again, in batches, the half messages that lie before start.
func (t *transactions) carry(start, afterHandle int64, answer func(proto.Message)) {
	t.page(&messages.ListTransactions{AfterHandle: afterHandle}, answer, func(page *messages.Transactions) {
		request, bytes, more := new(local.Carry), 0, page.More
		for _, transaction := range page.Transactions {
			if bytes >= batchBytes {
				more = true
				break
			}
			afterHandle = transaction.Handle
			if transaction.LogOffset < start {
				half, refusal := t.read(transaction.Handle, transaction.LogOffset)
				if refusal != nil {
					answer(refusal)
					return
				}
				request.Pending, bytes = append(request.Pending, half), bytes+len(half.Record)
			}
		}
		t.ctx.Ask(t.writer, request, writerTimeout, func(outcome proto.Message) {
			if more && actorkit.Refusal(outcome) == nil {
				t.carry(start, afterHandle, answer)
			} else {
				answer(outcome)
			}
		})
	})
}

func (t *transactions) awaitRound(last time.Time) {
	if wait := t.view.Settings().TransactionCheckInterval - t.ctx.Since(last); wait > 0 {
		t.ctx.After(min(wait, longestPause), func() { t.awaitRound(last) })
		return
	}
	t.round(0)
}

// round sends the check-backs that are due, a page at a time.
func (t *transactions) round(afterHandle int64) {
	failed := func(proto.Message) { t.awaitRound(t.ctx.Now()) }
	t.page(&local.CountChecks{AfterHandle: afterHandle}, failed, func(page *messages.Transactions) { t.checkAll(page, page.Transactions) })
}

// checkAll sends those of a page's check-backs that are still due, with a pause after each batch, and goes on with the round.
func (t *transactions) checkAll(page *messages.Transactions, due []*messages.Transaction) {
	bytes := 0
	for ; len(due) > 0 && bytes < batchBytes; due = due[1:] {
		bytes += t.check(due[0])
	}
	t.ctx.After(time.Duration(bytes)*time.Second/checkBytesPerSecond, func() {
		switch {
		case len(due) > 0:
			t.checkAll(page, due)
		case page.More:
			t.round(page.LastHandle)
		default:
			t.awaitRound(t.ctx.Now())
		}
	})
}

// check asks a producer for its decision, and returns the size of the question.
func (t *transactions) check(transaction *messages.Transaction) int {
	half, refusal := t.read(transaction.Handle, transaction.LogOffset)
	if len(half.GetRecord()) == 0 {
		t.ctx.Logger().Warn("cannot read a half message to ask its producer", "handle", transaction.Handle, "error", refusal.GetText())
		return 0
	}
	count := messages.Properties(nil).Append(messages.PropertyChecks, strconv.Itoa(int(transaction.Checks)))
	record := messages.Record(half.Record)
	record = record.AppendStored(nil, record.QueueID(), transaction.TimeMs, transaction.TimeMs, count)
	id := t.view.Opened().Reader.MessageID(transaction.Handle)
	t.ctx.Send(t.producers, &messages.CheckTransaction{Handle: id, Stamp: transaction.TimeMs, ProducerGroup: transaction.ProducerGroup,
		Record: record.AppendServed(nil, id, t.view.Settings().Host()), BrokerName: t.view.Settings().Name})
	return len(record)
}
