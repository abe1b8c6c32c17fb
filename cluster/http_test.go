package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cluster"
)

func serving(t *testing.T, settings ...string) *cluster.Node {
	node, err := cluster.Start(t.Context(), cluster.Config{Dir: t.TempDir(), FreePorts: true, Set: settings})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, node.Close()) })
	return node
}

func get(t *testing.T, url string) (status int, body string) {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	require.NoError(t, err)
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(text)
}

func TestMetricsShowWhatHappened(t *testing.T) {
	node := serving(t, "flushDiskType=SYNC_FLUSH")
	mq, err := client.Dial(t.Context(), node.NameServer())
	require.NoError(t, err)
	defer mq.Close()
	send := func(m client.Message) {
		m.Topic, m.Body = "orders", []byte("order")
		_, err := mq.Send(t.Context(), m)
		require.NoError(t, err)
	}
	send(client.Message{})
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	if err := mq.Consume(ctx, "billing", "orders", func(context.Context, *client.Delivery) error { stop(); return nil }); !errors.Is(err, context.Canceled) {
		require.NoError(t, err)
	}
	send(client.Message{})
	send(client.Message{})
	send(client.Message{Delay: time.Hour})

	status, body := get(t, node.Console()+"/metrics")
	require.Equal(t, http.StatusOK, status)
	parser := expfmt.NewTextParser(model.LegacyValidation)
	_, err = parser.TextToMetricFamilies(strings.NewReader(body))
	require.NoError(t, err)
	for _, line := range []string{`stored_messages_total 3`, `topic_stored_messages_total{topic="orders"} 3`, `group_lag_messages{group="billing",topic="orders"} 2`,
		`lag_messages 2`, `timers_pending 1`, `send_seconds_count 4`, `master 1`, `read_only 0`, `transactions_undecided 0`, `scrape_failures 0`,
		`actors{kind="writer"} 1`, `actor_restarts_total{kind="writer"} 0`, `route_has_master{broker="broker-a"} 1`} {
		require.Contains(t, body, "\ntroupe_"+line+"\n")
	}
	require.NotContains(t, body, "troupe_fsync_seconds_count 0")
}

func TestHealthReadinessAndProfiles(t *testing.T) {
	for name, c := range map[string]struct {
		settings        []string
		ready, profiles int
		reason          string
	}{
		"a master":               {nil, http.StatusOK, http.StatusNotFound, "ok"},
		"with profiles":          {[]string{"profilingEnable=true"}, http.StatusOK, http.StatusOK, "ok"},
		"a slave with no master": {[]string{"brokerRole=SLAVE", "brokerId=1"}, http.StatusServiceUnavailable, http.StatusNotFound, "no name server knows of a master"},
	} {
		t.Run(name, func(t *testing.T) {
			site := serving(t, c.settings...).Console()
			status, _ := get(t, site+"/healthz")
			require.Equal(t, http.StatusOK, status)
			status, body := get(t, site+"/readyz")
			require.Equal(t, fmt.Sprintln(c.ready, c.reason), fmt.Sprint(status, " ", body))
			status, _ = get(t, site+"/debug/pprof/heap")
			require.Equal(t, c.profiles, status)
		})
	}
	require.Empty(t, serving(t, "httpEnable=false").Console())
}

// brokerOf starts a broker alone, which registers with the name server at an address.
func brokerOf(t *testing.T, nameServer string, settings ...string) *cluster.Node {
	node, err := cluster.Start(t.Context(), cluster.Config{Role: cluster.BrokerOnly, Dir: t.TempDir(), FreePorts: true, NameServers: nameServer, Set: settings})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, node.Close()) })
	return node
}

func readiness(t *testing.T, broker *cluster.Node) string {
	address := netip.MustParseAddrPort(broker.Broker())
	status, body := get(t, fmt.Sprintf("http://%s/readyz", netip.AddrPortFrom(address.Addr(), address.Port()+2)))
	return fmt.Sprint(status, " ", strings.TrimSpace(body))
}

func awaitReadiness(t *testing.T, node *cluster.Node, want string) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		if got := readiness(t, node); strings.HasPrefix(got, want) {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("/readyz says %q, not %q", got, want)
		}
	}
}

// unusedAddress is one on loopback at which nothing listens.
func unusedAddress(t *testing.T) string {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

func TestABrokerIsReadyOnceANameServerHasAcceptedIt(t *testing.T) {
	t.Parallel()
	startNameServer := func(settings ...string) *cluster.Node {
		node, err := cluster.Start(t.Context(), cluster.Config{Role: cluster.NameServerOnly, Dir: t.TempDir(), FreePorts: true, Set: settings})
		require.NoError(t, err)
		return node
	}
	nameServer := startNameServer()
	address := nameServer.NameServer()
	_, port, _ := net.SplitHostPort(address)
	config := cluster.Config{Role: cluster.BrokerOnly, Dir: t.TempDir(), FreePorts: true, NameServers: address}
	broker, err := cluster.Start(t.Context(), config)
	require.NoError(t, err)
	awaitReadiness(t, broker, "200 ok")
	mq, err := client.Dial(t.Context(), address)
	require.NoError(t, err)
	_, err = mq.Send(t.Context(), client.Message{Topic: "orders", Body: []byte("order")}) // a broker with none waits for a name server anyway
	require.NoError(t, err)
	mq.Close()
	require.NoError(t, nameServer.Close())
	require.Equal(t, "200 ok", readiness(t, broker))
	require.NoError(t, broker.Close())

	broker, err = cluster.Start(t.Context(), config)
	require.NoError(t, err)
	defer broker.Close()
	awaitReadiness(t, broker, "503 no name server has accepted the broker since its start")
	defer startNameServer("listenPort="+port, "httpEnable=false").Close()
	awaitReadiness(t, broker, "200 ok")
}

// A StatefulSet with the default policy starts each member only once the one before it is ready.
func TestANewGroupCanBeStartedOneReadyMemberAtATime(t *testing.T) {
	t.Parallel()
	nameServer := serving(t, "brokerName=other").NameServer()
	peers := fmt.Sprintf("dLegerPeers=n0-%s;n1-%s", unusedAddress(t), unusedAddress(t))
	var members []*cluster.Node
	for _, name := range []string{"n0", "n1"} {
		member := brokerOf(t, nameServer, "enableDLegerCommitLog=true", peers, "dLegerSelfId="+name)
		awaitReadiness(t, member, "200 ok")
		members = append(members, member)
	}
	awaitReadiness(t, members[0], "200 ok")
}
