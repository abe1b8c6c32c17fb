package client_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
)

var quickChecks = []string{"transactionTimeOut=100", "transactionCheckInterval=100", "transactionCheckMax=1000"}

func transact(t *testing.T, mq *client.Client, body string, outcome error) string {
	t.Helper()
	var given string
	receipt, err := mq.SendInTransaction(t.Context(), "shop", text(body), func(_ context.Context, id string) error {
		given = id
		return outcome
	})
	require.Equal(t, outcome, err)
	require.Equal(t, given, receipt.ID)
	return receipt.ID
}

// checking runs a checker until the test ends.
func checking(t *testing.T, mq *client.Client, check client.Checker) {
	result := make(chan error, 1)
	go func() { result <- mq.CheckTransactions(t.Context(), "shop", check) }()
	t.Cleanup(func() { require.NoError(t, <-result) })
}

func TestLocalTransactionDecides(t *testing.T) {
	s, mq := single(t, 1)
	transact(t, mq, "rolled back", errBusy)
	transact(t, mq, "undecided", fmt.Errorf("lost the database: %w", client.ErrUndecided))
	id := transact(t, mq, "committed", nil)
	d := firstOf(t, mq, topic)
	require.Equal(t, text("committed"), d.Message)
	require.Equal(t, id, d.ID)
	require.EqualValues(t, 1, s.stored(0))
}

func TestLocalTransactionDoesNotRunWithoutItsMessage(t *testing.T) {
	_, mq := single(t, 1, "rejectTransactionMessage=true")
	local := func(context.Context, string) error { panic("it has run") }
	_, err := mq.SendInTransaction(t.Context(), "shop", text("a"), local)
	requireSendError(t, err, client.ErrDenied, false)
	_, err = mq.SendInTransaction(t.Context(), "no spaces", text("a"), local)
	requireSendError(t, err, client.ErrInvalid, false)
	_, err = mq.SendInTransaction(t.Context(), "shop", client.Message{Topic: topic, Body: []byte("a"), Delay: time.Second}, local)
	requireSendError(t, err, client.ErrInvalid, false)
}

func TestAnotherClientAnswersChecksAlsoAfterARestart(t *testing.T) {
	s, mq := single(t, 1, quickChecks...)
	var asked, done recorder
	var calls atomic.Int32
	checking(t, dial(t, s.NameServer()), func(ctx context.Context, d *client.Delivery) (bool, error) {
		switch calls.Add(1) {
		case 1:
			return false, errBusy
		case 2:
			panic("a bug")
		}
		return d.Topic == topic && string(d.Body) != "no", asked.handle(ctx, d)
	})
	consume(t, mq, done.handle)
	transact(t, mq, "no", client.ErrUndecided)
	asked.await(t, "no")
	transact(t, mq, "before", client.ErrUndecided)
	done.await(t, "before")
	s.stop()
	s.startAgain()
	transact(t, mq, "after", client.ErrUndecided)
	done.await(t, "after")
	require.NotContains(t, done.list(), "no")
}

func TestCheckLeavesARunningTransactionAlone(t *testing.T) {
	_, mq := single(t, 1, quickChecks...)
	var asked recorder
	checking(t, mq, func(ctx context.Context, d *client.Delivery) (bool, error) { return false, asked.handle(ctx, d) })
	_, err := mq.SendInTransaction(t.Context(), "shop", text("slow"), func(context.Context, string) error {
		for _, body := range numbered(0, 2) { // the older one is due for a check whenever these are
			transact(t, mq, body, client.ErrUndecided)
			asked.await(t, body)
		}
		return nil
	})
	require.NoError(t, err)
	require.Equal(t, "slow", string(firstOf(t, mq, topic).Body))
}

func TestAbandonedTransactionsAreListedAndDecidedOnce(t *testing.T) {
	s, mq := single(t, 1, "transactionTimeOut=50", "transactionCheckInterval=50", "transactionCheckMax=2")
	ids := []string{transact(t, mq, "a", client.ErrUndecided), transact(t, mq, "b", client.ErrUndecided)}
	var abandoned []client.Transaction
	eventually(t, "both are abandoned", func() bool {
		abandoned, _ = mq.AbandonedTransactions(t.Context())
		return len(abandoned) == 2
	})
	for i, tx := range abandoned {
		require.Equal(t, []string{ids[i], "shop", topic}, []string{tx.ID, tx.Group, tx.Topic})
	}
	elsewhere, err := dial(t, s.NameServer(), client.WithNamespace("north")).AbandonedTransactions(t.Context())
	require.NoError(t, err)
	require.Empty(t, elsewhere)

	for i, tx := range abandoned {
		require.NoError(t, mq.Decide(t.Context(), tx, i == 1))
		require.ErrorIs(t, mq.Decide(t.Context(), tx, true), client.ErrNotFound)
	}
	require.ErrorIs(t, mq.Decide(t.Context(), client.Transaction{ID: ids[0]}, true), client.ErrInvalid)
	require.Equal(t, "b", string(firstOf(t, mq, topic).Body))
	require.EqualValues(t, 1, s.stored(0))
}

func TestSenderHearsThatAnotherHasDecidedFirst(t *testing.T) {
	s, mq := single(t, 1, quickChecks...)
	checking(t, dial(t, s.NameServer()), func(context.Context, *client.Delivery) (bool, error) { return true, nil })
	_, err := mq.SendInTransaction(t.Context(), "shop", text("a"), func(context.Context, string) error {
		firstOf(t, mq, topic)
		return errBusy
	})
	require.ErrorIs(t, err, client.ErrNotFound)
	require.ErrorIs(t, err, errBusy)
}
