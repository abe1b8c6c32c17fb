package compat

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestCompatiblePullOutsideAQueueIsCorrected(t *testing.T) {
	Parallel(t)
	queues, broker := rmqclient.Queues(NewTopic(t, SharedServer, 2), 2), Dial(t, SharedServer.Broker)
	written, empty := queues[0], queues[1]
	Put(t, broker, written, "a", "b", "c")

	assert.Equal(t, rmqclient.Pulled{Code: rmqclient.NothingNew, Next: 3, Max: 3}, Must(broker.Pull(written, 3))(t))
	assert.Equal(t, rmqclient.Pulled{Code: rmqclient.OffsetMoved, Next: 3, Max: 3}, Must(broker.Pull(written, 99))(t))
	assert.Equal(t, rmqclient.Pulled{Code: rmqclient.NothingNew}, Must(broker.Pull(empty, 0))(t))
	assert.Equal(t, rmqclient.Pulled{Code: rmqclient.OffsetMoved}, Must(broker.Pull(empty, 5))(t))
}

// offsetAt searches a queue by store time.
func offsetAt(t *testing.T, broker *rmqclient.Conn, queue rmqclient.Queue, unixMillis int64) int64 {
	t.Helper()
	const codeSearchOffset = 29
	fields := rmqclient.Fields{"topic": queue.Topic, "queueId": strconv.Itoa(queue.ID), "timestamp": strconv.FormatInt(unixMillis, 10)}
	reply := Must(broker.Call(codeSearchOffset, fields, nil))(t)
	require.Equal(t, rmqclient.Success, reply.Code, reply.Remark)
	return Must(strconv.ParseInt(reply.Fields["offset"], 10, 64))(t)
}

func TestCompatibleMinMaxAndSearchByTime(t *testing.T) {
	Parallel(t)
	queue, broker := NewQueue(t, SharedServer), Dial(t, SharedServer.Broker)
	var storeTimes []int64
	for _, body := range Numbered("tick", 5) {
		records := Must(broker.Pull(queue, Put(t, broker, queue, body)))(t).Records
		require.Len(t, records, 1)
		stored := records[0].StoreUnixMillis
		storeTimes = append(storeTimes, stored)
		Eventually(t, func(t *assert.CollectT) { assert.Greater(t, time.Now().UnixMilli(), stored+1) })
	}

	assert.EqualValues(t, 0, Must(broker.MinOffset(queue))(t))
	assert.EqualValues(t, 5, Must(broker.MaxOffset(queue))(t))
	for offset, stored := range storeTimes {
		assert.EqualValues(t, offset, offsetAt(t, broker, queue, stored))
	}
	assert.EqualValues(t, 0, offsetAt(t, broker, queue, storeTimes[0]-60_000))
	assert.EqualValues(t, 5, offsetAt(t, broker, queue, storeTimes[4]+60_000))
}

func TestCompatibleCommittedOffsetIsKeptAndMayMoveBack(t *testing.T) {
	Parallel(t)
	queue, broker := NewQueue(t, SharedServer), Dial(t, SharedServer.Broker)
	group, other := NewGroup(t, broker).Name, NewGroup(t, broker).Name
	Put(t, broker, queue, "a", "b", "c")
	require.NoError(t, broker.CommitOffset(other, queue, 2))
	for _, offset := range []int64{3, 1} {
		require.NoError(t, broker.CommitOffset(group, queue, offset))
		assert.Equal(t, offset, Must(broker.GroupOffset(group, queue))(t))
	}
	assert.EqualValues(t, 2, Must(broker.GroupOffset(other, queue))(t))
}

func TestCompatibleNewGroupStartsAtTheHeadOfAYoungQueue(t *testing.T) {
	Parallel(t)
	queue, broker := NewQueue(t, SharedServer), Dial(t, SharedServer.Broker)
	Put(t, broker, queue, "a", "b")
	assert.Zero(t, Must(broker.GroupOffset(NewGroup(t, broker).Name, queue))(t))
}

func TestNewGroupChoosesItsOwnStartInAnOldQueue(t *testing.T) {
	Parallel(t)
	server := StartTroupe(t, "accessMessageInMemoryMaxRatio=0")
	queue, broker := NewQueue(t, server), Dial(t, server.Broker)
	Put(t, broker, queue, "a", "b")
	_, err := broker.GroupOffset(NewGroup(t, broker).Name, queue)
	RequireRefused(t, err, rmqclient.NotFound)
}

func TestOffsetsGoWithADeletedTopic(t *testing.T) {
	Parallel(t)
	server := StartTroupe(t)
	queue, broker := NewQueue(t, server), Dial(t, server.Broker)
	group := NewGroup(t, broker).Name
	Put(t, broker, queue, "old", "old", "old")
	require.NoError(t, broker.CommitOffset(group, queue, 2))

	require.NoError(t, broker.DeleteTopic(queue.Topic))
	_, err := broker.Pull(queue, 0)
	RequireRefused(t, err, rmqclient.NoSuchTopic)
	require.NoError(t, broker.CreateTopic(queue.Topic, 1))
	assert.EqualValues(t, 3, Put(t, broker, queue, "new"), "no offset is given out twice")

	assertStartsAfresh := func(broker *rmqclient.Conn) {
		assert.EqualValues(t, 3, Must(broker.GroupOffset(group, queue))(t))
		assert.Equal(t, []string{"new"}, BodiesOf(Must(broker.ReadAll(queue))(t)))
	}
	assertStartsAfresh(broker)
	require.NoError(t, server.Stop())
	DeleteQueuesAndCheckpoint(t, server)
	require.NoError(t, server.Start())
	assertStartsAfresh(Dial(t, server.Broker))
}
