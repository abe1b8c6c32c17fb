// Package cli tests the commands, as a person or a script runs them.
package cli

import (
	"testing"

	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestMain(m *testing.M) { Main(m) }

// troupe prepares a command for the shared server.
func troupe(t *testing.T, args ...string) *Command {
	t.Helper()
	return NewCommand(t, SharedServer.NameServer, args...)
}
