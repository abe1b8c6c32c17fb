package cli

import (
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

// terminalWith makes a terminal on which a line has been typed.
func terminalWith(t *testing.T, typed string) *os.File {
	keyboard := Must(os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0))(t)
	t.Cleanup(func() { keyboard.Close() })
	require.NoError(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	terminal := Must(os.OpenFile(fmt.Sprint("/dev/pts/", Must(unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN))(t)), os.O_RDWR|unix.O_NOCTTY, 0))(t)
	t.Cleanup(func() { terminal.Close() })
	Must(fmt.Fprintln(keyboard, typed))(t)
	return terminal
}

func TestDestructiveCommandAsksOnATerminal(t *testing.T) {
	Parallel(t)
	topic := NewTopic(t, SharedServer, 1)
	answer := func(typed string) (string, error) {
		cmd := exec.CommandContext(t.Context(), Binary, "topic", "delete", topic, "-n", SharedServer.NameServer)
		cmd.Stdin = terminalWith(t, typed)
		output, err := cmd.CombinedOutput()
		return string(output), err
	}
	output, err := answer("")
	assert.EqualError(t, err, "exit status 1")
	assert.Contains(t, output, "Go ahead? [y/N] troupe: nothing was changed")
	assert.Contains(t, Must(answer("y"))(t), "Go ahead? [y/N] Deleted topic")
	AwaitNoRoute(t, SharedServer, topic)
}
