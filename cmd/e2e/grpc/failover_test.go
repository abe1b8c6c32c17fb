//go:build grpc

package grpc

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/process"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

const trafficQueues = 4

func TestAFailoverLosesNothingAndRepeatsNothingAcknowledged(t *testing.T) {
	troupeOnly(t, "keeps acknowledgements in memory for a while, and its local proxy ends with its broker")
	t.Parallel()
	group := Must(process.TroupeGroup(troupeBinary(), dataDir(t), quickChecks...))(t)
	keep(group.NameServer)
	keep(group.Members...)
	require.NoError(t, group.Start())
	brokers := NewBrokers(t, group.NameServer.NameServer)
	brokers.All = group.Members
	leader := brokers.AwaitStable(group.Members...)
	survivors := brokers.Except(leader)

	// Two languages dial each survivor, so both the new leader and a follower serve clients.
	var started atomic.Int64
	throughFault(t, site{brokers: []*process.Server{leader}}, func(s *scene, fault func()) {
		s.endpoint = survivors[started.Add(1)%2].GRPC
		topic := s.newTopic("", trafficQueues)
		var decided atomic.Bool
		checker := Must(s.tryProducer(topic, func(m message) verdict {
			if m.text() == "checked back" && decided.Load() {
				return yes
			}
			return unknown
		}))(s.T)
		checker.prepare("checked back")
		keepTraffic(s, checker, []string{"checked back"}, func() {
			fault()
			decided.Store(true)
		})
	}, func() *process.Server {
		require.Equal(t, leader, awaitLeader(t, brokers, nil), "the group had an election of its own")
		leader.Kill()
		return awaitLeader(t, brokers, leader)
	})
}

// awaitLeader waits for a leader that is in the routes and is not the dead one.
func awaitLeader(t *testing.T, brokers *Brokers, dead *process.Server) (leader *process.Server) {
	EventuallyInCluster(t, func(c *assert.CollectT) {
		head := Must(brokers.Admin.Group(t.Context(), BrokerName))(c).Head
		require.NotNil(c, head)
		require.Zero(c, head.RouteID)
		for _, member := range brokers.Except(dead) {
			if member.Broker == head.Host {
				leader = member
			}
		}
		require.NotNil(c, leader)
	})
	return leader
}

func TestAKilledBrokerLosesNothingAndRepeatsNothingAcknowledged(t *testing.T) {
	troupeOnly(t, "keeps acknowledgements in memory for a while")
	t.Parallel()
	lone := Must(startSite(quickChecks...))(t)
	broker := lone.brokers[0]
	throughFault(t, *lone, func(s *scene, fault func()) {
		keepTraffic(s, s.producer(s.newTopicForOwnRetries(trafficQueues)), nil, fault)
	}, func() *process.Server {
		broker.Kill()
		require.NoError(t, broker.Start())
		return broker
	})
}

func TestASendThatTimesOutIsStoredOnce(t *testing.T) {
	troupeOnly(t, "stores every attempt")
	t.Parallel()
	const sends, requestTimeout = 4, 3 * time.Second
	eachClient(t, shared, func(s *scene) {
		port := s.mapPort()
		p, a := s.producer(s.newTopicForOwnRetries(1)), newAudit()
		p.sendTexts("on purpose", "on purpose")
		port.replies.Lock()
		time.AfterFunc(requestTimeout+time.Second, port.replies.Unlock)
		sendAtOnce(p, a, sends)
		assert.Len(s, a.sentBodies(), sends)
		assert.ElementsMatch(s, append(a.sentBodies(), "on purpose", "on purpose"), s.stored(s, p.topic, 1))
	})
}

// newTopicForOwnRetries creates a topic on which the retries that the client itself makes are stored once.
func (s *scene) newTopicForOwnRetries(queues int) string {
	if s.driver.name == "python" {
		return s.newTopicWith("+dedup.window=2m", queues)
	}
	return s.newTopic("", queues)
}

// throughFault runs a scenario in every language. When they have all called their fault function,
// strike does the harm and returns the broker that then leads, and they go on.
func throughFault(t *testing.T, at site, scenario func(s *scene, fault func()), strike func() *process.Server) {
	var ready, running sync.WaitGroup
	var leader *process.Server
	struck := make(chan struct{})
	for _, d := range drivers {
		ready.Add(1)
		arrive := sync.OnceFunc(ready.Done)
		running.Go(func() {
			defer arrive()
			t.Run(d.name, func(t *testing.T) {
				s := &scene{T: t, site: at, driver: d}
				scenario(s, func() {
					arrive()
					<-struck
					require.NotNil(t, leader)
					s.brokers = []*process.Server{leader}
				})
			})
		})
	}
	defer running.Wait()
	defer close(struck)
	ready.Wait()
	leader = strike()
}

// keepTraffic sends and consumes all through a fault, and audits that. The fault also finds a message
// held, a timer set and a transaction open. Others are bodies that the caller has sent to the topic.
func keepTraffic(s *scene, p producer, others []string, fault func()) {
	const enough = 20
	sub := subscription{topic: p.topic}
	pushed, polling := s.push(sub, succeed), s.simple(sub)
	holder := s.simple(subscription{topic: s.newTopic("", 1)})
	p.send(message{Topic: holder.topic, Body: []byte("held")})
	held := holder.takeOne(forever)
	p.send(message{Body: []byte("delayed"), DueMs: dueIn(20 * time.Second).UnixMilli()})
	open := p.prepare("committed later")

	a := newAudit()
	for _, body := range append(others, "delayed", "committed later") {
		a.noteSent(body)
	}
	stopSending := s.repeat(func() { sendAtOnce(p, a, 3) })
	stopConsuming := s.repeat(func() { consumeBatch(polling, a) })
	s.eventually(func(t *assert.CollectT) { assert.Greater(t, a.deliveredCount(), enough) })
	pushed.await(enough)

	fault()

	sentBefore := len(a.sentBodies())
	s.eventually(func(t *assert.CollectT) { assert.Greater(t, len(a.sentBodies()), sentBefore+enough) })
	stopSending()
	p.commit(open)
	s.eventually(func(t *assert.CollectT) { // each client has connections of its own, which may still be coming back
		Must(holder.call(command{Op: "change", Token: held.Token, InvisibleMs: 1000}))(t)
	})
	assert.Equal(s, "held #2", holder.takeOne(forever).numbered())
	s.eventually(func(t *assert.CollectT) {
		assert.Empty(t, a.missing(), "lost to the simple consumer")
		assert.Subset(t, bodies(pushed.messages()), a.sentBodies(), "lost to the push consumer")
	})
	time.Sleep(shortInvisible + time.Second) // until the last acknowledged message would have returned
	stopConsuming()
	stored := s.stored(s, p.topic, trafficQueues)
	assert.Empty(s, a.surplus(stored), "came back although acknowledged")
	assert.Empty(s, repeated(stored), "stored twice")
}

// repeat does a step ten times a second, at most, until it is stopped or the scene ends.
func (s *scene) repeat(step func()) (stop func()) {
	ctx, cancel := context.WithCancel(s.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for ctx.Err() == nil {
			step()
			time.Sleep(100 * time.Millisecond)
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

func sendAtOnce(p producer, a *audit, count int) {
	var sending sync.WaitGroup
	defer sending.Wait()
	for range count {
		sending.Go(func() {
			body := Unique("order")
			if _, err := p.trySend(text(body)); err == nil {
				a.noteSent(body)
			}
		})
	}
}

// consumeBatch acknowledges what one receive brings, but for the first attempt at some messages.
func consumeBatch(c simpleConsumer, a *audit) {
	goodUntil := time.Now().Add(shortInvisible)
	batch, _ := c.tryReceive(largestBatch, shortInvisible) // a fault may fail it
	for _, m := range batch {
		switch {
		case m.Attempt == 1 && strings.HasSuffix(m.text(), "7"):
			a.noteDelivery(m.text(), left)
		case c.tryAck(m) == nil && time.Now().Before(goodUntil): // Go's Ack hides that a receipt has expired
			a.noteDelivery(m.text(), acknowledged)
		default:
			a.noteDelivery(m.text(), uncertain)
		}
	}
}
