package cluster

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cmd/internal/audit"
	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

// These kill a broker under senders that never pause, so that some messages are stored and not yet acknowledged.

func TestTheSDKStoresEachSendOnceThroughAFailover(t *testing.T) {
	ParallelCluster(t)
	b, leader := startVotingGroup(t)
	auditSendsThrough(t, b.NameServer, leader, func() *process.Server {
		leader.Kill()
		return b.Except(leader)[0]
	})
}

func TestTheSDKStoresEachSendOnceThroughAKill(t *testing.T) {
	ParallelCluster(t)
	broker := StartTroupe(t, "flushDiskType=SYNC_FLUSH")
	auditSendsThrough(t, broker.NameServer, broker, func() *process.Server {
		broker.Kill()
		require.NoError(t, broker.Start())
		return broker
	})
}

// auditSendsThrough checks that the broker which a fault returns has each message once, where its receipt says.
func auditSendsThrough(t *testing.T, nameServer string, head *process.Server, fault func() *process.Server) {
	const senders, enough = 16, 200
	queue, conn := rmqclient.Queue{Topic: Unique("topic")}, Dial(t, head.Broker)
	EventuallyInCluster(t, func(t *assert.CollectT) { assert.NoError(t, conn.CreateTopic(queue.Topic, 1)) })
	mq := DialSDK(t, nameServer, client.WithSendTimeout(ClusterTimeout), client.WithLogger(slog.New(slog.DiscardHandler)))
	var history audit.History
	var acknowledged, limit atomic.Int64
	limit.Store(1 << 62)
	reached := make(chan struct{})
	var running sync.WaitGroup
	defer running.Wait()
	for range senders {
		running.Go(func() {
			for acknowledged.Load() < limit.Load() {
				body := []byte(Unique("order"))
				receipt, err := mq.Send(t.Context(), client.Message{Topic: queue.Topic, Body: body})
				if !assert.NoError(t, err) {
					return
				}
				// The senders keep no order among them, as messages that are held keep none.
				history.Attempted(audit.Attempt{ID: string(body), Body: body, Offset: receipt.Offset, Held: true})
				if acknowledged.Add(1) == enough {
					close(reached)
				}
			}
		})
	}
	defer limit.Store(0)
	select {
	case <-reached:
	case <-time.After(ClusterTimeout):
		require.FailNow(t, "sends are not acknowledged")
	}
	survivor := fault()
	limit.Store(acknowledged.Load() + enough)
	running.Wait()

	conn = Dial(t, survivor.Broker)
	var report audit.Report
	EventuallyInCluster(t, func(t *assert.CollectT) {
		var contents audit.Contents
		for _, record := range Must(conn.ReadAll(queue))(t) {
			contents.Messages = append(contents.Messages, audit.Message{ID: string(record.Body), Body: record.Body, Offset: record.Offset})
		}
		report = history.Audit(audit.Allowance{}, contents)
		assert.Empty(t, report.Found[audit.Lost])
	})
	require.True(t, report.Clean(), report)
}
