package client

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/troupemq/troupe/actors/client/internal/produce"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/buffer"
)

// Send stores a message, and returns once a broker has acknowledged it. Sends that
// are under way at the same time travel together. A broker that fails is tried
// again, or another one, until ctx ends or, if that has no deadline, for the send
// timeout. Those retries store the message once, unless its broker group has had no
// master for 3 s and another takes it. The error is a *SendError.
func (c *Client) Send(ctx context.Context, m Message) (Receipt, error) {
	return c.await(ctx, c.start(ctx, &m, nil, newID()))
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
	return c.start(ctx, &m, nil, newID())
}

// SendOneWay starts a send whose result nobody waits for. ctx bounds only the
// wait for room. A failure after it has returned is logged.
func (c *Client) SendOneWay(ctx context.Context, m Message) error {
	_, _, err := c.submit(ctx, &m, nil, true, newID())
	return err
}

// Pending is a send under way.
type Pending struct {
	// The message has the index in send, which others may share.
	send    *produce.Send
	index   int
	id      uniqueID
	delayed bool
}

// Done is closed when the result is known.
func (p *Pending) Done() <-chan struct{} { return p.send.Done }

// Result waits for what Send would have returned.
func (p *Pending) Result() (Receipt, error) {
	<-p.send.Done
	s, index := p.send.Outcome(p.index)
	if !stored(s.Err) {
		return Receipt{}, s.Err
	}
	return receipt(s, index, p.id.String(), p.delayed), s.Err
}

// uniqueID is a message's id. It is no string, which would cost each send an allocation.
type uniqueID [32]byte

func newID() uniqueID { return messages.UniqueIDText(rand.Uint64(), rand.Uint64()) }

func (id uniqueID) String() string { return string(id[:]) }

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

// start submits a message, with extra properties of the SDK's own.
func (c *Client) start(ctx context.Context, m *Message, extra messages.Properties, id uniqueID) *Pending {
	send, index, _ := c.submit(ctx, m, extra, false, id) // the error is the result too
	return &Pending{send: send, index: index, id: id, delayed: m.delayed()}
}

func (c *Client) await(ctx context.Context, p *Pending) (Receipt, error) {
	c.producer.Await(ctx, p.send)
	return p.Result()
}

// submit encodes one message on the caller's goroutine, and hands it to the producer.
func (c *Client) submit(ctx context.Context, m *Message, extra messages.Properties, oneWay bool, id uniqueID) (_ *produce.Send, index int, err error) {
	properties := buffer.Get(usualPropertiesBytes)
	defer properties.Release()
	single := produce.Single{OrderKey: m.OrderKey, OneWay: oneWay}
	if err := c.encode(&single.Fields, m, append(properties.Bytes, extra...), id); err != nil {
		failed := new(produce.Send)
		return failed, 0, c.producer.Submit(ctx, failed, err)
	}
	return c.producer.SubmitSingle(ctx, &single)
}

// encode checks a message that is to be stored, and fills in its record's fields.
func (c *Client) encode(fields *messages.Fields, m *Message, extra messages.Properties, id uniqueID) (err error) {
	fields.Topic, err = c.namespace.topic(m.Topic)
	if err != nil {
		return err
	}
	if len(m.Body) == 0 {
		return fmt.Errorf("%w: the body is empty; a message needs at least one byte", ErrInvalid)
	}
	return c.fillFields(fields, m, extra, id)
}

// encodeBatch adds messages to a send, and returns receipts that have only their ids.
func (c *Client) encodeBatch(s *produce.Send, batch []Message) ([]Receipt, error) {
	if len(batch) == 0 || len(batch) > messages.MaxBatchMessages {
		return nil, fmt.Errorf("%w: a batch has 1 to %d messages, not %d", ErrInvalid, messages.MaxBatchMessages, len(batch))
	}
	receipts := make([]Receipt, len(batch))
	var fields messages.Fields
	for i := range batch {
		if batch[i].Topic != batch[0].Topic || batch[i].OrderKey != batch[0].OrderKey {
			return nil, fmt.Errorf("%w: a batch goes to one queue, so its messages need the same topic and order key", ErrInvalid)
		}
		if len(batch) > 1 && batch[i].delayed() {
			return nil, fmt.Errorf("%w: a delayed message cannot be in a batch", ErrInvalid)
		}
		id := newID()
		if err := c.encode(&fields, &batch[i], fields.Properties[:0], id); err != nil {
			return nil, err
		}
		if len(s.Records.Bytes)+fields.Size() > messages.MaxSendBytes {
			return nil, fmt.Errorf("%w: one send may have %d bytes", ErrInvalid, messages.MaxSendBytes)
		}
		s.Records.Grow(fields.Size())
		s.Records.Bytes = messages.AppendRecord(s.Records.Bytes, &fields)
		receipts[i].ID = id.String()
	}
	s.Topic, s.OrderKey, s.Count = fields.Topic, batch[0].OrderKey, len(batch)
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
