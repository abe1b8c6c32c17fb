// Package compat tests what RocketMQ's clients rely on, with its official Go client and with bare requests.
package compat

import (
	"testing"

	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestMain(m *testing.M) { Main(m) }
