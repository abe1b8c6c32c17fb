package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/kit"
	"github.com/troupemq/troupe/messages"
)

// begin admits a call. Its context ends when the client closes and, if the caller
// has set no deadline, after the send timeout.
func (c *Client) begin(ctx context.Context) (_ context.Context, end func(), _ error) {
	if err := c.sends.enter(); err != nil {
		return nil, nil, err
	}
	deadline, timed := ctx.Deadline()
	if !timed {
		deadline = time.Now().Add(c.sendTimeout)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	ctx, stop := context.WithDeadline(ctx, deadline)
	forget := context.AfterFunc(c.sends.closing, func() { cancel(ErrClosed) })
	return ctx, func() {
		forget()
		stop()
		cancel(nil)
		c.sends.leave()
	}, nil
}

// callBroker makes one request, outside any actor.
func callBroker[T proto.Message](ctx context.Context, c *Client, address string, request proto.Message) (T, error) {
	answer, err := kit.Call[T](ctx, c.system, c.broker(address), request)
	return answer, publicError(err)
}

// persist repeats an attempt for as long as the servers are unavailable, until ctx ends.
func persist(ctx context.Context, attempt func() error) error {
	for {
		err := attempt()
		if !errors.Is(err, ErrUnavailable) {
			return err
		}
		if !pause(ctx, retryPause) {
			return fmt.Errorf("%w: %w", err, context.Cause(ctx))
		}
	}
}

// pause returns false if ctx ends first.
func pause(ctx context.Context, length time.Duration) bool {
	select {
	case <-time.After(length):
		return true
	case <-ctx.Done():
		return false
	}
}

// brokers lists the broker groups that the name servers know.
func (c *Client) brokers(ctx context.Context) ([]*messages.BrokerGroup, error) {
	cluster, err := kit.Call[*messages.Cluster](ctx, c.system, c.routes, &messages.GetCluster{})
	return cluster.GetBrokers(), publicError(err)
}
