package cluster

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestClusterAFollowerServesEveryRequest(t *testing.T) {
	ParallelCluster(t)
	b, leader := startVotingGroup(t, "messageDelayLevel=0s", "transactionTimeOut=0", "transactionCheckInterval=100", "transactionCheckMax=100000")
	follower := b.Except(leader)[0]
	stale, direct := Dial(t, follower.Broker), Dial(t, leader.Broker)
	queue := rmqclient.Queue{Topic: Unique("topic")}
	require.NoError(t, stale.CreateTopic(queue.Topic, 1))
	group := NewGroup(t, stale).Name

	sent := Must(stale.Send(queue, rmqclient.Message{Body: []byte("first")}))(t)
	AwaitBodies(t, direct, queue, "first")

	require.NoError(t, stale.CommitOffset(group, queue, 1))
	assert.EqualValues(t, 1, Must(direct.GroupOffset(group, queue))(t))
	require.NoError(t, stale.CommitOffset(group, queue, 0))
	assert.Zero(t, Must(stale.GroupOffset(group, queue))(t))

	assert.True(t, Must(stale.Lock(group, "one", queue))(t))
	assert.False(t, Must(direct.Lock(group, "other", queue))(t))
	require.NoError(t, stale.Unlock(group, "one", queue))
	assert.True(t, Must(direct.Lock(group, "other", queue))(t))

	require.NoError(t, stale.SendBack(group, queue.Topic, sent.LogOffset, 0))
	AwaitBodies(t, direct, rmqclient.Queue{Topic: "%RETRY%" + group}, "first")

	pop := rmqclient.PopRequest{Group: Unique("group"), Topic: queue.Topic, Tags: "*", Most: 1, Invisible: time.Minute, Hold: 10 * time.Second}
	popped := Must(stale.Pop(pop))(t)
	require.Len(t, popped, 1)
	require.NoError(t, stale.Acknowledge(popped[0]))

	require.NoError(t, stale.OfferToBeChecked())
	Must(stale.Prepare(queue, "checked back"))(t)
	require.NoError(t, stale.End(Must(stale.Check())(t), rmqclient.Commit))
	AwaitBodies(t, direct, queue, "first", "checked back")

	// The leader knows this client twice, and must not take it for two with one id.
	member := rmqclient.Member{ClientID: "twin", Group: group, Topic: queue.Topic, Tags: "*"}
	require.NoError(t, stale.Heartbeat(member))
	require.NoError(t, direct.Heartbeat(member))
	assert.NotContains(t, leader.Stderr(), "same client id")
	require.NoError(t, Dial(t, leader.Broker).Heartbeat(member))
	b.AwaitLog(leader, "same client id")
}

func TestClusterSendsInFlightKeepTheirOrderThroughTransfersAndAStop(t *testing.T) {
	ParallelCluster(t)
	b, first := startVotingGroup(t)
	queue := rmqclient.Queue{Topic: Unique("topic")}
	require.NoError(t, Dial(t, b.Except(first)[0].Broker).CreateTopic(queue.Topic, 1)) // only the load is to connect to the first leader
	var acknowledged atomic.Int64
	awaitMore := func() {
		before := acknowledged.Load()
		EventuallyInCluster(t, func(t *assert.CollectT) { assert.Greater(t, acknowledged.Load(), before+100) })
	}
	sending, stopSending := context.WithCancel(t.Context())
	defer stopSending()
	var result rmqclient.Result
	var load, stop errgroup.Group
	load.Go(func() (err error) {
		result, err = rmqclient.Load{Broker: first.Broker, Queues: []rmqclient.Queue{queue}, Connections: 1, InFlight: 16,
			Duration: time.Hour, Progress: &acknowledged}.Send(sending)
		return err
	})
	others := b.Except(first)
	for _, next := range []*process.Server{others[0], others[1], first} {
		awaitMore()
		b.Command("transfer", b.Name(next)).Succeeds(t)
	}
	awaitMore()

	stop.Go(first.StopPatiently)
	b.AwaitLog(first, "a second signal stops at once")
	assert.Equal(t, http.StatusServiceUnavailable, readiness(t, first))
	awaitMore()
	stopSending()
	require.NoError(t, load.Wait())

	// A starved member can be slow to take over, and a refusal is then right. No other outcome is.
	assert.Less(t, result.Refusals, 50, "%v", result.Refusal)
	slices.SortFunc(result.Acks, func(a, b rmqclient.Ack) int { return cmp.Compare(a.Offset, b.Offset) })
	assert.True(t, slices.IsSortedFunc(result.Acks, func(a, b rmqclient.Ack) int { return cmp.Compare(a.ID, b.ID) }), "out of order")
	reader := Dial(t, others[0].Broker)
	require.NoError(t, rmqclient.Audit{Queues: []rmqclient.Queue{queue}, Skip: 500}.Check(reader, result.Acks))
	assert.LessOrEqual(t, Must(reader.MaxOffset(queue))(t), int64(len(result.Acks)+result.Refusals), "some are stored twice")
	require.NoError(t, stop.Wait()) // with the load, its last client has gone
}

func readiness(t *testing.T, broker *process.Server) int {
	host, port, err := net.SplitHostPort(broker.Broker)
	require.NoError(t, err)
	httpPort := strconv.Itoa(Must(strconv.Atoi(port))(t) + 2)
	response, err := http.Get("http://" + net.JoinHostPort(host, httpPort) + "/readyz")
	require.NoError(t, err)
	defer response.Body.Close()
	return response.StatusCode
}
