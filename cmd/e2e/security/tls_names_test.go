package security

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cmd/internal/admin"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
	"github.com/troupemq/troupe/messages/collect"
	"github.com/troupemq/troupe/remote/link"
)

func byName(text string) string { return strings.ReplaceAll(text, "127.0.0.1", "localhost") }

func TestCertificatesWithOnlyDNSNamesServeAVotingGroup(t *testing.T) {
	ParallelCluster(t)
	authority := issue(t, nil, "authority")
	// Each node has its own certificate, since a node trusts the one that it serves whatever that names.
	settings := func() []string {
		own := issue(t, authority, "node", "localhost")
		return slices.Concat(own.on("server", authority), own.on("client", authority), []string{"tls.server.mode=enforcing", "brokerIP1=localhost"})
	}
	nameServer := startNameServerWith(t, settings()...)
	assert.Equal(t, http.StatusOK, visit(t, nameServer, &tls.Config{RootCAs: authority.trusted().RootCAs, ServerName: "localhost"}, "/healthz"))
	assert.False(t, reaches(t, nameServer, authority.trusted()), "the certificate is not for the IP address")

	b := NewBrokers(t, byName(nameServer.NameServer))
	b.Admin = admin.DialAs(b.NameServer, over(authority.trusted(), link.Credentials{}))
	t.Cleanup(b.Admin.Close)
	b.ConfigureVoting(b.Add(settings()...), b.Add(settings()...), b.Add(settings()...))
	for _, member := range b.All {
		member.Set("dLegerPeers=" + byName(strings.Join(collect.Map(b.All, b.Entry), ";")))
		member.Broker = byName(member.Broker)
	}
	b.Start(b.All...)
	leader := b.AwaitStable(b.All...)

	mq := DialSDK(t, b.NameServer, client.WithTLS(authority.trusted()), client.WithSendTimeout(ClusterTimeout))
	receipt := Must(mq.Send(t.Context(), note("orders", "order")))(t)
	assert.Equal(t, "order", string(stored(t, mq, "orders", receipt).Body))
	for command, want := range map[string]string{"topic list": "orders", "cluster status": leader.Broker} {
		printed := NewCommand(t, b.NameServer, strings.Fields(command)...).With("TROUPE_TLS_CA=" + authority.certFile).Succeeds(t)
		assert.Contains(t, strings.Join(printed, "\n"), want)
	}

	assert.Contains(t, leader.Stdout(), fmt.Sprintf("%-13s%s", "gRPC", byName(leader.GRPC)))
	asGRPC := authority.trusted()
	asGRPC.NextProtos = []string{"h2"}
	require.NoError(t, Must(tls.Dial("tcp", byName(leader.GRPC), asGRPC))(t).Close())
}
