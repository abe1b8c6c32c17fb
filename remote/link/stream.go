package link

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

var (
	errQueueFull = errors.New("the link's queue is full")
	errNotRead   = errors.New("the peer does not read its answers")
)

// stream is one gRPC stream from its dial to its end, and the actor.Process
// behind every PID at its address. This file has what local actors send to it.
type stream struct {
	hub     *Hub
	address string  // of its PIDs
	peer    string  // host:port
	server  *Server // nil on the dialling side
	caller  Caller  // nil unless the server has a guard
	// ctx ends with the transport, and cut makes it end.
	ctx  context.Context
	cut  func()
	wake chan struct{} // tells the writer to look again
	done chan struct{}

	// Only the reader uses these.
	parts        assembly
	bornHost     netip.AddrPort
	starvedSince time.Time

	paused      atomic.Bool // the reader waits for credit
	creditBytes int         // taken; guarded by the server's admission

	mu        sync.Mutex
	cause     error // why the stream ended; nil until it has
	finishing bool
	beatDue   bool
	out       outbox
	// The link numbers requests itself, so askers' own numbers need not be unique.
	asked     map[uint64]question
	lastAsked uint64
	// A peer's request reaches its target with a ticket as the sender's RequestId.
	owed       map[uint32]debt
	lastTicket uint32
	senders    map[string]*actor.PID // on the dialling side: whom the peer may address
	watches    map[watchKey]watch
	pruneAt    int
}

// question is a local actor's request that awaits its answer.
type question struct {
	asker   *actor.PID
	expires time.Time
	left    bool
}

// debt is a peer's request that awaits its answer.
type debt struct {
	asker     string
	requestID uint64 // 0 for a one-way Send, whose answer only returns its credit
	expires   time.Time
	amend     func(proto.Message) proto.Message
	claim
}

type watchKey struct{ watcherAddress, watcherID, whoID string }

type watch struct{ watcher, who *actor.PID }

func newStream(ctx context.Context, hub *Hub, peer string, cut func()) *stream {
	return &stream{
		hub:     hub,
		peer:    peer,
		ctx:     ctx,
		cut:     cut,
		wake:    make(chan struct{}, 1),
		done:    make(chan struct{}),
		parts:   assembly{buffers: &hub.buffers},
		out:     newOutbox(),
		asked:   map[uint64]question{},
		owed:    map[uint32]debt{},
		senders: map[string]*actor.PID{},
		watches: map[watchKey]watch{},
	}
}

// SendUserMessage answers the request whose ticket the PID holds, or else sends a
// new message. It never waits for the peer.
func (s *stream) SendUserMessage(to *actor.PID, message any) {
	asker, payload := askerOf(to, message), actor.UnwrapEnvelopeMessage(message)
	if to.RequestId != 0 && asker == nil {
		s.settle(to.RequestId, payload)
		return
	}
	s.send(to.Id, payload, asker)
}

// SendSystemMessage keeps watches on this side. Nothing crosses the wire.
func (s *stream) SendSystemMessage(to *actor.PID, message any) {
	switch m := message.(type) {
	case *actor.Watch:
		s.mu.Lock()
		ended := s.cause != nil
		if !ended {
			s.prune()
			s.watches[watchKey{m.Watcher.Address, m.Watcher.Id, to.Id}] = watch{m.Watcher, to}
		}
		s.mu.Unlock()
		if ended {
			s.hub.terminated(m.Watcher, to)
		}
	case *actor.Unwatch:
		s.mu.Lock()
		delete(s.watches, watchKey{m.Watcher.Address, m.Watcher.Id, to.Id})
		s.mu.Unlock()
	}
}

// Stop does nothing: a remote actor cannot be stopped.
func (s *stream) Stop(*actor.PID) {}

func (s *stream) send(target string, message any, asker *actor.PID) {
	if push, ok := message.(proto.Message); ok && s.caller != nil {
		if refusal := s.caller.Hear(push); refusal != nil {
			s.hub.answer(asker, refusal)
			return
		}
	}
	e, refusal := encode(message, &s.hub.buffers)
	if refusal == nil {
		e.target = target
		refusal = s.enqueue(e, isBulk(message, e), asker)
	}
	if refusal == nil {
		return
	}
	if asker == nil {
		s.hub.log.Debug("link dropped a one-way message", "peer", s.peer, "cause", refusal.Text)
	}
	s.hub.answer(asker, refusal)
}

func (s *stream) enqueue(e envelope, bulk bool, asker *actor.PID) *messages.Error {
	limits := &s.hub.limits
	room := limits.smallQueueBytes
	if bulk {
		room = limits.bulkQueueBytes
	}
	if asker != nil {
		if e.sender = asker.Id; !s.hub.isLocal(asker) {
			e.sender = asker.Address + "/" + asker.Id
		}
	}
	if refusal := checkIDs(e.header); refusal != nil {
		return refusal
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.cause != nil:
		return notSent(s.peer, s.cause)
	case s.finishing:
		return notSent(s.peer, errClosed)
	case s.out.bytes+e.size() > room:
		return notSent(s.peer, errQueueFull)
	case asker != nil && len(s.asked) >= limits.pending:
		return notSent(s.peer, fmt.Errorf("%d requests await their answers", len(s.asked)))
	}
	if asker != nil {
		s.lastAsked++
		e.requestID = s.lastAsked
		s.asked[e.requestID] = question{asker: asker, expires: time.Now().Add(limits.expiry)}
		if s.server == nil && s.senders[asker.Id] == nil && s.hub.isLocal(asker) {
			s.prune()
			s.senders[asker.Id] = actor.NewPID(asker.Address, asker.Id)
		}
	}
	s.out.push(e, bulk)
	s.wakeWriter()
	return nil
}

func checkIDs(h header) *messages.Error {
	if len(h.target) > maxIDBytes || len(h.sender) > maxIDBytes {
		return messages.Errorf(messages.Error_BAD_REQUEST, "an actor's id is over the link's limit of %d bytes", maxIDBytes)
	}
	return nil
}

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

// settle sends the first answer to a ticket, and drops any other.
func (s *stream) settle(ticket uint32, answer any) {
	s.mu.Lock()
	d, ok := s.owed[ticket]
	delete(s.owed, ticket)
	s.mu.Unlock()
	if !ok {
		return
	}
	if _, dead := answer.(*actor.DeadLetterResponse); dead {
		answer = messages.Errorf(messages.Error_UNAVAILABLE, "the actor that takes this request has stopped")
	}
	if given, ok := answer.(proto.Message); ok && d.amend != nil {
		answer = d.amend(given)
	}
	// In this order, so that a shutdown that has waited for the request flushes its answer.
	s.reply(d.asker, d.requestID, answer)
	s.release(d.claim)
	if pulled, ok := answer.(*messages.Pulled); ok {
		messages.Recycle(pulled.GetRecords())
	}
}

func (s *stream) release(c claim) {
	if s.server != nil {
		s.server.admission.release(s, c)
	}
}

// reply queues an answer. An answer is never dropped from a live stream, so a
// peer that lets too many pile up loses the stream.
func (s *stream) reply(asker string, requestID uint64, answer any) {
	if requestID == 0 {
		return
	}
	e, refusal := encode(answer, &s.hub.buffers)
	if refusal != nil {
		s.hub.log.Error("link cannot carry an answer", "peer", s.peer, "cause", refusal.Text)
		s.reply(asker, requestID, messages.Errorf(messages.Error_INTERNAL, "the answer was lost: %s", refusal.Text))
		return
	}
	e.target, e.requestID, e.reply = asker, requestID, true

	s.mu.Lock()
	queued := s.out.bytes + e.size()
	replace := hasPulledRecords(answer) && queued > s.hub.limits.pulledQueueBytes
	overflow := queued > s.hub.limits.answerQueueBytes
	if !replace && !overflow && s.cause == nil {
		s.out.push(e, isBulk(answer, e))
		s.wakeWriter()
	}
	s.mu.Unlock()

	if replace {
		e.payload.Free()
		s.reply(asker, requestID, messages.Errorf(messages.Error_UNAVAILABLE, "too many pulled messages are waiting for this connection to read them"))
	} else if overflow {
		s.hub.log.Warn("link closed", "peer", s.peer, "cause", errNotRead)
		s.abort(errNotRead)
	}
}

func (s *stream) wakeWriter() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// settleWhere gives one answer to each of the peer's requests that matches.
func (s *stream) settleWhere(match func(debt) bool, answer *messages.Error) {
	var tickets []uint32
	s.mu.Lock()
	for ticket, d := range s.owed {
		if match(d) {
			tickets = append(tickets, ticket)
		}
	}
	s.mu.Unlock()
	for _, ticket := range tickets {
		s.settle(ticket, answer)
	}
}

// expire answers the requests, in both directions, that have waited too long.
func (s *stream) expire(now time.Time) {
	var askers []*actor.PID
	s.mu.Lock()
	for id, q := range s.asked {
		if now.After(q.expires) {
			askers = append(askers, q.asker)
			delete(s.asked, id)
		}
	}
	idle := len(askers) == 0 && len(s.owed) == 0
	s.mu.Unlock()
	if idle {
		return
	}
	late := fmt.Errorf("the request expired after %v", s.hub.limits.expiry)
	for _, asker := range askers {
		s.hub.answer(asker, notAnswered(s.peer, late))
	}
	s.settleWhere(func(d debt) bool { return now.After(d.expires) }, messages.Errorf(messages.Error_UNCERTAIN, "%v", late))
}

// finish has the writer send what is queued and then close its half.
func (s *stream) finish() {
	s.mu.Lock()
	s.finishing = true
	s.mu.Unlock()
	s.wakeWriter()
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
	s.cut()
}

// end answers every open question, in order, and tells the watchers.
func (s *stream) end(cause error) {
	s.mu.Lock()
	if s.cause != nil {
		s.mu.Unlock()
		return
	}
	s.cause = cause
	asked, watches := s.asked, s.watches
	s.asked, s.watches, s.senders, s.out = nil, nil, nil, outbox{}
	// A Send keeps its credit until it is answered: its bytes are still in a mailbox.
	maps.DeleteFunc(s.owed, func(_ uint32, d debt) bool {
		if d.creditBytes == 0 {
			s.release(d.claim)
		}
		return d.creditBytes == 0
	})
	close(s.done)
	s.mu.Unlock()

	s.hub.log.Debug("link ended", "peer", s.peer, "cause", cause)
	for _, id := range slices.Sorted(maps.Keys(asked)) {
		if q := asked[id]; q.left {
			s.hub.answer(q.asker, notAnswered(s.peer, cause))
		} else {
			s.hub.answer(q.asker, notSent(s.peer, cause))
		}
	}
	for _, w := range watches {
		s.hub.terminated(w.watcher, w.who)
	}
}
