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
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"golang.org/x/sync/semaphore"

	"github.com/troupemq/troupe/actors/internal/kit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/link"
)

const (
	// askTimeout bounds one request that a server should answer at once.
	askTimeout = 3 * time.Second
	retryPause = 200 * time.Millisecond
	// maxUnsentBytes bounds the messages that are taken and not yet acknowledged.
	maxUnsentBytes   = 32 << 20
	maxClientIDBytes = 1024
)

// Option changes a Client.
type Option func(*Client)

// WithLogger sets where the client logs. The default is slog.Default().
func WithLogger(log *slog.Logger) Option { return func(c *Client) { c.log = log } }

// WithClientID names the client in its consumer groups, where no other may have
// that name. The default is unique, and has the host name and process id.
func WithClientID(id string) Option { return func(c *Client) { c.id = id } }

// WithNamespace puts "name%" before every topic and group, as RocketMQ's clients do with theirs.
func WithNamespace(name string) Option { return func(c *Client) { c.namespace = namespace(name) } }

// WithCompression compresses bodies of 4 KiB and more. The default is none.
func WithCompression(compression Compression) Option {
	return func(c *Client) { c.compression = compression }
}

// WithSendTimeout sets how long a send, or another call that makes a request, may
// take if its context has no deadline. The default is 10 s.
func WithSendTimeout(timeout time.Duration) Option {
	return func(c *Client) { c.sendTimeout = timeout }
}

// WithCredentials names the account for a cluster with access control on. The secret is never sent.
func WithCredentials(accessKey, secretKey string) Option {
	return func(c *Client) { c.credentials.AccessKey, c.credentials.SecretKey = accessKey, secretKey }
}

// WithTLS encrypts every connection. Unless config has a ServerName, each server's
// certificate must be for the address that is dialled. A nil config means no TLS.
func WithTLS(config *tls.Config) Option {
	return func(c *Client) {
		if c.credentials.TLS = nil; config != nil {
			c.credentials.TLS = config.Clone().Clone
		}
	}
}

// Client is a connection to a Troupe cluster.
type Client struct {
	id            string
	namespace     namespace
	log           *slog.Logger
	compression   Compression
	sendTimeout   time.Duration
	leaseLength   time.Duration
	flightTimeout time.Duration
	listingWait   time.Duration
	attemptPause  time.Duration
	codecs        *codecs
	credentials   link.Credentials

	system                            *actor.ActorSystem
	links                             *link.Hub
	root, routes, producer, announcer *actor.PID
	unsent                            *semaphore.Weighted
	directory                         atomic.Pointer[directory]
	// transacting has the ids of the messages whose local transaction is running.
	transacting sync.Map

	// Close ends the consumers before the sends, because a handler may send.
	consumers, sends gate
	close            func() error
}

// Dial connects to a name server. nameServers is host:port, or several of those
// separated by semicolons; one of them must answer.
func Dial(ctx context.Context, nameServers string, options ...Option) (*Client, error) {
	host, _ := os.Hostname()
	c := &Client{id: fmt.Sprintf("%s@%d#%08x", host, os.Getpid(), rand.Uint32()), codecs: newCodecs(),
		leaseLength: leaseLength, flightTimeout: flightTimeout, listingWait: listingWait, attemptPause: attemptPause,
		unsent: semaphore.NewWeighted(maxUnsentBytes)}
	for _, option := range options {
		option(c)
	}
	c.log, c.sendTimeout = cmp.Or(c.log, slog.Default()), cmp.Or(c.sendTimeout, 10*time.Second)
	if err := c.checkOptions(); err != nil {
		return nil, err
	}
	addresses, err := parseAddresses(nameServers)
	if err != nil {
		return nil, err
	}
	c.system = kit.NewSystem()
	c.links = link.NewHub(c.system, c.log)
	c.links.SetCredentials(c.credentials)
	c.consumers.open()
	c.sends.open()
	c.close = sync.OnceValue(c.stop)
	c.directory.Store(new(directory).next(nil, nil))
	c.root = c.system.Root.Spawn(rootProps(c, addresses))
	if _, err = kit.Exchange(ctx, c.system, c.root, ready{}); err == nil {
		_, err = c.brokers(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Client) checkOptions() error {
	switch {
	case c.id == "" || len(c.id) > maxClientIDBytes || strings.ContainsAny(c.id, "\x01\x02"):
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

func (c *Client) stop() (err error) {
	c.consumers.shut()
	c.sends.shut()
	if c.root != nil {
		err = kit.Stop(context.Background(), c.system, c.root)
	}
	c.links.Close()
	c.system.Shutdown()
	return err
}

// ask sends to one of the client's own actors, which always answers. An answer that is an error is returned as one.
func (c *Client) ask(ctx context.Context, target *actor.PID, request any) (any, error) {
	answer, err := kit.Exchange(ctx, c.system, target, request)
	if failed, ok := answer.(error); ok {
		return nil, publicError(failed)
	}
	return answer, err
}

// gate counts the calls under way, and lets no more in once it is shut.
type gate struct {
	mu      sync.RWMutex
	closing context.Context
	cancel  context.CancelFunc
	inside  sync.WaitGroup
}

func (g *gate) open() { g.closing, g.cancel = context.WithCancel(context.Background()) }

func (g *gate) enter() error {
	g.mu.RLock()
	defer g.mu.RUnlock()
	if g.closing.Err() != nil {
		return ErrClosed
	}
	g.inside.Add(1)
	return nil
}

func (g *gate) leave() { g.inside.Done() }

func (g *gate) shut() {
	g.mu.Lock()
	g.cancel()
	g.mu.Unlock()
	g.inside.Wait()
}
