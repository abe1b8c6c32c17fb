package link

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/edge"
)

var (
	errQueueFull = errors.New("the link's queue is full")
	errNotRead   = errors.New("the peer does not read its answers")
)

// stream is one gRPC stream from its dial to its end, and the actor.Process behind every PID
// at its address. outbound.go has the requests that it sends, and inbound.go those that it receives.
type stream struct {
	hub     *Hub
	address string // of its PIDs
	peer    string // host:port
	// ctx ends with the transport, and disconnect makes it end.
	ctx        context.Context
	disconnect func()
	wakeWriter chan struct{}
	done       chan struct{}

	// These are set on the serving side only.
	server         *Server
	caller         edge.Caller // nil unless the server has a guard
	peerHost       netip.AddrPort
	forwarder      edge.Forwarder // nil unless the server is that of a broker's clients
	credit         *edge.Credit
	creditReturned chan struct{}
	memory         *streamMemory
	clientID       atomic.Pointer[string] // that of the last heartbeat

	parts  parts       // belongs to the reader
	paused atomic.Bool // the reader waits, and does not read

	mu        sync.Mutex
	cause     error // why the stream ended; nil until it has
	finishing bool
	beatDue   bool
	out       outbox
	// The link numbers requests itself, so askers' own numbers need not be unique.
	outbound edge.Calls[waiter]
	// A peer's request reaches its target with its id in this table as the sender's RequestId.
	inbound edge.Calls[replyTo]
	senders map[string]*actor.PID // on the dialling side: whom the peer may address
	watches map[watchKey]watch
	clients map[string]*relayedClient // on the serving side: by sender
	pruneAt int
}

type watchKey struct{ watcherAddress, watcherID, whoID string }

type watch struct{ watcher, who *actor.PID }

func newStream(ctx context.Context, hub *Hub, peer string, disconnect func()) *stream {
	return &stream{
		hub:        hub,
		peer:       peer,
		ctx:        ctx,
		disconnect: disconnect,
		wakeWriter: make(chan struct{}, 1),
		done:       make(chan struct{}),
		out:        newOutbox(hub.limits),
		senders:    map[string]*actor.PID{},
		watches:    map[watchKey]watch{},
	}
}

// serveFor makes a new stream the serving side of its link.
func (s *stream) serveFor(server *Server, caller edge.Caller) {
	s.server, s.caller, s.clients = server, caller, map[string]*relayedClient{}
	s.peerHost, _ = netip.ParseAddrPort(s.peer) // stays invalid, and unused, if it is not IP
	if server.openForwarder != nil {
		s.forwarder = server.openForwarder(s.peerHost)
	}
	s.memory = newStreamMemory(s)
	s.out.backlog.Limits = s.out.backlog.Limits.Within(server.budget)
	s.creditReturned = make(chan struct{}, 1)
	s.credit = server.credits.Open(func() { signal(s.creditReturned) })
}

// SendUserMessage answers the request whose id the PID holds, or else sends a
// new message. It never waits for the peer.
func (s *stream) SendUserMessage(to *actor.PID, message any) {
	asker, payload := askerOf(to, message), actor.UnwrapEnvelopeMessage(message)
	if to.RequestId != 0 && asker == nil {
		s.answerInbound(to.RequestId, payload)
		return
	}
	s.send(to.Id, payload, asker)
}

// SendSystemMessage keeps watches on this side. Nothing crosses the wire.
func (s *stream) SendSystemMessage(to *actor.PID, message any) {
	switch m := message.(type) {
	case *actor.Watch:
		s.mu.Lock()
		watches := s.watchesOn(to.Id)
		ended := watches == nil
		if !ended {
			s.prune()
			watches[watchKey{m.Watcher.Address, m.Watcher.Id, to.Id}] = watch{m.Watcher, to}
		}
		s.mu.Unlock()
		if ended {
			s.hub.terminated(m.Watcher, to)
		}
	case *actor.Unwatch:
		s.mu.Lock()
		delete(s.watchesOn(to.Id), watchKey{m.Watcher.Address, m.Watcher.Id, to.Id})
		s.mu.Unlock()
	}
}

// Stop does nothing: a remote actor cannot be stopped.
func (s *stream) Stop(*actor.PID) {}

// prune forgets senders and watchers that have stopped, most of them futures,
// each time their number has doubled. The caller holds s.mu.
func (s *stream) prune() {
	if len(s.senders)+len(s.watches) < s.pruneAt {
		return
	}
	maps.DeleteFunc(s.senders, func(_ string, pid *actor.PID) bool { return s.hub.hasStopped(pid) })
	maps.DeleteFunc(s.watches, func(_ watchKey, w watch) bool { return s.hub.hasStopped(w.watcher) })
	s.pruneAt = 2*(len(s.senders)+len(s.watches)) + 64
}

// signal wakes whoever waits on a channel with room for one, now or when it next looks.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// expire answers the requests, in both directions, that have waited too long.
func (s *stream) expire(now time.Time) {
	var askers []*actor.PID
	s.mu.Lock()
	for _, id := range s.outbound.Overdue(now) {
		call, _ := s.outbound.Remove(id)
		askers = append(askers, call.State.asker)
	}
	unanswered := s.inbound.Overdue(now)
	s.mu.Unlock()

	late := fmt.Errorf("the request expired after %v", s.hub.limits.expiry)
	for _, asker := range askers {
		s.hub.answer(asker, notAnswered(s.peer, late))
	}
	for _, id := range unanswered {
		s.answerInbound(id, messages.Errorf(messages.Error_UNCERTAIN, "%v", late))
	}
}

// finish has the writer send what is queued and then close its half.
func (s *stream) finish() {
	s.mu.Lock()
	s.finishing = true
	s.mu.Unlock()
	signal(s.wakeWriter)
}

func (s *stream) ended() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}

// abort ends the stream and its connection at once.
func (s *stream) abort(cause error) {
	s.end(cause)
	s.disconnect()
}

// end answers every local asker, in order, and tells the watchers.
func (s *stream) end(cause error) {
	s.mu.Lock()
	if s.cause != nil {
		s.mu.Unlock()
		return
	}
	s.cause = cause
	outbound, watches := s.outbound, s.watches
	s.outbound, s.watches, s.senders = edge.Calls[waiter]{}, nil, nil
	for _, client := range s.clients {
		maps.Copy(watches, client.watches)
	}
	s.memory.forgetClients(len(s.clients))
	clear(s.clients)
	s.memory.written(s.out.small)
	s.memory.written(s.out.bulk)
	s.out = newOutbox(s.hub.limits)
	// A Send keeps its credit until it is answered: its bytes are still in a mailbox.
	for _, id := range s.inbound.IDs(edge.Plain, edge.HeldPull) {
		call, _ := s.inbound.Remove(id)
		s.release(call)
	}
	close(s.done)
	s.mu.Unlock()

	s.hub.log.Debug("link ended", "peer", s.peer, "cause", cause)
	if s.forwarder != nil {
		s.forwarder.Close()
	}
	for _, id := range outbound.IDs() {
		if w := outbound.State(id); w.sent {
			s.hub.answer(w.asker, notAnswered(s.peer, cause))
		} else {
			s.hub.answer(w.asker, notSent(s.peer, cause))
		}
	}
	for _, w := range watches {
		s.hub.terminated(w.watcher, w.who)
	}
}
