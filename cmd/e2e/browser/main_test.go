//go:build browser

package browser

import (
	"testing"

	"github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }
