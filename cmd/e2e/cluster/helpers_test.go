package cluster

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/process"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func startNameServer(t *testing.T) *process.Server {
	t.Helper()
	server := Must(process.TroupeNameServer(Binary, t.TempDir()))(t)
	KillAfter(t, server)
	require.NoError(t, server.Start())
	return server
}

func startVotingGroup(t *testing.T, settings ...string) (b *Brokers, leader *process.Server) {
	t.Helper()
	b = NewBrokers(t, startNameServer(t).NameServer)
	b.ConfigureVoting(b.Add(settings...), b.Add(settings...), b.Add(settings...))
	b.Start(b.All...)
	return b, b.AwaitStable(b.All...)
}

// roles reads the output of a command with --json, by each replica's address.
func roles(t *testing.T, lines []string) map[string]string {
	t.Helper()
	found := map[string]string{}
	for _, line := range lines {
		var row struct{ Address, Role string }
		require.NoError(t, json.Unmarshal([]byte(line), &row))
		found[row.Address] = row.Role
	}
	return found
}
