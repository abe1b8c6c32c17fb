package main

import (
	"bufio"
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/troupemq/troupe/cmd/internal/process"
)

//go:embed JavaLoad.java
var javaLoad []byte

// javaClient is a running JavaLoad. It lasts for a whole trial, so that its JVM stays warm.
type javaClient struct {
	cmd     *exec.Cmd
	stdin   io.Writer
	results *bufio.Reader
	stderr  bytes.Buffer
}

// startJavaClient keeps the program and its logs beside the server's folder. It ends with ctx, or with close.
func startJavaClient(ctx context.Context, p plan, server *process.Server, topic string) (*javaClient, error) {
	dir := server.Dir + "-client"
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	classPath, err := p.classPath()
	if err != nil {
		return nil, err
	}
	source := filepath.Join(dir, "JavaLoad.java")
	if err := os.WriteFile(source, javaLoad, 0o644); err != nil {
		return nil, err
	}
	j := &javaClient{cmd: exec.CommandContext(ctx, "java", "-Xms1g", "-Xmx1g", "-XX:+UseParallelGC",
		"-Duser.home="+dir, "-cp", classPath, source, server.NameServer, topic)}
	j.cmd.Stderr = &j.stderr
	j.stdin, err = j.cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	results, err := j.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	j.results = bufio.NewReader(results)
	if err := j.cmd.Start(); err != nil {
		return nil, err
	}
	return j, nil
}

// close does nothing to a nil client.
func (j *javaClient) close() {
	if j == nil {
		return
	}
	_ = j.cmd.Process.Kill() // fails only if it has ended
	_ = j.cmd.Wait()         // reports the kill
}

// sendAndConsume has the Java client make one run, which it checks itself. It is frozen between runs, as its server is.
func sendAndConsume(ctx context.Context, t *trial, duration time.Duration) (sample, error) {
	var messages, refusals int
	var elapsed, clientCPU, p50, p99 time.Duration
	client := t.java.cmd.Process
	cost, err := t.server.Measure(ctx, func() error {
		if err := client.Signal(syscall.SIGCONT); err != nil {
			return err
		}
		if _, err := fmt.Fprintln(t.java.stdin, duration.Nanoseconds(), maxSends, connections*inFlight); err != nil {
			return err
		}
		_, err := fmt.Fscanln(t.java.results, &messages, &refusals, &elapsed, &clientCPU, &p50, &p99)
		return err
	})
	if err != nil {
		t.java.close()
		return sample{}, errors.Join(ctx.Err(), fmt.Errorf("the Java client: %w\n%s", err, &t.java.stderr))
	}
	cost.ClientCPU = clientCPU
	s := newSample(messages, elapsed, cost)
	s.refusals, s.p50, s.p99 = refusals, p50, p99
	return s, client.Signal(syscall.SIGSTOP)
}
