// Package relay lets a gateway serve every broker of the cluster at one address. It knows which
// broker leads each group, gives each client a PID, and passes that client's requests on: straight
// to this node's broker, or over the link with the client's identity, for that broker to judge.
//
//	caller, refusal := r.Authenticate(ctx, peerAddress, accessKey, proves) // for each call
//	session, refusal := r.Open(onPush)                                     // for each client
//	topic, refusal := r.Topic(ctx, "orders")
//	sent, refusal := relay.Ask[*messages.Sent](ctx, session, caller, topic.Route.Queues[0].BrokerName, send)
//
// All of it is safe for concurrent use. It blocks, so it is for goroutines and not for actors.
package relay

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/remote/internal/access"
	"github.com/troupemq/troupe/remote/internal/edge"
)

// Limits on what clients have under way.
const (
	MaxSessions = 100_000
	// MaxSessionCalls holds for each kind of request: sends, those that wait for messages, and the rest.
	MaxSessionCalls = 10_000
	// Sends that are not answered may have SessionSendBytes for one client, and SendBytes for all.
	SessionSendBytes = 16 << 20
	SendBytes        = 64 << 20
)

const (
	// upkeepInterval is how often lost heartbeats are said again, and overdue calls ended.
	upkeepInterval = 500 * time.Millisecond
	// closeWait is how long Close waits for popped messages to be given back.
	closeWait = time.Second
)

// Config is what a relay is made of. Only System, Broker and BrokerName must be set.
type Config struct {
	System *actor.ActorSystem
	// Broker is this node's own. Address is its host:port, as routes give it.
	Broker                       *actor.PID
	BrokerName, Cluster, Address string
	// Dial names the broker at another address twice: for this node's own requests, and for an edge.Relayed.
	Dial func(address string) (direct, relayed *actor.PID)
	// Guard is nil with access control off.
	Guard *access.Guard
	// Budget is the node's. If it is nil, memory is plenty.
	Budget *budget.Budget
	Log    *slog.Logger
}

// Relay is one node's way to all brokers. Until SetRouteWatcher it knows only its own.
type Relay struct {
	config  Config
	credits *edge.Credits
	brokers *brokers
	topics  *topics
	outages *outages
	// routeWatcher is nil while there are no name servers. It pushes routes to inbox.
	routeWatcher atomic.Pointer[actor.PID]
	inbox        *actor.PID
	// own is the session for what must be asked after a client has gone.
	own *Session

	draining, closing context.Context
	drain, cancel     context.CancelFunc
	upkeep, tasks     sync.WaitGroup

	mu       sync.Mutex
	sessions map[*Session]struct{}
	closed   bool
}

// New starts a relay, which runs until Close.
func New(config Config) *Relay {
	config.Log = cmp.Or(config.Log, slog.Default())
	limits := edge.CreditLimits{SendBytes: SessionSendBytes, ServerSendBytes: SendBytes, ReservedSendBytes: SessionSendBytes, SendWait: 2 * time.Second}
	r := &Relay{config: config, credits: edge.NewCredits(limits).Within(cmp.Or(config.Budget, budget.New(0))), sessions: map[*Session]struct{}{}}
	r.closing, r.cancel = context.WithCancel(context.Background())
	r.draining, r.drain = context.WithCancel(r.closing)
	r.brokers, r.topics, r.outages = newBrokers(r), newTopics(r), newOutages(r)
	r.inbox, _ = config.System.ProcessRegistry.Add(routeInbox{r}, "relay"+config.System.ProcessRegistry.NextId())
	r.own, _ = r.Open(nil)
	r.upkeep.Go(r.keepUp)
	return r
}

// SetRouteWatcher names the actor that speaks for all the name servers, in place of any earlier
// one. It answers GetRoute and GetCluster, and takes local.WatchTopicRoute.
func (r *Relay) SetRouteWatcher(watcher *actor.PID) {
	r.routeWatcher.Store(watcher)
	r.topics.followAgain()
	r.brokers.poll()
}

// BrokerName names the group of this node's own broker.
func (r *Relay) BrokerName() string { return r.config.BrokerName }

// Drain begins a shutdown. Requests that wait for messages are refused, and none is repeated.
func (r *Relay) Drain() { r.drain() }

// Draining is closed once a shutdown has begun.
func (r *Relay) Draining() <-chan struct{} { return r.draining.Done() }

// Close ends every session and answers every call. It leaves no goroutine.
func (r *Relay) Close() {
	r.drain()
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()

	timeout := time.AfterFunc(closeWait, r.cancel)
	r.tasks.Wait()
	timeout.Stop()
	r.cancel()
	r.upkeep.Wait()
	for _, s := range r.allSessions() {
		s.Close()
		s.failCalls(messages.Errorf(messages.Error_UNCERTAIN, "the node has shut down before the answer came"))
	}
	r.config.System.ProcessRegistry.Remove(r.inbox)
}

// spawn runs a task that Close waits for, unless the relay is closed. It reports whether the task runs.
func (r *Relay) spawn(task func()) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.closed {
		r.tasks.Go(task)
	}
	return !r.closed
}

func (r *Relay) allSessions() []*Session {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.sessions))
}

// keepUp does what no caller waits for: regularly, and at once when a group has a new leader.
func (r *Relay) keepUp() {
	ticker := time.NewTicker(upkeepInterval)
	defer ticker.Stop()
	for {
		outdated := r.brokers.table.Load().outdated
		now := time.Now()
		for _, s := range r.allSessions() {
			s.expireCalls(now)
			s.repeatHeartbeats(now)
		}
		r.topics.forgetUnused(now)
		select {
		case <-ticker.C:
		case <-outdated:
		case <-r.closing.Done():
			return
		}
	}
}

func unavailable(format string, args ...any) *messages.Error {
	return messages.Errorf(messages.Error_UNAVAILABLE, format, args...)
}

func shuttingDown() *messages.Error { return unavailable("the node is shutting down") }
