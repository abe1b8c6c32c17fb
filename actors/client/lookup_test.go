package client_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/messages"
)

func TestMessagesAreFoundOnEveryBroker(t *testing.T) {
	names, a, _ := pair(t)
	mq := dial(t, names.NameServer())
	awaitQueues(t, mq, 4)
	var receipts []client.Receipt
	var before []time.Time
	for i, body := range numbered(0, 8) {
		before = append(before, nextMillisecond())
		receipt, err := mq.Send(t.Context(), client.Message{Topic: topic, Body: []byte(body), Keys: []string{body, []string{"even", "odd"}[i%2]}})
		require.NoError(t, err)
		receipts = append(receipts, receipt)
	}
	find := func(q client.Query) []*client.Delivery {
		q.Topic = topic
		found, err := mq.Find(t.Context(), q)
		require.NoError(t, err)
		return found
	}
	for q, want := range map[client.Query][]string{
		{Key: "odd"}:           {"00001", "00003", "00005", "00007"},
		{Key: "odd", Limit: 2}: {"00005", "00007"},
		{Key: "even", From: before[1], To: before[6].Add(-time.Millisecond)}: {"00002", "00004"},
		{Key: "none"}:        nil,
		{ID: receipts[3].ID}: {"00003"},
		{}:                   numbered(0, 8),
		{Limit: 1}:           {"00007"},
		{From: before[2], To: before[5].Add(-time.Millisecond)}: numbered(2, 5),
		{Key: "odd", To: time.Unix(0, 0)}:                       nil,
	} {
		require.Equal(t, want, bodiesOf(find(q)), "%+v", q)
	}
	for i, d := range find(client.Query{}) {
		require.Equal(t, receipts[i], client.Receipt{ID: d.ID, Queue: d.Queue, Offset: d.Offset})
		got, err := mq.Get(t.Context(), d.OffsetID())
		require.NoError(t, err)
		require.Equal(t, d, got)
	}

	for id, kind := range map[string]error{
		"not an id": client.ErrInvalid,
		string(messages.AppendOffsetID(nil, netip.MustParseAddrPort(a.Broker()), 1<<40)):     client.ErrNotFound,
		string(messages.AppendOffsetID(nil, netip.MustParseAddrPort(names.NameServer()), 0)): client.ErrNotFound,
	} {
		_, err := mq.Get(t.Context(), id)
		require.ErrorIs(t, err, kind)
	}
	for q, kind := range map[client.Query]error{
		{Topic: "other"}: client.ErrNoTopic, {Topic: topic, Limit: 2000}: client.ErrInvalid, {Topic: topic, ID: "a", Key: "b"}: client.ErrInvalid,
	} {
		_, err := mq.Find(t.Context(), q)
		require.ErrorIs(t, err, kind)
	}
}
