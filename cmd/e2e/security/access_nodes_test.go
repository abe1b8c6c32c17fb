package security

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/admin"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
	"github.com/troupemq/troupe/remote/link"
)

func TestAccessLetsOnlyNodesAndAdminsCopyTheLog(t *testing.T) {
	ParallelCluster(t)
	settings, _ := withAccounts(t)
	settings = append(settings, "clusterSecret="+clusterSecret)
	nameServer := startNameServerWith(t, settings...)
	b := NewBrokers(t, nameServer.NameServer)
	b.Admin = admin.DialAs(b.NameServer, link.Credentials{AccessKey: operatorKey, SecretKey: operatorSecret})
	t.Cleanup(b.Admin.Close)
	master := b.Add(slices.Concat(settings, []string{"brokerRole=SYNC_MASTER", "slaveTimeout=60000"})...)
	slave := b.Add(slices.Concat(settings, []string{"brokerRole=SLAVE", "brokerId=1"})...)
	stranger := b.Add("brokerRole=SLAVE", "brokerId=2", "haMasterAddress="+master.Replica)
	b.Start(b.All...)

	b.AwaitStable(master, slave) // which are all that the name server lists
	Must(DialSDK(t, b.NameServer, asShop).Send(t.Context(), note("orders", "the shop's order")))(t)
	awaitLogged(t, stranger, "cannot copy from the master: only a node may ask this")
	awaitLogged(t, stranger, `cannot register with a name server; trying again" error="only a node may ask this`)
	awaitLogged(t, nameServer, "only a node may ask this") // of any request: one refusal a second is logged

	backup := filepath.Join(t.TempDir(), "backup")
	NewCommand(t, b.NameServer, "backup", backup, "--access-key", shopKey, "--secret-key", shopSecret).Fails(t)
	require.NoDirExists(t, backup)
	byOperator(NewCommand(t, b.NameServer, "backup", backup)).Succeeds(t)
	OfflineCommand(t, "store", "verify", backup).Succeeds(t)

	for _, server := range append(b.All, nameServer) {
		assertNoSecret(t, server.Stdout()+server.Stderr())
	}
}
