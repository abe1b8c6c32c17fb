package security

import (
	"crypto/tls"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cmd/internal/admin"
	"github.com/troupemq/troupe/cmd/internal/process"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/link"
)

// reaches reports whether the SDK and HTTP get through, which must be both or neither.
func reaches(t *testing.T, server *process.Server, config *tls.Config) bool {
	t.Helper()
	c := admin.DialAs(server.NameServer, over(config, link.Credentials{}))
	defer c.Close()
	served := visit(t, server, config, "/healthz") == http.StatusOK
	Eventually(t, func(collect *assert.CollectT) { // a busy machine may fail one dial
		_, err := admin.AskRegistry[*messages.Cluster](t.Context(), c, &messages.GetCluster{})
		assert.Equal(collect, served, err == nil, "%v", err)
	})
	return served
}

func over(config *tls.Config, credentials link.Credentials) link.Credentials {
	if config != nil {
		credentials.TLS = config.Clone
	}
	return credentials
}

func startNameServerWith(t *testing.T, settings ...string) *process.Server {
	server := Must(process.TroupeNameServer(Binary, t.TempDir(), settings...))(t)
	KillAfter(t, server)
	require.NoError(t, server.Start())
	return server
}

func TestTLSModes(t *testing.T) {
	Parallel(t)
	authority := issue(t, nil, "authority")
	for mode, want := range map[string][2]bool{"disabled": {true, false}, "permissive": {true, true}, "enforcing": {false, true}} {
		server := startNameServerWith(t, append(issue(t, authority, "node").on("server", authority), "tls.server.mode="+mode)...)
		assert.Equal(t, want, [2]bool{reaches(t, server, nil), reaches(t, server, authority.trusted())}, mode)
		_, err := Dial(t, server.NameServer).Call(106, nil, nil)
		assert.Equal(t, want[0], err == nil, "%s: %v", mode, err)
	}
}

func TestTLSCertificatesAreReloaded(t *testing.T) {
	Parallel(t)
	old, next := issue(t, nil, "old authority"), issue(t, nil, "next authority")
	served, renewed := issue(t, old, "node"), issue(t, next, "node")
	server := startNameServerWith(t, served.on("server", old)...)
	require.False(t, reaches(t, server, next.trusted()))

	require.NoError(t, os.Rename(renewed.certFile, served.certFile))
	awaitLogged(t, server, "cannot reload the certificates")
	require.True(t, reaches(t, server, old.trusted()), "a certificate without its key changes nothing")
	require.NoError(t, os.Rename(renewed.keyFile, served.keyFile))
	awaitLogged(t, server, "reloaded the certificates")
	assert.True(t, reaches(t, server, next.trusted()))
}

func TestTLSCertificateIsANodesOnlyByName(t *testing.T) {
	ParallelCluster(t)
	authority := issue(t, nil, "authority")
	node, shop, forged := issue(t, authority, "troupe-node"), issue(t, authority, "shop"), issue(t, issue(t, nil, "authority"), "troupe-node")
	settings, _ := withAccounts(t)
	settings = slices.Concat(settings, node.on("server", authority), node.on("client", authority),
		[]string{"tls.server.mode=enforcing", "tls.server.need.client.auth=require", "clusterCertNames=troupe-node"})
	nameServer := startNameServerWith(t, settings...)
	assert.False(t, reaches(t, nameServer, authority.trusted()))
	assert.False(t, reaches(t, nameServer, authority.trusted(forged.Certificate)))

	impostor := admin.DialAs(nameServer.NameServer, over(authority.trusted(shop.Certificate), link.Credentials{Node: true}))
	defer impostor.Close()
	_, err := admin.AskRegistry[*messages.Done](t.Context(), impostor, &messages.Unregister{})
	assert.ErrorContains(t, err, "only a node")

	b := NewBrokers(t, nameServer.NameServer)
	b.Start(b.Add(settings...))
	mutual := []string{"TROUPE_TLS_CA=" + authority.certFile, "TROUPE_TLS_CERT=" + shop.certFile, "TROUPE_TLS_KEY=" + shop.keyFile}
	byOperator(NewCommand(t, nameServer.NameServer, "send", "orders", "order").With(mutual...)).Succeeds(t)
	assert.Contains(t, strings.Join(byOperator(NewCommand(t, nameServer.NameServer, "topic", "list").With(mutual...)).Succeeds(t), "\n"), "orders")
}

func TestTLSNodeChecksWhoItDials(t *testing.T) {
	Parallel(t)
	authority := issue(t, nil, "authority")
	nameServers, brokers := issue(t, authority, "name server"), issue(t, issue(t, nil, "another authority"), "broker")
	serving := func(c *certificate) []string {
		return []string{"tls.server.mode=enforcing", "tls.server.certPath=" + c.certFile, "tls.server.keyPath=" + c.keyFile}
	}
	guarded, _ := withAccounts(t)
	guarded = append(guarded, "clusterSecret="+clusterSecret)
	for name, c := range map[string]struct {
		nameServer, broker []string
		refusal            string
	}{
		"an unknown certificate":       {broker: serving(brokers), refusal: "certificate is not trusted"},
		"one of a trusted authority":   {broker: append(serving(brokers), "tls.client.trustCertPath="+authority.certFile)},
		"the node's own":               {broker: serving(nameServers)},
		"an unknown one and a secret":  {nameServer: guarded, broker: append(serving(brokers), guarded...)},
		"an unknown one and no secret": {broker: append(serving(brokers), guarded...), refusal: "does not prove that it is a node"},
	} {
		t.Run(name, func(t *testing.T) {
			nameServer := startNameServerWith(t, append(serving(nameServers), c.nameServer...)...)
			b := NewBrokers(t, nameServer.NameServer)
			broker := b.Add(c.broker...)
			b.Start(broker)
			if c.refusal != "" {
				awaitLogged(t, broker, c.refusal)
			}
			asker := admin.DialAs(nameServer.NameServer, over(authority.trusted(), link.Credentials{}))
			defer asker.Close()
			EventuallyInCluster(t, func(collect *assert.CollectT) {
				cluster := Must(admin.AskRegistry[*messages.Cluster](t.Context(), asker, &messages.GetCluster{}))(collect)
				assert.Equal(collect, c.refusal == "", len(cluster.Brokers) == 1)
			})
		})
	}
}

func TestTLSAndAccessInAVotingGroup(t *testing.T) {
	ParallelCluster(t)
	authority := issue(t, nil, "authority")
	settings, _ := withAccounts(t)
	settings = slices.Concat(settings, issue(t, authority, "node").on("server", authority),
		[]string{"tls.server.mode=enforcing", "tls.client.trustCertPath=" + authority.certFile, "clusterSecret=" + clusterSecret})
	b := NewBrokers(t, startNameServerWith(t, settings...).NameServer)
	b.Admin = admin.DialAs(b.NameServer, over(authority.trusted(), link.Credentials{AccessKey: operatorKey, SecretKey: operatorSecret}))
	t.Cleanup(b.Admin.Close)
	b.ConfigureVoting(b.Add(settings...), b.Add(settings...), b.Add(settings...))
	b.Start(b.All...)
	leader := b.AwaitStable(b.All...)

	shop := DialSDK(t, b.NameServer, asShop, client.WithTLS(authority.trusted()), client.WithSendTimeout(ClusterTimeout))
	before := Must(shop.Send(t.Context(), note("orders", "before")))(t)
	leader.Kill()
	Must(shop.Send(t.Context(), note("orders", "after")))(t)
	assert.Equal(t, "before", string(stored(t, shop, "orders", before).Body))
	assert.Contains(t, strings.Join(byOperator(NewCommand(t, b.NameServer, "topic", "list", "--tls-ca", authority.certFile)).Succeeds(t), "\n"), "orders")

	leader.Set("clusterSecret=that-of-another-cluster")
	b.Start(leader)
	awaitLogged(t, leader, "give both the same clusterSecret")
	group := Must(b.Admin.Group(t.Context(), BrokerName))(t)
	for _, replica := range group.Replicas {
		assert.False(t, replica.Host == leader.Broker && replica.InTouch, "%+v", replica)
	}
	for _, member := range b.All {
		assertNoSecret(t, member.Stdout()+member.Stderr())
	}
}

func TestATLSConfigFileGuardsThePorts(t *testing.T) {
	Parallel(t)
	authority, file := issue(t, nil, "authority"), filepath.Join(t.TempDir(), "tls.properties")
	WriteText(t, file, strings.Join(append(issue(t, authority, "node").on("server", authority), "tls.server.need.client.auth=require"), "\n"))
	server := startNameServerWith(t, "tls.config.file="+file)
	assert.False(t, reaches(t, server, nil))
	assert.False(t, reaches(t, server, authority.trusted()))
	assert.True(t, reaches(t, server, authority.trusted(issue(t, authority, "client").Certificate)))
}
