package stage_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/stage"
	"github.com/troupemq/troupe/messages"
)

func eachJump(t *testing.T, test func(s *scene, jump time.Duration)) {
	for name, jump := range map[string]time.Duration{"ahead": 48 * time.Hour, "back": -48 * time.Hour} {
		t.Run(name, func(t *testing.T) { play(t, 1, func(s *scene) { test(s, jump) }) })
	}
}

func TestAClockJumpMovesNoLeaderLeaseOrRoute(t *testing.T) {
	eachJump(t, func(s *scene, jump time.Duration) {
		s.ok(s.StartGroup(3))
		s.ok(s.Settle())
		s.startLoad(stage.Mix{Pause: 200 * time.Millisecond})
		leader := s.leader()
		term := ask[*messages.Replicas](s, leader, &messages.GetReplicas{}).Term
		locks := func(client string) bool {
			lock := &messages.LockQueues{Group: stage.Group, ClientId: client, LeaseMs: 10_000, Queues: []*messages.QueueName{{Topic: stage.Topic}}}
			return len(ask[*messages.Locked](s, leader, lock).Queues) > 0
		}
		require.True(s, locks("first"))
		leader.SetClock(jump)
		s.others(leader)[0].SetClock(-jump)
		time.Sleep(9 * time.Second)
		require.False(s, locks("second"), "the lease has ended early")
		time.Sleep(2 * time.Second)
		require.True(s, locks("second"), "the lease has not ended")

		require.Equal(s, term, ask[*messages.Replicas](s, s.leader(), &messages.GetReplicas{}).Term)
		route, _ := s.Route(stage.Topic)
		require.Len(s, route.GetBrokers()[0].Addresses, 3)
		s.flows()
		leader.SetClock(max(0, -jump)) // for the timers from before the jump
		s.clean(strict)
	})
}

func TestSearchByTimeWorksAcrossAClockJump(t *testing.T) {
	eachJump(t, func(s *scene, jump time.Duration) {
		n := s.lone(false, stage.Mix{})
		for _, by := range []time.Duration{jump, -jump} {
			n.SetClock(by)
			time.Sleep(time.Second)
		}
		s.load.Stop()
		n.SetClock(49 * time.Hour)
		s.clean(strict)
		var latestMS int64
		for _, m := range s.contents(n).Messages {
			if m.Queue != 0 || m.StoreTimeMS == latestMS {
				continue
			}
			require.Greater(s, m.StoreTimeMS, latestMS, "store times have gone back")
			latestMS = m.StoreTimeMS
			require.Equal(s, m.Offset, ask[*messages.Offset](s, n, &messages.SearchOffset{Topic: stage.Topic, TimeMs: latestMS}).Offset)
		}
		require.Positive(s, latestMS)
	})
}

func TestRetentionBelievesOnlyAClockThatStaysAhead(t *testing.T) {
	play(t, 1, func(s *scene) {
		const year = 365 * 24 * time.Hour
		n := s.lone(false, stage.Mix{})
		s.clean(strict)
		for jump, lasting := range map[time.Duration]time.Duration{-year: time.Minute, year: n.Settings.CleanInterval - time.Millisecond} {
			n.SetClock(jump)
			time.Sleep(lasting)
			n.SetClock(-jump)
			time.Sleep(time.Minute)
			s.clean(strict)
		}
		n.SetClock(year)
		time.Sleep(3 * n.Settings.CleanInterval)
		require.Empty(s, s.contents(n).Messages)
	})
}
