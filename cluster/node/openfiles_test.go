package node

import (
	"log/slog"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cluster/config"
	"github.com/troupemq/troupe/storage/vfs"
)

// servicesWithin returns as many services as a node can have.
func servicesWithin(t *testing.T, openFileLimit int) (services []*service) {
	budget, err := newConnectionBudget(openFileLimit, config.Both, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	for range (ports{}).byService() {
		listeners := make([]net.Listener, 1)
		budget.limit(listeners)
		services = append(services, listeners[0].(*limitedListener).service)
	}
	return services
}

func takeAll(s *service) (taken int) {
	for s.take() {
		taken++
	}
	return taken
}

func TestConnectionsLeaveDescriptorsForTheStoreAndForEveryService(t *testing.T) {
	for limit, want := range map[int]int{minOpenFiles: 24, 256: 112, 1024: 640, 65536: 64576} {
		connections := 0
		for _, s := range servicesWithin(t, limit) {
			taken := takeAll(s)
			require.Positive(t, taken)
			connections += taken
		}
		require.Equal(t, want, connections)
		require.Less(t, connections+vfs.OpenFilesWithin(limit).Total()+processFiles, limit)
	}
}

func TestClosedConnectionsMakeRoomOnOtherPortsButForTheReserve(t *testing.T) {
	services := servicesWithin(t, 256)
	first, second := services[0], services[1]
	taken := takeAll(first)
	for range taken {
		first.release()
	}
	require.Equal(t, taken, takeAll(second))
	require.Equal(t, first.reserved, takeAll(first))
}
