//go:build delivery

package delivery

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/process"
)

// machine is a broker that can lose power. It runs under strace, so that what it has
// synced is known from its system calls and not from its own account.
type machine struct {
	*process.Server
	scenario *scenario
	trace    string
	// sizesAtBoot has the size of each file before the broker's present run.
	sizesAtBoot map[string]int64
}

func (s *scenario) openMachine(settings ...string) *machine {
	s.Helper()
	m := &machine{scenario: s, trace: filepath.Join(s.TempDir(), "trace"), Server: s.newBroker(settings...)}
	m.Under("strace", "--daemonize", "--follow-forks", "--seccomp-bpf", "--quiet=all", "--decode-fds=path", "--string-limit=0",
		"--signal=none", "--trace=pwrite64,fsync,fdatasync", "--output="+m.trace)
	s.open(m.Server)
	return m
}

// losePower kills the broker, cuts from its files what it appended and did not sync,
// and leaves another boot's id in its folder. It then starts the broker again.
func (m *machine) losePower() {
	s := m.scenario
	s.Helper()
	m.Kill() // this waits for strace too, which shares the broker's standard error
	trace, err := os.ReadFile(m.trace)
	s.ok(err)
	synced := syncedSizes(string(trace))
	require.NotEmpty(s, synced, "strace saw no write")
	sizes := map[string]int64{}
	s.ok(filepath.Walk(m.Dir, func(path string, file fs.FileInfo, err error) error {
		if err != nil || file.IsDir() {
			return err
		}
		sizes[path] = file.Size()
		if size, written := synced[path]; written {
			sizes[path] = min(file.Size(), max(size, m.sizesAtBoot[path]))
		}
		return os.Truncate(path, sizes[path])
	}))
	m.sizesAtBoot = sizes
	s.ok(os.WriteFile(filepath.Join(m.Dir, "abort"), []byte("the id of an earlier boot"), 0o600))
	s.ok(m.Start())
	s.awaitRoute(m.Server, orders, queues)
}

// A line of strace's is a thread's id and a call. If another thread makes a call meanwhile,
// the result comes on a later line of its own.
var (
	callBegins = regexp.MustCompile(`^(\d+) +(\w+)\(\d+<([^>]*)>(?:, ""\.*, \d+, (\d+))?`)
	callEnds   = regexp.MustCompile(`^(\d+) .*\) += (\d+)$`)
)

// syncedSizes returns, for each file that was written, the end of the last write that was made
// before a sync began that succeeded.
func syncedSizes(trace string) map[string]int64 {
	type call struct {
		name, path string
		// offset is where a write begins, or how far the file was written when a sync began.
		offset int64
	}
	written, synced, underWay := map[string]int64{}, map[string]int64{}, map[string]call{}
	for line := range strings.SplitSeq(trace, "\n") {
		if fields := callBegins.FindStringSubmatch(line); fields != nil {
			thread, begun := fields[1], call{name: fields[2], path: fields[3], offset: written[fields[3]]}
			if begun.name == "pwrite64" {
				begun.offset, _ = strconv.ParseInt(fields[4], 10, 64)
			}
			underWay[thread] = begun
		}
		fields := callEnds.FindStringSubmatch(line)
		if fields == nil {
			continue
		}
		ended := underWay[fields[1]]
		if ended.name == "pwrite64" {
			count, _ := strconv.ParseInt(fields[2], 10, 64)
			written[ended.path] = max(written[ended.path], ended.offset+count)
		} else {
			synced[ended.path] = max(synced[ended.path], ended.offset)
		}
	}
	sizes := map[string]int64{}
	for path := range written {
		sizes[path] = synced[path]
	}
	return sizes
}

func TestOnlyAFinishedSyncKeepsTheWritesBeforeIt(t *testing.T) {
	require.Equal(t, map[string]int64{"/log": 40, "/queue": 0}, syncedSizes(`
1  pwrite64(5</log>, ""..., 40, 0) = 40
1  fsync(5</log> <unfinished ...>
2  pwrite64(5</log>, ""..., 60, 40 <unfinished ...>
2  <... pwrite64 resumed>)      = 60
1  <... fsync resumed>)         = 0
2  pwrite64(6</queue>, ""..., 20, 0) = 20
2  fsync(6</queue>)             = -1 EIO (Input/output error)
2  fsync(7</folder>)            = 0
1  fsync(5</log> <unfinished ...>
1  <... fsync resumed>)         = ?`))
}

func TestAPowerLossTakesNothingThatWasAcknowledged(t *testing.T) {
	s := newScenario(t)
	m := s.openMachine()
	s.startService("running", orders)
	stopped := s.startService("stopped", orders)
	s.send(round, message{})
	stopped.awaitCommits()
	stopped.stop()
	for range 4 {
		s.underLoad(m.losePower)
	}
	s.send(round, message{})
	stopped.start()
	s.finish()
}
