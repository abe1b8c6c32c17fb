package cluster_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cluster"
)

func TestABrokerFollowsItsAddressServerAndKeepsTheLastGoodList(t *testing.T) {
	first, second := start(t, cluster.Config{Role: cluster.NameServerOnly}), start(t, cluster.Config{Role: cluster.NameServerOnly})
	type reply struct {
		status int
		body   string
		asked  atomic.Int32
	}
	var current atomic.Pointer[reply]
	current.Store(&reply{status: http.StatusOK, body: first.NameServer() + "\r\n"})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/elsewhere" {
			_, _ = io.WriteString(w, second.NameServer())
			return
		}
		now := current.Load()
		now.asked.Add(1)
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(now.status)
		_, _ = io.WriteString(w, now.body)
	}))
	t.Cleanup(server.Close)
	broker := start(t, cluster.Config{Role: cluster.BrokerOnly,
		Set: []string{"fetchNamesrvAddrByAddressServer=true", "addressServerUrl=" + server.URL, "fetchNamesrvAddrInterval=10"}})
	await := func(condition func() bool) {
		t.Helper()
		for deadline := time.Now().Add(20 * time.Second); !condition(); time.Sleep(10 * time.Millisecond) {
			require.True(t, time.Now().Before(deadline), "the condition never held")
		}
	}
	await(func() bool { return routed(t, first) == broker.Broker() })

	for _, bad := range []*reply{
		{status: http.StatusOK},
		{status: http.StatusOK, body: "<html>"},
		{status: http.StatusOK, body: second.NameServer() + strings.Repeat(" ", 1<<20)},
		{status: http.StatusInternalServerError, body: second.NameServer()},
		{status: http.StatusFound},
	} {
		current.Store(bad)
		await(func() bool { return bad.asked.Load() >= 3 })
		require.Equal(t, []string{broker.Broker(), ""}, []string{routed(t, first), routed(t, second)}, "after %d %.30q", bad.status, bad.body)
	}

	current.Store(&reply{status: http.StatusOK, body: second.NameServer()})
	await(func() bool { return routed(t, second) == broker.Broker() && routed(t, first) == "" })
}
