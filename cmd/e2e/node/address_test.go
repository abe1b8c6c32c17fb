//go:build !race

package node

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestClientsAreSentToTheAdvertisedNameAndPort(t *testing.T) {
	Parallel(t)
	server := NewTroupe(t, t.TempDir(), "brokerIP1=localhost")
	// The VIP port stands in for a mapped one: it has another number, and leads to the same broker.
	mapped := int(netip.MustParseAddrPort(server.Broker).Port()) - 2
	server.Set(fmt.Sprint("advertisedPort=", mapped))
	require.NoError(t, server.Start())
	server.Broker = fmt.Sprint("localhost:", mapped)
	assert.Contains(t, server.Stdout(), server.Broker)
	assert.Contains(t, server.Stdout(), "loopback only")

	topic := NewTopic(t, server, 1)
	sent := Must(NewProducer(t, server).SendSync(t.Context(), primitive.NewMessage(topic, []byte("order"))))(t)
	id := Must(primitive.UnmarshalMsgID([]byte(sent.OffsetMsgID)))(t)
	assert.Equal(t, []any{"127.0.0.1", mapped}, []any{id.Addr, id.Port})
	Subscribe(t, server, Unique("group"), topic, "*").Await(t, "order")
	assert.Contains(t, strings.Join(NewCommand(t, server.NameServer, "cluster", "status").Succeeds(t), "\n"), server.Broker)
}
