package sim_test

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/sim"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

func TestAReaderThatAFollowerHasTakenAheadOfTheLeaderIsNotSentBack(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		s.ok(s.StartGroup(3))
		leader := s.leader()
		sent, refusal := probe(leader, []byte("first"))
		require.Nil(s, refusal)
		queue := sent.QueueIds[0]
		leader.Trace(func(actor string, message any) {
			if _, committed := message.(*local.Committed); committed && strings.HasSuffix(actor, "/reput") {
				time.Sleep(300 * time.Millisecond)
			}
		})
		var sending sync.WaitGroup
		defer sending.Wait()
		sending.Go(func() { _, _ = probe(leader, []byte("second")) })
		time.Sleep(200 * time.Millisecond)
		end := func(n *sim.Node) int64 {
			return ask[*messages.QueueState](s, n, &messages.GetQueue{Topic: "probes", QueueId: queue}).MaxOffset
		}
		ahead := end(s.others(leader)[0])
		require.Greater(s, ahead, end(leader))

		pullAt := func(offset int64) *messages.Pulled {
			return ask[*messages.Pulled](s, leader, &messages.Pull{Group: "reader", Topic: "probes", QueueId: queue, Offset: offset,
				Resumes: true, Subscription: &messages.Subscription{Expression: "*"}})
		}
		require.Equal(s, ahead, pullAt(ahead).NextOffset)
		require.Equal(s, messages.Pulled_OFFSET_OVERFLOW_BADLY, pullAt(ahead+1).Status)
	})
}
