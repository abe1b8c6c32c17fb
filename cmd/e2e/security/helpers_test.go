package security

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cmd/internal/admin"
	"github.com/troupemq/troupe/cmd/internal/process"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/link"
)

const (
	shopKey, shopSecret         = "shop-app", "20240131"
	operatorKey, operatorSecret = "operator", "the-operator's-own"
	clusterSecret               = "what-only-the-nodes-know"

	accounts = `accounts:
  - accessKey: shop-app
    secretKey: 20240131
    topicPerms:
      - orders=PUB|SUB
    groupPerms:
      - billing=SUB
  - accessKey: operator
    secretKey: the-operator's-own
    admin: true
  - accessKey: office-app
    secretKey: the-office's-own
    topicPerms: [orders=PUB|SUB, payroll=PUB|SUB]
    groupPerms: [billing=SUB]
`
)

var (
	asShop     = client.WithCredentials(shopKey, shopSecret)
	asOperator = client.WithCredentials(operatorKey, operatorSecret)
)

// withAccounts gives the settings that turn access control on, and the file that they name.
func withAccounts(t *testing.T) (settings []string, file string) {
	file = filepath.Join(t.TempDir(), "plain_acl.yml")
	WriteText(t, file, accounts)
	return []string{"aclEnable=true", "aclConfigFile=" + file}, file
}

// startWithAccounts has the topics orders and payroll, and the retry topic of billing.
func startWithAccounts(t *testing.T, more ...string) (server *process.Server, file string) {
	settings, file := withAccounts(t)
	server = StartTroupe(t, append(settings, more...)...)
	t.Cleanup(func() { assertNoSecret(t, server.Stdout()+server.Stderr()) })
	raw := admin.DialAs(server.NameServer, link.Credentials{AccessKey: operatorKey, SecretKey: operatorSecret})
	defer raw.Close()
	Must(admin.AskBroker[*messages.Done](t.Context(), raw, server.Broker, &messages.PutTopic{
		Topic: &messages.Topic{Name: "%RETRY%billing", ReadQueues: 1, WriteQueues: 1, Perm: messages.PermRead | messages.PermWrite}}))(t)
	operator := DialSDK(t, server.NameServer, asOperator)
	for _, topic := range []string{"orders", "payroll"} {
		Must(operator.Send(t.Context(), client.Message{Topic: topic, Body: []byte("first of " + topic)}))(t)
	}
	return server, file
}

func assertNoSecret(t *testing.T, text string) {
	t.Helper()
	for _, secret := range []string{shopSecret, operatorSecret, clusterSecret} {
		assert.NotContains(t, text, secret)
	}
}

// byOperator has a command run with the credentials of an admin.
func byOperator(c *Command) *Command {
	return c.With("TROUPE_ACCESS_KEY="+operatorKey, "TROUPE_SECRET_KEY="+operatorSecret)
}

func awaitLogged(t *testing.T, server *process.Server, text string) {
	t.Helper()
	EventuallyInCluster(t, func(t *assert.CollectT) { assert.Contains(t, server.Stderr(), text) })
}

// visit asks a name server's HTTP port, with TLS if config is set. The status is 0 if there is no answer.
// An account signs in for the console's requests, and is sent as HTTP Basic for the rest.
func visit(t *testing.T, server *process.Server, config *tls.Config, path string, account ...string) int {
	address, scheme := netip.MustParseAddrPort(server.NameServer), "http://"
	if config != nil {
		scheme = "https://"
	}
	origin := scheme + netip.AddrPortFrom(address.Addr(), address.Port()+2).String()
	var session struct{ Token string }
	call := func(method, path, body string) int {
		request := Must(http.NewRequestWithContext(t.Context(), method, origin+path, strings.NewReader(body)))(t)
		request.Header.Set("Content-Type", "application/json")
		request.Header.Set("Troupe-Session", session.Token)
		if len(account) > 0 {
			request.SetBasicAuth(account[0], account[1])
		}
		reply, err := (&http.Transport{TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(request)
		if err != nil {
			return 0
		}
		defer reply.Body.Close()
		if path == "/session" {
			assert.NoError(t, json.NewDecoder(reply.Body).Decode(&session))
		}
		return reply.StatusCode
	}
	if !strings.HasPrefix(path, "/api/") {
		return call(http.MethodGet, path, "")
	}
	if len(account) > 0 {
		if status := call(http.MethodPost, "/session", fmt.Sprintf(`{"accessKey": %q, "secretKey": %q}`, account[0], account[1])); status != http.StatusOK {
			return status
		}
	}
	return call(http.MethodPost, path, "{}")
}

// certificate is for loopback, and is in two PEM files too.
type certificate struct {
	tls.Certificate
	certFile, keyFile string
}

// issue makes an authority if by is nil. A certificate with hosts has those DNS names, and no IP address.
func issue(t *testing.T, by *certificate, name string, hosts ...string) *certificate {
	key := Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour), IsCA: by == nil, BasicConstraintsValid: true}
	if len(hosts) > 0 {
		template.DNSNames, template.IPAddresses = hosts, nil
	}
	if by == nil {
		by = &certificate{Certificate: tls.Certificate{Leaf: template, PrivateKey: key}}
	}
	dir := t.TempDir()
	c := &certificate{certFile: filepath.Join(dir, "cert.pem"), keyFile: filepath.Join(dir, "key.pem")}
	WriteText(t, c.certFile, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: Must(x509.CreateCertificate(rand.Reader, template, by.Leaf, key.Public(), by.PrivateKey))(t)})))
	WriteText(t, c.keyFile, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: Must(x509.MarshalPKCS8PrivateKey(key))(t)})))
	c.Certificate = Must(tls.LoadX509KeyPair(c.certFile, c.keyFile))(t)
	return c
}

// trusted is the TLS of a client that trusts this authority, and shows its own certificates.
func (c *certificate) trusted(own ...tls.Certificate) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: own}
	config.RootCAs.AddCert(c.Leaf)
	return config
}

// on gives the settings of a side, "server" or "client".
func (c *certificate) on(side string, authority *certificate) []string {
	return []string{"tls." + side + ".certPath=" + c.certFile, "tls." + side + ".keyPath=" + c.keyFile, "tls." + side + ".trustCertPath=" + authority.certFile}
}
