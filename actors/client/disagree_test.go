package client_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
)

func sendTagged(t *testing.T, mq *client.Client, tag string, bodies ...string) {
	t.Helper()
	for _, body := range bodies {
		_, err := mq.Send(t.Context(), client.Message{Topic: topic, Tag: tag, Body: []byte(body)})
		require.NoError(t, err)
	}
}

func TestMembersWithDifferentFiltersEachGetTheirOwn(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]client.ConsumeOption{"in any order": nil, "ordered": {client.Ordered()}} {
		t.Run(name, func(t *testing.T) {
			s, mq := single(t, 4)
			other := dial(t, s.NameServer())
			var a, b recorder
			sendTagged(t, mq, "B", numbered(100, 104)...)
			stop := consume(t, other, b.handle, append(options, client.Tags("B"))...)
			b.await(t, numbered(100, 104)...)
			consume(t, mq, a.handle, append(options, client.Tags("A"))...)
			sendTagged(t, mq, "A", numbered(0, 8)...)
			sendTagged(t, mq, "B", numbered(104, 108)...)
			a.await(t, numbered(0, 8)...)
			b.await(t, numbered(100, 108)...)

			require.NoError(t, stop())
			sendTagged(t, mq, "B", numbered(108, 112)...)
			sendTagged(t, mq, "A", numbered(8, 16)...)
			a.await(t, numbered(0, 16)...)
			consume(t, other, b.handle, append(options, client.Tags("B"))...)
			b.await(t, numbered(100, 112)...)
		})
	}
}

func TestTwoClientsWithOneIDGetEachMessageOnceFromTwoBrokers(t *testing.T) {
	names, _, _ := pair(t)
	var first, second recorder
	for _, got := range []*recorder{&first, &second} {
		consume(t, dial(t, names.NameServer(), client.WithClientID("twin")), got.handle)
	}
	mq := dial(t, names.NameServer())
	all := func() []string { return slices.Sorted(slices.Values(append(first.list(), second.list()...))) }
	sent := 0
	eventually(t, "both have a share", func() bool {
		if len(all()) >= sent {
			send(t, mq, numbered(sent, sent+8)...)
			sent += 8
		}
		return len(first.list()) > 0 && len(second.list()) > 0
	})
	eventually(t, "all have come", func() bool { return len(all()) >= sent })
	require.Equal(t, numbered(0, sent), all())
}
