package admin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote"
	"github.com/troupemq/troupe/remote/link"
)

// surveyTimeout outlasts the minute that an overseer gives to one request.
const surveyTimeout = 70 * time.Second

// Overseer is the name server that answers a command for the whole cluster.
type Overseer struct {
	client  *Client
	Address string
	// Brokers are those in its routes.
	Brokers []*messages.BrokerGroup
}

// Overseer chooses the first name server that knows a broker, or else the first that answers.
// A command keeps to it, since a change that was put to a second one could be made twice.
func (c *Client) Overseer(ctx context.Context) (chosen *Overseer, _ error) {
	failure := errors.New("none is given")
	for _, address := range c.nameServers {
		cluster, err := ask[*messages.Cluster](ctx, c, address, link.RegistryTarget, &messages.GetCluster{})
		switch {
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case err != nil:
			failure = err
		case len(cluster.Brokers) > 0:
			return &Overseer{c, address, cluster.Brokers}, nil
		case chosen == nil:
			chosen = &Overseer{client: c, Address: address}
		}
	}
	if chosen == nil {
		return nil, fmt.Errorf("%w: %s", ErrNoNameServer, failure.Error())
	}
	return chosen, nil
}

// Survey makes one of the requests in overseer.proto. A refusal, the link's too, is a *messages.Error.
func Survey[T proto.Message](ctx context.Context, o *Overseer, request proto.Message) (none T, _ error) {
	ctx, cancel := context.WithTimeoutCause(ctx, surveyTimeout, messages.Errorf(messages.Error_UNCERTAIN, "no answer from %s within %v", o.Address, surveyTimeout))
	defer cancel()
	answer, err := actors.Ask(ctx, o.client.system, o.client.links.PID(o.Address, remote.OverseerTarget), request)
	if err != nil {
		return none, err
	}
	if result, ok := answer.(T); ok {
		return result, nil
	}
	return none, messages.Errorf(messages.Error_INTERNAL, "%s has answered with %s", o.Address, proto.MessageName(answer))
}
