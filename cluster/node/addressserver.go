package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/troupemq/troupe/cluster/config"
)

const (
	addressTimeout  = 3 * time.Second
	maxAddressBytes = 16 << 10
)

// addressServer keeps the list of name servers that an HTTP server gives.
type addressServer struct {
	config.AddressServer
	log *slog.Logger
	// list is the last good one, sorted.
	list    []string
	failing bool
}

// addressClient asks the named server only: through no proxy, and after no redirect.
var addressClient = &http.Client{
	Timeout:       addressTimeout,
	Transport:     &http.Transport{DisableKeepAlives: true, MaxResponseHeaderBytes: maxAddressBytes},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// refresh keeps the last list if the server gives none. A failure is logged when it begins.
func (a *addressServer) refresh(ctx context.Context) {
	list, err := a.fetch(ctx)
	if err != nil && !a.failing && ctx.Err() == nil {
		a.log.Warn("the address server gives no list; keeping the name servers as they are, and trying on", "url", a.URL, "error", err, "nameServers", a.list)
	}
	a.failing = err != nil
	if err == nil {
		a.list = list
	}
}

func (a *addressServer) fetch(ctx context.Context) ([]string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, a.URL, nil)
	if err != nil {
		return nil, err
	}
	reply, err := addressClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the reply has status %d", reply.StatusCode)
	}
	body, err := io.ReadAll(http.MaxBytesReader(nil, reply.Body, maxAddressBytes))
	if errors.As(err, new(*http.MaxBytesError)) {
		return nil, fmt.Errorf("the reply is over %d bytes", maxAddressBytes)
	} else if err != nil {
		return nil, err
	}
	list, err := config.ParseNameServers(string(body))
	if err == nil && len(list) == 0 {
		err = errors.New("the reply lists no name server")
	}
	slices.Sort(list)
	return list, err
}
