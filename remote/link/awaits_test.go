package link

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/rpc"
)

func TestNobodyAwaitsTheRequestOfAStreamThatHasEnded(t *testing.T) {
	p := newPair(t)
	p.client.ask(p.remote, 1, &messages.GetOffset{})
	_, asker := expect[*messages.GetOffset](p.broker)
	require.True(t, rpc.Awaits(p.broker.hub.system, asker))
	p.client.hub.Close()
	eventually(t, func() bool { return !rpc.Awaits(p.broker.hub.system, asker) })
}
