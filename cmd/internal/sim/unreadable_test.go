package sim_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTheScrubReplacesWhatTheDiskCannotRead(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		master, slave := s.filledPair()
		s.ok(master.Disk.FailPage(s.find(master, victim)))
		s.ok(master.Disk.FailPage(s.find(master, 0))) // this page has the segment's header too
		slave.Kill()
		time.Sleep(time.Minute)
		require.Contains(s, s.replicas(master).Scrub.Failure, "input/output error")
		_, refusal := pullProbe(master, victim)
		require.NotNil(s, refusal, "a message that is only unreadable was passed over")

		s.ok(slave.Start())
		time.Sleep(2 * time.Minute)
		require.Empty(s, s.lacks(master))
		require.Empty(s, s.replicas(master).Scrub.Failure)
		require.Positive(s, s.replicas(master).Scrub.Repairs)
		require.Zero(s, s.reported())
	})
}
