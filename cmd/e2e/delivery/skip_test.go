//go:build delivery

package delivery

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/audit"
)

func TestTheAuditFailsARunInWhichGroupsSkip(t *testing.T) {
	s := newScenario(t)
	s.open(s.newBroker())
	sound, moved := s.startService("sound", orders), s.startService("moved", orders)
	s.send(round, message{})
	moved.awaitCommits()
	moved.stop()
	skipped := s.send(round, message{})
	for _, group := range moved.groups() {
		s.troupe("group", "reset", group, "--to", "last", "--yes")
	}
	moved.start()
	s.awaitHandled(s.send(round, message{}))
	s.awaitDelivery(sound.groups()...)

	report := s.Audit()
	require.Equal(s, []audit.Fault{audit.Skipped}, slices.Collect(maps.Keys(report.Found)), report.String())
	require.Len(s, report.Found[audit.Skipped], len(skipped)*len(libraries))
	for _, group := range moved.groups() {
		require.Equal(s, idsOf(skipped), s.Missing(group))
	}
}
