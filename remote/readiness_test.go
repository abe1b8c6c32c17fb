package remote

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

func TestAFullDiskLeavesABrokerReadyOnlyBehindALoadBalancer(t *testing.T) {
	ready := func(balanced bool, runtime *messages.Runtime) error {
		broker := func(_ context.Context, request proto.Message) (proto.Message, error) {
			if _, asked := request.(*messages.GetRuntime); asked {
				return runtime, nil
			}
			return &messages.Replicas{Self: new(messages.Replica)}, nil
		}
		return HTTPOptions{Broker: broker, Balanced: balanced}.ready(t.Context())
	}
	full, failing := &messages.Runtime{Fault: "full", OnlyFull: true}, &messages.Runtime{Fault: "failing"}
	assert.NoError(t, ready(true, full))
	assert.EqualError(t, ready(false, full), "full")
	assert.EqualError(t, ready(true, failing), "failing")
}
