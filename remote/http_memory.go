package remote

import (
	"context"
	"io"
	"net"
	"net/http"
	"sync"

	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/remote/internal/edge"
)

const (
	// httpConnectionBytes is what a connection is taken to cost, with the longest headers.
	httpConnectionBytes = 256 << 10
	// assuredHTTPConnections are taken however full the budget is, so that health checks go on.
	assuredHTTPConnections = 16
	// A request's body is counted as bodyCopies times its length, up to the longest that the console reads.
	bodyCopies          = 4
	longestCountedBytes = 2 << 20
)

// httpMemory charges an HTTP port's connections and requests to the node's budget.
type httpMemory struct {
	budget *budget.Budget

	mu sync.Mutex
	// conns are those that have been charged.
	conns map[net.Conn]struct{}
}

// follow is the server's ConnState. It closes a new connection for which there is no room.
func (m *httpMemory) follow(conn net.Conn, state http.ConnState) {
	m.mu.Lock()
	defer m.mu.Unlock()
	calls := m.budget.Calls
	_, charged := m.conns[conn]
	switch {
	case state == http.StateNew && (len(m.conns) < assuredHTTPConnections || calls.HasSpareRoom()):
		calls.Add(httpConnectionBytes)
		m.conns[conn] = struct{}{}
	case state == http.StateNew:
		_ = conn.Close()
	case charged && (state == http.StateClosed || state == http.StateHijacked):
		calls.Return(httpConnectionBytes)
		delete(m.conns, conn)
	}
}

type connKey struct{}

// withConn is the server's ConnContext.
func withConn(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, conn)
}

// guard refuses a request whose body there is no room for, and ends one whose body stalls while others need the room.
func (m *httpMemory) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		length := r.ContentLength
		if length < 0 || length > longestCountedBytes {
			length = longestCountedBytes
		}
		arriving := m.budget.Arriving
		if !arriving.TryTake(bodyCopies * length) {
			http.Error(w, arriving.Full().Error(), http.StatusServiceUnavailable)
			return
		}
		defer arriving.Return(bodyCopies * length)
		if length > 0 {
			conn := r.Context().Value(connKey{}).(net.Conn)
			stall := edge.NewStallWatch(func(error) { _ = conn.Close() }, arriving)
			defer stall.Close()
			stall.Begin()
			r.Body = watchedBody{r.Body, stall}
		}
		next.ServeHTTP(w, r)
	})
}

// watchedBody tells a watch how a request's body arrives.
type watchedBody struct {
	io.ReadCloser
	stall *edge.StallWatch
}

func (b watchedBody) Read(into []byte) (int, error) {
	got, err := b.ReadCloser.Read(into)
	b.stall.Moved(got)
	if err != nil {
		b.stall.End()
	}
	return got, err
}
