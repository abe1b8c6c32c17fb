package actorkit

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/runtime"
)

func TestTheRegistryHasFewMapsAndKeepsProtoactorsOwnProcesses(t *testing.T) {
	registry := NewSystem(runtime.Real()).ProcessRegistry
	require.Len(t, registry.LocalPIDs.LocalPIDs, registryBuckets)
	for _, id := range []string{"deadletter", "eventstream"} {
		_, found := registry.GetLocal(id)
		require.True(t, found, id)
	}
}
