package actors_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
)

// runSite runs two brokers, each with two queues of the topic. Only the first creates groups.
func runSite(t *testing.T, test func(s *site, a, b *host)) {
	runCluster(t, func(f *testCluster) {
		s := f.openSite(2, func(h *host) { h.settings.AutoCreateGroups = h.settings.Name == "a" })
		for _, h := range s.brokers {
			s.put(h, topic, 2, 2)
		}
		test(s, s.brokers[0], s.brokers[1])
	})
}

// subscribe has the members come to a broker and leave, having read nothing.
func (g *team) subscribe(h *host) *team {
	g.Helper()
	g.connect(h)
	time.Sleep(recordsTime)
	g.disconnect()
	time.Sleep(recordsTime) // for the filters, which follow the record
	return g
}

func (g *team) reset(timeMS int64, dryRun bool) *messages.GroupReset {
	g.Helper()
	return result[*messages.GroupReset](g.askAdmin(&messages.ResetGroup{Group: g.name, TimeMs: timeMS, DryRun: dryRun}))
}

func (g *team) requireShownLag(lag int64, upTo bool) {
	g.Helper()
	summary := g.summary(g.name)
	require.Equal(g, []any{lag, upTo}, []any{summary.Lag, summary.LagUpTo})
}

func requireEffect(t require.TestingT, want *messages.Moved_Effect, reset *messages.GroupReset) {
	require.EqualExportedValues(t, want, reset.Effect)
}

func TestAGroupWithNoOffsetHasItsRealLagAndSkipsItAll(t *testing.T) {
	runSite(t, func(s *site, a, b *host) {
		s.fill(a, topic, 0, 70)
		s.fill(a, topic, 1, 20)
		s.fill(b, topic, 0, 50)
		g := s.newTeam(group, pulling).subscribe(a)
		g.connect(a)
		g.members[0].commit(queueAt{a, topic, 0}, 10)
		g.disconnect()
		g.requireShownLag(130, false)
		requireEffect(s, &messages.Moved_Effect{Repeated: 10}, g.reset(0, true))
		requireEffect(s, &messages.Moved_Effect{Skipped: 80}, g.reset(s.sentMS[2], true))

		requireEffect(s, &messages.Moved_Effect{Skipped: 130}, g.reset(-1, false))
		g.requireShownLag(0, false)
		b.begin(&messages.GetGroups{Name: new(group)}).refused(messages.Error_NO_GROUP) // a reset does not let it consume there
		s.withBrokerDown(b, func() {})
		s.fill(b, topic, 0, 1)
		g.requireShownLag(1, false)
		require.Len(s, g.gets(a, b), 1)
	})
}

func TestAResetThatOnlyGoesBackSkipsNothingWhereThereIsNoOffset(t *testing.T) {
	runSite(t, func(s *site, a, _ *host) {
		g := s.newTeam(group, pulling).subscribe(a)
		s.fill(a, topic, 0, 5)
		a.begin(&messages.ResetOffsets{Group: group, Topic: topic, TimeMs: -1, OnlyBack: true}).moved()
		require.Len(s, g.gets(a), 5)
	})
}

func TestLagIsABoundOnlyWhereTheGroupMayGetFewer(t *testing.T) {
	runSite(t, func(s *site, a, b *host) {
		s.fill(b, topic, 0, 6)
		s.newTeam("everything", pulling).subscribe(a).requireShownLag(6, false)

		tagged := s.newTeam("tagged", pulling, tagsOf("a")).subscribe(a)
		tagged.requireShownLag(6, true) // on a broker that has never met its members
		requireEffect(s, &messages.Moved_Effect{Skipped: 6, SkippedUpTo: true}, tagged.reset(-1, false))
		tagged.requireShownLag(0, false)
		requireEffect(s, &messages.Moved_Effect{Repeated: 6, RepeatedUpTo: true}, tagged.reset(0, false))
		require.Len(s, tagged.gets(b), 2)

		fromLast := s.newTeam("from-last", pulling)
		fromLast.byTime = true
		fromLast.subscribe(a).requireShownLag(6, true)
		require.Empty(s, fromLast.gets(b))

		result[*messages.Done](a.begin(&messages.CommitOffset{Group: "filter-unknown", Topic: topic}))
		time.Sleep(recordsTime)
		s.newTeam("filter-unknown", pulling).requireShownLag(6, true)
	})
}

func TestAResetMovesBroadcastersAndLeavesNoLag(t *testing.T) {
	runSite(t, func(s *site, a, b *host) {
		result[*messages.Done](b.begin(&messages.PutGroup{Group: messages.DefaultGroup(group)}))
		s.fill(a, topic, 0, 120)
		s.fill(b, topic, 0, 7)
		g := s.newTeam(group, broadcasting)
		require.Empty(s, g.gets(a)) // it has not reached b

		reset := g.reset(0, false)
		requireEffect(s, &messages.Moved_Effect{Repeated: 120, RepeatedUpTo: true}, reset)
		require.True(s, reset.Parts[0].Moved.Broadcast)
		require.Len(s, g.gets(a), 120)
		time.Sleep(a.settings.CleanInterval) // for the log to remember that it broadcasts
		g.disconnect()
		s.withBrokerDown(a, func() {})
		summary := s.summary(group)
		require.Equal(s, []any{int64(0), true, []string{topic}}, []any{summary.Lag, summary.Broadcast, summary.Topics})
		require.Empty(s, result[*messages.GroupState](a.begin(&messages.GetGroupState{Group: group})).Offsets)

		require.Contains(s, s.askAdmin(&messages.ResetGroup{Group: group}).refused(messages.Error_BAD_REQUEST), "keep their own offsets")
		a.begin(&messages.ResetOffsets{Group: group, Topic: topic}).refused(messages.Error_BAD_REQUEST)
	})
}

func TestAGroupThatBothSharesAndBroadcastsKeepsItsLag(t *testing.T) {
	runSite(t, func(s *site, a, _ *host) {
		sharing := s.newTeam(group, pulling).subscribe(a)
		s.newTeam(group, broadcasting).connect(a)
		s.fill(a, topic, 0, 4)
		sharing.requireShownLag(4, false)
		requireEffect(s, &messages.Moved_Effect{Skipped: 4, SkippedUpTo: true}, sharing.reset(-1, false))
		sharing.requireShownLag(0, false)
	})
}

func TestAListOfGroupsSaysWhatItLacks(t *testing.T) {
	runCluster(t, func(f *testCluster) {
		s := f.openSite(0, nil)
		list := func() *messages.GroupList { return result[*messages.GroupList](s.askAdmin(&messages.ListGroups{})) }
		require.Len(s, list().Missing, 1, "with no broker, nobody knows that there are no groups")

		master := f.newBroker(1, commitlog.Master, 0, s.names).startBroker()
		master.putTopic(topic, 1)
		master.commit(0)
		f.newBroker(2, commitlog.Slave, 1, s.names).startBroker()
		awaitStable()
		require.Empty(s, list().Missing)
		require.NoError(s, master.stopNode())
		awaitStable()
		require.Len(s, list().Groups, 1)
		require.Contains(s, list().Missing[0], "no master")
	})
}
