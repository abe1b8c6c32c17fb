package security

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestAProvedNameServerAsksABrokerThatItCannotDial(t *testing.T) {
	ParallelCluster(t)
	b := NewBrokers(t, startNameServerWith(t, withUsers...).NameServer)
	b.Start(b.Add(slices.Concat(withUsers, []string{"bindAddress=127.0.0.1", "brokerIP1=127.0.0.2"})...))
	op := operator{t, b.NameServer}
	op.does("topic create orders")
	assert.Contains(t, op.does("topic list"), "orders")
	assert.Contains(t, NewCommand(t, b.NameServer, "topic", "list").Fails(t), "no access key")
}
