package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/messages"
)

// readerGroup is the group that RocketMQ's own tools read under. Every broker allows it.
const readerGroup = "TOOLS_CONSUMER"

// Reader reads a topic at the caller's pace, with no handler and no rebalancing. Each
// queue's messages come in order. Use it from one goroutine; Close may be called from any.
type Reader struct {
	s      *subscription
	keeper *actor.PID
	// next has a mark for each queue read or moved since the last commit.
	next  map[Queue]mark
	close func() error
}

// mark is the offset after the last message returned, or where Seek has gone.
type mark struct {
	offset int64
	// source and moves are the message's. If the broker has moved the queue since, the mark is stale.
	source *source
	moves  int64
}

// NewReader reads all of a topic's queues from the group's offsets, until Assign or
// Seek says otherwise. The group may be empty for a reader that never commits. Of the
// options, the filters, the From options and MaxCached apply.
func (c *Client) NewReader(ctx context.Context, group, topic string, options ...ConsumeOption) (*Reader, error) {
	s, err := c.newSubscription(cmp.Or(group, readerGroup), topic, options)
	if err != nil {
		return nil, err
	}
	if s.ordered || s.broadcast || s.maxRetries != nil {
		return nil, fmt.Errorf("%w: Ordered, Broadcast and MaxRetries do not apply to a Reader", ErrInvalid)
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if err := c.consumers.enter(); err != nil {
		return nil, err
	}
	running, end := context.WithCancelCause(context.Background())
	s.manual, s.end, s.pool = true, end, newPool(running, 0, false, nil)
	keeper, err := c.ask(context.Background(), c.root, openReader{s})
	if err != nil {
		c.consumers.leave()
		return nil, err
	}
	r := &Reader{s: s, keeper: keeper.(*actor.PID), next: map[Queue]mark{}}
	r.close = sync.OnceValue(func() error {
		defer c.consumers.leave()
		end(ErrClosed)
		_, err := c.ask(context.Background(), r.keeper, retire{})
		return err
	})
	forget := context.AfterFunc(c.consumers.closing, func() { _ = r.close() })
	context.AfterFunc(running, func() {
		if errors.Is(context.Cause(running), ErrClosed) {
			forget()
		}
	})
	return r, nil
}

// Queues lists the queues of a topic that can be read.
func (c *Client) Queues(ctx context.Context, topic string) ([]Queue, error) {
	route, err := c.route(ctx, topic)
	return queuesOf(route, messages.PermRead), err
}

func (c *Client) route(ctx context.Context, topic string) (*messages.Route, error) {
	if err := c.sends.enter(); err != nil {
		return nil, err
	}
	defer c.sends.leave()
	route, err := c.ask(ctx, c.routes, &messages.GetRoute{Topic: c.namespace.wrap(topic)})
	if err != nil {
		return nil, err
	}
	return route.(*messages.Route), nil
}

func (r *Reader) ask(ctx context.Context, request any) (any, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	running := r.s.pool.running
	if running.Err() != nil {
		return nil, context.Cause(running)
	}
	defer context.AfterFunc(running, func() { cancel(context.Cause(running)) })()
	return r.s.client.ask(ctx, r.keeper, request)
}

func (r *Reader) check(ctx context.Context, queues ...Queue) (*messages.Route, error) {
	route, err := r.s.client.route(ctx, r.s.topic)
	existing := queuesOf(route, messages.PermRead)
	for _, queue := range queues {
		if err == nil && !slices.Contains(existing, queue) {
			err = fmt.Errorf("%w: topic %s has no queue %v", ErrInvalid, r.s.topic, queue)
		}
	}
	return route, err
}

// Assign reads only these queues from now on. One that was not read before starts
// from the group's offset, or from where Seek has put it.
func (r *Reader) Assign(ctx context.Context, queues ...Queue) error {
	_, err := r.check(ctx, queues...)
	if err == nil {
		_, err = r.ask(ctx, assign{queues})
	}
	return err
}

// Seek makes the next message of a queue the one at an offset, or the nearest there is.
func (r *Reader) Seek(ctx context.Context, queue Queue, offset int64) error {
	// An offset past the end would pass over the messages stored before it is used.
	end, err := r.search(ctx, queue, math.MaxInt64)
	if err != nil {
		return err
	}
	return r.moveTo(ctx, queue, min(max(offset, 0), end))
}

// SeekTime makes the next message of a queue the first stored at or after a time.
func (r *Reader) SeekTime(ctx context.Context, queue Queue, t time.Time) error {
	offset, err := r.search(ctx, queue, t.UnixMilli())
	if err != nil {
		return err
	}
	return r.moveTo(ctx, queue, offset)
}

func (r *Reader) search(ctx context.Context, queue Queue, timeMS int64) (int64, error) {
	route, err := r.check(ctx, queue)
	if err != nil {
		return 0, err
	}
	found, err := r.ask(ctx, searchTime{queue, timeMS, route})
	if err != nil {
		return 0, err
	}
	return found.(*messages.Offset).Offset, nil
}

func (r *Reader) moveTo(ctx context.Context, queue Queue, offset int64) error {
	_, err := r.ask(ctx, seek{queue, offset})
	if err == nil {
		r.next[queue] = mark{offset: offset}
	}
	return err
}

// Next waits for a message. If its body cannot be decompressed, the message comes
// with an error, and reading can go on.
func (r *Reader) Next(ctx context.Context) (*Delivery, error) {
	for pool := r.s.pool; ; {
		if err := cmp.Or(context.Cause(pool.running), context.Cause(ctx)); err != nil {
			return nil, err
		}
		if it := pool.take(); it != nil {
			d, err := r.s.client.decode(it.record, it.source.queue)
			r.next[it.source.queue] = mark{it.offset + 1, it.source, it.moves}
			it.finish(nil)
			return d, err
		}
		select {
		case <-pool.added:
		case <-pool.running.Done():
		case <-ctx.Done():
		}
	}
}

// All yields what Next returns. It ends after an error that comes without a message.
func (r *Reader) All(ctx context.Context) iter.Seq2[*Delivery, error] {
	return func(yield func(*Delivery, error) bool) {
		for {
			if d, err := r.Next(ctx); !yield(d, err) || d == nil {
				return
			}
		}
	}
}

// Commit stores the group's offsets as those after the messages that Next has returned.
func (r *Reader) Commit(ctx context.Context) error {
	if r.s.group == readerGroup {
		return fmt.Errorf("%w: a Reader needs a group to commit", ErrInvalid)
	}
	offsets := map[Queue]int64{}
	for queue, m := range r.next {
		if m.source == nil || m.source.moves.Load() == m.moves {
			offsets[queue] = m.offset
		}
	}
	ctx, end, err := r.s.client.begin(ctx)
	if err != nil {
		return err
	}
	defer end()
	err = persist(ctx, func() error {
		_, err := r.ask(ctx, commit{offsets})
		return err
	})
	if err == nil {
		clear(r.next)
	}
	return err
}

// Close stops reading. It commits nothing.
func (r *Reader) Close() error { return r.close() }
