package remoting

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages/rpc"
	"github.com/troupemq/troupe/remote/internal/remoting/translate"
)

func TestNobodyAwaitsTheReadOfAPeerThatHasLeft(t *testing.T) {
	g := newRig(t, translate.BrokerCodes, func(cfg *Config) { cfg.Limits.Answer = time.Hour })
	c := g.dial()
	c.send(maxOffsetOf(1))
	read := g.next()
	require.True(t, rpc.Awaits(g.system, read.sender))
	require.NoError(t, c.Close())
	eventually(t, func() bool { return !rpc.Awaits(g.system, read.sender) })
}
