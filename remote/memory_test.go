package remote

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
)

// fullBudget has no room at all. After the test it must have nothing more than it began with.
func fullBudget(t *testing.T) *budget.Budget {
	memory := budget.New(1)
	for _, share := range memory.Shares() {
		share.Add(share.LimitBytes())
		t.Cleanup(func() {
			assert.Eventually(t, func() bool { return share.UsedBytes() == share.LimitBytes() }, patience, time.Millisecond, share.Name())
		})
	}
	return memory
}

// requireOnlyTakes opens so many connections to a port, and requires that the next is closed.
func requireOnlyTakes(t *testing.T, listener net.Listener, count int) {
	var last net.Conn
	for range count + 1 {
		conn, err := net.Dial("tcp", listener.Addr().String())
		require.NoError(t, err)
		defer conn.Close()
		last = conn
	}
	require.NoError(t, last.SetDeadline(time.Now().Add(patience)))
	_, err := last.Read(make([]byte, 1))
	require.ErrorIs(t, err, io.EOF)
}

func TestWithNoMemoryAPortTakesOnlyItsAssuredConnections(t *testing.T) {
	system, hub := newSystem(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := Serve(Options{System: system, Replica: system.NewLocalPID("replica"), Links: hub, Budget: fullBudget(t), Log: quiet}, listener)
	defer server.Shutdown(context.Background())
	requireOnlyTakes(t, listener, assuredConnections)
}

func TestWithNoMemoryTheHTTPPortStillAnswersHealthChecks(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := ServeHTTP(HTTPOptions{Actors: func() *messages.Actors { return new(messages.Actors) }, Budget: fullBudget(t), Log: quiet}, listener)
	defer server.Close()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	get := func(path, body string) (int, string) {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+listener.Addr().String()+path, strings.NewReader(body))
		require.NoError(t, err)
		response, err := client.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		return response.StatusCode, string(text)
	}
	code, _ := get("/healthz", "")
	assert.Equal(t, http.StatusOK, code)
	code, _ = get("/healthz", "a body")
	assert.Equal(t, http.StatusServiceUnavailable, code)
	_, figures := get("/metrics", "")
	assert.Contains(t, figures, `troupe_memory_refusals_total{share="arriving requests"} 1`)
	requireOnlyTakes(t, listener, assuredHTTPConnections)
}
