package registry

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/internal/knowngroups"
	"github.com/troupemq/troupe/messages"
)

func TestSubscribersAreKeptUpToTheirLimits(t *testing.T) {
	table, now := newSubscriberTable(0), time.Now()
	takes := func(record *messages.Subscriber) bool {
		record.Topic, record.Life = "orders", 1
		table.merge([]*messages.Subscriber{record}, now, 1<<40)
		return table.get(knowngroups.KeyOf(record)) != nil
	}
	require.True(t, takes(&messages.Subscriber{Group: "deleted-lately", DeletedMs: now.Add(-29 * 24 * time.Hour).UnixMilli()}))
	require.False(t, takes(&messages.Subscriber{Group: "deleted-long-ago", DeletedMs: now.Add(-31 * 24 * time.Hour).UnixMilli()}))

	for i := len(table.entries); i < knowngroups.MaxRecords-1; i++ {
		table.entries[knowngroups.Key{Group: strconv.Itoa(i)}] = subscriberEntry{}
	}
	require.True(t, takes(&messages.Subscriber{Group: "last"}))
	require.False(t, takes(&messages.Subscriber{Group: "one-more"}))
}
