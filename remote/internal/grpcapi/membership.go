package grpcapi

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
)

const (
	// maxClientSubscribedBytes bounds the topics and filters that are remembered of one client.
	maxClientSubscribedBytes = 1 << 20
	// interestOverheadBytes is what an interest counts as, beside its texts.
	interestOverheadBytes = 256
	// announceGap is how long an announcement is trusted, well within a broker's lease of two minutes.
	announceGap = 30 * time.Second
)

// interest is a topic that a client reads as a group or, if the group is empty, sends to.
type interest struct{ group, topic string }

// filter is a subscription's filter, as a value that can be compared.
type filter struct {
	language   messages.Subscription_Language
	expression string
}

func (f filter) on(topic string) *messages.Subscription {
	return &messages.Subscription{Topic: topic, Language: f.language, Expression: f.expression}
}

// membership is what a client reads and sends, and which brokers have been told. It is safe for concurrent use.
type membership struct {
	memory *budget.Share

	mu        sync.Mutex
	interests map[interest]filter
	bytes     int64
	// version rises with each change of the interests.
	version   uint64
	announced map[string]announcement // by broker
	// poll is how long the client's Settings say that a receive waits.
	poll time.Duration
	// ended is done once the client has said that it terminates. It is made when it is first needed.
	ended context.Context
	end   context.CancelFunc
}

type announcement struct {
	version uint64
	at      time.Time
}

func interestBytes(key interest, f filter) int64 {
	return int64(interestOverheadBytes + len(key.group) + len(key.topic) + len(f.expression))
}

// add notes one interest, or its new filter.
func (m *membership) add(key interest, f filter) *v2.Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	old, known := m.interests[key]
	if known && old == f {
		return nil
	}
	bytes := m.bytes + interestBytes(key, f)
	if known {
		bytes -= interestBytes(key, old)
	}
	if status := m.resize(bytes); status != nil {
		return status
	}
	if m.interests == nil {
		m.interests = map[interest]filter{}
	}
	m.interests[key] = f
	m.version++
	return nil
}

// subscribe makes a consumer's Settings all of its interests. It keeps the map.
func (m *membership) subscribe(interests map[interest]filter, poll time.Duration) *v2.Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.poll = poll
	if maps.Equal(m.interests, interests) {
		return nil
	}
	var bytes int64
	for key, f := range interests {
		bytes += interestBytes(key, f)
	}
	if status := m.resize(bytes); status != nil {
		return status
	}
	m.interests = interests
	m.version++
	return nil
}

func (m *membership) resize(bytes int64) *v2.Status {
	if bytes > maxClientSubscribedBytes {
		return failure(v2.Code_PAYLOAD_TOO_LARGE, "the client's topics and filters have more than %d bytes", maxClientSubscribedBytes)
	}
	if growth := bytes - m.bytes; growth <= 0 {
		m.memory.Return(-growth)
	} else if !m.memory.TryTake(growth) {
		return noRoomIn(m.memory)
	}
	m.bytes = bytes
	return nil
}

// clear forgets everything, and ends the receives that wait. It returns what the client must take leave of.
func (m *membership) clear() (interests []interest, brokers []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	interests = slices.Collect(maps.Keys(m.interests))
	brokers = slices.Collect(maps.Keys(m.announced))
	if m.end != nil {
		m.end()
	}
	m.memory.Return(m.bytes)
	m.interests, m.announced, m.bytes = nil, nil, 0
	m.ended, m.end = nil, nil
	m.version++
	return interests, brokers
}

func (m *membership) isEmpty() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.interests) == 0
}

// forReceive returns the client's own polling time, or 0, and a context that is done when it terminates.
func (m *membership) forReceive() (poll time.Duration, ended context.Context) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ended == nil {
		m.ended, m.end = context.WithCancel(context.Background())
	}
	return m.poll, m.ended
}

// snapshot returns a copy of the interests, and their keys in order.
func (m *membership) snapshot() (keys []interest, interests map[interest]filter, version uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	keys = slices.SortedFunc(maps.Keys(m.interests), func(a, b interest) int {
		return cmp.Or(cmp.Compare(a.group, b.group), cmp.Compare(a.topic, b.topic))
	})
	return keys, maps.Clone(m.interests), m.version
}

// isKnownTo reports whether a broker has lately been told of all the interests.
func (m *membership) isKnownTo(broker string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	last, told := m.announced[broker]
	return told && last.version == m.version && time.Since(last.at) < announceGap
}

func (m *membership) noteAnnounced(broker string, version uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.announced == nil {
		m.announced = map[string]announcement{}
	}
	m.announced[broker] = announcement{version: version, at: time.Now()}
}
