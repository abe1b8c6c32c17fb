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

// troupe drives Troupe through the SDK.
type troupe struct{ server *turns.Server }

func driveTroupe(s *turns.Server) driver { return troupe{s} }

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

func (t troupe) produce(ctx context.Context, topic string, window int, bodies iter.Seq[[]byte]) error {
	mq, err := client.Dial(ctx, t.server.NameServer.NameServer)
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

// consume runs one handler at a time, as the other clients do.
func (t troupe) consume(ctx context.Context, topic, group string, handle func([]byte)) error {
	mq, err := client.Dial(ctx, t.server.NameServer.NameServer)
	if err != nil {
		return err
	}
	defer mq.Close()
	return mq.Consume(ctx, group, topic, func(_ context.Context, d *client.Delivery) error {
		handle(d.Body)
		return nil
	}, client.FromFirst(), client.Concurrency(1))
}
