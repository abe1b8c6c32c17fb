package client

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"math"
	"time"

	"github.com/troupemq/troupe/actors/client/internal/consume"
	"github.com/troupemq/troupe/actors/client/internal/routes"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

// Reader reads a topic at the caller's pace, with no handler and no rebalancing. Each
// queue's messages come in order. Use it from one goroutine; Close may be called from any.
type Reader struct {
	client *Client
	reader *consume.Reader
}

// NewReader reads all of a topic's queues from the group's offsets, until Assign or
// Seek says otherwise. The group may be empty for a reader that never commits. Of the
// options, the filters, the From options, MaxCached and StopIfDenied apply.
func (c *Client) NewReader(ctx context.Context, group, topic string, options ...ConsumeOption) (*Reader, error) {
	s, err := c.newSubscription(cmp.Or(group, consume.ReaderGroup), topic, options)
	if err != nil {
		return nil, err
	}
	if s.Ordered || s.Broadcast || s.MaxRetries != nil {
		return nil, fmt.Errorf("%w: Ordered, Broadcast and MaxRetries do not apply to a Reader", ErrInvalid)
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	reader, err := c.consumers.NewReader(s)
	if err != nil {
		return nil, err
	}
	return &Reader{c, reader}, nil
}

// Queues lists the queues of a topic that can be read.
func (c *Client) Queues(ctx context.Context, topic string) ([]Queue, error) {
	route, err := c.cluster.Route(ctx, c.namespace.wrap(topic))
	var queues []Queue
	for _, queue := range routes.Queues(route, messages.PermRead) {
		queues = append(queues, Queue(queue))
	}
	return queues, err
}

// Assign reads only these queues from now on. One that was not read before starts
// from the group's offset, or from where Seek has put it.
func (r *Reader) Assign(ctx context.Context, queues ...Queue) error {
	chosen := collect.Map(queues, func(queue Queue) routes.Queue { return routes.Queue(queue) })
	return r.reader.Assign(ctx, chosen)
}

// Seek makes the next message of a queue the one at an offset, or the nearest there is.
func (r *Reader) Seek(ctx context.Context, queue Queue, offset int64) error {
	// An offset past the end would pass over the messages stored before it is used.
	return r.reader.Seek(ctx, routes.Queue(queue), math.MaxInt64, max(offset, 0))
}

// SeekTime makes the next message of a queue the first stored at or after a time.
func (r *Reader) SeekTime(ctx context.Context, queue Queue, t time.Time) error {
	return r.reader.Seek(ctx, routes.Queue(queue), t.UnixMilli(), math.MaxInt64)
}

// Next waits for a message. If its body cannot be decompressed, the message comes
// with an error, and reading can go on.
func (r *Reader) Next(ctx context.Context) (*Delivery, error) {
	record, queue, err := r.reader.Next(ctx)
	if err != nil {
		return nil, err
	}
	return r.client.decode(record, Queue(queue))
}

// All yields what Next returns. It ends after an error that comes without a message.
func (r *Reader) All(ctx context.Context) iter.Seq2[*Delivery, error] {
	return func(yield func(*Delivery, error) bool) {
		for {
			d, err := r.Next(ctx)
			if !yield(d, err) || d == nil {
				return
			}
		}
	}
}

// Commit stores the group's offsets as those after the messages that Next has returned.
func (r *Reader) Commit(ctx context.Context) error { return r.reader.Commit(ctx) }

// Close stops reading. It commits nothing.
func (r *Reader) Close() error { return r.reader.Close() }
