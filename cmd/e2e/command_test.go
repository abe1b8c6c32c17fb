package e2e

import (
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// command is a run of the troupe binary. Its output goes to files, which can be read meanwhile.
type command struct {
	*exec.Cmd
	dir string
}

func newCommand(t *testing.T, nameServer string, args ...string) *command {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	c := &command{exec.CommandContext(ctx, binary, append([]string{args[0], "-n", nameServer}, args[1:]...)...), t.TempDir()}
	stdout, stderr := must(os.Create(filepath.Join(c.dir, "out")))(t), must(os.Create(filepath.Join(c.dir, "err")))(t)
	c.Stdout, c.Stderr = stdout, stderr
	t.Cleanup(func() {
		cancel()
		_ = c.Wait() // most tests have waited already
		stdout.Close()
		stderr.Close()
		assert.NotContains(t, c.stderr(t), raceReport)
	})
	return c
}

// troupe prepares a command for the shared server.
func troupe(t *testing.T, args ...string) *command {
	t.Helper()
	return newCommand(t, shared.NameServer, args...)
}

func (c *command) reading(input string) *command {
	c.Stdin = strings.NewReader(input)
	return c
}

// typing starts the command with an input that stays open.
func (c *command) typing(t *testing.T) io.Writer {
	input := must(c.StdinPipe())(t)
	require.NoError(t, c.Start())
	return input
}

// lines are the whole lines printed so far.
func (c *command) lines(t require.TestingT) []string {
	lines := strings.Split(string(must(os.ReadFile(filepath.Join(c.dir, "out")))(t)), "\n")
	return lines[:len(lines)-1]
}

func (c *command) stderr(t require.TestingT) string {
	return string(must(os.ReadFile(filepath.Join(c.dir, "err")))(t))
}

// succeeds runs the command, and returns what it printed.
func (c *command) succeeds(t *testing.T) []string {
	t.Helper()
	err := c.Run()
	require.NoError(t, err, c.stderr(t))
	return c.lines(t)
}

// fails runs the command, and returns its complaint.
func (c *command) fails(t *testing.T) string {
	t.Helper()
	require.EqualError(t, c.Run(), "exit status 1")
	return c.stderr(t)
}

// interrupt is Ctrl-C, on which the command must end well.
func (c *command) interrupt(t *testing.T) {
	t.Helper()
	require.NoError(t, c.Process.Signal(os.Interrupt))
	err := c.Wait()
	require.NoError(t, err, c.stderr(t))
}
