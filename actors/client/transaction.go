package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/troupemq/troupe/actors/client/internal/core"
	"github.com/troupemq/troupe/actors/client/internal/routes"
	"github.com/troupemq/troupe/actors/internal/guard"
	"github.com/troupemq/troupe/messages"
)

// ErrUndecided is for a local transaction to return, or wrap, if it cannot tell
// whether it has committed. The message then waits for the group's Checker.
var ErrUndecided = errors.New("troupe: the transaction is undecided")

// SendInTransaction delivers a message if, and only if, a local transaction commits.
// It stores the message where no consumer sees it, and runs local with its id, which
// local should record in its own commit. nil then commits the message, and an error,
// which is returned, rolls it back. With a *SendError, local has not run.
//
// If the decision does not reach the broker, or local panics or returns ErrUndecided,
// the broker asks a client that runs CheckTransactions for the group. If such a
// client has decided first, the error is ErrNotFound.
func (c *Client) SendInTransaction(ctx context.Context, group string, m Message, local func(ctx context.Context, id string) error) (Receipt, error) {
	group, err := c.namespace.group(group)
	if err == nil && (local == nil || m.delayed()) {
		err = fmt.Errorf("%w: a transaction needs a local function, and cannot be delayed", ErrInvalid)
	}
	if err == nil {
		err = c.cluster.Calls.Enter()
	}
	if err != nil {
		return Receipt{}, &SendError{Err: err}
	}
	defer c.cluster.Calls.Leave()
	unique := newID()
	id := unique.String()
	c.transacting.Store(id, nil)
	defer c.transacting.Delete(id)
	pending := c.start(ctx, &m, messages.Properties(nil).Append(messages.PropertyTransactional, "true").Append(messages.PropertyProducerGroup, group), unique)
	receipt, err := c.await(ctx, pending)
	if !stored(err) {
		return Receipt{}, err
	}
	sent, index := pending.send.Outcome(pending.index)
	origin := routes.Origin{Name: receipt.Queue.Broker, Address: sent.Address}
	half := Transaction{ID: id, origin: origin, group: group, handle: sent.LogOffsets[index], stamp: receipt.Offset}
	receipt.Offset = -1

	var failure error
	if err == nil {
		failure = local(ctx, id)
	} else { // the half message could be lost after local had committed, so it is rolled back
		receipt, failure = Receipt{}, &SendError{Err: fmt.Errorf("%w: no slave has confirmed the transaction's message", ErrUnavailable)}
	}
	if errors.Is(failure, ErrUndecided) {
		return receipt, failure
	}
	// The decision is made, so it is worth telling even if ctx has ended.
	telling, cancel := context.WithTimeout(context.WithoutCancel(ctx), core.AskTimeout)
	defer cancel()
	switch err := c.decide(telling, half, failure == nil); {
	case errors.Is(err, ErrNotFound):
		return receipt, errors.Join(failure, err)
	case err != nil:
		c.cluster.Log.Warn("troupe: a transaction's decision is left to a check", "group", group, "id", id, "error", err)
	}
	return receipt, failure
}

// Transaction is a message that waits for a decision.
type Transaction struct {
	// ID is the message's, as the local transaction got it.
	ID, Group, Topic string
	StoredAt         time.Time
	// Checks counts the times that the broker has tried to ask about it.
	Checks int

	origin        routes.Origin
	group         string
	handle, stamp int64
}

func (c *Client) decide(ctx context.Context, t Transaction, commit bool) error {
	request := &messages.EndTransaction{Handle: t.handle, Stamp: t.stamp, ProducerGroup: t.group, Outcome: messages.EndTransaction_ROLLBACK}
	if commit {
		request.Outcome = messages.EndTransaction_COMMIT
	}
	var uncertain bool
	return core.Retry(ctx, func() error {
		_, err := routes.CallMaster[*messages.Done](ctx, c.cluster, t.origin, request)
		if uncertain && errors.Is(err, ErrNotFound) {
			return nil // an earlier attempt has arrived
		}
		uncertain = uncertain || errors.Is(err, core.ErrUncertain)
		return err
	})
}

// AbandonedTransactions lists, oldest first, the transactions on all brokers whose
// checks are used up. They wait for Decide.
func (c *Client) AbandonedTransactions(ctx context.Context) ([]Transaction, error) {
	ctx, end, err := c.cluster.Begin(ctx)
	if err != nil {
		return nil, err
	}
	defer end()
	brokers, err := c.cluster.BrokerGroups(ctx)
	if err != nil {
		return nil, err
	}
	var all []Transaction
	for _, broker := range brokers {
		address := routes.Preferred(broker)
		for page := (&messages.Transactions{More: true}); page.More; {
			page, err = routes.Call[*messages.Transactions](ctx, c.cluster, c.cluster.Broker(address), &messages.ListTransactions{AbandonedOnly: true, AfterHandle: page.LastHandle})
			if err != nil {
				return nil, err
			}
			for _, t := range page.Transactions {
				all = append(all, Transaction{ID: t.UniqueId, Group: c.namespace.unwrap(t.ProducerGroup), Topic: c.namespace.unwrap(t.Topic),
					StoredAt: time.UnixMilli(t.TimeMs), Checks: int(t.Checks), origin: routes.Origin{Name: broker.Name, Address: address},
					group: t.ProducerGroup, handle: t.Handle, stamp: t.TimeMs})
			}
		}
	}
	all = slices.DeleteFunc(all, func(t Transaction) bool { return c.namespace.wrap(t.group) != t.group }) // those of other namespaces
	slices.SortStableFunc(all, func(a, b Transaction) int { return a.StoredAt.Compare(b.StoredAt) })
	return all, nil
}

// Decide commits or rolls back one of the AbandonedTransactions. The first decision
// stands, and the error of a later one is ErrNotFound.
func (c *Client) Decide(ctx context.Context, t Transaction, commit bool) error {
	if t.origin.Address == "" {
		return fmt.Errorf("%w: the transaction is not one that AbandonedTransactions has returned", ErrInvalid)
	}
	ctx, end, err := c.cluster.Begin(ctx)
	if err != nil {
		return err
	}
	defer end()
	return c.decide(ctx, t, commit)
}

const (
	checkWorkers = 8
	// A check that finds this much waiting is dropped. The broker asks again.
	maxWaitingChecks     = 16 << 10
	maxWaitingCheckBytes = 32 << 20
)

// Checker says whether the local transaction of a message has committed. After an
// error or a panic the broker asks again later. It must not answer false while that
// transaction may still commit in another process.
type Checker func(ctx context.Context, d *Delivery) (committed bool, err error)

// CheckTransactions answers the brokers' questions about a group's undecided
// transactions, whichever client began them, until ctx ends or the client is closed.
// It then returns nil.
func (c *Client) CheckTransactions(ctx context.Context, group string, check Checker) error {
	group, err := c.namespace.group(group)
	if err != nil {
		return err
	}
	if check == nil {
		return fmt.Errorf("%w: the checker is nil", ErrInvalid)
	}
	ctx, end, err := c.consumers.Running.Begin(ctx)
	if err != nil {
		return err
	}
	defer end()

	waiting, room := make(chan *messages.CheckTransaction, maxWaitingChecks), semaphore.NewWeighted(maxWaitingCheckBytes)
	offer := func(question *messages.CheckTransaction) { // only the announcer calls it, so it never waits
		if len(waiting) < cap(waiting) && room.TryAcquire(int64(len(question.Record))) {
			waiting <- question
		}
	}
	if err := c.announcer.AddChecker(group, offer); err != nil {
		return err
	}
	work := func() {
		for ctx.Err() == nil {
			select {
			case question := <-waiting:
				err := guard.Run(c.cluster.Log, "checker/"+group, func() error { return c.answerCheck(ctx, check, question) })
				if err != nil && ctx.Err() == nil {
					c.cluster.Log.Warn("troupe: a transaction stays undecided", "group", group, "error", err)
				}
				room.Release(int64(len(question.Record)))
			case <-ctx.Done():
			}
		}
	}
	var workers sync.WaitGroup
	defer workers.Wait()
	for range checkWorkers {
		workers.Go(work)
	}
	<-ctx.Done()
	return c.announcer.RemoveChecker(group)
}

func (c *Client) answerCheck(ctx context.Context, check Checker, question *messages.CheckTransaction) error {
	record, _, err := messages.CutRecord(question.Record)
	if err != nil {
		return err
	}
	d, err := c.decode(record, Queue{})
	if err != nil {
		return err
	}
	if _, running := c.transacting.Load(d.ID); running {
		return nil // the checker would find no trace of it, and roll back what is about to commit
	}
	origin := routes.Origin{Name: question.BrokerName, Address: d.host.String()}
	half := Transaction{origin: origin, group: question.ProducerGroup, handle: question.Handle, stamp: question.Stamp}
	d.Offset = -1
	committed, err := check(ctx, d)
	if err != nil {
		return fmt.Errorf("message %s: %w", d.ID, err)
	}
	telling, cancel := context.WithTimeout(context.WithoutCancel(ctx), core.AskTimeout)
	defer cancel()
	if err := c.decide(telling, half, committed); !errors.Is(err, ErrNotFound) {
		return err
	}
	return nil
}
