//go:build linux

package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/troupemq/troupe/cmd/internal/admin"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	"github.com/troupemq/troupe/messages"
)

const timersPerSend = 1000

func manyTimers(ctx context.Context, b *bench) (table, error) {
	return b.tenfold("Pending timers of 100 bytes, due in no order over a day", b.scaled(1_000_000), func(n *server, count int, c *column) error {
		queues, err := createQueues(ctx, n.Broker, "timers", 1)
		if err != nil {
			return err
		}
		storing, err := n.costOf(func() error {
			return storeTimers(ctx, n, queues[0], count, withinADay)
		})
		if err == nil {
			err = expectPending(ctx, n, count)
		}
		if err != nil {
			return err
		}
		c.time("store", storing.elapsed, proportional)
		c.time("CPU a timer stored", storing.cpu/time.Duration(count), level)
		if err := n.noteMemory(c, level); err != nil {
			return err
		}

		// These come due one by one, in front of all the others.
		soon, span := b.scaled(1000), b.lasting(2*time.Second)
		delivering, err := n.costOf(func() error {
			if err := storeTimers(ctx, n, queues[0], soon, func() time.Duration { return time.Millisecond + rand.N(span) }); err != nil {
				return err
			}
			if err := pause(ctx, span); err != nil {
				return err
			}
			return rmqclient.With(n.Broker, func(conn *rmqclient.Conn) error {
				_, err := conn.AwaitMaxOffset(queues[0], int64(soon), rmqclient.Patience)
				return err
			})
		})
		if err != nil {
			return err
		}
		c.time("CPU a timer delivered alone", delivering.cpu/time.Duration(soon), level)
		if err := n.noteRestart(c, proportional); err != nil {
			return err
		}
		return expectPending(ctx, n, count)
	})
}

// storeTimers sends over the link, where many delayed messages can share a request.
func storeTimers(ctx context.Context, n *server, queue rmqclient.Queue, count int, delay func() time.Duration) error {
	link := admin.Dial(n.NameServer)
	defer link.Close()
	senders, ctx := errgroup.WithContext(ctx)
	senders.SetLimit(connections)
	for ; count > 0 && ctx.Err() == nil; count -= timersPerSend {
		request, fields := new(messages.Send), messages.Fields{Topic: queue.Topic, Body: make([]byte, 100), BornTimeMS: time.Now().UnixMilli()}
		for range min(count, timersPerSend) {
			fields.Properties = fields.Properties[:0].Append(messages.PropertyDelayMS, strconv.FormatInt(delay().Milliseconds(), 10))
			request.Records, request.Batches = messages.AppendRecord(request.Records, &fields), append(request.Batches, 1)
		}
		senders.Go(func() error {
			sent, err := admin.AskBroker[*messages.Sent](ctx, link, n.Broker, request)
			if len(sent.GetRefusals()) > 0 {
				return sent.Refusals[0].Error
			}
			return err
		})
	}
	return senders.Wait()
}

func expectPending(ctx context.Context, n *server, want int) error {
	timers, err := ask[*messages.Timers](ctx, n, &messages.GetTimers{})
	if err == nil && timers.Pending != int64(want) {
		err = fmt.Errorf("%d timers are pending, where %d should be", timers.Pending, want)
	}
	return err
}
