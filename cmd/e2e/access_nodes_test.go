package e2e

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/admin"
	"github.com/troupemq/troupe/remote/link"
)

func TestAccessLetsOnlyNodesAndAdminsCopyTheLog(t *testing.T) {
	takeTurn(t)
	settings, _ := withAccounts(t)
	settings = append(settings, "clusterSecret="+clusterSecret)
	nameServer := startNameServerWith(t, settings...)
	b := newBrokers(t, nameServer.NameServer)
	b.admin = admin.DialAs(b.nameServer, link.Credentials{AccessKey: operatorKey, SecretKey: operatorSecret})
	t.Cleanup(b.admin.Close)
	master := b.add(slices.Concat(settings, []string{"brokerRole=SYNC_MASTER", "slaveTimeout=60000"})...)
	slave := b.add(slices.Concat(settings, []string{"brokerRole=SLAVE", "brokerId=1"})...)
	stranger := b.add("brokerRole=SLAVE", "brokerId=2", "haMasterAddress="+master.Replica)
	b.start(b.all...)

	b.settled(master, slave) // which are all that the name server lists
	must(dialSDK(t, b.nameServer, asShop).Send(t.Context(), note("orders", "the shop's order")))(t)
	awaitLogged(t, stranger, "cannot copy from the master: only a node may ask this")
	awaitLogged(t, nameServer, "request=Register")

	backup := filepath.Join(t.TempDir(), "backup")
	newCommand(t, b.nameServer, "backup", backup, "--access-key", shopKey, "--secret-key", shopSecret).fails(t)
	require.NoDirExists(t, backup)
	newCommand(t, b.nameServer, "backup", backup).byOperator().succeeds(t)
	store(t, "verify", backup).succeeds(t)

	for _, server := range append(b.all, nameServer) {
		assertNoSecret(t, server.Stdout()+server.Stderr())
	}
}
