// Package process runs real servers, Troupe and Apache RocketMQ, on free loopback ports,
// for tests and benchmarks.
//
//	binary, err := process.Build(binDir)
//	server, err := process.Troupe(binary, dataDir, "flushDiskType=SYNC_FLUSH")
//	defer server.Kill()
//	err = server.Start()
//	... use server.NameServer and server.Broker; Kill or Stop it, and Start it again ...
package process

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// patience bounds the wait for a process to be ready or to end.
const patience = 60 * time.Second

// command says how to start a process and how to tell from its standard output that it is ready.
type command struct {
	path  string
	args  []string
	ready *regexp.Regexp
	// dir is its working directory, or empty for this program's.
	dir string
}

// child is one run of a command.
type child struct {
	cmd            *exec.Cmd
	stdout, stderr transcript
	lingering      chan struct{}
	ended          chan struct{}
	exit           error // set before ended is closed
}

// start copies the process's output to stdout and stderr, and returns once it is ready.
// With an error it has ended, if it ever ran.
func (c command) start(stdout, stderr io.Writer) (*child, error) {
	ready := make(chan struct{})
	p := &child{cmd: exec.Command(c.path, c.args...), lingering: make(chan struct{}), ended: make(chan struct{})}
	p.stdout.awaited, p.stdout.seen = c.ready, ready
	p.stderr.awaited, p.stderr.seen = lingers, p.lingering
	p.cmd.Stdout, p.cmd.Stderr = io.MultiWriter(stdout, &p.stdout), io.MultiWriter(stderr, &p.stderr)
	p.cmd.Env = slices.DeleteFunc(os.Environ(), configuresServer)
	p.cmd.Dir, p.cmd.SysProcAttr = c.dir, endWithParent()
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		p.exit = p.cmd.Wait()
		close(p.ended)
	}()
	select {
	case <-ready:
		return p, nil
	case <-p.ended:
		return nil, &StartError{ExitCode: p.cmd.ProcessState.ExitCode(), Output: p.stdout.String() + p.stderr.String()}
	case <-time.After(patience):
		p.kill()
		return nil, fmt.Errorf("%s was not ready after %s:\n%s%s", c.path, patience, &p.stdout, &p.stderr)
	}
}

// configuresServer picks out the variables that could point a server away from its own ports.
func configuresServer(variable string) bool {
	return strings.HasPrefix(variable, "TROUPE_") || strings.HasPrefix(variable, "NAMESRV_ADDR=")
}

// StartError reports a process that ended before it was ready.
type StartError struct {
	ExitCode int
	Output   string
}

func (e *StartError) Error() string {
	return fmt.Sprintf("the server exited with code %d before it was ready:\n%s", e.ExitCode, e.Output)
}

func (p *child) kill() {
	_ = p.cmd.Process.Kill() // fails only if it has ended
	<-p.ended
}

// lingers is what a Troupe broker logs when it waits for its clients before it stops.
var lingers = regexp.MustCompile(`a second signal stops at once`)

// terminate sends SIGTERM, and waits. With hurry it sends a second one to a broker that lingers.
func (p *child) terminate(hurry bool) error {
	if err := p.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	timeout, lingering := time.After(patience), p.lingering
	for {
		select {
		case <-p.ended:
			return p.exit
		case <-lingering:
			lingering = nil
			if hurry {
				_ = p.cmd.Process.Signal(syscall.SIGTERM) // fails only if it has ended
			}
		case <-timeout:
			p.kill()
			return fmt.Errorf("%s was still running %s after SIGTERM", p.cmd.Path, patience)
		}
	}
}

// transcript collects a stream, and closes seen when it first matches awaited.
type transcript struct {
	mu      sync.Mutex
	text    bytes.Buffer
	awaited *regexp.Regexp
	seen    chan struct{}
}

func (t *transcript) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	lineStart := bytes.LastIndexByte(t.text.Bytes(), '\n') + 1
	t.text.Write(data)
	if t.awaited != nil && t.awaited.Match(t.text.Bytes()[lineStart:]) {
		t.awaited = nil
		close(t.seen)
	}
	return len(data), nil
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// RunTool runs a program to its end. An error holds all that it printed.
func RunTool(name string, args ...string) error {
	cmd := exec.Command(name, args...)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return nil
}
