// Package sdk tests the Go SDK against the binary, and beside RocketMQ's Go client.
package sdk

import (
	"testing"

	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestMain(m *testing.M) { Main(m) }
