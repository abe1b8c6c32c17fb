package client_test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cluster"
)

func requireSendError(t *testing.T, err, kind error, maybeStored bool) {
	t.Helper()
	require.ErrorIs(t, err, kind)
	var failure *client.SendError
	require.ErrorAs(t, err, &failure)
	require.Equal(t, maybeStored, failure.MaybeStored, err)
}

func TestEveryKindOfSendIsStoredByClose(t *testing.T) {
	s, mq := single(t, 1)
	receipts, err := mq.SendBatch(t.Context(), []client.Message{text("a"), text("b")})
	require.NoError(t, err)
	require.Equal(t, []int64{0, 1}, []int64{receipts[0].Offset, receipts[1].Offset})
	pending := mq.SendAsync(t.Context(), text("c"))
	require.NoError(t, mq.SendOneWay(t.Context(), text("d")))
	require.NoError(t, mq.Close())
	await(t, []*client.Pending{pending})
	require.EqualValues(t, 4, s.stored(0))
	_, err = mq.Send(t.Context(), text("e"))
	requireSendError(t, err, client.ErrClosed, false)
}

func TestBadMessagesAreRefusedAndNotStored(t *testing.T) {
	s, mq := single(t, 1, "maxMessageSize=1000", "autoCreateTopicEnable=false")
	for _, batch := range [][]client.Message{
		nil, {{Topic: "no spaces"}}, {{Topic: topic, Keys: []string{"a b"}}}, {{Topic: topic, Tag: "\x01"}},
		{{Topic: topic, Properties: map[string]string{"TAGS": "x"}}}, {text("a"), {Topic: "other"}}, {{Topic: topic, Body: make([]byte, 2000)}},
	} {
		_, err := mq.SendBatch(t.Context(), batch)
		requireSendError(t, err, client.ErrInvalid, false)
	}
	_, err := mq.Send(t.Context(), client.Message{Topic: "other", Body: []byte("a")})
	requireSendError(t, err, client.ErrNoTopic, false)
	require.Zero(t, s.stored(0))
}

func TestSendsGoRoundAllBrokersQueues(t *testing.T) {
	names, a, b := pair(t)
	mq := dial(t, names.NameServer())
	awaitQueues(t, mq, 4)
	send(t, mq, numbered(0, 40)...)
	require.Equal(t, []int64{10, 10, 10, 10}, []int64{a.stored(0), a.stored(1), b.stored(0), b.stored(1)})
}

func TestSendsKeepAwayFromAFailedBroker(t *testing.T) {
	t.Parallel()
	names := startNode(t, cluster.Config{Role: cluster.NameServerOnly})
	good, _ := relayed(t, names, "a", 1)
	recovered, bad := relayed(t, names, "b", 1)
	bad.refusing.Store(true)
	mq := dial(t, names.NameServer())
	for _, body := range numbered(0, 40) {
		send(t, mq, body)
	}
	require.EqualValues(t, 40, good.stored(0))
	require.Positive(t, bad.connections())
	require.Less(t, bad.connections(), 15, "connections to the failed broker")
	bad.refusing.Store(false)
	eventually(t, "it is used again", func() bool {
		send(t, mq, "a")
		return recovered.stored(0) > 0
	})
}

func TestErrorSaysWhetherTheMessageMayBeStored(t *testing.T) {
	s, r, mq := behindRelay(t, 1)
	r.refusing.Store(true)
	brief, cancel := context.WithCancel(t.Context())
	unsent := mq.SendAsync(brief, text("unsent"))
	eventually(t, "it has tried for a while", func() bool { return r.connections() > 3 })
	cancel()
	_, err := unsent.Result()
	requireSendError(t, err, client.ErrUnavailable, false)
	r.refusing.Store(false)
	send(t, mq, "stored")
	require.EqualValues(t, 1, s.stored(0))

	r.deaf.Store(true)
	ctx, giveUp := context.WithCancel(t.Context())
	pending := mq.SendAsync(ctx, text("unanswered"))
	eventually(t, "the broker has it", func() bool { return s.stored(0) == 2 })
	r.refusing.Store(true)
	r.cut()
	giveUp()
	_, err = pending.Result()
	requireSendError(t, err, context.Canceled, true)
}

func TestSendGoesToAnotherBrokerWhenOneFallsSilent(t *testing.T) {
	t.Parallel()
	names := startNode(t, cluster.Config{Role: cluster.NameServerOnly})
	good, _ := relayed(t, names, "a", 1)
	_, silent := relayed(t, names, "b", 1)
	mq := dial(t, names.NameServer())
	send(t, mq, "a", "b")
	silent.deaf.Store(true)
	send(t, mq, "c", "d")
	require.EqualValues(t, 3, good.stored(0))
}

func TestCloseDoesNotWaitForAFarDeadline(t *testing.T) {
	_, r, mq := behindRelay(t, 1, client.WithSendTimeout(200*time.Millisecond))
	r.refusing.Store(true)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	pending := mq.SendAsync(ctx, text("a"))
	require.NoError(t, mq.Close())
	_, err := pending.Result()
	require.ErrorIs(t, err, client.ErrClosed)
}

func TestOrderPerKeyHoldsAcrossCutsAndARestart(t *testing.T) {
	s, r, mq := behindRelay(t, 4)
	var pending []*client.Pending
	bodies := numbered(0, 600)
	for i, body := range bodies {
		pending = append(pending, mq.SendAsync(t.Context(), client.Message{Topic: topic, Body: []byte(body), OrderKey: fmt.Sprint(i % 5)}))
		switch {
		case i == 300:
			s.stop()
		case i == 350:
			s.startAgain()
		case i%100 == 90:
			<-pending[i-60].Done()
			r.cut()
		}
	}
	await(t, pending)

	all, seen, last, queues := reader(t, mq, "", client.FromFirst()), map[string]bool{}, map[string]string{}, map[string]client.Queue{}
	for len(seen) < len(bodies) {
		if d := next(t, all); !seen[d.ID] {
			require.Greater(t, string(d.Body), last[d.OrderKey])
			if queue, ok := queues[d.OrderKey]; ok {
				require.Equal(t, queue, d.Queue)
			}
			seen[d.ID], last[d.OrderKey], queues[d.OrderKey] = true, string(d.Body), d.Queue
		}
	}
}

func TestOrderKeyWaitsForItsBrokerWhileOthersMoveOn(t *testing.T) {
	names, _, b := pair(t)
	mq := dial(t, names.NameServer())
	awaitQueues(t, mq, 4)
	keyed := client.Message{Topic: topic, Body: []byte("x"), OrderKey: "c"} // Java's hash is 99, so the last of 4 queues
	before, err := mq.Send(t.Context(), keyed)
	require.NoError(t, err)
	require.Equal(t, client.Queue{Broker: "b", ID: 1}, before.Queue)
	b.stop()
	awaitQueues(t, mq, 2)
	pending := mq.SendAsync(t.Context(), keyed)
	send(t, mq, numbered(0, 8)...)
	b.startAgain()
	after, err := pending.Result()
	require.NoError(t, err)
	require.Equal(t, before.Queue, after.Queue)
}

func TestCompressedBodiesAreSmallerAndReadBack(t *testing.T) {
	s, r, mq := behindRelay(t, 1)
	body := bytes.Repeat([]byte("order 42, "), 20_000)
	all := reader(t, mq, "", client.FromFirst())
	for _, compression := range []client.Compression{client.Zlib, client.LZ4, client.Zstd} {
		sender := dial(t, s.NameServer(), client.WithCompression(compression))
		for range 2 { // the second reuses the compressor
			send(t, sender, string(body))
			require.True(t, slices.Equal(body, next(t, all).Body))
		}
	}
	require.Less(t, r.down.Load(), int64(len(body)))
}

func TestDialSaysWhatIsWrong(t *testing.T) {
	s, _ := single(t, 0)
	_, err := client.Dial(t.Context(), "no port")
	require.ErrorIs(t, err, client.ErrInvalid)
	_, err = client.Dial(t.Context(), s.Broker())
	require.ErrorIs(t, err, client.ErrUnavailable)
	send(t, dial(t, s.Broker()+"; "+s.NameServer()), "one of them answers")
}

func TestDelayedMessagesComeInTheirTimeAndNeverEarly(t *testing.T) {
	_, mq := single(t, 1)
	all, start := reader(t, mq, "", client.FromFirst()), time.Now()
	due := map[string]time.Time{"level": start.Add(time.Second), "duration": start.Add(600 * time.Millisecond), "time": start.Add(800 * time.Millisecond), "past": start}
	ids := map[string]string{}
	for body, m := range map[string]client.Message{
		"level": {DelayLevel: 1}, "duration": {Delay: 600 * time.Millisecond}, "time": {DeliverAt: due["time"]}, "past": {DeliverAt: time.Unix(0, 0)},
	} {
		m.Topic, m.Body = topic, []byte(body)
		receipt, err := mq.Send(t.Context(), m)
		require.NoError(t, err)
		require.EqualValues(t, -1, receipt.Offset)
		ids[body] = receipt.ID
	}
	for range due {
		d := next(t, all)
		body := string(d.Body)
		require.False(t, time.Now().Before(due[body]), body)
		require.Equal(t, ids[body], d.ID)
		require.Equal(t, text(body), d.Message)
		delete(ids, body)
	}
}

func TestBadDelaysAreRefused(t *testing.T) {
	_, mq := single(t, 1)
	for _, batch := range [][]client.Message{
		{{Topic: topic, Delay: -1}}, {{Topic: topic, DelayLevel: -1}}, {{Topic: topic, Delay: 1, DelayLevel: 1}},
		{{Topic: topic, Body: []byte("a"), Delay: 1<<63 - 1}}, {text("a"), {Topic: topic, Delay: time.Second}},
	} {
		_, err := mq.SendBatch(t.Context(), batch)
		requireSendError(t, err, client.ErrInvalid, false)
	}
}

// Over a local PID the broker reads the producer's own buffer, and does so while later requests are being filled.
func TestRecordsInFlightAreNotOverwritten(t *testing.T) {
	_, mq := single(t, 1)
	bodies := numbered(0, 64)
	for i := range bodies {
		bodies[i] = strings.Repeat(bodies[i], 10_000) // four fill a request
	}
	send(t, mq, bodies...)
	all := reader(t, mq, "", client.FromFirst())
	for i, body := range bodies {
		require.True(t, body == string(next(t, all).Body), "message %d has another's bytes", i)
	}
}
