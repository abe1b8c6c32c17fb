package compat

import (
	"io"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestCompatibleBadFrameClosesOnlyItsOwnConnection(t *testing.T) {
	Parallel(t)
	queue := NewQueue(t, SharedServer)
	broker, nameServer := Dial(t, SharedServer.Broker), Dial(t, SharedServer.NameServer)
	for name, frame := range map[string]string{
		"header is not JSON":       "\x00\x00\x00\x0c\x00\x00\x00\x08not json",
		"header longer than frame": "\x00\x00\x00\x0e\x00\x00\x01\x00" + `{"code":1}`,
		"unknown header encoding":  "\x00\x00\x00\x0e\x07\x00\x00\x0a" + `{"code":1}`,
		"frame of 2 GiB":           "\x7f\xff\xff\xff\x00\x00\x00\x0a" + `{"code":1}`,
	} {
		t.Run(name, func(t *testing.T) {
			for _, address := range []string{SharedServer.Broker, SharedServer.NameServer} {
				socket := Must(net.Dial("tcp", address))(t)
				defer socket.Close()
				require.NoError(t, socket.SetDeadline(time.Now().Add(Timeout)))
				Must(io.WriteString(socket, frame))(t)
				_, err := io.ReadAll(socket)
				assert.NotErrorIs(t, err, os.ErrDeadlineExceeded, "the connection stayed open")
			}
			Put(t, broker, queue, name)
			Must(nameServer.Route(queue.Topic))(t)
		})
	}
}

func TestCompatibleUnknownRequestIsAnsweredNotSupported(t *testing.T) {
	Parallel(t)
	assert.Equal(t, rmqclient.Unsupported, Must(Dial(t, SharedServer.Broker).Call(9999, nil, nil))(t).Code)
	assert.Equal(t, rmqclient.Unsupported, Must(Dial(t, SharedServer.NameServer).Call(9999, nil, nil))(t).Code)
}

func TestCompatibleVIPPortTakesSends(t *testing.T) {
	Parallel(t)
	queue, main := NewQueue(t, SharedServer), netip.MustParseAddrPort(SharedServer.Broker)
	Put(t, Dial(t, netip.AddrPortFrom(main.Addr(), main.Port()-2).String()), queue, "by the side door")
	assert.Equal(t, []string{"by the side door"}, BodiesOf(Must(Dial(t, SharedServer.Broker).ReadAll(queue))(t)))
}

func TestCompatibleSendWithNoQueueGetsARandomOne(t *testing.T) {
	Parallel(t)
	topic, broker := NewTopic(t, SharedServer, 4), Dial(t, SharedServer.Broker)
	want := map[rmqclient.Queue][]string{}
	for _, body := range Numbered("anywhere", 120) {
		sent := Must(broker.Send(rmqclient.Queue{Topic: topic, ID: -1}, rmqclient.Message{Body: []byte(body)}))(t)
		require.Contains(t, rmqclient.Queues(topic, 4), sent.Queue)
		want[sent.Queue] = append(want[sent.Queue], body)
	}
	assert.Len(t, want, 4)
	for queue, bodies := range want {
		Must(broker.AwaitMaxOffset(queue, int64(len(bodies)), Timeout))(t)
		assert.Equal(t, bodies, BodiesOf(Must(broker.ReadAll(queue))(t)))
	}
}

// Clients filter once more on the tag's text, so only a bare pull shows what the broker chose.
func TestBrokerTellsApartTagsWithOneHash(t *testing.T) {
	Parallel(t)
	queue, broker := NewQueue(t, SharedServer), Dial(t, SharedServer.Broker)
	for _, tag := range []string{"BB", "Aa", "BB"} {
		Must(broker.Send(queue, rmqclient.Message{Tag: tag, Body: []byte(tag)}))(t)
	}
	Must(broker.AwaitMaxOffset(queue, 3, Timeout))(t)
	const pull, withSubscription = 11, "4"
	reply := Must(broker.Call(pull, rmqclient.Fields{
		"consumerGroup": Unique("group"), "topic": queue.Topic, "queueId": "0", "queueOffset": "0", "maxMsgNums": "32",
		"sysFlag": withSubscription, "commitOffset": "0", "suspendTimeoutMillis": "0",
		"subscription": "Aa", "subVersion": "0", "expressionType": "TAG",
	}, nil))(t)
	assert.Equal(t, []string{"Aa"}, BodiesOf(Must(rmqclient.DecodeRecords(reply.Body))(t)))
	assert.Equal(t, "3", reply.Fields["nextBeginOffset"])
}

func TestCompatibleHeldPullWakesAndBlocksNothing(t *testing.T) {
	Parallel(t)
	queue, consumer := NewQueue(t, SharedServer), Dial(t, SharedServer.Broker)
	// The hold outlasts the client's patience, so only a wake-up can answer in time.
	wait := Must(consumer.BeginPull(queue, 0, 2*rmqclient.Patience))(t)
	assert.Zero(t, Must(consumer.MaxOffset(queue))(t))
	Put(t, Dial(t, SharedServer.Broker), queue, "wake up")
	assert.Equal(t, []string{"wake up"}, BodiesOf(Must(wait())(t).Records))
}

func TestCompatibleHeldPullEndsWithNothingNew(t *testing.T) {
	Parallel(t)
	wait := Must(Dial(t, SharedServer.Broker).BeginPull(NewQueue(t, SharedServer), 0, 100*time.Millisecond))(t)
	assert.Equal(t, rmqclient.Pulled{Code: rmqclient.NothingNew}, Must(wait())(t))
}

func TestCompatibleUnreadableTopicRefusesPulls(t *testing.T) {
	Parallel(t)
	queue, broker := NewQueue(t, SharedServer), Dial(t, SharedServer.Broker)
	require.NoError(t, broker.UpdateTopic(queue.Topic, 1, rmqclient.Writable))
	Put(t, broker, queue, "hidden for now")
	_, err := broker.Pull(queue, 0)
	RequireRefused(t, err, rmqclient.NoPermission)

	require.NoError(t, broker.UpdateTopic(queue.Topic, 1, rmqclient.Readable))
	assert.Equal(t, []string{"hidden for now"}, BodiesOf(Must(broker.ReadAll(queue))(t)))
	// Producers learn from the route that they may no longer write.
	nameServer := Dial(t, SharedServer.NameServer)
	Eventually(t, func(t *assert.CollectT) {
		assert.Equal(t, rmqclient.Readable, Must(nameServer.Route(queue.Topic))(t).Queues[0].Permission)
	})
}

func TestCompatiblePipelinedSendsAreAllWhereAcknowledged(t *testing.T) {
	Parallel(t)
	load := rmqclient.Load{
		Broker: SharedServer.Broker, Queues: rmqclient.Queues(NewTopic(t, SharedServer, 4), 4),
		Connections: 2, InFlight: 16, Duration: Timeout, MaxSends: 1001,
	}
	result := Must(load.Send(t.Context()))(t)
	assert.Equal(t, load.MaxSends, len(result.Acks)+result.Refusals)
	require.NotEmpty(t, result.Acks)
	broker, audit := Dial(t, SharedServer.Broker), rmqclient.Audit{Queues: load.Queues}
	require.NoError(t, audit.Check(broker, result.Acks))

	result.Acks[0].ID++
	assert.ErrorContains(t, audit.Check(broker, result.Acks), "does not hold the message")
}
