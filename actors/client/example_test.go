package client_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cluster"
)

// check stands for an application's error handling.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

// embedded starts a broker in this process, and dials it. The context ends with stop.
func embedded(options ...client.Option) (ctx context.Context, mq *client.Client, stop func()) {
	return start([]string{"messageDelayLevel=1s"}, options)
}

// embeddedWith is embedded with settings of the broker.
func embeddedWith(settings ...string) (ctx context.Context, mq *client.Client, stop func()) {
	return start(settings, nil)
}

func start(settings []string, options []client.Option) (ctx context.Context, mq *client.Client, stop func()) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	dir, err := os.MkdirTemp("", "troupe")
	check(err)
	node, err := cluster.Start(ctx, cluster.Config{Dir: dir, FreePorts: true, Set: settings})
	check(err)
	mq, err = client.Dial(ctx, node.NameServer(), options...)
	check(err)
	return ctx, mq, func() {
		cancel()
		check(errors.Join(mq.Close(), node.Close(), os.RemoveAll(dir)))
	}
}

// order makes a message. All have one order key, so the examples print in one order.
func order(body string) client.Message {
	return client.Message{Topic: "orders", Body: []byte(body), OrderKey: "customer 7"}
}

func place(ctx context.Context, mq *client.Client, orders ...client.Message) {
	_, err := mq.SendBatch(ctx, orders)
	check(err)
}

// show prints a topic's next messages.
func show(ctx context.Context, mq *client.Client, topic string, count int, options ...client.ConsumeOption) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	check(mq.Consume(ctx, "display", topic, func(_ context.Context, d *client.Delivery) error {
		fmt.Println(string(d.Body))
		if count--; count == 0 {
			stop()
		}
		return nil
	}, append(options, client.Concurrency(1), client.FromFirst())...))
}

// A broker in the same process, a message sent, and the message consumed.
func Example() {
	ctx, stop := context.WithTimeout(context.Background(), time.Minute)
	defer stop()
	dir, err := os.MkdirTemp("", "troupe")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	node, err := cluster.Start(ctx, cluster.Config{Dir: dir, FreePorts: true})
	check(err)
	defer func() { check(node.Close()) }()

	mq, err := client.Dial(ctx, node.NameServer())
	check(err)
	defer func() { check(mq.Close()) }()

	_, err = mq.Send(ctx, client.Message{Topic: "orders", Body: []byte("order 42")})
	check(err)
	check(mq.Consume(ctx, "billing", "orders", func(_ context.Context, d *client.Delivery) error {
		fmt.Println(string(d.Body))
		stop()
		return nil
	}))
	// Output: order 42
}

func ExampleClient_Send() {
	ctx, mq, stop := embedded()
	defer stop()

	receipt, err := mq.Send(ctx, client.Message{Topic: "orders", Body: []byte("order 42"),
		Tag: "paid", Keys: []string{"42"}, Properties: map[string]string{"region": "north"}})
	fmt.Println(receipt.Offset, err)
	// Output: 0 <nil>
}

func ExampleSender() {
	ctx, mq, stop := embedded()
	defer stop()

	sender := mq.NewSender()
	for _, size := range []int{10, 5 << 20, 10} {
		if sender.Send(ctx, client.Message{Topic: "orders", Body: make([]byte, size)}) != nil {
			break // it has learnt of the failure already
		}
	}
	if failure, ok := errors.AsType[*client.FlushError](sender.Flush(ctx)); ok {
		fmt.Println(failure.Failed[0].Index, errors.Is(failure.Failed[0].Err, client.ErrInvalid))
	}
	// Output: 1 true
}

func ExampleClient_ConsumeBatches() {
	ctx, mq, stop := embedded()
	defer stop()
	_, err := mq.SendBatch(ctx, []client.Message{{Topic: "orders", Body: []byte("order 1")}, {Topic: "orders", Body: []byte("order 2")}})
	check(err)

	ctx, done := context.WithCancel(ctx)
	defer done()
	check(mq.ConsumeBatches(ctx, "archive", "orders", func(_ context.Context, batch []client.Borrowed) error {
		for _, m := range batch {
			fmt.Printf("%d: %s\n", m.Offset(), m.Body())
		}
		done()
		return nil
	}, client.FromFirst()))
	// Output:
	// 0: order 1
	// 1: order 2
}

func ExampleSendError() {
	ctx, mq, stop := embedded()
	defer stop()

	_, err := mq.Send(ctx, client.Message{Topic: "orders", Body: make([]byte, 5<<20)})
	if failure, ok := errors.AsType[*client.SendError](err); ok {
		fmt.Println("invalid:", errors.Is(err, client.ErrInvalid), "maybe stored:", failure.MaybeStored)
	}
	// Output: invalid: true maybe stored: false
}

func ExampleClient_SendAsync() {
	ctx, mq, stop := embedded()
	defer stop()

	first, second := mq.SendAsync(ctx, order("created")), mq.SendAsync(ctx, order("paid"))
	for _, pending := range []*client.Pending{first, second} {
		receipt, err := pending.Result()
		fmt.Println(receipt.Offset, err)
	}
	// Output:
	// 0 <nil>
	// 1 <nil>
}

func ExampleClient_SendOneWay() {
	ctx, mq, stop := embedded()
	defer stop()

	check(mq.SendOneWay(ctx, client.Message{Topic: "clicks", Body: []byte("/basket")}))
	show(ctx, mq, "clicks", 1)
	// Output: /basket
}

func ExampleClient_SendBatch() {
	ctx, mq, stop := embedded()
	defer stop()

	receipts, err := mq.SendBatch(ctx, []client.Message{order("created"), order("paid")})
	check(err)
	fmt.Println(receipts[0].Offset, receipts[1].Offset)
	// Output: 0 1
}

func ExampleWithCompression() {
	ctx, mq, stop := embedded(client.WithCompression(client.Zlib))
	defer stop()

	// The broker's limit of 4 MiB applies to the compressed body.
	_, err := mq.Send(ctx, order(strings.Repeat("order 42 ", 1<<20)))
	fmt.Println(err)
	// Output: <nil>
}

func ExampleOrdered() {
	ctx, mq, stop := embedded()
	defer stop()
	place(ctx, mq, order("created"), order("paid"), order("shipped"))

	show(ctx, mq, "orders", 3, client.Ordered())
	// Output:
	// created
	// paid
	// shipped
}

func ExampleTags() {
	ctx, mq, stop := embedded()
	defer stop()
	created, paid := order("order 41"), order("order 42")
	created.Tag, paid.Tag = "created", "paid"
	place(ctx, mq, created, paid)

	show(ctx, mq, "orders", 1, client.Tags("paid || refunded"))
	// Output: order 42
}

func ExampleBroadcast() {
	ctx, mq, stop := embedded()
	defer stop()
	place(ctx, mq, order("order 42"))

	// Every member of the group gets every message, and none keeps an offset.
	show(ctx, mq, "orders", 1, client.Broadcast())
	show(ctx, mq, "orders", 1, client.Broadcast())
	// Output:
	// order 42
	// order 42
}

func ExampleToActor() {
	ctx, mq, stop := embedded()
	defer stop()
	place(ctx, mq, order("order 42"))

	ctx, done := context.WithCancel(ctx)
	system := quietSystem()
	defer system.Shutdown()
	billing := system.Root.Spawn(actor.PropsFromFunc(func(c actor.Context) {
		if d, ok := c.Message().(*client.Delivery); ok {
			fmt.Println(string(d.Body))
			c.Respond(client.Ack{})
			done()
		}
	}))
	check(mq.Consume(ctx, "billing", "orders", client.ToActor(system, billing)))
	// Output: order 42
}

func ExampleReader() {
	ctx, mq, stop := embedded()
	defer stop()
	receipts, err := mq.SendBatch(ctx, []client.Message{order("created"), order("paid"), order("shipped")})
	check(err)
	queue := receipts[0].Queue

	r, err := mq.NewReader(ctx, "audit", "orders")
	check(err)
	defer func() { check(r.Close()) }()
	check(r.Assign(ctx, queue))
	check(r.Seek(ctx, queue, 1))
	for d, err := range r.All(ctx) {
		check(err)
		if fmt.Println(d.Offset, string(d.Body)); d.Offset == 2 {
			break
		}
	}
	check(r.Commit(ctx))
	// Output:
	// 1 paid
	// 2 shipped
}
