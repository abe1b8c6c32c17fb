package client

import (
	"context"
	"errors"
	"fmt"

	"github.com/troupemq/troupe/actors/client/internal/produce"
	"github.com/troupemq/troupe/messages"
)

// Send stores a message, and returns once a broker has acknowledged it. Sends that
// are under way at the same time travel together. A broker that fails is tried
// again, or another one, until ctx ends or, if that has no deadline, for the send
// timeout. Those retries store the message once, unless its broker group has had no
// master for 3 s and another takes it. The error is a *SendError.
func (c *Client) Send(ctx context.Context, m Message) (Receipt, error) {
	return c.await(ctx, c.start(ctx, &m, messages.NewUniqueID(), nil))
}

// SendBatch stores messages at consecutive offsets of one queue, all or none. They
// have the same topic and order key, and together count as one against the
// broker's limit on a body's size.
func (c *Client) SendBatch(ctx context.Context, batch []Message) ([]Receipt, error) {
	s := new(produce.Send)
	receipts, err := c.encodeBatch(s, batch)
	if err := c.producer.Submit(ctx, s, err); err != nil {
		return nil, err
	}
	c.producer.Await(ctx, s)
	if !stored(s.Err) {
		return nil, s.Err
	}
	for i := range receipts {
		receipts[i] = receipt(s, i, receipts[i].ID, batch[i].delayed())
	}
	return receipts, s.Err
}

// SendAsync starts a send that goes on until ctx ends. It waits only while 32 MiB
// of earlier messages are unacknowledged.
func (c *Client) SendAsync(ctx context.Context, m Message) *Pending {
	return c.start(ctx, &m, messages.NewUniqueID(), nil)
}

// SendOneWay starts a send whose result nobody waits for. ctx bounds only the
// wait for room. A failure after it has returned is logged.
func (c *Client) SendOneWay(ctx context.Context, m Message) error {
	s := &produce.Send{OneWay: true}
	return c.producer.Submit(ctx, s, c.encode(s, &m, messages.NewUniqueID(), nil))
}

// Pending is a send under way.
type Pending struct {
	send    produce.Send
	id      string
	delayed bool
}

// Done is closed when the result is known.
func (p *Pending) Done() <-chan struct{} { return p.send.Done }

// Result waits for what Send would have returned.
func (p *Pending) Result() (Receipt, error) {
	<-p.send.Done
	if !stored(p.send.Err) {
		return Receipt{}, p.send.Err
	}
	return receipt(&p.send, 0, p.id, p.delayed), p.send.Err
}

// stored reports whether a send's result comes with receipts.
func stored(err error) bool { return err == nil || errors.Is(err, ErrMasterOnly) }

// receipt says where one of a send's messages is stored.
func receipt(s *produce.Send, index int, id string, delayed bool) Receipt {
	r := Receipt{ID: id, Queue: Queue{s.Queue.Broker, int(s.QueueIDs[index])}, Offset: s.QueueOffsets[index]}
	if delayed {
		r.Offset = -1
	}
	return r
}

// start encodes one message on the caller's goroutine, and hands it to the producer.
func (c *Client) start(ctx context.Context, m *Message, id string, extra messages.Properties) *Pending {
	p := &Pending{id: id, delayed: m.delayed()}
	_ = c.producer.Submit(ctx, &p.send, c.encode(&p.send, m, id, extra)) // the error is the result too
	return p
}

func (c *Client) await(ctx context.Context, p *Pending) (Receipt, error) {
	c.producer.Await(ctx, &p.send)
	return p.Result()
}

// encode adds a message to a send.
func (c *Client) encode(s *produce.Send, m *Message, id string, extra messages.Properties) (err error) {
	if s.Count == 0 {
		s.OrderKey = m.OrderKey
		s.Topic, err = c.namespace.topic(m.Topic)
		if err != nil {
			return err
		}
	}
	if len(m.Body) == 0 {
		return fmt.Errorf("%w: the body is empty; a message needs at least one byte", ErrInvalid)
	}
	if err := c.appendRecord(&s.Records, s.Topic, m, id, extra); err != nil {
		return err
	}
	s.Count++
	if len(s.Records.Bytes) > messages.MaxSendBytes {
		return fmt.Errorf("%w: one send may have %d bytes", ErrInvalid, messages.MaxSendBytes)
	}
	return nil
}

// encodeBatch adds messages to a send, and returns receipts that have only their ids.
func (c *Client) encodeBatch(s *produce.Send, batch []Message) ([]Receipt, error) {
	if len(batch) == 0 || len(batch) > messages.MaxBatchMessages {
		return nil, fmt.Errorf("%w: a batch has 1 to %d messages, not %d", ErrInvalid, messages.MaxBatchMessages, len(batch))
	}
	receipts := make([]Receipt, len(batch))
	for i := range batch {
		if batch[i].Topic != batch[0].Topic || batch[i].OrderKey != batch[0].OrderKey {
			return nil, fmt.Errorf("%w: a batch goes to one queue, so its messages need the same topic and order key", ErrInvalid)
		}
		if len(batch) > 1 && batch[i].delayed() {
			return nil, fmt.Errorf("%w: a delayed message cannot be in a batch", ErrInvalid)
		}
		receipts[i].ID = messages.NewUniqueID()
		if err := c.encode(s, &batch[i], receipts[i].ID, nil); err != nil {
			return nil, err
		}
	}
	return receipts, nil
}

// SendError is the error of every send that fails.
type SendError struct {
	// MaybeStored is false if the message is certainly not stored. If it is true,
	// sending the message again may store it twice.
	MaybeStored bool
	Err         error
}

func (e *SendError) Error() string {
	if errors.Is(e.Err, ErrMasterOnly) {
		return e.Err.Error()
	}
	if e.MaybeStored {
		return e.Err.Error() + " (the message may have been stored)"
	}
	return e.Err.Error() + " (the message was not stored)"
}

func (e *SendError) Unwrap() error { return e.Err }
