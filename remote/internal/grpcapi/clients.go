package grpcapi

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/relay"
)

const (
	maxClients = 20_000
	// clientBytes is what a client is taken to cost, apart from its topics and filters.
	clientBytes = 2 << 10
	// clientIdle is how long a client with no call and no stream is remembered. It is the brokers' lease on a member.
	clientIdle = 2 * time.Minute
	// streamGrace replaces clientIdle once a client's last Telemetry stream has ended. Most likely its
	// process is gone, but Java and Node open a broken stream again after a second.
	streamGrace = 3 * time.Second
	sweepGap    = 500 * time.Millisecond
)

// clientKey includes the account, so that nobody takes over the session of another by using its id.
type clientKey struct{ id, account string }

// client is one program, by its client id. Its calls may come on any connection.
type client struct {
	key      clientKey
	language language
	session  *relay.Session

	membership  membership
	checks      checkQueue
	sends       combiner[sendPart, stored]
	acks        combiner[[]*messages.Receipt, []*messages.Error]
	replies     lastReplies
	unsentBytes atomic.Int64

	// The table's lock guards these. A Telemetry stream counts as a call.
	calls     int
	idleSince time.Time
	idleLimit time.Duration
}

// clientTable has the clients that have called lately. Forgetting one closes its session.
type clientTable struct {
	service *Service

	mu       sync.Mutex
	byKey    map[clientKey]*client
	limit    int
	sweeper  *time.Timer // nil while there are no clients
	madeRoom time.Time
	closed   bool
}

func newClientTable(service *Service) *clientTable {
	return &clientTable{service: service, byKey: map[clientKey]*client{}, limit: maxClients}
}

// enter finds or adds a client, and keeps it until exit.
func (t *clientTable) enter(ctx context.Context, key clientKey) (*client, *v2.Status) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.byKey[key]
	if c == nil {
		var status *v2.Status
		c, status = t.add(key, languageOf(ctx))
		if status != nil {
			return nil, status
		}
	}
	c.calls++
	c.idleLimit = clientIdle
	return c, nil
}

func (t *clientTable) exit(c *client) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c.calls--
	if c.calls == 0 {
		c.idleSince = time.Now()
	}
}

// expectGone shortens the time for which a client is remembered, unless it calls again.
func (t *clientTable) expectGone(c *client) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c.idleLimit = streamGrace
}

func (t *clientTable) add(key clientKey, language language) (*client, *v2.Status) {
	if t.closed {
		return nil, failure(v2.Code_INTERNAL_SERVER_ERROR, "the node is shutting down")
	}
	memory := t.service.budget.Members
	if len(t.byKey) >= t.limit || !memory.HasSpareRoom() {
		t.makeRoom()
	}
	if len(t.byKey) >= t.limit {
		return nil, failure(v2.Code_TOO_MANY_REQUESTS, "the node has %d gRPC clients, which is the limit", t.limit)
	}
	if !memory.TryTake(clientBytes) {
		return nil, noRoomIn(memory)
	}
	c := &client{key: key, language: language}
	c.membership.memory = memory
	c.checks.ready = make(chan struct{}, 1)
	session, refusal := t.service.relay.Open(t.service.pushTo(c))
	if refusal != nil {
		memory.Return(clientBytes)
		return nil, refused(refusal)
	}
	c.session = session
	t.byKey[key] = c
	if t.sweeper == nil {
		t.sweeper = time.AfterFunc(sweepGap, t.sweep)
	}
	return c, nil
}

// makeRoom forgets the idle clients that are in no group, and so lose nothing by it.
// A flood of new ids therefore pushes out its own.
func (t *clientTable) makeRoom() {
	if time.Since(t.madeRoom) < sweepGap {
		return
	}
	t.madeRoom = time.Now()
	for _, c := range t.byKey {
		if c.calls == 0 && c.membership.isEmpty() {
			t.forget(c)
		}
	}
}

// forgetIdle forgets the clients that have been idle for too long.
func (t *clientTable) forgetIdle(now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.byKey {
		if c.calls == 0 && now.Sub(c.idleSince) > c.idleLimit {
			t.forget(c)
		}
	}
}

// sweep runs regularly while there are clients.
func (t *clientTable) sweep() {
	t.forgetIdle(time.Now())
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sweeper = nil
	if len(t.byKey) > 0 {
		t.sweeper = time.AfterFunc(sweepGap, t.sweep)
	}
}

func (t *clientTable) forget(c *client) {
	delete(t.byKey, c.key)
	c.membership.clear()
	c.session.Close()
	t.service.budget.Members.Return(clientBytes)
}

func (t *clientTable) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	if t.sweeper != nil {
		t.sweeper.Stop()
	}
	for _, c := range t.byKey {
		t.forget(c)
	}
}
