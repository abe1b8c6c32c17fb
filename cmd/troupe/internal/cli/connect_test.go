package cli

import (
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
)

func TestNameServerComesFromTheFlagThenTheEnvironment(t *testing.T) {
	cmd := new(cobra.Command)
	AddConnectionFlags(cmd)
	t.Setenv("NAMESRV_ADDR", "")
	assert.Equal(t, "127.0.0.1:9876", nameServers(cmd))
	t.Setenv("NAMESRV_ADDR", "127.0.0.1:1")
	assert.Equal(t, "127.0.0.1:1", nameServers(cmd))
	assert.NoError(t, cmd.ParseFlags([]string{"-n", "127.0.0.1:2"}))
	assert.Equal(t, "127.0.0.1:2", nameServers(cmd))
}
