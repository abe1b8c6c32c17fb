package main

import (
	"context"
	"iter"
	"path/filepath"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
)

func prepareTroupe(dir string) (*process.Server, error) {
	binary, err := process.Build(dir)
	if err != nil {
		return nil, err
	}
	// The other servers acknowledge before they sync.
	return process.Troupe(binary, filepath.Join(dir, "data"), "flushDiskType=ASYNC_FLUSH")
}

// troupe drives Troupe through the SDK.
type troupe struct{ server *process.Server }

func (t troupe) create(_ context.Context, topic string) error {
	return rmqclient.With(t.server.Broker, func(conn *rmqclient.Conn) error { return conn.CreateTopic(topic, queues) })
}

func (t troupe) produce(ctx context.Context, topic string, window int, bodies iter.Seq[[]byte]) error {
	mq, err := client.Dial(ctx, t.server.NameServer)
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
	mq, err := client.Dial(ctx, t.server.NameServer)
	if err != nil {
		return err
	}
	defer mq.Close()
	return mq.Consume(ctx, group, topic, func(_ context.Context, d *client.Delivery) error {
		handle(d.Body)
		return nil
	}, client.FromFirst(), client.Concurrency(1))
}
