// Package testkit is what the end-to-end tests in cmd/e2e share: the troupe binary, servers,
// commands, clients and waiting. Only tests import it, with a dot, so that they read as scripts.
package testkit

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

const RaceReport = "WARNING: DATA RACE"

var (
	UseRocketMQ = flag.Bool("rocketmq", false, "share an Apache RocketMQ between the tests, and build no Troupe")

	BuildFlags []string
	Binary     string
	// SharedServer serves the tests that need no other settings and do it no harm. Each has its own topics and groups.
	SharedServer *process.Server
	// A first retry waits for level 3, and a second for level 4.
	sharedSettings = []string{
		"messageDelayLevel=1s 3s 1s 2s", "transactionTimeOut=300", "transactionCheckInterval=300", "traceTopicEnable=true",
	}
)

// Main is the TestMain of each area. It builds the binary, and runs the tests beside a shared server.
func Main(m *testing.M) {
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
	SharedServer, err = prepareShared(dir)
	if err != nil {
		return err
	}
	defer SharedServer.Kill()
	if err := SharedServer.Start(); err != nil {
		return err
	}
	if m.Run() != 0 || strings.Contains(SharedServer.Stderr(), RaceReport) {
		return errors.New("the shared server logged:\n" + SharedServer.Stderr())
	}
	return nil
}

func prepareShared(dir string) (server *process.Server, err error) {
	data := filepath.Join(dir, "data")
	if *UseRocketMQ {
		classPath, err := process.FetchRocketMQ(dir)
		if err != nil {
			return nil, err
		}
		const heapMiB = 512
		// By default a cold JVM refuses the sends that it keeps waiting for 200 ms.
		return process.RocketMQ(classPath, data, heapMiB, append(sharedSettings, "waitTimeMillsInSendQueue=10000", "enablePropertyFilter=true")...)
	}
	Binary, err = process.Build(dir, BuildFlags...)
	if err != nil {
		return nil, err
	}
	return process.Troupe(Binary, data, sharedSettings...)
}

// DependOnSources lists the module's folders. The go command reuses a test's result until
// something that the test looked at changes, and cannot see what went into the binary.
var DependOnSources = sync.OnceValue(func() error {
	return filepath.WalkDir("../../..", func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && entry.Name() == ".git" {
			return fs.SkipDir
		}
		return err
	})
})

// Parallel begins every test.
func Parallel(t *testing.T) {
	t.Helper()
	require.NoError(t, DependOnSources())
	t.Parallel()
}

// StartTroupe gives a test a name server and a broker of its own.
func StartTroupe(t *testing.T, settings ...string) *process.Server {
	t.Helper()
	server := NewTroupe(t, t.TempDir(), settings...)
	require.NoError(t, server.Start())
	return server
}

func NewTroupe(t *testing.T, dir string, settings ...string) *process.Server {
	t.Helper()
	server, err := process.Troupe(Binary, dir, settings...)
	require.NoError(t, err)
	KillAfter(t, server)
	return server
}

func KillAfter(t *testing.T, server *process.Server) {
	t.Cleanup(func() {
		server.Kill()
		assert.False(t, strings.Contains(server.Stderr(), RaceReport), "the server has a data race")
		if t.Failed() {
			t.Logf("the server logged:\n%s", server.Stderr())
		}
	})
}
