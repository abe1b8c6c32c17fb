// Package cluster tests masters with slaves and voting groups, as processes that are killed and replaced.
package cluster

import (
	"testing"

	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestMain(m *testing.M) { Main(m) }
