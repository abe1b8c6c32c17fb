// Package client is Troupe's Go SDK. One Client sends and consumes; it needs only
// a name server's address, and only dials out.
//
//	mq, err := client.Dial(ctx, "127.0.0.1:9876")
//	if err != nil {
//		return err
//	}
//	defer mq.Close()
//
//	if _, err := mq.Send(ctx, client.Message{Topic: "orders", Body: []byte("order 42")}); err != nil {
//		return err
//	}
//	return mq.Consume(ctx, "billing", "orders", func(ctx context.Context, d *client.Delivery) error {
//		return charge(ctx, d.Body)
//	})
//
// Delivery is at least once. A Client is safe for concurrent use, and reconnects by itself.
package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/actors/client/internal/consume"
	"github.com/troupemq/troupe/actors/client/internal/core"
	"github.com/troupemq/troupe/actors/client/internal/produce"
	"github.com/troupemq/troupe/actors/client/internal/routes"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/runtime"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/link"
)

const maxClientIDBytes = 1024

// Option changes a Client.
type Option func(*Client)

// WithLogger sets where the client logs. The default is slog.Default().
func WithLogger(log *slog.Logger) Option { return func(c *Client) { c.cluster.Log = log } }

// WithClientID names the client in its consumer groups, where no other may have
// that name. The default is unique, and has the host name and process id.
func WithClientID(id string) Option { return func(c *Client) { c.cluster.ClientID = id } }

// WithNamespace puts "name%" before every topic and group, as RocketMQ's clients do with theirs.
func WithNamespace(name string) Option { return func(c *Client) { c.namespace = namespace(name) } }

// WithCompression compresses bodies of 4 KiB and more. The default is none.
func WithCompression(compression Compression) Option {
	return func(c *Client) { c.compression = compression }
}

// WithSendTimeout sets how long a send, or another call that makes a request, may
// take if its context has no deadline. The default is 10 s.
func WithSendTimeout(timeout time.Duration) Option {
	return func(c *Client) { c.cluster.Timeout = timeout }
}

// WithCredentials names the account for a cluster with access control on. The secret is never sent.
func WithCredentials(accessKey, secretKey string) Option {
	return func(c *Client) { c.credentials.AccessKey, c.credentials.SecretKey = accessKey, secretKey }
}

// WithTLS encrypts every connection. Unless config has a ServerName, each server's
// certificate must be for the address that is dialled. A nil config means no TLS.
func WithTLS(config *tls.Config) Option {
	return func(c *Client) {
		c.credentials.TLS = nil
		if config != nil {
			c.credentials.TLS = config.Clone().Clone
		}
	}
}

// Client is a connection to a Troupe cluster.
type Client struct {
	namespace   namespace
	compression Compression
	credentials link.Credentials

	cluster   *routes.Cluster
	producer  *produce.Producer
	announcer *produce.Announcer
	consumers *consume.Consumers
	// transacting has the ids of the messages whose local transaction is running.
	transacting sync.Map

	// links is nil if the client runs in an actor system that is not its own.
	links *link.Hub
	close func() error
}

// Dial connects to a name server. nameServers is host:port, or several of those
// separated by semicolons; one of them must answer.
func Dial(ctx context.Context, nameServers string, options ...Option) (*Client, error) {
	c := newClient()
	for _, option := range options {
		option(c)
	}
	c.cluster.Log = cmp.Or(c.cluster.Log, slog.Default())
	c.cluster.Timeout = cmp.Or(c.cluster.Timeout, 10*time.Second)
	if err := c.checkOptions(); err != nil {
		return nil, err
	}
	addresses, err := parseAddresses(nameServers)
	if err != nil {
		return nil, err
	}
	if c.cluster.System == nil {
		c.cluster.System = actorkit.NewSystem(runtime.Real())
		c.links = link.NewHub(c.cluster.System, c.cluster.Log)
		c.links.SetCredentials(c.credentials)
		c.cluster.Dial = c.links.PID
	}
	c.cluster.Start(addresses)
	c.producer.Start()
	c.announcer = produce.StartAnnouncer(c.cluster)
	if _, err := c.cluster.BrokerGroups(ctx); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// newClient returns a client with the defaults, of which nothing runs yet.
func newClient() *Client {
	host, _ := os.Hostname()
	cluster := &routes.Cluster{ClientID: fmt.Sprintf("%s@%d#%08x", host, os.Getpid(), rand.Uint32()), Calls: core.NewGate()}
	c := &Client{cluster: cluster}
	// A broker refuses within 2 s what it cannot store, so 5 s of silence mean that it is stuck.
	c.producer = &produce.Producer{Cluster: cluster, RequestTimeout: 5 * time.Second, NewRouteWait: time.Second,
		SendError: func(err error, maybeStored bool) error { return &SendError{MaybeStored: maybeStored, Err: err} }}
	c.consumers = &consume.Consumers{Cluster: cluster, Running: core.NewGate(), LeaseLength: 15 * time.Second, AttemptPause: time.Second,
		FullTopic: func(topic string) string { return c.namespace.wrap(topic) }}
	c.close = sync.OnceValue(c.stop)
	return c
}

func (c *Client) checkOptions() error {
	switch id := c.cluster.ClientID; {
	case id == "" || len(id) > maxClientIDBytes || strings.ContainsAny(id, "\x01\x02"):
		return fmt.Errorf("%w: a client id has 1 to %d bytes, none of them 0x01 or 0x02", ErrInvalid, maxClientIDBytes)
	case (c.credentials.AccessKey == "") != (c.credentials.SecretKey == "") || len(c.credentials.AccessKey) > maxClientIDBytes:
		return fmt.Errorf("%w: credentials are an access key of 1 to %d bytes and a secret key", ErrInvalid, maxClientIDBytes)
	case c.compression < NoCompression || c.compression > Zstd:
		return fmt.Errorf("%w: the compression %d is unknown", ErrInvalid, c.compression)
	case c.namespace != "" && (messages.CheckTopicName(string(c.namespace)) != nil || strings.Contains(string(c.namespace), "%")):
		return fmt.Errorf("%w: the namespace %.60q may have only a-z A-Z 0-9 _ - and |", ErrInvalid, c.namespace)
	}
	return nil
}

func parseAddresses(list string) ([]string, error) {
	addresses := strings.FieldsFunc(list, func(c rune) bool { return strings.ContainsRune(";, \t\r\n", c) })
	for _, address := range addresses {
		if _, _, err := net.SplitHostPort(address); err != nil {
			return nil, fmt.Errorf("%w: the name server %q is not host:port", ErrInvalid, address)
		}
	}
	if len(addresses) == 0 {
		return nil, fmt.Errorf("%w: no name server is given", ErrInvalid)
	}
	return addresses, nil
}

// Close lets running handlers finish, commits their offsets, gives the sends under
// way the send timeout at most, and leaves nothing running. A handler must not call it.
func (c *Client) Close() error { return c.close() }

func (c *Client) stop() error {
	c.consumers.Running.Shut() // before the sends, because a handler may send
	c.cluster.Calls.Shut()
	err := c.cluster.Stop()
	if c.links != nil {
		c.links.Close()
		c.cluster.System.Shutdown()
	}
	return err
}

// ActorSystem returns the system that the client's own actors run in, for
// actors.ListActors and actors.Trace. Close shuts it down.
func (c *Client) ActorSystem() *actor.ActorSystem { return c.cluster.System }

// The kinds of error, for errors.Is.
var (
	// ErrClosed means that the Client or Reader is closed.
	ErrClosed = core.ErrClosed
	// ErrInvalid means that a name, message, filter or option is wrong. Trying again will not help.
	ErrInvalid = core.ErrInvalid
	// ErrNoTopic means that the topic does not exist, and no broker creates topics on demand.
	ErrNoTopic = core.ErrNoTopic
	// ErrNotFound means that the message, the undecided transaction or the requester is not there.
	ErrNotFound = core.ErrNotFound
	// ErrDenied means that the broker does not allow it.
	ErrDenied = core.ErrDenied
	// ErrUnavailable means that no server could do it in time. It may work later.
	ErrUnavailable = core.ErrUnavailable
	// ErrMasterOnly means that a SYNC_MASTER has stored the message, and will deliver it, but
	// no slave has confirmed a copy. It comes with a Receipt, and sending again makes a duplicate.
	ErrMasterOnly = core.ErrMasterOnly
)

// ErrGiveUp is for a handler to return, or wrap, if trying again will not help.
// The message goes to the group's dead-letter topic at once.
var ErrGiveUp = core.ErrGiveUp
