package config

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/messages/collect"
)

// lookUpTestName knows a few names, and not localhost.
func lookUpTestName(_ context.Context, name string) ([]netip.Addr, error) {
	addresses, known := map[string]string{
		"public.test":      "2001:db8::9 203.0.113.9",
		"shared.test":      "192.0.2.2 192.0.2.1",
		"debian.test":      "127.0.1.1",
		"mq-0.mq.shop.svc": "192.0.2.77",
		"mq-1.mq.shop.svc": "192.0.2.78",
		"blocked.test":     "0.0.0.0",
	}[name]
	if !known {
		return nil, errors.New("no such host")
	}
	return collect.Map(strings.Fields(addresses), netip.MustParseAddr), nil
}

func TestAnAdvertisedNameGoesInRoutesAndAnAddressInOffsetIDs(t *testing.T) {
	here := machine{hostname: "mq-0", lookup: lookUpTestName, interfaces: func() []netip.Addr { return []netip.Addr{netip.MustParseAddr("192.0.2.1")} }}
	for _, c := range []struct{ name, bind, wantBind, wantHost, wantWarning string }{
		{"localhost", "", "127.0.0.1", "127.0.0.1:20911", ""},
		{"mq.LocalHost.", "", "127.0.0.1", "127.0.0.1:20911", ""},
		{"localhost", "0.0.0.0", "0.0.0.0", "127.0.0.1:20911", ""},
		{"public.test", "", "0.0.0.0", "203.0.113.9:20911", ""},
		{"public.test", "127.0.0.1", "127.0.0.1", "203.0.113.9:20911", "listens only on"},
		{"shared.test", "", "0.0.0.0", "192.0.2.1:20911", ""},
		{"mq-0.mq.shop.svc", "0.0.0.0", "0.0.0.0", "192.0.2.1:20911", ""},
		{"mq-1.mq.shop.svc", "0.0.0.0", "0.0.0.0", "192.0.2.78:20911", ""},
		{"debian.test", "", "127.0.1.1", "127.0.1.1:20911", "loopback only"},
		{"debian.test", "0.0.0.0", "0.0.0.0", "192.0.2.1:10911", ""},
		{"notlocalhost", "", "0.0.0.0", "192.0.2.1:10911", "every interface"},
		{"blocked.test", "", "0.0.0.0", "192.0.2.1:10911", "every interface"},
		{"unknown.test", "0.0.0.0", "0.0.0.0", "192.0.2.1:10911", ""},
		{"unknown.test", "127.0.0.2", "127.0.0.2", "127.0.0.2:10911", ""},
	} {
		s := Settings{Broker: brokerconfig.Settings{AdvertisedName: c.name, Port: 10911, AdvertisedPort: 20911}}
		s.BindAddress, _ = netip.ParseAddr(c.bind) // "" is the unset address
		warning := s.deriveAddresses(here)
		assert.Equal(t, c.name+":20911", s.BrokerAddress(), c)
		assert.Equal(t, c.wantBind, s.BindAddress.String(), c)
		assert.Equal(t, c.wantHost, s.Broker.Host().String(), c)
		assert.Contains(t, warning, c.wantWarning, c)
		assert.Equal(t, c.wantWarning == "", warning == "", c)
	}
}

func TestEveryAddressOfANodeHasItsName(t *testing.T) {
	s := loadClean(t, Sources{Lookup: lookUpTestName, Set: []string{"brokerIP1=public.test", "advertisedPort=443"}})
	assert.Equal(t,
		[]string{"public.test:443", "public.test:10912", "public.test:8081", "http://public.test:9878", "http://public.test:10913", "public.test:9876"},
		[]string{s.BrokerAddress(), s.Broker.ReplicaAddress, s.GRPCAddress(), s.ConsoleURL(), s.BrokerURL(), s.NameServerByName()})
	assert.Equal(t, []string{"public.test"}, s.ConsoleHosts())
	assert.Subset(t, strings.Fields(s.Properties(BrokerOnly)), []string{"brokerIP1=public.test", "brokerIP2=public.test", "advertisedPort=443"})

	assert.Equal(t, "203.0.113.9:9876", s.NameServerAddress(), "RocketMQ's Go client takes no name")
	s.Security.TLS.Server.Cert = "node.pem"
	assert.Equal(t, "public.test:9876", s.NameServerAddress(), "a certificate may have no IP address")
}

func TestSlavesAreSentToANameThatTheyCanUse(t *testing.T) {
	const unresolved = "brokerIP1=unknown.test bindAddress=127.0.0.2 "
	for settings, want := range map[string][2]string{
		"brokerIP2=localhost":                 {"localhost:10912", "127.0.0.1"},
		"brokerIP2=public.test":               {"public.test:10912", "0.0.0.0"},
		"brokerIP2=unknown.test":              {"unknown.test:10912", "0.0.0.0"},
		unresolved:                            {"127.0.0.2:10912", "127.0.0.2"},
		unresolved + "brokerIP2=unknown.test": {"unknown.test:10912", "127.0.0.2"},
		unresolved + "tls.server.certPath=a.pem tls.server.keyPath=a.key":                   {"unknown.test:10912", "127.0.0.2"},
		unresolved + "enableDLegerCommitLog=true dLegerSelfId=n0 dLegerPeers=n0-pod.test:7": {"pod.test:7", "127.0.0.2"},
	} {
		s, _, err := Load(Sources{Lookup: lookUpTestName, Set: strings.Fields(settings)})
		require.NoError(t, err, settings)
		assert.Equal(t, want, [2]string{s.Broker.ReplicaAddress, s.Replication.Bind.String()}, settings)
	}
}

func TestGroupAddressMustBeOneThatClientsCanDial(t *testing.T) {
	for _, good := range []string{"", "broker-a.mq.svc:10911", "192.0.2.1:1", "[2001:db8::1]:10911"} {
		assert.Equal(t, good, loadClean(t, Sources{Set: []string{"groupAddress=" + good}}).Broker.GroupAddress)
	}
	for _, bad := range []string{"lb", ":10911", "lb:0", "lb:65536", "lb:http", "0.0.0.0:10911", "[0.0.0.0]:10911", "[::]:10911", "[::%lo]:10911", "[::ffff:0.0.0.0]:10911",
		"224.0.0.1:10911", "[lb]:10911", "10.0.0.300:10911", "a:1;b:1", "tcp://lb:10911", strings.Repeat("a", maxHostBytes+1) + ":1"} {
		_, _, err := Load(Sources{Set: []string{"groupAddress=" + bad}})
		assert.ErrorContains(t, err, groupAddressRule, bad)
	}
}
