package testkit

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

// Command is a run of the troupe binary. Its output goes to files, which can be read meanwhile.
type Command struct {
	*exec.Cmd
	dir string
}

func NewCommand(t *testing.T, nameServer string, args ...string) *Command {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*Timeout)
	c := &Command{exec.CommandContext(ctx, Binary, append([]string{args[0], "-n", nameServer}, args[1:]...)...), t.TempDir()}
	stdout, stderr := Must(os.Create(filepath.Join(c.dir, "out")))(t), Must(os.Create(filepath.Join(c.dir, "err")))(t)
	c.Stdout, c.Stderr = stdout, stderr
	t.Cleanup(func() {
		cancel()
		_ = c.Wait() // most tests have waited already
		stdout.Close()
		stderr.Close()
		assert.NotContains(t, c.ErrorOutput(t), RaceReport)
	})
	return c
}

func (c *Command) Reading(input string) *Command {
	c.Stdin = strings.NewReader(input)
	return c
}

// Typing starts the command with an input that stays open.
func (c *Command) Typing(t *testing.T) io.Writer {
	input := Must(c.StdinPipe())(t)
	require.NoError(t, c.Start())
	return input
}

// Lines are the whole lines printed so far.
func (c *Command) Lines(t require.TestingT) []string {
	lines := strings.Split(string(Must(os.ReadFile(filepath.Join(c.dir, "out")))(t)), "\n")
	return lines[:len(lines)-1]
}

func (c *Command) ErrorOutput(t require.TestingT) string {
	return string(Must(os.ReadFile(filepath.Join(c.dir, "err")))(t))
}

// Succeeds runs the command, and returns what it printed.
func (c *Command) Succeeds(t *testing.T) []string {
	t.Helper()
	err := c.Run()
	require.NoError(t, err, c.ErrorOutput(t))
	return c.Lines(t)
}

// Fails runs the command, and returns its complaint.
func (c *Command) Fails(t *testing.T) string {
	t.Helper()
	require.EqualError(t, c.Run(), "exit status 1")
	return c.ErrorOutput(t)
}

// Interrupt is Ctrl-C, on which the command must end well.
func (c *Command) Interrupt(t *testing.T) {
	t.Helper()
	require.NoError(t, c.Process.Signal(os.Interrupt))
	err := c.Wait()
	require.NoError(t, err, c.ErrorOutput(t))
}

func (c *Command) With(variables ...string) *Command {
	c.Env = append(c.Environ(), variables...)
	return c
}

// OfflineCommand prepares a command that takes no name server.
func OfflineCommand(t *testing.T, args ...string) *Command {
	c := NewCommand(t, "", args...)
	c.Args = exec.Command(Binary, args...).Args
	return c
}
