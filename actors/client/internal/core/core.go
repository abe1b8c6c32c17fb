// Package core has what all parts of the SDK share: the kinds of error, the gate
// that Close shuts, and the usual time limits.
package core

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/rpc"
)

// The kinds of error. Package client exports and documents them.
var (
	ErrClosed      = errors.New("troupe: closed")
	ErrInvalid     = errors.New("troupe: invalid")
	ErrNoTopic     = errors.New("troupe: no such topic")
	ErrNotFound    = errors.New("troupe: not found")
	ErrDenied      = errors.New("troupe: not allowed")
	ErrUnavailable = errors.New("troupe: unavailable")
	ErrMasterOnly  = errors.New("troupe: stored on the master only")
	ErrGiveUp      = errors.New("troupe: giving up on the message")
)

// ErrUncertain is an ErrUnavailable after which the request may have taken effect.
var ErrUncertain = fmt.Errorf("%w", ErrUnavailable)

// Classify gives a server's refusal its kind. Other errors pass unchanged.
func Classify(err error) error {
	refusal, ok := errors.AsType[*messages.Error](err)
	if !ok {
		return err
	}
	kind := ErrUnavailable
	switch refusal.Code {
	case messages.Error_BAD_REQUEST, messages.Error_BAD_MESSAGE, messages.Error_BAD_FILTER:
		kind = ErrInvalid
	case messages.Error_NO_TOPIC:
		kind = ErrNoTopic
	case messages.Error_NOT_FOUND, messages.Error_OFFLINE:
		kind = ErrNotFound
	case messages.Error_UNCERTAIN, messages.Error_INTERNAL:
		kind = ErrUncertain
	case messages.Error_NO_PERMISSION, messages.Error_NO_GROUP:
		kind = ErrDenied
	case messages.Error_NOT_SUPPORTED:
		kind = errors.ErrUnsupported
	}
	return fmt.Errorf("%w: %s", kind, refusal.Text)
}

// Uncertain reports whether a refused request may have taken effect. It is false for nil.
func Uncertain(refusal *messages.Error) bool {
	return refusal != nil && (refusal.Code == messages.Error_UNCERTAIN || refusal.Code == messages.Error_INTERNAL)
}

// Transient reports whether a refusal says nothing of the request itself. It is false for nil.
func Transient(refusal *messages.Error) bool {
	return refusal.GetCode() == messages.Error_UNAVAILABLE || Uncertain(refusal)
}

const (
	// AskTimeout bounds one request that a server should answer at once.
	AskTimeout = 3 * time.Second
	// RetryPause comes before a failed request is made again.
	RetryPause = 200 * time.Millisecond
	// HeartbeatInterval is how often brokers hear from a client to which nothing happens.
	HeartbeatInterval = 10 * time.Second
	// PortionBytes is the size of a Send. It fits the processor's cache, and passes while larger ones wait for a broker's memory.
	PortionBytes = 240 << 10
	// PullBytes is the size of a Pulled. The link need not cut it up.
	PullBytes = 496 << 10
)

// Gate counts the calls under way, and lets no more in once it is shut.
type Gate struct {
	// Closing ends when Shut is called.
	Closing context.Context
	cancel  context.CancelFunc
	mu      sync.RWMutex
	inside  sync.WaitGroup
}

func NewGate() *Gate {
	closing, cancel := context.WithCancel(context.Background())
	return &Gate{Closing: closing, cancel: cancel}
}

// Enter admits a call, which must Leave, or returns ErrClosed.
func (g *Gate) Enter() error {
	g.mu.RLock()
	defer g.mu.RUnlock()
	if g.Closing.Err() != nil {
		return ErrClosed
	}
	g.inside.Add(1)
	return nil
}

func (g *Gate) Leave() { g.inside.Done() }

// Begin admits a call until end. Its context ends with ErrClosed when the gate is shut.
func (g *Gate) Begin(ctx context.Context) (_ context.Context, end func(), _ error) {
	if err := g.Enter(); err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	forget := context.AfterFunc(g.Closing, func() { cancel(ErrClosed) })
	return ctx, func() {
		forget()
		cancel(nil)
		g.Leave()
	}, nil
}

// Shut refuses new calls, and waits for those under way.
func (g *Gate) Shut() {
	g.mu.Lock()
	g.cancel()
	g.mu.Unlock()
	g.inside.Wait()
}

// Retry repeats an attempt for as long as the servers are unavailable, until ctx ends.
func Retry(ctx context.Context, attempt func() error) error {
	for {
		err := attempt()
		if !errors.Is(err, ErrUnavailable) {
			return err
		}
		if !rpc.Sleep(ctx, RetryPause) {
			return fmt.Errorf("%w: %w", err, context.Cause(ctx))
		}
	}
}
