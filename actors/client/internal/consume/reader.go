package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/client/internal/core"
	"github.com/troupemq/troupe/actors/client/internal/routes"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
	"github.com/troupemq/troupe/messages/local"
)

// ReaderGroup is the group that RocketMQ's own tools read under. Every broker allows it.
const ReaderGroup = "TOOLS_CONSUMER"

// Reader takes a subscription's messages at the caller's pace. client.Reader documents its methods.
type Reader struct {
	Close func() error

	s        *Subscription
	consumer *actor.PID
	// uncommitted has a mark for each queue read or moved since the last commit.
	uncommitted map[routes.Queue]mark
}

// mark is the offset after the last message returned, or where Seek has gone.
type mark struct {
	offset int64
	// source and resets are the message's. If the broker has reset the queue since, the mark is stale.
	source *source
	resets int64
}

// NewReader starts to read all of a subscription's queues.
func (c *Consumers) NewReader(s *Subscription) (*Reader, error) {
	open, leave, err := c.Running.Begin(context.Background())
	if err != nil {
		return nil, err
	}
	running, end := context.WithCancelCause(context.Background())
	s.manual, s.MaxBatch, s.end = true, 1, end
	s.pool = newHandlerPool(running, s, 0, nil)
	r := &Reader{s: s, uncommitted: map[routes.Queue]mark{}}
	r.consumer = c.Cluster.System.Root.SpawnPrefix(topicConsumerProps(s, actorkit.TopLevel), "reader/"+s.Topic)
	r.Close = sync.OnceValue(func() error {
		defer leave()
		end(core.ErrClosed)
		err := c.Cluster.Do(context.Background(), r.consumer, &local.StopConsuming{})
		return errors.Join(err, actorkit.Stop(context.Background(), c.Cluster.System, r.consumer)) // it answers before it has ended
	})
	context.AfterFunc(open, func() { _ = r.Close() })
	return r, nil
}

// ask makes a request of the topic consumer, and stops waiting if the subscription ends.
func (r *Reader) ask(ctx context.Context, request proto.Message) (proto.Message, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	running := r.s.pool.running
	if running.Err() != nil {
		return nil, context.Cause(running)
	}
	defer context.AfterFunc(running, func() { cancel(context.Cause(running)) })()
	return routes.Call[proto.Message](ctx, r.s.Cluster, r.consumer, request)
}

// routeWith returns the topic's route, or an error if that lacks one of the queues.
func (r *Reader) routeWith(ctx context.Context, queues ...routes.Queue) (*messages.Route, error) {
	route, err := r.s.Cluster.Route(ctx, r.s.Topic)
	existing := routes.Queues(route, messages.PermRead)
	for _, queue := range queues {
		if err == nil && !slices.Contains(existing, queue) {
			err = fmt.Errorf("%w: topic %s has no queue %v", core.ErrInvalid, r.s.Topic, queue)
		}
	}
	return route, err
}

func (r *Reader) Assign(ctx context.Context, queues []routes.Queue) error {
	if _, err := r.routeWith(ctx, queues...); err != nil {
		return err
	}
	request := &local.AssignQueues{Queues: collect.Map(queues, r.s.queueName)}
	_, err := r.ask(ctx, request)
	return err
}

// Seek moves to a queue's first message stored at or after a time, but no further than an offset.
func (r *Reader) Seek(ctx context.Context, queue routes.Queue, timeMS, maxOffset int64) error {
	route, err := r.routeWith(ctx, queue)
	if err != nil {
		return err
	}
	found, err := r.ask(ctx, &local.SearchQueue{Queue: r.s.queueName(queue), TimeMs: timeMS, Route: route})
	if err != nil {
		return err
	}
	offset := min(found.(*messages.Offset).Offset, maxOffset)
	if _, err := r.ask(ctx, &local.SeekQueue{Queue: r.s.queueName(queue), Offset: offset}); err != nil {
		return err
	}
	r.uncommitted[queue] = mark{offset: offset}
	return nil
}

func (r *Reader) Next(ctx context.Context) (messages.Record, routes.Queue, error) {
	for pool := r.s.pool; ; {
		if err := cmp.Or(context.Cause(pool.running), context.Cause(ctx)); err != nil {
			return nil, routes.Queue{}, err
		}
		if taken := pool.take(nil); len(taken) > 0 {
			m := taken[0]
			record := m.Record // the pull loop clears it once the message is finished
			r.uncommitted[m.Queue()] = mark{m.offset + 1, m.source, m.resets}
			m.finish(nil)
			return record, m.Queue(), nil
		}
		select {
		case <-pool.added:
		case <-pool.running.Done():
		case <-ctx.Done():
		}
	}
}

func (r *Reader) Commit(ctx context.Context) error {
	if r.s.Group == ReaderGroup {
		return fmt.Errorf("%w: a Reader needs a group to commit", core.ErrInvalid)
	}
	request := new(local.CommitPositions)
	for _, queue := range slices.SortedFunc(maps.Keys(r.uncommitted), routes.Queue.Compare) {
		if m := r.uncommitted[queue]; m.source == nil || m.source.resets.Load() == m.resets {
			request.Positions = append(request.Positions, &local.CommitPositions_Position{Queue: r.s.queueName(queue), Offset: m.offset})
		}
	}
	ctx, end, err := r.s.Cluster.Begin(ctx)
	if err != nil {
		return err
	}
	defer end()
	err = core.Retry(ctx, func() error {
		_, err := r.ask(ctx, request)
		return err
	})
	if err == nil {
		clear(r.uncommitted)
	}
	return err
}
