package client

import (
	"cmp"
	"context"

	"github.com/troupemq/troupe/actors/client/internal/consume"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/unpack"
)

// BatchHandler handles messages of one queue, in their order. nil acknowledges all that it has not
// passed to Fail; an error or a panic fails them all. Each that fails comes back alone, as with a Handler.
//
// The batch and its bodies are borrowed: they must not be changed, and not be used after the handler has returned.
type BatchHandler func(ctx context.Context, batch []Borrowed) error

// Borrowed is a message in a batch. It is decoded only as far as it is asked, and its body is not copied.
type Borrowed struct {
	client  *Client
	topic   string
	message *consume.Message
	body    []byte
}

// Body is valid until the handler returns.
func (b Borrowed) Body() []byte { return b.body }

// ID is the one on the sender's receipt.
func (b Borrowed) ID() string {
	if id := b.property(messages.PropertyUniqueID); id != "" {
		return id
	}
	return b.Delivery().ID
}

// Tag is empty if the message has none.
func (b Borrowed) Tag() string { return b.property(messages.PropertyTags) }

// Queue is in the group's retry topic for a message that the broker has brought back.
func (b Borrowed) Queue() Queue { return Queue(b.message.Queue()) }

// Offset is the message's place in its Queue.
func (b Borrowed) Offset() int64 { return b.message.Record.QueueOffset() }

// Delivery returns a copy of the whole message, which may be kept.
func (b Borrowed) Delivery() *Delivery {
	d, _ := b.client.deliveryOf(b.message, b.topic) // the body has been read once already
	return d
}

// Fail brings this message back later, or makes it a dead letter if err is ErrGiveUp. With Ordered,
// those after it in the batch come again too, so the handler should return at once.
func (b Borrowed) Fail(err error) { b.message.Fail(cmp.Or(err, errRefused)) }

func (b Borrowed) property(name string) string {
	return string(b.message.Record.Properties().Get(name))
}

// ConsumeBatches is Consume with a handler that takes many messages at once, which costs less for each.
// A batch is what has been pulled, up to MaxBatch and about 4 MiB; nothing waits for it to fill.
func (c *Client) ConsumeBatches(ctx context.Context, group, topic string, handler BatchHandler, options ...ConsumeOption) error {
	s, err := c.newHandledSubscription(group, topic, handler != nil, append([]ConsumeOption{MaxBatch(defaultMaxBatch)}, options...))
	if err != nil {
		return err
	}
	return c.consumers.Consume(ctx, s, func(ctx context.Context, batch []*consume.Message) error {
		c.handleBatch(ctx, handler, s, batch)
		return nil
	})
}

const defaultMaxBatch = 256

// MaxBatch bounds the messages that a BatchHandler gets at once. The default is 256.
func MaxBatch(count int) ConsumeOption { return func(s *subscription) { s.MaxBatch = count } }

// maxBatchBytes ends a batch, which bounds the bodies that are held decompressed.
const maxBatchBytes = 4 << 20

// handleBatch gives messages to a handler, in as few batches as it can, and notes which have failed.
func (c *Client) handleBatch(ctx context.Context, handler BatchHandler, s *consume.Subscription, pulled []*consume.Message) {
	for len(pulled) > 0 {
		batch := c.borrow(s.Topic, pulled)
		handled := max(len(batch), 1)
		var err error
		if len(batch) == 0 {
			_, err = c.deliveryOf(pulled[0], s.Topic)
		} else {
			err = c.runBatchHandler(ctx, handler, batch)
		}
		for _, m := range pulled[:handled] {
			m.Fail(err)
		}
		pulled = pulled[handled:]
		if s.Ordered { // each of its batches needs the queue's lease, and no failure before it
			consume.Postpone(pulled)
			return
		}
	}
}

// borrow makes a batch of the first messages, up to one that cannot be read.
func (c *Client) borrow(topic string, pulled []*consume.Message) []Borrowed {
	batch, bytes := make([]Borrowed, 0, len(pulled)), 0
	for _, m := range pulled {
		body, err := unpack.Body(m.Record.SysFlag(), m.Record.Body())
		if err != nil {
			break
		}
		batch, bytes = append(batch, Borrowed{c, topic, m, body}), bytes+len(body)
		if bytes >= maxBatchBytes {
			break
		}
	}
	return batch
}

// runBatchHandler turns a panic into an error.
func (c *Client) runBatchHandler(ctx context.Context, handler BatchHandler, batch []Borrowed) (err error) {
	first := batch[0]
	defer func() {
		if reason := recover(); reason != nil {
			err = c.panicked(reason, first.topic, first.ID())
		}
	}()
	return handler(ctx, batch)
}
