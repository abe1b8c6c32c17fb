package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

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
		err = c.sends.enter()
	}
	if err != nil {
		return Receipt{}, &SendError{Err: err}
	}
	defer c.sends.leave()
	o := c.prepare(ctx, []Message{m}, messages.Properties(nil).Append(messages.PropertyTransactional, "true").Append(messages.PropertyProducerGroup, group))
	if o.err != nil {
		return Receipt{}, o.err
	}
	id := o.receipts[0].ID
	c.transacting.Store(id, nil)
	defer c.transacting.Delete(id)
	c.system.Root.Send(c.producer, o)
	receipt, err := first(c.await(ctx, o))
	if !stored(err) {
		return Receipt{}, err
	}
	half := Transaction{ID: id, address: o.address, group: group, handle: o.logOffset, stamp: receipt.Offset}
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
	telling, cancel := context.WithTimeout(context.WithoutCancel(ctx), askTimeout)
	defer cancel()
	switch err := c.decide(telling, half, failure == nil); {
	case errors.Is(err, ErrNotFound):
		return receipt, errors.Join(failure, err)
	case err != nil:
		c.log.Warn("troupe: a transaction's decision is left to a check", "group", group, "id", id, "error", err)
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

	address, group string
	handle, stamp  int64
}

func (c *Client) decide(ctx context.Context, t Transaction, commit bool) error {
	request := &messages.EndTransaction{Handle: t.handle, Stamp: t.stamp, ProducerGroup: t.group, Outcome: messages.EndTransaction_ROLLBACK}
	if commit {
		request.Outcome = messages.EndTransaction_COMMIT
	}
	var uncertain bool
	return persist(ctx, func() error {
		_, err := callMaster[*messages.Done](ctx, c, t.address, request)
		if uncertain && errors.Is(err, ErrNotFound) {
			return nil // an earlier attempt has arrived
		}
		uncertain = uncertain || errors.Is(err, errUncertain)
		return err
	})
}

// AbandonedTransactions lists, oldest first, the transactions on all brokers whose
// checks are used up. They wait for Decide.
func (c *Client) AbandonedTransactions(ctx context.Context) ([]Transaction, error) {
	ctx, end, err := c.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer end()
	brokers, err := c.brokers(ctx)
	if err != nil {
		return nil, err
	}
	var all []Transaction
	for _, broker := range brokers {
		if all, err = c.appendAbandoned(ctx, all, addressOf(broker)); err != nil {
			return nil, err
		}
	}
	slices.SortStableFunc(all, func(a, b Transaction) int { return a.StoredAt.Compare(b.StoredAt) })
	return all, nil
}

func (c *Client) appendAbandoned(ctx context.Context, all []Transaction, address string) ([]Transaction, error) {
	for page := (&messages.Transactions{More: true}); page.More; {
		var err error
		if page, err = callBroker[*messages.Transactions](ctx, c, address, &messages.ListTransactions{AbandonedOnly: true, AfterHandle: page.LastHandle}); err != nil {
			return nil, err
		}
		for _, t := range page.Transactions {
			if c.namespace.wrap(t.ProducerGroup) == t.ProducerGroup {
				all = append(all, Transaction{ID: t.UniqueId, Group: c.namespace.unwrap(t.ProducerGroup), Topic: c.namespace.unwrap(t.Topic),
					StoredAt: time.UnixMilli(t.TimeMs), Checks: int(t.Checks), address: address, group: t.ProducerGroup, handle: t.Handle, stamp: t.TimeMs})
			}
		}
	}
	return all, nil
}

// Decide commits or rolls back one of the AbandonedTransactions. The first decision
// stands, and the error of a later one is ErrNotFound.
func (c *Client) Decide(ctx context.Context, t Transaction, commit bool) error {
	if t.address == "" {
		return fmt.Errorf("%w: the transaction is not one that AbandonedTransactions has returned", ErrInvalid)
	}
	ctx, end, err := c.begin(ctx)
	if err != nil {
		return err
	}
	defer end()
	return c.decide(ctx, t, commit)
}
