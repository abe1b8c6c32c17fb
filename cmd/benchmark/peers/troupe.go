package main

import (
	"context"
	"fmt"
	"iter"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cmd/benchmark/internal/turns"
	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
)

func prepareTroupe(flushDiskType string) func(plan, string, int) (*process.Group, error) {
	return func(p plan, dir string, nodes int) (*process.Group, error) {
		binary, err := process.Build(p.dir) // which does nothing the second time
		if err != nil {
			return nil, err
		}
		settings := []string{"flushDiskType=" + flushDiskType, fmt.Sprint("profilingEnable=", p.profiles != "")}
		if nodes > 1 {
			return process.TroupeGroup(binary, dir, settings...)
		}
		return turns.Lone(process.Troupe(binary, dir, settings...))
	}
}

// windowParts is how many Senders share the window, of which all but one part stays full.
const windowParts = 8

// troupe drives Troupe through the SDK's batch style: Senders, and a handler that borrows its bodies.
type troupe struct{ server *turns.Server }

// troupeEach uses the style with a future for each send, and a Delivery for each message.
type troupeEach struct{ troupe }

func driveTroupe(s *turns.Server) driver { return troupe{s} }

func driveTroupeEach(s *turns.Server) driver { return troupeEach{troupe{s}} }

func (t troupe) dial(ctx context.Context) (*client.Client, error) {
	return client.Dial(ctx, t.server.NameServer.NameServer)
}

func (t troupe) create(ctx context.Context, topic string) error {
	leader, err := t.server.Leader(ctx)
	if err != nil {
		return err
	}
	if err := rmqclient.With(leader, func(conn *rmqclient.Conn) error { return conn.CreateTopic(topic, queues) }); err != nil {
		return err
	}
	return t.server.AwaitRoute(ctx, topic)
}

// produce keeps to the same window as the other clients. One Sender alone would have 32 MiB in
// flight, so several take the messages in rotation, and each is flushed before it takes more.
func (t troupe) produce(ctx context.Context, topic string, window int, bodies iter.Seq[[]byte]) error {
	mq, err := t.dial(ctx)
	if err != nil {
		return err
	}
	defer mq.Close()
	senders := make([]*client.Sender, min(windowParts, window))
	for i := range senders {
		senders[i] = mq.NewSender()
	}
	current, taken, share := 0, 0, window/len(senders)
	for body := range bodies {
		if taken == share {
			current, taken = (current+1)%len(senders), 0
			if err := senders[current].Flush(ctx); err != nil {
				return err
			}
		}
		if err := senders[current].Send(ctx, client.Message{Topic: topic, Body: body}); err != nil {
			return err
		}
		taken++
	}
	for _, sender := range senders {
		if err := sender.Flush(ctx); err != nil {
			return err
		}
	}
	return nil
}

// consume runs one handler at a time, as the other clients do.
func (t troupe) consume(ctx context.Context, topic, group string, handle func([]byte)) error {
	mq, err := t.dial(ctx)
	if err != nil {
		return err
	}
	defer mq.Close()
	return mq.ConsumeBatches(ctx, group, topic, func(_ context.Context, batch []client.Borrowed) error {
		for _, message := range batch {
			handle(message.Body())
		}
		return nil
	}, client.FromFirst(), client.Concurrency(1))
}

func (t troupeEach) produce(ctx context.Context, topic string, window int, bodies iter.Seq[[]byte]) error {
	mq, err := t.dial(ctx)
	if err != nil {
		return err
	}
	defer mq.Close()
	return pipeline(window, bodies, func(body []byte) (*client.Pending, error) {
		return mq.SendAsync(ctx, client.Message{Topic: topic, Body: body}), nil
	}, func(pending *client.Pending) error {
		_, err := pending.Result()
		return err
	})
}

func (t troupeEach) consume(ctx context.Context, topic, group string, handle func([]byte)) error {
	mq, err := t.dial(ctx)
	if err != nil {
		return err
	}
	defer mq.Close()
	return mq.Consume(ctx, group, topic, func(_ context.Context, d *client.Delivery) error {
		handle(d.Body)
		return nil
	}, client.FromFirst(), client.Concurrency(1))
}
