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
	"time"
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

// startJavaClient keeps the program and its logs in dir. It ends with ctx, or when this process does.
func startJavaClient(ctx context.Context, p plan, dir, nameServer, topic string) (*javaClient, error) {
	classPath, err := p.classPath()
	if err != nil {
		return nil, err
	}
	source := filepath.Join(dir, "JavaLoad.java")
	if err := os.WriteFile(source, javaLoad, 0o644); err != nil {
		return nil, err
	}
	j := &javaClient{cmd: exec.CommandContext(ctx, "java", "-Xms1g", "-Xmx1g", "-XX:+UseParallelGC",
		"-Duser.home="+dir, "-cp", classPath, source, nameServer, topic)}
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
	return j, j.cmd.Start()
}

func (j *javaClient) close() {
	_ = j.cmd.Process.Kill() // fails only if it has ended
	_ = j.cmd.Wait()         // reports the kill
}

// sendAndConsume has the Java client make one run, which it checks itself.
func sendAndConsume(ctx context.Context, t *trial, duration time.Duration) (s sample, err error) {
	before, beforeErr := usageOf(t.servers)
	var messages int
	var elapsed, clientCPU time.Duration
	_, err = fmt.Fprintln(t.java.stdin, duration.Nanoseconds(), maxRunSends, connections*inFlight)
	if err == nil {
		_, err = fmt.Fscanln(t.java.results, &messages, &s.refusals, &elapsed, &clientCPU, &s.p50, &s.p99)
	}
	if err != nil {
		t.java.close()
		return s, errors.Join(ctx.Err(), fmt.Errorf("the Java client: %w\n%s", err, &t.java.stderr))
	}
	after, afterErr := usageOf(t.servers)
	s.anonymousBytes = after.anonymousBytes
	s.perSecond = float64(messages) / elapsed.Seconds()
	s.brokerCPU, s.generatorCPU = (after.brokerCPU-before.brokerCPU)/time.Duration(messages), clientCPU/time.Duration(messages)
	return s, errors.Join(beforeErr, afterErr)
}
