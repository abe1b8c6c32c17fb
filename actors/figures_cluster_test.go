package actors_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
)

// This file has the cluster of figures_test.go, and the random things that happen to it.

const (
	// otherTopic is read by some groups besides topic.
	otherTopic = "refunds"
	// A retry of soonLevel is due in a second, and one of lateLevel only when the test says so.
	soonLevel, lateLevel = 1, 2
	lateDelay            = 48 * time.Hour
	// recordsTime is enough for a subscriber record to reach every broker.
	recordsTime = 2100 * time.Millisecond
)

// site is a name server with its cluster admin, and some masters.
type site struct {
	*testCluster
	random  *rand.Rand
	names   *host
	brokers []*host
	// topics has each broker's topics as they were last put.
	topics map[*host]map[string]*messages.Topic
	// sentMS has a time from just before each run of sends.
	sentMS []int64
	sent   int
}

// openSite starts brokers named a, b and so on, with no topics. Each is first passed to prepare.
func (f *testCluster) openSite(brokers int, prepare func(*host)) *site {
	s := &site{testCluster: f, random: rand.New(rand.NewPCG(1, 1)), topics: map[*host]map[string]*messages.Topic{}}
	s.names = f.newHost("names")
	s.names.keepsClusterAdmin, s.names.memoryBytes = true, 1<<30
	inThisCentury(s.names.testNode)
	s.names.startNames()
	for i := range brokers {
		h := f.newBroker(i+1, commitlog.Master, 0, s.names)
		h.settings.Name, h.settings.DelayLevels, h.memoryBytes = string(rune('a'+i)), []time.Duration{time.Second, lateDelay}, 1<<30
		inThisCentury(h.testNode)
		prepare(h)
		s.brokers, s.topics[h] = append(s.brokers, h.startBroker()), map[string]*messages.Topic{}
	}
	return s
}

// askAdmin returns once the cluster admin has answered, which may first wait for a broker that is down.
func (s *site) askAdmin(request proto.Message) *call {
	s.Helper()
	c := s.names.beginAt(s.names.node.ClusterAdmin, request)
	c.answers <- c.waitFor(time.Minute)
	return c
}

func (s *site) summary(group string) *messages.GroupList_Row {
	s.Helper()
	return result[*messages.GroupDetail](s.askAdmin(&messages.ShowGroup{Name: group})).Summary
}

func (s *site) nowMS() int64 { return s.names.clock.Wall().UnixMilli() }

func (s *site) chance(oneIn int) bool { return s.random.IntN(oneIn) == 0 }

func pick[T any](s *site, choices ...T) T { return choices[s.random.IntN(len(choices))] }

// put gives a broker a topic, or changes its queues. Its own retention is an hour.
func (s *site) put(h *host, name string, readQueues, writeQueues int32) {
	s.Helper()
	request := newTopic(name, writeQueues)
	request.Topic.ReadQueues, request.Topic.Attributes = readQueues, map[string]string{messages.RetentionAttribute: "1h"}
	s.topics[h][name] = proto.CloneOf(request.Topic)
	result[*messages.Done](h.begin(request))
}

// fill stores messages in a queue, with the tags a, b and c in turn. The tag is also their property "kind".
func (s *site) fill(h *host, name string, queue int32, count int) {
	s.Helper()
	time.Sleep(5 * time.Millisecond)
	s.sentMS = append(s.sentMS, s.nowMS())
	for range count {
		s.sent++
		tag := string(rune('a' + s.sent%3))
		properties := messages.Properties(nil).Append(messages.PropertyTags, tag).Append("kind", tag).
			Append(messages.PropertyUniqueID, fmt.Sprintf("%032X", s.sent))
		fields := &messages.Fields{Topic: name, QueueID: queue, Body: fmt.Append(nil, s.sent), Properties: properties}
		h.begin(&messages.Send{Records: messages.AppendRecord(nil, fields), Batches: []uint32{1}}).stored()
	}
	time.Sleep(5 * time.Millisecond)
}

// fillAny stores a few messages in some queue of a broker, which may be one that is not read.
func (s *site) fillAny(h *host) {
	name := pick(s, topic, topic, otherTopic)
	if config := s.topics[h][name]; config != nil {
		s.fill(h, name, s.random.Int32N(config.WriteQueues), 1+s.random.IntN(6))
	}
}

// changeQueues adds a topic to a broker, adds a queue, or changes how many are read.
func (s *site) changeQueues() {
	h, name := pick(s, s.brokers...), pick(s, topic, otherTopic)
	writeQueues := min(s.topics[h][name].GetWriteQueues()+pick[int32](s, 0, 1), 3)
	writeQueues = max(writeQueues, 1)
	s.put(h, name, max(writeQueues-pick[int32](s, 0, 0, 1), 1), writeQueues)
}

// skipTime lets time pass at once on every node.
func (s *site) skipTime(by time.Duration) {
	time.Sleep(time.Second) // for a new broker to save its clock
	for _, h := range s.all {
		h.clock.jump(by)
	}
	time.Sleep(1100 * time.Millisecond) // for timers to follow
}

// cutPower has a broker lose its last messages, which leaves holes in its queues.
func (s *site) cutPower(h *host) {
	time.Sleep(time.Second)
	s.fillAny(h)
	remains := h.disk.Crash(nil)
	_ = h.stopNode() // its disk is gone
	h.disk = remains
	h.startBroker()
	s.fillAny(h)
}

// withBrokerDown runs a check while a broker is stopped.
func (s *site) withBrokerDown(h *host, check func()) {
	s.Helper()
	require.NoError(s, h.stopNode())
	time.Sleep(100 * time.Millisecond)
	check()
	h.startBroker()
	time.Sleep(100 * time.Millisecond)
}

// queueAt is a queue of the cluster.
type queueAt struct {
	broker *host
	topic  string
	id     int32
}

// readable lists the queues that the routes offer of some topics on a broker.
func (s *site) readable(h *host, names ...string) (queues []queueAt) {
	for _, config := range result[*messages.Topics](h.begin(&messages.GetTopics{})).Topics {
		for id := range config.ReadQueues {
			if slices.Contains(names, config.Name) {
				queues = append(queues, queueAt{h, config.Name, id})
			}
		}
	}
	return queues
}
