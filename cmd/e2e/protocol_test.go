package e2e

import (
	"io"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/lean"
)

func TestCompatibleBadFrameClosesOnlyItsOwnConnection(t *testing.T) {
	parallel(t)
	queue := newQueue(t, shared)
	broker, nameServer := dial(t, shared.Broker), dial(t, shared.NameServer)
	for name, frame := range map[string]string{
		"header is not JSON":       "\x00\x00\x00\x0c\x00\x00\x00\x08not json",
		"header longer than frame": "\x00\x00\x00\x0e\x00\x00\x01\x00" + `{"code":1}`,
		"unknown header encoding":  "\x00\x00\x00\x0e\x07\x00\x00\x0a" + `{"code":1}`,
		"frame of 2 GiB":           "\x7f\xff\xff\xff\x00\x00\x00\x0a" + `{"code":1}`,
	} {
		t.Run(name, func(t *testing.T) {
			for _, address := range []string{shared.Broker, shared.NameServer} {
				socket := must(net.Dial("tcp", address))(t)
				defer socket.Close()
				require.NoError(t, socket.SetDeadline(time.Now().Add(patience)))
				must(io.WriteString(socket, frame))(t)
				_, err := io.ReadAll(socket)
				assert.NotErrorIs(t, err, os.ErrDeadlineExceeded, "the connection stayed open")
			}
			put(t, broker, queue, name)
			must(nameServer.Route(queue.Topic))(t)
		})
	}
}

func TestCompatibleUnknownRequestIsAnsweredNotSupported(t *testing.T) {
	parallel(t)
	assert.Equal(t, lean.Unsupported, must(dial(t, shared.Broker).Call(9999, nil, nil))(t).Code)
	assert.Equal(t, lean.Unsupported, must(dial(t, shared.NameServer).Call(9999, nil, nil))(t).Code)
}

func TestCompatibleVIPPortTakesSends(t *testing.T) {
	parallel(t)
	queue, main := newQueue(t, shared), netip.MustParseAddrPort(shared.Broker)
	put(t, dial(t, netip.AddrPortFrom(main.Addr(), main.Port()-2).String()), queue, "by the side door")
	assert.Equal(t, []string{"by the side door"}, bodiesOf(must(dial(t, shared.Broker).ReadAll(queue))(t)))
}

func TestCompatibleSendWithNoQueueGetsARandomOne(t *testing.T) {
	parallel(t)
	topic, broker := newTopic(t, shared, 4), dial(t, shared.Broker)
	want := map[lean.Queue][]string{}
	for _, body := range numbered("anywhere", 120) {
		sent := must(broker.Send(lean.Queue{Topic: topic, ID: -1}, lean.Message{Body: []byte(body)}))(t)
		require.Contains(t, lean.Queues(topic, 4), sent.Queue)
		want[sent.Queue] = append(want[sent.Queue], body)
	}
	assert.Len(t, want, 4)
	for queue, bodies := range want {
		must(broker.AwaitMaxOffset(queue, int64(len(bodies)), patience))(t)
		assert.Equal(t, bodies, bodiesOf(must(broker.ReadAll(queue))(t)))
	}
}

// Clients filter once more on the tag's text, so only a bare pull shows what the broker chose.
func TestBrokerTellsApartTagsWithOneHash(t *testing.T) {
	parallel(t)
	queue, broker := newQueue(t, shared), dial(t, shared.Broker)
	for _, tag := range []string{"BB", "Aa", "BB"} {
		must(broker.Send(queue, lean.Message{Tag: tag, Body: []byte(tag)}))(t)
	}
	must(broker.AwaitMaxOffset(queue, 3, patience))(t)
	const pull, withSubscription = 11, "4"
	reply := must(broker.Call(pull, lean.Fields{
		"consumerGroup": unique("group"), "topic": queue.Topic, "queueId": "0", "queueOffset": "0", "maxMsgNums": "32",
		"sysFlag": withSubscription, "commitOffset": "0", "suspendTimeoutMillis": "0",
		"subscription": "Aa", "subVersion": "0", "expressionType": "TAG",
	}, nil))(t)
	assert.Equal(t, []string{"Aa"}, bodiesOf(must(lean.DecodeRecords(reply.Body))(t)))
	assert.Equal(t, "3", reply.Fields["nextBeginOffset"])
}

func TestCompatibleHeldPullWakesAndBlocksNothing(t *testing.T) {
	parallel(t)
	queue, consumer := newQueue(t, shared), dial(t, shared.Broker)
	// The hold outlasts the client's patience, so only a wake-up can answer in time.
	wait := must(consumer.BeginPull(queue, 0, 2*lean.Patience))(t)
	assert.Zero(t, must(consumer.MaxOffset(queue))(t))
	put(t, dial(t, shared.Broker), queue, "wake up")
	assert.Equal(t, []string{"wake up"}, bodiesOf(must(wait())(t).Records))
}

func TestCompatibleHeldPullEndsWithNothingNew(t *testing.T) {
	parallel(t)
	wait := must(dial(t, shared.Broker).BeginPull(newQueue(t, shared), 0, 100*time.Millisecond))(t)
	assert.Equal(t, lean.Pulled{Code: lean.NothingNew}, must(wait())(t))
}

func TestCompatibleUnreadableTopicRefusesPulls(t *testing.T) {
	parallel(t)
	queue, broker := newQueue(t, shared), dial(t, shared.Broker)
	require.NoError(t, broker.UpdateTopic(queue.Topic, 1, lean.Writable))
	put(t, broker, queue, "hidden for now")
	_, err := broker.Pull(queue, 0)
	requireRefused(t, err, lean.NoPermission)

	require.NoError(t, broker.UpdateTopic(queue.Topic, 1, lean.Readable))
	assert.Equal(t, []string{"hidden for now"}, bodiesOf(must(broker.ReadAll(queue))(t)))
	// Producers learn from the route that they may no longer write.
	nameServer := dial(t, shared.NameServer)
	eventually(t, func(t *assert.CollectT) {
		assert.Equal(t, lean.Readable, must(nameServer.Route(queue.Topic))(t).Queues[0].Permission)
	})
}

func TestCompatiblePipelinedSendsAreAllWhereAcknowledged(t *testing.T) {
	parallel(t)
	load := lean.Load{
		Broker: shared.Broker, Queues: lean.Queues(newTopic(t, shared, 4), 4),
		Connections: 2, InFlight: 16, Duration: patience, MaxSends: 1001,
	}
	result := must(load.Send(t.Context()))(t)
	assert.Equal(t, load.MaxSends, len(result.Acks)+result.Refusals)
	require.NotEmpty(t, result.Acks)
	broker, audit := dial(t, shared.Broker), lean.Audit{Queues: load.Queues}
	require.NoError(t, audit.Check(broker, result.Acks))

	result.Acks[0].ID++
	assert.ErrorContains(t, audit.Check(broker, result.Acks), "does not hold the message")
}
