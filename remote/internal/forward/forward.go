// Package forward lets any member of a broker group serve any request. A member that does not
// lead passes its clients' requests to the one that does, in their name, and holds them while
// the group elects one. So a client's stale route, or a load balancer's choice, does no harm.
//
//	f := forward.New(config)
//	connection := f.Open(peer) // an edge.Forwarder
//
// A member that leads pays for a look at its own state and an entry in a table, and no message
// goes through a mailbox here. A lone broker's sends pay only for the look.
// docs/internals/link.md has the rules.
package forward

import (
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/remote/internal/edge"
)

const (
	// holdTime is how long a request waits for a leader. Java's producer has 3 s for all its attempts.
	holdTime = 1500 * time.Millisecond
	// repeatPause follows the refusal of a broker that is about to lead, or has just stopped.
	repeatPause = 5 * time.Millisecond
	// handoverGrace is how long a replaced leader's answers are still awaited.
	// One that has handed over has answered everything, but its answers may come after the news.
	handoverGrace = 750 * time.Millisecond
	// masterTime is how long after its last write a client is taken to mean the master.
	// Consumers commit every 5 s, and a stale route ends within 30.
	masterTime = 45 * time.Second
)

// Lead says who takes the writes of a broker's group. With no field set nobody does, nor is about to.
type Lead struct {
	// Here: the broker itself does. Otherwise Address is the replication address of the one that does.
	Here    bool
	Address string
	// Electing: neither, but one is likely to in a moment.
	Electing bool
	// Alone: it leads, and has no replica that could take over.
	Alone bool
}

// Config is what a Member is made from.
type Config struct {
	System *actor.ActorSystem
	// Lead reads the broker's present state, and Changed has a signal after each change of it.
	Lead    func() Lead
	Changed <-chan struct{}
	// Dial addresses edge.ForwardTarget at a replication address.
	Dial func(address string) *actor.PID
	// Address is the broker's own replication address.
	Address string
	// Balanced: the group has a load balancer before it, so every client means the master.
	Balanced bool
}

// Member forwards for one broker.
type Member struct {
	Config
	closing chan struct{}
	running sync.WaitGroup

	mu       sync.Mutex
	sessions map[*session]struct{}
	// ledUntil is when the broker was last seen to stop leading.
	ledUntil time.Time
	leads    bool
}

// New starts a Member, which runs until Close.
func New(config Config) *Member {
	m := &Member{Config: config, closing: make(chan struct{}), sessions: map[*session]struct{}{}, leads: config.Lead().Here}
	m.running.Go(m.followLead)
	return m
}

// Open is an edge.OpenForwarder.
func (m *Member) Open(peer netip.AddrPort) edge.Forwarder {
	s := &session{member: m, peer: peer, calls: map[uint32]*call{}, announcements: map[string]*announcement{}}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sessions[s] = struct{}{}
	return s
}

// LastLed is when the broker last led its group. It is zero if it never has.
func (m *Member) LastLed() time.Time {
	m.noteLead()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.leads {
		return time.Now()
	}
	return m.ledUntil
}

// Close comes after that of every connection.
func (m *Member) Close() {
	close(m.closing)
	m.running.Wait()
}

func (m *Member) followLead() {
	for {
		select {
		case <-m.Changed:
		case <-m.closing:
			return
		}
		m.noteLead()
		for _, s := range m.allSessions() {
			s.wake()
		}
	}
}

func (m *Member) noteLead() {
	m.mu.Lock()
	defer m.mu.Unlock()
	leads := m.Lead().Here
	if m.leads && !leads {
		m.ledUntil = time.Now()
	}
	m.leads = leads
}

func (m *Member) allSessions() []*session {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.sessions))
}

func (m *Member) forget(s *session) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.sessions, s)
}
