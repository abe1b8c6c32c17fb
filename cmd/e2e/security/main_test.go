// Package security tests access control and TLS.
package security

import (
	"testing"

	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestMain(m *testing.M) { Main(m) }
