// Package node tests one node: its start, settings, limits, crashes and damaged files.
package node

import (
	"testing"

	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestMain(m *testing.M) { Main(m) }
