//go:build deploy && !race

package hostnames

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"net"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/admin"
	"github.com/troupemq/troupe/cmd/internal/process"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
	"github.com/troupemq/troupe/messages"
)

// selfSigned returns a certificate and its key, as PEM.
func selfSigned(t *testing.T, template *x509.Certificate) string {
	key := Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	template.NotAfter = time.Now().Add(time.Hour)
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: Must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))(t)})
	return string(certificate) + string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: Must(x509.MarshalPKCS8PrivateKey(key))(t)}))
}

func fileWith(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	WriteText(t, path, text)
	return path
}

func TestABrokerRegistersWithEveryAddressThatProvesTheName(t *testing.T) {
	ParallelCluster(t)
	forName := selfSigned(t, &x509.Certificate{DNSNames: []string{"namesrv.test"}})
	forAddress := selfSigned(t, &x509.Certificate{DNSNames: []string{"other.test"}, IPAddresses: []net.IP{net.IPv4(127, 0, 3, 3)}})
	name := at("namesrv.test", Must(process.NewServer(t.TempDir()))(t).NameServer)
	_, port, _ := net.SplitHostPort(name)
	var nameServers []*admin.Client
	for _, server := range []struct{ ip, certificate string }{{"127.0.3.1", forName}, {"127.0.3.2", forName}, {"127.0.3.3", forAddress}} {
		file := fileWith(t, server.certificate)
		startNameServer(t, "bindAddress="+server.ip, "listenPort="+port, "tls.server.certPath="+file, "tls.server.keyPath="+file)
		asker := admin.Dial(at(server.ip, name))
		t.Cleanup(asker.Close)
		nameServers = append(nameServers, asker)
	}
	listed := func(t require.TestingT) (at []bool) {
		for _, asker := range nameServers {
			at = append(at, len(Must(admin.AskRegistry[*messages.Cluster](context.Background(), asker, &messages.GetCluster{}))(t).Brokers) > 0)
		}
		return at
	}
	awaitListed := func(want ...bool) {
		t.Helper()
		EventuallyInCluster(t, func(t *assert.CollectT) { assert.Equal(t, want, listed(t)) })
	}

	b := NewBrokers(t, name)
	broker := b.Add("fetchNameSrvAddrByDnsLookup=true", "fetchNamesrvAddrInterval=200", "tls.enable=true", "tls.client.trustCertPath="+fileWith(t, forName+forAddress))
	hosts := newHostsFile(t, broker)
	b.Start(broker)
	b.AwaitLog(broker, "a name in namesrvAddr does not resolve")
	b.AwaitLog(broker, "no name server has answered whether its group has had any")

	hosts.set(t, "127.0.3.1 namesrv.test", "127.0.3.2 namesrv.test", "127.0.3.3 namesrv.test")
	awaitListed(true, true, false)
	b.AwaitLog(broker, "certificate is valid for other.test, not namesrv.test")

	hosts.set(t, "127.0.3.2 namesrv.test")
	awaitListed(false, true, false)

	hosts.set(t)
	b.AwaitLog(broker, "addresses=[127.0.3.2]")
	for range 10 {
		time.Sleep(100 * time.Millisecond)
		require.True(t, listed(t)[1], "the last good list stays")
	}
}
