package turns

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"runtime/pprof"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// ProfileScale is how many times longer than a turn a profiled load should be, to give enough samples.
	ProfileScale = 3
	// httpPortOffset is how far a Troupe broker's HTTP port is from its own.
	httpPortOffset = 2
)

// Profile asks for the profiles of one load on Troupe, which slow it: the broker's CPU and its heap
// at the end, as PATH.cpu and PATH.heap, and this process's CPU, as PATH.client.cpu.
type Profile struct {
	Broker  string // which has profilingEnable=true
	Path    string
	Lasting time.Duration
}

func (p *Profile) record(ctx context.Context, load func() error) error {
	broker, err := netip.ParseAddrPort(p.Broker)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(p.Path), 0o755); err != nil {
		return err
	}
	site := fmt.Sprintf("http://%s:%d/debug/pprof/", broker.Addr(), broker.Port()+httpPortOffset)
	var both errgroup.Group
	both.Go(func() error {
		return download(ctx, fmt.Sprintf("%sprofile?seconds=%.0f", site, math.Ceil(p.Lasting.Seconds())), p.Path+".cpu")
	})
	both.Go(func() error { return ProfileClient(p.Path+".client.cpu", load) })
	if err := both.Wait(); err != nil {
		return err
	}
	return download(ctx, site+"heap", p.Path+".heap")
}

// ProfileClient saves this process's CPU profile of some work.
func ProfileClient(path string, work func() error) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	err = pprof.StartCPUProfile(file)
	if err == nil {
		err = work()
		pprof.StopCPUProfile()
	}
	return errors.Join(err, file.Close())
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
