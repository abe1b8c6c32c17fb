package client

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/klauspost/compress/zlib"

	"github.com/troupemq/troupe/actors/client/internal/core"
	"github.com/troupemq/troupe/actors/client/internal/produce"
	"github.com/troupemq/troupe/actors/client/internal/routes"
	"github.com/troupemq/troupe/messages"
)

const (
	propertyTTL  = "TTL"
	propertyType = "MSG_TYPE"
)

// Request sends a message and waits for a consumer's Reply: until ctx ends or, if
// that has no deadline, for the send timeout. An error that is not a *SendError
// leaves open whether the request is handled, then or later.
func (c *Client) Request(ctx context.Context, m Message) (*Delivery, error) {
	ctx, end, err := c.cluster.Begin(ctx)
	if err != nil {
		return nil, &SendError{Err: err}
	}
	defer end()
	id := messages.NewUniqueID()
	defer c.announcer.ForgetReply(id)
	replied, err := c.announcer.ExpectReply(ctx, id)
	if err != nil {
		return nil, &SendError{Err: err}
	}
	deadline, _ := ctx.Deadline()
	extra := messages.Properties(nil).Append(messages.PropertyCorrelationID, id).Append(messages.PropertyReplyTo, c.cluster.ClientID).
		Append(propertyTTL, strconv.FormatInt(time.Until(deadline).Milliseconds(), 10))
	if _, err := c.await(ctx, c.start(ctx, &m, extra, newID())); !stored(err) {
		return nil, err
	}
	select {
	case record := <-replied:
		return c.decodeReply(record)
	case <-ctx.Done():
		return nil, fmt.Errorf("troupe: the request is stored, but has no reply: %w", context.Cause(ctx))
	}
}

func (c *Client) decodeReply(record messages.Record) (*Delivery, error) {
	d, err := c.decode(record, Queue{})
	// The official Go client marks a large reply as compressed, and sends it as it is.
	if err != nil && !errors.Is(err, zlib.ErrHeader) {
		return nil, err
	}
	d.Offset, d.replyTo = -1, returnAddress{}
	return d, nil
}

// returnAddress is what a request says of where its reply goes.
type returnAddress struct{ cluster, client, correlationID, ttl string }

// WantsReply reports whether the message is a request, from this SDK or a RocketMQ client.
func (d *Delivery) WantsReply() bool { return d.replyTo.client != "" && d.replyTo.cluster != "" }

// Reply answers a request, and returns once the requester's client has the answer.
// The reply's Topic is not used. The error is ErrNotFound if that client has gone.
func (c *Client) Reply(ctx context.Context, request *Delivery, m Message) error {
	if !request.WantsReply() || m.delayed() {
		return fmt.Errorf("%w: only a request can have a reply, and that cannot be delayed", ErrInvalid)
	}
	to := request.replyTo
	extra := messages.Properties(nil).Append(propertyType, "reply").Append(messages.PropertyCorrelationID, to.correlationID).
		Append(messages.PropertyReplyTo, to.client).Append(propertyTTL, to.ttl)
	fields := messages.Fields{Topic: produce.ReplyTopic(to.cluster)}
	if err := c.fillFields(&fields, &m, extra, newID()); err != nil {
		return err
	}
	record := messages.AppendRecord(make([]byte, 0, fields.Size()), &fields)
	ctx, end, err := c.cluster.Begin(ctx)
	if err != nil {
		return err
	}
	defer end()
	// The requester is sure to have announced itself to the group that took its request.
	origin := routes.Origin{Name: request.Queue.Broker, Address: request.host.String()}
	return core.Retry(ctx, func() error {
		sent, err := routes.CallMaster[*messages.Sent](ctx, c.cluster, origin, &messages.SendReply{Record: record})
		if err == nil && len(sent.Refusals) > 0 {
			return core.Classify(sent.Refusals[0].Error)
		}
		return err
	})
}
