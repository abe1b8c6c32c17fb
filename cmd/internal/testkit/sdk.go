package testkit

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
)

func DialSDK(t *testing.T, nameServer string, options ...client.Option) *client.Client {
	t.Helper()
	mq := Must(client.Dial(t.Context(), nameServer, options...))(t)
	t.Cleanup(func() { assert.NoError(t, mq.Close()) })
	return mq
}

// SDKInbox is an SDK consumer and all that it has received.
type SDKInbox struct {
	// Leave returns once the consumer has committed and left its group.
	Leave    func()
	mu       sync.Mutex
	received []*client.Delivery
}

func ConsumeSDK(t *testing.T, mq *client.Client, group, topic string, options ...client.ConsumeOption) *SDKInbox {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	in := &SDKInbox{Leave: func() { cancel(); running.Wait() }}
	running.Go(func() {
		assert.NoError(t, mq.Consume(ctx, group, topic, in.Receive, append(options, client.FromFirst())...))
	})
	t.Cleanup(in.Leave)
	return in
}

func (in *SDKInbox) Receive(_ context.Context, d *client.Delivery) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.received = append(in.received, d)
	return nil
}

func (in *SDKInbox) Deliveries() []*client.Delivery {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Clone(in.received)
}

func (in *SDKInbox) Bodies() (bodies []string) {
	for _, d := range in.Deliveries() {
		bodies = append(bodies, string(d.Body))
	}
	return bodies
}

// Await waits until the inbox holds these bodies, in this order, and no others.
func (in *SDKInbox) Await(t *testing.T, bodies ...string) {
	t.Helper()
	Eventually(t, func(t *assert.CollectT) { assert.Equal(t, bodies, in.Bodies()) })
}

func (in *SDKInbox) AwaitCount(t *testing.T, count int) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) { assert.Len(t, in.Deliveries(), count) }, LoadTimeout/2, PollEvery)
}

var Compressible = strings.Repeat("squeeze me ", 2000)
