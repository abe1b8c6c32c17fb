package grpcapi

import (
	"context"
	"fmt"
	"testing"
	"time"

	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

func TestEachClientsAuthorizationIsRead(t *testing.T) {
	for text, want := range map[string]string{
		"MQv2-HMAC-SHA1 Credential=shop, SignedHeaders=x-mq-date-time, Signature=0A1B":            "shop 0a1b",
		"MQv2-HMAC-SHA1 Credential=shop//Rocketmq, SignedHeaders=x-mq-date-time, Signature=0a1b":  "shop 0a1b",
		"MQv2-HMAC-SHA1 Credential=,SignedHeaders=x-mq-date-time,Signature=0a1b":                  " 0a1b",
		"MQv2-HMAC-SHA1 Credential=shop, Signature=0a1bXY":                                        "shop ",
		"MQv2-HMAC-SHA1 Credential=eu/a,b, SignedHeaders=x-mq-date-time, Signature=0a":            "eu/a,b 0a",
		"MQv2-HMAC-SHA1 Credential=eu/shop//Rocketmq, SignedHeaders=x-mq-date-time, Signature=0a": "eu/shop 0a",
		"Bearer": " ",
	} {
		key, signature := parseAuthorization(text)
		assert.Equal(t, want, fmt.Sprintf("%s %x", key, signature), text)
	}
}

func TestHandlesKeepAllThatIsPutInThem(t *testing.T) {
	const broker = "eu.1 é"
	for _, receipt := range []*messages.Receipt{{}, {Retry: true, QueueId: 1<<31 - 1, Offset: 1<<63 - 1, Ticket: 1<<31 - 1}} {
		parsed := new(messages.Receipt)
		name, status := parseReceiptHandle(receiptHandle(broker, receipt), parsed)
		require.Nil(t, status)
		assert.Equal(t, broker, name)
		assert.True(t, proto.Equal(receipt, parsed))
	}
	id := transactionID{broker, 1<<63 - 1, 7}
	parsed, status := parseTransactionID(id.String())
	require.Nil(t, status)
	assert.Equal(t, id, parsed)
}

func TestABackoffIsWrittenAsEachClientReadsIt(t *testing.T) {
	listed := &messages.RetryPolicy{StepsMs: []int64{100, 1500, 24 * 3_600_000}}
	growing := &messages.RetryPolicy{Exponential: &messages.RetryPolicy_Exponential{InitialMs: 1000, MaxMs: 5000, Multiplier: 2}}
	for _, c := range []struct {
		language, version string
		policy            *messages.RetryPolicy
		want              string
	}{
		{"JAVA", "5.2.2", listed, "[100ms 1.5s 12h0m0s]"},
		{"JAVA", "5.2.2", growing, "1s to 5s by 2"},
		{"PYTHON", "5.1.2", listed, "[1s 2s 12h0m0s]"},
		{"PYTHON", "5.1.2", growing, "[1s 2s 4s 5s]"},
		{"HTTP", "1.0.8", growing, "16m40s to 1h23m20s by 2"},
		{"HTTP", "2.0.0", messages.DefaultRetryPolicy(), "1s to 2h0m0s by 2"},
	} {
		ctx := from(t.Context(), "one", headerLanguage, c.language, headerClientVersion, c.version)
		policy := backoffFor(languageOf(ctx), c.policy, backoffUnit(ctx))
		got := fmt.Sprint(collect.Map(policy.GetCustomizedBackoff().GetNext(), (*durationpb.Duration).AsDuration))
		if e := policy.GetExponentialBackoff(); e != nil {
			got = fmt.Sprint(e.Initial.AsDuration(), " to ", e.Max.AsDuration(), " by ", e.Multiplier)
		}
		assert.Equal(t, c.want, got, "%s %s", c.language, c.version)
	}
}

func TestHowLongAReceiveWaits(t *testing.T) {
	const s, unset = time.Second, -1
	for name, c := range map[string]struct{ asked, inSettings, deadline, want time.Duration }{
		"as asked":               {2 * s, 9 * s, time.Hour, 2 * s},
		"at most 20 s":           {time.Minute, 0, time.Hour, maxPoll},
		"never not at all":       {0, 9 * s, time.Hour, minPoll},
		"as in the Settings":     {unset, 9 * s, time.Hour, 9 * s},
		"within the deadline":    {unset, 0, 3 * s, 2 * s},
		"half of a near one":     {10 * s, 0, s, s / 2},
		"after it, not any more": {10 * s, 0, -s, 0},
	} {
		now := time.Now()
		ctx, cancel := context.WithDeadline(t.Context(), now.Add(c.deadline))
		request := new(v2.ReceiveMessageRequest)
		if c.asked != unset {
			request.LongPollingTimeout = durationpb.New(c.asked)
		}
		assert.Equal(t, c.want, max(pollTime(ctx, request, c.inSettings, now), 0), name)
		cancel()
	}
}

func routeOn(brokers ...string) route {
	queues := func(name string) *messages.Route_Queues {
		return &messages.Route_Queues{BrokerName: name, ReadQueues: 2, WriteQueues: 2, Perm: 7}
	}
	return route{Route: &messages.Route{Queues: collect.Map(brokers, queues)}}
}

func TestAMessageGroupWaitsAMinuteForItsBroker(t *testing.T) {
	var ordered hashedRoutes
	start := time.Now()
	for i, step := range []struct {
		at    time.Duration
		route route
		want  string
	}{
		{0, plannedRoute("orders", routeOn("a", "b").Route), "a 1"},
		{0, routeOn("a", "b"), "b 1"},
		{time.Second, routeOn("a"), "b 1"},
		{time.Minute, routeOn("a", "b"), "b 1"},
		{2 * time.Minute, routeOn("a"), "b 1"},
		{3*time.Minute - 1, routeOn("a"), "b 1"},
		{3 * time.Minute, routeOn("a"), "a 1"},
	} {
		broker, queueID := queueOfGroup(ordered.queuesFor("orders", step.route, start.Add(step.at)), "3")
		assert.Equal(t, step.want, fmt.Sprint(broker, " ", queueID), "step %d", i)
	}
}

func TestASendFallsBackOnWritableBrokersAndFirstOnThoseWithAMaster(t *testing.T) {
	r := routeOn("a", "b", "c", "d")
	r.Queues[0].Perm = messages.PermRead
	assert.Equal(t, []string{"c", "d", "b"}, r.writableAfter("c"))
	r.Brokers = []*messages.BrokerGroup{{Name: "a", Addresses: map[int64]string{0: "a:1"}}, {Name: "b", Addresses: map[int64]string{0: "b:1"}}}
	assert.Equal(t, []string{"c", "b", "d"}, r.writableAfter("c"))
	assert.Equal(t, []string{"gone", "b", "c", "d"}, r.writableAfter("gone"))
}

func TestIDsAreSpreadByQueuesAndMoveOnlyWithTheirBroker(t *testing.T) {
	all := routeOn("a", "b", "c", "closed")
	all.Queues[1].WriteQueues, all.Queues[3].Perm = 4, messages.PermRead
	shares := map[string]int{}
	for i := range 8000 {
		id := fmt.Sprintf("0156F7E71C361B21BC024CCDBE%08X", i)
		broker := brokerOfID(all.Queues, id)
		shares[broker]++
		if broker != "c" {
			require.Equal(t, broker, brokerOfID(all.Queues[:2], id))
		}
	}
	assert.InDeltaMapValues(t, map[string]int{"a": 2000, "b": 4000, "c": 2000}, shares, 200)
}

func TestABrokerThatLeavesTheRouteKeepsItsIDsWhileRetriesMayCome(t *testing.T) {
	var spread hashedRoutes
	start := time.Now()
	for i, step := range []struct {
		at    time.Duration
		route route
		want  int
	}{
		{0, routeOn("a", "b"), 2},
		{time.Second, routeOn("a"), 2},
		{4*time.Second - 1, routeOn("a"), 2},
		{4 * time.Second, routeOn("a"), 1},
		{5 * time.Second, routeOn("a", "b"), 2},
		{time.Minute, routeOn("a"), 1},
	} {
		assert.Len(t, spread.recentQueuesFor("orders", step.route, start.Add(step.at)), step.want, "step %d", i)
	}
}
