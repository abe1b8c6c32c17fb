//go:build browser

package browser

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cluster"
)

var quiet = slog.New(slog.DiscardHandler)

// shop is a name server with broker-a, a broker-b, and an application.
type shop struct {
	t             *testing.T
	first, second *cluster.Node
	mq            *client.Client
}

func startNode(t *testing.T, config cluster.Config) *cluster.Node {
	config.Dir, config.FreePorts, config.Log = t.TempDir(), true, quiet
	config.Set = append(config.Set, "messageDelayLevel=1s 1s 1s 1s")
	node, err := cluster.Start(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, node.Close()) })
	return node
}

func openShop(t *testing.T) *shop {
	s := &shop{t: t, first: startNode(t, cluster.Config{})}
	s.second = startNode(t, cluster.Config{Role: cluster.BrokerOnly, NameServers: s.first.NameServer(), Set: []string{"brokerName=broker-b"}})
	var err error
	s.mq, err = client.Dial(t.Context(), s.first.NameServer(), client.WithLogger(quiet), client.WithClientID("shop-1"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.mq.Close()) })
	return s
}

func (s *shop) send(t *testing.T, key, body string) client.Receipt {
	receipt, err := s.mq.Send(t.Context(), client.Message{Topic: "orders", Keys: []string{key}, Body: []byte(body)})
	require.NoError(t, err)
	return receipt
}

// consumer is a member of a group that reads the orders.
type consumer struct {
	stop func()

	mu      sync.Mutex
	handled []*client.Delivery
}

func (s *shop) consume(group string, handle func(*client.Delivery) error) *consumer {
	ctx, cancel := context.WithCancel(s.t.Context())
	c, ended := new(consumer), make(chan error, 1)
	go func() {
		ended <- s.mq.Consume(ctx, group, "orders", func(_ context.Context, d *client.Delivery) error {
			if err := handle(d); err != nil {
				return err
			}
			c.mu.Lock()
			defer c.mu.Unlock()
			c.handled = append(c.handled, d)
			return nil
		}, client.FromFirst(), client.MaxRetries(1))
	}()
	c.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			s.t.Errorf("group %s: %v", group, err)
		}
	})
	s.t.Cleanup(c.stop)
	return c
}

// await returns the deliveries of a key that were handled well, once there are so many.
func (c *consumer) await(t *testing.T, key string, times int) (found []*client.Delivery) {
	t.Helper()
	require.Eventually(t, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		found = slices.DeleteFunc(slices.Clone(c.handled), func(d *client.Delivery) bool { return !slices.Contains(d.Keys, key) })
		return len(found) >= times
	}, patience, pause, "%s is not handled %d times", key, times)
	return found
}
