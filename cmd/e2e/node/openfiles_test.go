package node

import (
	"fmt"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func withOpenFileLimit(t *testing.T, limit int) *process.Server {
	server := NewTroupe(t, t.TempDir(), "mappedFileSizeCommitLog=65536", "flushDiskType=ASYNC_FLUSH")
	server.Under("sh", "-c", fmt.Sprintf(`ulimit -n %d && exec "$@"`, limit), "sh")
	return server
}

func TestIdleConnectionsLeaveTheStoreItsDescriptors(t *testing.T) {
	Parallel(t)
	server := withOpenFileLimit(t, 256)
	require.NoError(t, server.Start())
	queue, broker := NewQueue(t, server), Dial(t, server.Broker)
	Put(t, broker, queue, "before")

	idle := make([]net.Conn, 300)
	for i := range idle {
		idle[i] = Must(net.Dial("tcp", server.Broker))(t)
		defer idle[i].Close()
	}
	last := idle[len(idle)-1]
	require.NoError(t, last.SetReadDeadline(time.Now().Add(rmqclient.Patience)))
	_, err := last.Read(make([]byte, 1))
	assert.ErrorIs(t, err, io.EOF, "a connection past the limit is closed")

	const segments = 40 // more than the store may keep open
	for range segments {
		Must(broker.Send(queue, rmqclient.Message{Body: make([]byte, 60<<10)}))(t)
	}
	assert.Len(t, Must(broker.ReadAll(queue))(t), 1+segments)
	Must(Dial(t, server.NameServer).Route(queue.Topic))(t)
	Eventually(t, func(t *assert.CollectT) {
		assert.Regexp(t, "refusing connections.*ulimit -n.*openFileLimit=256", server.Stderr())
	})

	for _, conn := range idle {
		conn.Close()
	}
	Eventually(t, func(t *assert.CollectT) {
		assert.NoError(t, rmqclient.With(server.Broker, func(conn *rmqclient.Conn) error {
			_, err := conn.Send(queue, rmqclient.Message{Body: []byte("after")})
			return err
		}))
	})
	require.NoError(t, server.Stop())
	assert.NotContains(t, server.Stderr(), "too many open files")
}

func TestALimitOnOpenFilesThatIsTooLowStopsTheStart(t *testing.T) {
	Parallel(t)
	server := withOpenFileLimit(t, 127)
	var refused *process.StartError
	require.ErrorAs(t, server.Start(), &refused)
	assert.Regexp(t, "only 127 files.*at least 128.*ulimit -n", refused.Output)
}
