package forward

import (
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/edge"
)

const leaderA, leaderB = "a", "b"

var clientAddress = netip.MustParseAddrPort("127.0.0.9:5000")

// asked is a request as a broker has got it.
type asked struct {
	request proto.Message
	client  edge.Client
	sender  *actor.PID
}

// inbox is a process that keeps what it is sent.
type inbox struct {
	pid *actor.PID

	mu       sync.Mutex
	got      []asked
	watchers []*actor.PID
	// keeps, if set, decides whether a message counts.
	keeps func(to *actor.PID, message proto.Message) bool
}

func (b *inbox) SendUserMessage(to *actor.PID, envelope any) {
	_, content, sender := actor.UnwrapEnvelope(envelope)
	got := asked{sender: sender}
	if relayed, ok := content.(*edge.Relayed); ok {
		got.request, got.client = relayed.Request, relayed.Client
	} else {
		got.request = content.(proto.Message)
	}
	if b.keeps == nil || b.keeps(to, got.request) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.got = append(b.got, got)
	}
}

func (b *inbox) SendSystemMessage(_ *actor.PID, message any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.watchers = append(b.watchers, message.(*actor.Watch).Watcher)
}

func (*inbox) Stop(*actor.PID) {}

// take returns what has come since the last call, once everything has settled.
func (b *inbox) take() (got []asked) {
	synctest.Wait()
	b.mu.Lock()
	defer b.mu.Unlock()
	got, b.got = b.got, nil
	return got
}

// world is one connection to a member, with its own broker and two others that answer as a test tells them. Its time is simulated.
type world struct {
	*testing.T
	system            *actor.ActorSystem
	member            *Member
	connection        edge.Forwarder
	client, own, a, b *inbox
	lead              atomic.Pointer[Lead]
	changed           chan struct{}
	lastID            uint32
}

func inWorld(t *testing.T, lead Lead, balanced bool, test func(w *world)) {
	system := actor.NewActorSystem()
	defer system.Shutdown()
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, system: system, changed: make(chan struct{}, 1)}
		w.client, w.own, w.a, w.b = w.newInbox("client"), w.newInbox("own"), w.newInbox(leaderA), w.newInbox(leaderB)
		w.client.keeps = func(to *actor.PID, message proto.Message) bool {
			return to.RequestId == 0 || w.connection.Answered(to.RequestId, message)
		}
		w.lead.Store(&lead)
		w.member = New(Config{System: system, Lead: func() Lead { return *w.lead.Load() }, Changed: w.changed,
			Dial: system.NewLocalPID, Address: "own:1", Balanced: balanced})
		defer w.member.Close()
		w.connection = w.member.Open(clientAddress)
		defer w.connection.Close()
		test(w)
	})
}

func (w *world) newInbox(name string) *inbox {
	b := new(inbox)
	b.pid, _ = w.system.ProcessRegistry.Add(b, name)
	return b
}

func (w *world) setLead(lead Lead) {
	w.lead.Store(&lead)
	w.changed <- struct{}{}
	synctest.Wait()
}

func (w *world) ask(request proto.Message) {
	w.lastID++
	sender := &actor.PID{Address: w.client.pid.Address, Id: w.client.pid.Id, RequestId: w.lastID}
	w.connection.Ask(edge.Grant{To: w.own.pid, Message: request}, request, sender)
}

// send asks to store each text, in a Send of its own.
func (w *world) send(texts ...string) {
	for _, text := range texts {
		w.ask(&messages.Send{Records: []byte(text)})
	}
}

func (w *world) answer(to asked, answer proto.Message) {
	w.system.Root.RequestWithCustomSender(to.sender, answer, to.sender)
}

// sendsAt requires that a broker has got exactly these sends since it was last looked at.
func (w *world) sendsAt(broker *inbox, want ...string) []asked {
	w.Helper()
	got := broker.take()
	var texts []string
	for _, one := range got {
		texts = append(texts, string(one.request.(*messages.Send).Records))
	}
	require.Equal(w, want, texts)
	return got
}

// only requires that an inbox has got one message, of a type.
func only[T proto.Message](w *world, b *inbox) (T, asked) {
	w.Helper()
	got := b.take()
	require.Len(w, got, 1)
	require.IsType(w, *new(T), got[0].request)
	return got[0].request.(T), got[0]
}

func (w *world) requireRefusal(code messages.Error_Code) {
	w.Helper()
	refusal, _ := only[*messages.Error](w, w.client)
	require.Equal(w, code, refusal.Code)
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func notLeading() *messages.Error { return messages.NotLeading("it follows") }
