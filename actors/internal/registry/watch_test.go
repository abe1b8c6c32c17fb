package registry

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/messages"
)

func TestWatchesAreLimitedForAConnectionAndInAll(t *testing.T) {
	w := newWatches()
	session := func(connection, id int) actorkit.Session {
		return actorkit.Session{Address: strconv.Itoa(connection), ID: strconv.Itoa(id)}
	}
	const topics = 1000
	for i := range maxWatches {
		if refusal := w.add(session(i/catalog.MaxTopics, i/topics), strconv.Itoa(i%topics)); refusal != nil {
			require.Nil(t, refusal, "watch %d", i)
		}
	}
	require.Nil(t, w.add(session(0, 0), "0"), "one that it has already")
	require.Equal(t, messages.Error_BAD_REQUEST, w.add(session(0, -1), "0").GetCode())
	require.Equal(t, messages.Error_UNAVAILABLE, w.add(session(-1, 0), "0").GetCode())
	w.forget(session(0, 0))
	require.Nil(t, w.add(session(0, -1), "0"))
	require.Nil(t, w.add(session(-1, 0), "0"))
}
