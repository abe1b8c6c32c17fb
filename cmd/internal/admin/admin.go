// Package admin is how the operator's commands ask name servers and brokers, over the link.
//
//	c := admin.Dial("127.0.0.1:9876")
//	defer c.Close()
//	cluster, err := admin.AskRegistry[*messages.Cluster](ctx, c, &messages.GetCluster{})
//	report, err := admin.AskBroker[*messages.Replicas](ctx, c, address, &messages.GetReplicas{})
package admin

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/link"
)

const (
	answerTimeout = 15 * time.Second
	// retryTime outlasts an election.
	retryTime  = 10 * time.Second
	retryPause = 100 * time.Millisecond
)

// ErrNoNameServer means that none of the name servers has answered.
var ErrNoNameServer = errors.New("no name server answers")

// Client is safe for concurrent use.
type Client struct {
	system      *actor.ActorSystem
	links       *link.Hub
	nameServers []string
}

// Dial takes name servers as host:port;host:port. Each connection is made when it is first needed.
func Dial(nameServers string) *Client {
	system := actors.NewSystem()
	return &Client{system, link.NewHub(system, nil),
		strings.FieldsFunc(nameServers, func(c rune) bool { return c == ';' || c == ',' || unicode.IsSpace(c) })}
}

// Close ends the connections.
func (c *Client) Close() {
	c.links.Close()
	c.system.Shutdown()
}

// AskBroker makes one request. A refusal, the link's too, is a *messages.Error.
func AskBroker[T proto.Message](ctx context.Context, c *Client, address string, request proto.Message) (T, error) {
	return ask[T](ctx, c, address, link.BrokerTarget, request)
}

// AskRegistry returns the answer of the first name server that gives one.
func AskRegistry[T proto.Message](ctx context.Context, c *Client, request proto.Message) (answer T, err error) {
	err = errors.New("none is given")
	for _, address := range c.nameServers {
		if answer, err = ask[T](ctx, c, address, link.RegistryTarget, request); !hasCode(err, messages.Error_UNAVAILABLE) && !hasCode(err, messages.Error_UNCERTAIN) {
			return answer, err
		}
	}
	return answer, fmt.Errorf("%w: %s", ErrNoNameServer, err.Error())
}

func ask[T proto.Message](ctx context.Context, c *Client, address, target string, request proto.Message) (none T, _ error) {
	answers := make(chan proto.Message, 1)
	asker := c.system.Root.Spawn(actor.PropsFromFunc(func(asker actor.Context) {
		if answer, ok := asker.Message().(proto.Message); ok && asker.Sender() != nil {
			select {
			case answers <- answer:
			default:
			}
		}
	}))
	defer c.system.Root.Stop(asker)
	c.system.Root.RequestWithCustomSender(c.links.PID(address, target), request, asker)
	select {
	case answer := <-answers:
		switch answer := answer.(type) {
		case *messages.Error:
			return none, answer
		case T:
			return answer, nil
		}
		return none, messages.Errorf(messages.Error_INTERNAL, "%s has answered with %s", address, proto.MessageName(answer))
	case <-time.After(answerTimeout):
		return none, messages.Errorf(messages.Error_UNCERTAIN, "no answer from %s within %v", address, answerTimeout)
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

// Retry repeats an attempt for some seconds while it is UNAVAILABLE, and so has had no effect.
func Retry(ctx context.Context, attempt func() error) error {
	for deadline := time.Now().Add(retryTime); ; {
		err := attempt()
		if !hasCode(err, messages.Error_UNAVAILABLE) || time.Now().After(deadline) {
			return err
		}
		select {
		case <-time.After(retryPause):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func hasCode(err error, code messages.Error_Code) bool {
	var refusal *messages.Error
	return errors.As(err, &refusal) && refusal.Code == code
}
