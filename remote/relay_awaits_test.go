package remote

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/rpc"
)

func TestNobodyAwaitsThePopOfARelayedClientThatHasGone(t *testing.T) {
	eachPlace(t, "", func(t *testing.T, e *entry, group string, broker *scripted) {
		c := e.connect("", "")
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		answers := c.ask(ctx, group, heldPop())
		_, pop := next[*messages.Pop](broker)
		require.True(t, rpc.Awaits(broker.system, pop.sender))

		cancel()
		refused(t, answers, messages.Error_UNCERTAIN)
		if broker != e.scripted { // another node hears only of the session's end
			c.session.Close()
		}
		require.Eventually(t, func() bool { return !rpc.Awaits(broker.system, pop.sender) }, 10*time.Second, time.Millisecond)
	})
}
