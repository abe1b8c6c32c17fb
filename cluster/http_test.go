package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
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
