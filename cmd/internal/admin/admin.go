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
	"github.com/troupemq/troupe/actors/runtime"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/rpc"
	"github.com/troupemq/troupe/remote"
	"github.com/troupemq/troupe/remote/link"
)

const (
	answerTimeout = 15 * time.Second
	// clusterTimeout outlasts the minute that a name server gives to one request.
	clusterTimeout = 70 * time.Second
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
	system := actors.NewSystem(runtime.Real())
	return &Client{system, link.NewHub(system, nil),
		strings.FieldsFunc(nameServers, func(c rune) bool { return c == ';' || c == ',' || unicode.IsSpace(c) })}
}

// DialAs is Dial for a cluster with access control or TLS.
func DialAs(nameServers string, credentials link.Credentials) *Client {
	c := Dial(nameServers)
	c.links.SetCredentials(credentials)
	return c
}

// Close ends the connections.
func (c *Client) Close() {
	c.links.Close()
	c.system.Shutdown()
}

// AskBroker makes one request. A refusal, the link's too, is a *messages.Error.
func AskBroker[T proto.Message](ctx context.Context, c *Client, address string, request proto.Message) (T, error) {
	return ask[T](ctx, c, address, link.BrokerTarget, answerTimeout, request)
}

// AskRegistry returns the answer of the first name server that gives one.
func AskRegistry[T proto.Message](ctx context.Context, c *Client, request proto.Message) (answer T, err error) {
	err = errors.New("none is given")
	for _, address := range c.nameServers {
		answer, err = ask[T](ctx, c, address, link.RegistryTarget, answerTimeout, request)
		if !HasCode(err, messages.Error_UNAVAILABLE) && !HasCode(err, messages.Error_UNCERTAIN) {
			return answer, err
		}
	}
	return answer, fmt.Errorf("%w: %s", ErrNoNameServer, err.Error())
}

func ask[T proto.Message](ctx context.Context, c *Client, address, target string, timeout time.Duration, request proto.Message) (T, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, messages.Errorf(messages.Error_UNCERTAIN, "no answer from %s within %v", address, timeout))
	defer cancel()
	return rpc.Call[T](ctx, c.system, c.links.PID(address, target), request)
}

// Retry repeats an attempt for some seconds while it is UNAVAILABLE, and so has had no effect.
func Retry[T any](ctx context.Context, attempt func() (T, error)) (T, error) {
	for deadline := time.Now().Add(retryTime); ; {
		result, err := attempt()
		if !HasCode(err, messages.Error_UNAVAILABLE) || time.Now().After(deadline) {
			return result, err
		}
		if !rpc.Sleep(ctx, retryPause) {
			return result, context.Cause(ctx)
		}
	}
}

// HasCode reports whether err is a refusal with a code.
func HasCode(err error, code messages.Error_Code) bool {
	refusal, ok := errors.AsType[*messages.Error](err)
	return ok && refusal.Code == code
}

// ClusterAdmin is the name server that answers a command for the whole cluster.
type ClusterAdmin struct {
	client  *Client
	Address string
	// Brokers are those in its routes.
	Brokers []*messages.BrokerGroup
}

// ClusterAdmin chooses the first name server that knows a broker, or else the first that answers.
// A command keeps to it, since a change that was put to a second one could be made twice.
func (c *Client) ClusterAdmin(ctx context.Context) (chosen *ClusterAdmin, _ error) {
	failure := errors.New("none is given")
	for _, address := range c.nameServers {
		cluster, err := ask[*messages.Cluster](ctx, c, address, link.RegistryTarget, answerTimeout, &messages.GetCluster{})
		switch {
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case err != nil:
			failure = err
		case len(cluster.Brokers) > 0:
			return &ClusterAdmin{c, address, cluster.Brokers}, nil
		case chosen == nil:
			chosen = &ClusterAdmin{client: c, Address: address}
		}
	}
	if chosen == nil {
		return nil, fmt.Errorf("%w: %s", ErrNoNameServer, failure.Error())
	}
	return chosen, nil
}

// AskCluster makes one of the requests in clusteradmin.proto. A refusal, the link's too, is a *messages.Error.
func AskCluster[T proto.Message](ctx context.Context, server *ClusterAdmin, request proto.Message) (T, error) {
	return ask[T](ctx, server.client, server.Address, remote.ClusterAdminTarget, clusterTimeout, request)
}
