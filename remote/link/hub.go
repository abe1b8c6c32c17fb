// Package link carries actor messages between processes over a dial-out gRPC
// stream, so that a remote actor is an ordinary PID.
//
//	server := link.NewHub(nodeSystem, log).NewServer(link.Targets{
//		link.BrokerTarget: {PID: broker, Accepts: []proto.Message{&messages.Send{}}},
//	}, nil)
//	server.ServeConn(conn, nil)
//
//	hub := link.NewHub(clientSystem, log)
//	ctx.Request(hub.PID("127.0.0.1:10911", link.BrokerTarget), send)
//
// Every request with a sender gets exactly one answer. If the peer gives none,
// it is a [messages.Error]: UNAVAILABLE if the request never left, UNCERTAIN if
// it did. What a message lends is copied before the call that sends it returns. A local PID
// makes no such copy, so code that may meet either follows the rule of package buffer.
//
// Admission, pending calls and rights are those of package edge.
// docs/link.md has the limits, and docs/internals/link.md the wire format.
package link

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/messages"
)

// The names under which a node serves its actors.
const (
	BrokerTarget   = "broker"
	RegistryTarget = "registry"
)

var (
	errClosed = errors.New("the link is closed")
	errEnded  = errors.New("the connection has ended")
)

// Hub joins one actor system to its links, both dialled and served.
type Hub struct {
	system *actor.ActorSystem
	log    *slog.Logger
	limits limits

	credentials Credentials
	// PID addresses begin with one of these, which no other hub shares. A dialled
	// address outlives its streams; a stream's address is never used again.
	dialledPrefix, streamPrefix string

	dialling sync.WaitGroup

	mu         sync.Mutex
	closed     bool
	peers      map[string]*dialledPeer // by host:port
	streams    map[string]*stream      // by PID address
	lastStream uint64
	servers    map[*Server]struct{}
}

// NewHub registers an address resolver with the system. Protoactor does not lock
// its resolvers, so call it before the system sends to any remote PID.
func NewHub(system *actor.ActorSystem, log *slog.Logger) *Hub {
	log = cmp.Or(log, slog.New(slog.DiscardHandler))
	prefix := "link/" + rand.Text()[:10]
	h := &Hub{
		system:        system,
		log:           log,
		limits:        defaultLimits(),
		dialledPrefix: prefix + "/to/",
		streamPrefix:  prefix + "/stream/",
		peers:         map[string]*dialledPeer{},
		streams:       map[string]*stream{},
		servers:       map[*Server]struct{}{},
	}
	system.ProcessRegistry.RegisterAddressResolver(h.resolve)
	return h
}

// PID names a target of the node at address, which is host:port. The first
// message or watch dials, and the PID stays good across redials.
func (h *Hub) PID(address, target string) *actor.PID {
	return actor.NewPID(h.dialledPrefix+address, target)
}

// Close sends what is queued, for a second at most, and ends every link and
// server of the hub. Later requests are answered UNAVAILABLE.
func (h *Hub) Close() {
	h.mu.Lock()
	h.closed = true
	streams := slices.Collect(maps.Values(h.streams))
	servers := slices.Collect(maps.Keys(h.servers))
	h.mu.Unlock()

	ctx, cancel := context.WithTimeout(context.Background(), h.limits.flush)
	defer cancel()
	var closing sync.WaitGroup
	for _, server := range servers {
		closing.Go(func() { server.stop(ctx) })
	}
	streams = slices.DeleteFunc(streams, func(s *stream) bool { return s.server != nil })
	for _, s := range streams {
		s.finish()
	}
	for _, s := range streams {
		select {
		case <-s.done:
		case <-ctx.Done():
			s.abort(errClosed)
		}
	}
	closing.Wait()
	h.dialling.Wait()
}

func (h *Hub) resolve(pid *actor.PID) (actor.Process, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if address, ok := strings.CutPrefix(pid.Address, h.dialledPrefix); ok {
		if h.peers[address] == nil {
			h.peers[address] = &dialledPeer{hub: h, address: address}
		}
		return h.peers[address], true
	}
	if name, ok := strings.CutPrefix(pid.Address, h.streamPrefix); ok {
		if s := h.streams[pid.Address]; s != nil {
			return s, true
		}
		_, address, _ := strings.Cut(name, "/")
		return unreachable{h, address, errEnded}, true
	}
	return nil, false
}

// register gives a stream its PID address. The caller holds h.mu.
func (h *Hub) register(s *stream) {
	h.lastStream++
	s.address = fmt.Sprintf("%s%d/%s", h.streamPrefix, h.lastStream, s.peer)
	h.streams[s.address] = s
}

func (h *Hub) forget(s *stream) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.streams, s.address)
}

// answer completes a local actor's request. Like every delivery it may call back
// into a link, by way of a dead letter, so no lock may be held.
func (h *Hub) answer(asker *actor.PID, answer any) {
	// An answer for an asker that gave up would be logged, bodies and all, as a dead letter.
	if asker != nil && !h.hasStopped(asker) {
		h.deliver(asker, answer, asker)
	}
}

func (h *Hub) deliver(to *actor.PID, message any, sender *actor.PID) {
	h.system.Root.Send(to, &actor.MessageEnvelope{Message: message, Sender: sender})
}

func (h *Hub) terminated(watcher, who *actor.PID) {
	if process, ok := h.system.ProcessRegistry.Get(watcher); ok {
		process.SendSystemMessage(watcher, &actor.Terminated{Who: who, Why: actor.TerminatedReason_AddressTerminated})
	}
}

func (h *Hub) isLocal(pid *actor.PID) bool { return pid.Address == h.system.ProcessRegistry.Address }

func (h *Hub) hasStopped(pid *actor.PID) bool {
	_, alive := h.system.ProcessRegistry.GetLocal(pid.Id)
	return !alive && h.isLocal(pid)
}

// unreachable is the process behind an address that can no longer be reached.
type unreachable struct {
	hub     *Hub
	address string
	cause   error
}

func (u unreachable) SendUserMessage(to *actor.PID, message any) {
	messages.LeaseOf(actor.UnwrapEnvelopeMessage(message)).Release()
	u.hub.answer(askerOf(to, message), notSent(u.address, u.cause))
}

func (u unreachable) SendSystemMessage(to *actor.PID, message any) {
	if watch, ok := message.(*actor.Watch); ok {
		u.hub.terminated(watch.Watcher, to)
	}
}

func (unreachable) Stop(*actor.PID) {}

// askerOf returns who waits for an answer to a message, if anyone. An answer
// carries its addressee as its sender, and is not itself answered.
func askerOf(to *actor.PID, message any) *actor.PID {
	sender := actor.UnwrapEnvelopeSender(message)
	if sender != nil && sender.Id == to.Id && sender.Address == to.Address {
		return nil
	}
	return sender
}

func notSent(address string, cause error) *messages.Error {
	refusal := messages.Errorf(messages.Error_UNAVAILABLE, "not sent to %s: %v", address, cause)
	refusal.NotSent = true
	return refusal
}

func notAnswered(address string, cause error) *messages.Error {
	return messages.Errorf(messages.Error_UNCERTAIN, "no answer from %s: %v", address, cause)
}
