package link

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/remote/link/internal/grpccall"
)

// dialledPeer is the actor.Process behind a dialled address. It hands each message to
// its current stream, and makes a new one when that has ended.
type dialledPeer struct {
	hub     *Hub
	address string

	current  atomic.Pointer[stream]
	nextDial time.Time // guarded by hub.mu
}

func (p *dialledPeer) SendUserMessage(to *actor.PID, message any) {
	if s := p.stream(); s != nil {
		s.send(to.Id, actor.UnwrapEnvelopeMessage(message), askerOf(to, message))
	} else {
		unreachable{p.hub, p.address, errClosed}.SendUserMessage(to, message)
	}
}

func (p *dialledPeer) SendSystemMessage(to *actor.PID, message any) {
	s := p.current.Load()
	if _, watch := message.(*actor.Watch); watch {
		s = p.stream()
	}
	if s != nil {
		s.SendSystemMessage(to, message)
	} else {
		unreachable{p.hub, p.address, errClosed}.SendSystemMessage(to, message)
	}
}

func (p *dialledPeer) Stop(*actor.PID) {}

// stream returns a stream that is open or being dialled, or nil if the hub is closed.
func (p *dialledPeer) stream() *stream {
	if s := p.current.Load(); s != nil && !s.ended() {
		return s
	}
	h := p.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	if s := p.current.Load(); s != nil && !s.ended() {
		return s
	}
	if h.closed {
		return nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	s := newStream(ctx, h, p.address, cancel)
	h.register(s)
	p.current.Store(s)

	// The pause keeps an actor that asks again at each refusal from spinning.
	pause := max(time.Until(p.nextDial), 0)
	p.nextDial = time.Now().Add(pause + h.limits.redialPause)
	h.dialling.Go(func() {
		defer h.forget(s)
		select {
		case <-time.After(pause):
			s.abort(s.dialAndRun())
		case <-s.done:
		}
	})
	return s
}

// dialAndRun returns when the stream is over, with the cause if the dial failed.
// Nothing leaves before the server has opened the link, so until then no request is UNCERTAIN.
func (s *stream) dialAndRun() error {
	limit := s.hub.limits.dial
	timeout := time.AfterFunc(limit, func() { s.abort(fmt.Errorf("no connection within %v", limit)) })
	defer timeout.Stop()

	host, dialled := SplitPinned(s.peer)
	if dialled == "" {
		return errors.New("the name has no address")
	}
	// A name is looked up at every dial, since the node behind it may have moved.
	socket, err := new(net.Dialer).DialContext(s.ctx, "tcp", dialled)
	if err != nil {
		return err
	}
	defer socket.Close()
	defer context.AfterFunc(s.ctx, func() { _ = socket.Close() })()
	conn, credentials := &activityConn{Conn: socket}, s.hub.credentials
	handshake := handshakeState{nonce: newNonce(), accessKey: credentials.AccessKey}
	var carrier net.Conn = conn
	if credentials.TLS != nil {
		carrier, handshake.tls, err = credentials.encrypt(s.ctx, conn, host)
		if err != nil {
			return fmt.Errorf("no TLS: %w", err)
		}
	}
	t, err := grpccall.Dial(carrier, method, credentials.dialMetadata(handshake))
	if err != nil {
		return fmt.Errorf("no link is served there: %w", err)
	}
	if err := credentials.prove(t, handshake); err != nil {
		return err
	}
	timeout.Stop()

	var pumps sync.WaitGroup
	pumps.Go(func() { s.monitor(conn) })
	pumps.Go(func() {
		s.write(t)
		_ = t.End(grpccall.OK, "") // the server ends the stream once it has read everything
	})
	s.read(t)
	s.disconnect()
	_ = socket.Close() // first, or TLS would wait to say goodbye
	t.Close()
	pumps.Wait()
	return errEnded
}

func (c Credentials) encrypt(ctx context.Context, conn net.Conn, host string) (net.Conn, *tls.ConnectionState, error) {
	config := c.TLS().Clone()
	if config.ServerName == "" {
		config.ServerName = host
	}
	if c.CheckPeer != nil { // a session's own ServerName is empty for an IP address
		config.VerifyConnection = func(session tls.ConnectionState) error { return c.CheckPeer(config.ServerName, &session) }
	}
	secured := tls.Client(conn, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		return nil, nil, err
	}
	return secured, new(secured.ConnectionState()), nil
}
