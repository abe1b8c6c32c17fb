package main

import (
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"
)

// httpPortOffset is how far a Troupe broker's HTTP port is from its own.
const httpPortOffset = 2

// profile makes one more run, which is not reported since profiling slows it. It saves Troupe's
// CPU profile of that run, and its heap profile from the end of it.
func profile(ctx context.Context, p plan, w workload, t *trial) error {
	leader, err := awaitLeader(ctx, t.servers)
	if err != nil {
		return err
	}
	broker, err := netip.ParseAddrPort(leader)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(p.profiles, 0o755); err != nil {
		return err
	}
	site := fmt.Sprintf("http://%s:%d/debug/pprof/", broker.Addr(), broker.Port()+httpPortOffset)
	file := filepath.Join(p.profiles, w.name)
	both, bothCtx := errgroup.WithContext(ctx)
	both.Go(func() error {
		return download(bothCtx, fmt.Sprintf("%sprofile?seconds=%.0f", site, math.Ceil(p.duration.Seconds())), file+".cpu")
	})
	both.Go(func() error {
		_, err := w.run(bothCtx, t, p.duration)
		return err
	})
	if err := both.Wait(); err != nil {
		return err
	}
	return download(ctx, site+"heap", file+".heap")
}

func download(ctx context.Context, url, file string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s: %s", url, response.Status, content)
	}
	return os.WriteFile(file, content, 0o644)
}
