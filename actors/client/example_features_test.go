package client_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/troupemq/troupe/actors/client"
)

func ExampleMaxRetries() {
	ctx, mq, stop := embedded()
	defer stop()
	place(ctx, mq, order("order 42"))

	go func() {
		check(mq.Consume(ctx, "billing", "orders", func(_ context.Context, d *client.Delivery) error {
			fmt.Println("retries so far:", d.Retries)
			return errors.New("the bank does not answer")
		}, client.MaxRetries(1)))
	}()
	show(ctx, mq, client.DeadLetterTopic("billing"), 1)
	// Output:
	// retries so far: 0
	// retries so far: 1
	// order 42
}

func ExampleMessage_delay() {
	ctx, mq, stop := embedded()
	defer stop()

	start := time.Now()
	_, err := mq.Send(ctx, client.Message{Topic: "reminders", Body: []byte("pay order 42"), Delay: 200 * time.Millisecond})
	check(err)
	show(ctx, mq, "reminders", 1)
	fmt.Println("early:", time.Since(start) < 200*time.Millisecond)
	// Output:
	// pay order 42
	// early: false
}

func ExampleSQL() {
	ctx, mq, stop := embedded()
	defer stop()
	small, large := order("order 41"), order("order 42")
	small.Properties, large.Properties = map[string]string{"amount": "20"}, map[string]string{"amount": "250"}
	place(ctx, mq, small, large)

	show(ctx, mq, "orders", 1, client.SQL("amount > 100"))
	// Output: order 42
}

func ExampleClient_SendInTransaction() {
	ctx, mq, stop := embedded()
	defer stop()

	_, err := mq.SendInTransaction(ctx, "shop", order("order 41"), func(context.Context, string) error {
		return errors.New("out of stock")
	})
	fmt.Println(err)
	_, err = mq.SendInTransaction(ctx, "shop", order("order 42"), func(_ context.Context, id string) error {
		return nil // here the order and id go into the database, in one commit
	})
	check(err)
	show(ctx, mq, "orders", 1)
	// Output:
	// out of stock
	// order 42
}

// undecided leaves a transaction open, as a crash would, and returns its id.
func undecided(ctx context.Context, mq *client.Client, m client.Message) string {
	receipt, err := mq.SendInTransaction(ctx, "shop", m, func(context.Context, string) error { return client.ErrUndecided })
	if !errors.Is(err, client.ErrUndecided) {
		panic(err)
	}
	return receipt.ID
}

func ExampleClient_CheckTransactions() {
	ctx, mq, stop := embeddedWith("transactionTimeOut=100", "transactionCheckInterval=100", "transactionCheckMax=600")
	defer stop()
	database := map[string]bool{undecided(ctx, mq, order("order 42")): true}

	go func() {
		check(mq.CheckTransactions(ctx, "shop", func(_ context.Context, d *client.Delivery) (bool, error) {
			return database[d.ID], nil
		}))
	}()
	show(ctx, mq, "orders", 1)
	// Output: order 42
}

func ExampleClient_AbandonedTransactions() {
	ctx, mq, stop := embeddedWith("transactionTimeOut=10", "transactionCheckInterval=10", "transactionCheckMax=1")
	defer stop()
	undecided(ctx, mq, order("order 42"))

	for decided := false; !decided; time.Sleep(10 * time.Millisecond) {
		abandoned, err := mq.AbandonedTransactions(ctx)
		check(err)
		for _, tx := range abandoned {
			fmt.Println(tx.Group, tx.Topic)
			check(mq.Decide(ctx, tx, true))
			decided = true
		}
	}
	show(ctx, mq, "orders", 1)
	// Output:
	// shop orders
	// order 42
}

func ExampleClient_Request() {
	ctx, mq, stop := embedded()
	defer stop()
	go func() {
		check(mq.Consume(ctx, "shouters", "shout", func(ctx context.Context, d *client.Delivery) error {
			return mq.Reply(ctx, d, client.Message{Body: []byte(strings.ToUpper(string(d.Body)))})
		}))
	}()

	reply, err := mq.Request(ctx, client.Message{Topic: "shout", Body: []byte("hello")})
	check(err)
	fmt.Println(string(reply.Body))
	// Output: HELLO
}

func ExampleClient_Find() {
	ctx, mq, stop := embedded()
	defer stop()
	_, err := mq.Send(ctx, client.Message{Topic: "orders", Body: []byte("order 42"), Keys: []string{"42"}})
	check(err)

	found, err := mq.Find(ctx, client.Query{Topic: "orders", Key: "42", From: time.Now().Add(-time.Hour)})
	check(err)
	again, err := mq.Get(ctx, found[0].OffsetID())
	check(err)
	fmt.Println(len(found), string(again.Body))
	// Output: 1 order 42
}

func ExampleClient_ResetOffsets() {
	ctx, mq, stop := embedded()
	defer stop()
	place(ctx, mq, order("order 42"))
	show(ctx, mq, "orders", 1)

	_, err := mq.ResetOffsets(ctx, "display", "orders", time.Now().Add(-time.Hour))
	check(err)
	show(ctx, mq, "orders", 1)
	// Output:
	// order 42
	// order 42
}

func ExampleWithNamespace() {
	ctx, mq, stop := embedded(client.WithNamespace("staging"))
	defer stop()

	// The broker knows them as staging%orders and staging%display.
	place(ctx, mq, order("order 42"))
	show(ctx, mq, "orders", 1)
	// Output: order 42
}
