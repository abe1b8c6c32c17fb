package client

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/troupemq/troupe/actors/internal/guard"
	"github.com/troupemq/troupe/messages"
)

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
	if err := c.consumers.enter(); err != nil {
		return err
	}
	defer c.consumers.leave()
	ctx, end := context.WithCancel(ctx)
	defer end()
	defer context.AfterFunc(c.consumers.closing, end)()

	k := &checker{c, group, check, make(chan *messages.CheckTransaction, maxWaitingChecks), semaphore.NewWeighted(maxWaitingCheckBytes)}
	if _, err := c.ask(context.Background(), c.announcer, addChecker{k}); err != nil {
		return err
	}
	var workers sync.WaitGroup
	defer workers.Wait()
	for range checkWorkers {
		workers.Go(func() { k.work(ctx) })
	}
	<-ctx.Done()
	_, err = c.ask(context.Background(), c.announcer, dropChecker{k})
	return err
}

// checker is one call of CheckTransactions.
type checker struct {
	client  *Client
	group   string
	check   Checker
	waiting chan *messages.CheckTransaction
	room    *semaphore.Weighted
}

// offer never waits. Only the announcer calls it.
func (k *checker) offer(question *messages.CheckTransaction) {
	if len(k.waiting) < cap(k.waiting) && k.room.TryAcquire(int64(len(question.Record))) {
		k.waiting <- question
	}
}

func (k *checker) work(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case question := <-k.waiting:
			err := guard.Run(k.client.log, "checker/"+k.group, func() error { return k.answer(ctx, question) })
			if err != nil && ctx.Err() == nil {
				k.client.log.Warn("troupe: a transaction stays undecided", "group", k.group, "error", err)
			}
			k.room.Release(int64(len(question.Record)))
		case <-ctx.Done():
		}
	}
}

func (k *checker) answer(ctx context.Context, question *messages.CheckTransaction) error {
	record, _, err := messages.CutRecord(question.Record)
	if err != nil {
		return err
	}
	d, err := k.client.decode(record, Queue{})
	if err != nil {
		return err
	}
	if _, running := k.client.transacting.Load(d.ID); running {
		return nil // the checker would find no trace of it, and roll back what is about to commit
	}
	half := Transaction{address: d.host.String(), group: k.group, handle: question.Handle, stamp: question.Stamp}
	d.Offset = -1
	committed, err := k.check(ctx, d)
	if err != nil {
		return fmt.Errorf("message %s: %w", d.ID, err)
	}
	telling, cancel := context.WithTimeout(context.WithoutCancel(ctx), askTimeout)
	defer cancel()
	if err := k.client.decide(telling, half, committed); !errors.Is(err, ErrNotFound) {
		return err
	}
	return nil
}
