package e2e

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/process"
)

const raceReport = "WARNING: DATA RACE"

var (
	useRocketMQ = flag.Bool("rocketmq", false, "share an Apache RocketMQ between the tests, and build no Troupe")

	buildFlags []string
	binary     string
	// shared serves the tests that need no other settings and do it no harm. Each has its own topics and groups.
	shared *process.Server
	// A first retry waits for level 3, and a second for level 4.
	sharedSettings = []string{
		"messageDelayLevel=1s 3s 1s 2s", "transactionTimeOut=300", "transactionCheckInterval=300", "traceTopicEnable=true",
	}
)

func TestMain(m *testing.M) {
	if err := runTests(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runTests(m *testing.M) error {
	// The tests mostly wait, so more of them can run at once than there are cores.
	if err := flag.Set("test.parallel", "8"); err != nil {
		return err
	}
	flag.Parse()
	dir, err := os.MkdirTemp("", "troupe-e2e-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if shared, err = prepareShared(dir); err != nil {
		return err
	}
	defer shared.Close()
	if err := shared.Start(); err != nil {
		return err
	}
	if m.Run() != 0 || strings.Contains(shared.Stderr(), raceReport) {
		return errors.New("the shared server logged:\n" + shared.Stderr())
	}
	return nil
}

func prepareShared(dir string) (server *process.Server, err error) {
	data := filepath.Join(dir, "data")
	if *useRocketMQ {
		classPath, err := process.FetchRocketMQ(dir)
		if err != nil {
			return nil, err
		}
		const heapMiB = 512
		// By default a cold JVM refuses the sends that it keeps waiting for 200 ms.
		return process.RocketMQ(classPath, data, heapMiB, append(sharedSettings, "waitTimeMillsInSendQueue=10000", "enablePropertyFilter=true")...)
	}
	if binary, err = process.Build(dir, buildFlags...); err != nil {
		return nil, err
	}
	return process.Troupe(binary, data, sharedSettings...)
}

// dependOnSources lists the module's folders. The go command reuses a test's result until
// something that the test looked at changes, and cannot see what went into the binary.
var dependOnSources = sync.OnceValue(func() error {
	return filepath.WalkDir("../..", func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && entry.Name() == ".git" {
			return fs.SkipDir
		}
		return err
	})
})

// parallel begins every test.
func parallel(t *testing.T) {
	t.Helper()
	require.NoError(t, dependOnSources())
	t.Parallel()
}

// startTroupe gives a test a name server and a broker of its own.
func startTroupe(t *testing.T, settings ...string) *process.Server {
	t.Helper()
	server := newTroupe(t, t.TempDir(), settings...)
	require.NoError(t, server.Start())
	return server
}

func newTroupe(t *testing.T, dir string, settings ...string) *process.Server {
	t.Helper()
	server, err := process.Troupe(binary, dir, settings...)
	require.NoError(t, err)
	closeAfter(t, server)
	return server
}

func closeAfter(t *testing.T, server *process.Server) {
	t.Cleanup(func() {
		assert.NoError(t, server.Close())
		assert.False(t, strings.Contains(server.Stderr(), raceReport), "the server has a data race")
		if t.Failed() {
			t.Logf("the server logged:\n%s", server.Stderr())
		}
	})
}
