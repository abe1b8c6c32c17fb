package actors_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

var (
	figureSeeds = flag.Uint64("figure-seeds", 4, "how many random clusters have their figures compared with what consumers get")
	figureSeed  = flag.Uint64("figure-seed", 0, "the one such cluster to run, if it is not 0")
)

// TestFiguresAreWhatConsumersGet brings groups of every kind into random states on several brokers. It takes the
// figures that the console and the commands show, and then lets the consumers run, and counts what they are given.
func TestFiguresAreWhatConsumersGet(t *testing.T) {
	first, last := uint64(1), *figureSeeds
	if *figureSeed != 0 {
		first, last = *figureSeed, *figureSeed
	}
	for seed := first; seed <= last; seed++ {
		t.Run(fmt.Sprint("figure-seed=", seed), func(t *testing.T) {
			runCluster(t, func(f *testCluster) {
				s := f.randomSite(seed)
				teams := s.randomTeams()
				s.live(teams)
				s.checkFigures(teams)
			})
		})
	}
}

// randomSite has two or three brokers. Some have no young queues, some create no groups, and some lack a topic.
func (f *testCluster) randomSite(seed uint64) *site {
	random := rand.New(rand.NewPCG(seed, 0))
	s := f.openSite(2+random.IntN(2), func(h *host) {
		if random.IntN(2) == 0 {
			noQueueIsYoung(h.testNode)
		}
		h.settings.AutoCreateGroups, h.settings.KeyIndex = random.IntN(3) > 0, random.IntN(2) == 0
	})
	s.random = random
	for i, h := range s.brokers {
		for _, name := range []string{topic, otherTopic} {
			if queues := 1 + random.Int32N(2); i == 0 || !s.chance(4) {
				s.put(h, name, queues, queues)
				s.fill(h, name, 0, random.IntN(5))
			}
		}
	}
	return s
}

// randomTeams has a group of each kind.
func (s *site) randomTeams() []*team {
	sql := &messages.Subscription{Language: messages.Subscription_SQL92, Expression: "kind = 'b'"}
	teams := []*team{
		s.newTeam("plain", pulling),
		s.newTeam("ordered", ordered),
		s.newTeam("broadcast", broadcasting, tagsOf(pick(s, "*", "a"))),
		s.newTeam("tags", pulling, tagsOf("a || c")),
		s.newTeam("sql", pulling, sql),
		s.newTeam("two-filters", pick(s, pulling, ordered), tagsOf("a"), sql),
		s.newTeam("pop", popping),
		s.newTeam("pop-filters", popping, pick(s, []*messages.Subscription{sql}, []*messages.Subscription{tagsOf("a"), sql})...),
	}
	for _, g := range teams {
		if s.chance(3) {
			g.topics = append(g.topics, otherTopic)
		}
		g.start, g.startMS = pick(s, messages.Consumer_LAST, messages.Consumer_FIRST, messages.Consumer_TIME), pick(s, s.sentMS...)
		g.byTime = g.start != messages.Consumer_FIRST && s.chance(3)
		if g.style == popping {
			g.start, g.byTime = pick(s, messages.Consumer_LAST, messages.Consumer_FIRST), false
		}
	}
	return teams
}

// live has each group subscribe on one broker, and then lets random things happen.
func (s *site) live(teams []*team) {
	for _, g := range teams {
		first := pick(s, s.brokers...)
		g.connect(first)
		g.filtersKnown = s.topics[first][topic] != nil
		s.fillAny(pick(s, s.brokers...))
	}
	time.Sleep(recordsTime)
	for _, g := range teams {
		g.disconnect()
	}
	for range 10 + s.random.IntN(80) {
		switch h, g, event := pick(s, s.brokers...), pick(s, teams...), s.random.IntN(100); {
		case event < 40:
			s.fillAny(h)
		case event < 85:
			g.visit(h)
		case event < 90:
			g.redriveSome()
		case event < 95:
			s.changeQueues()
		case event < 97:
			time.Sleep(1100 * time.Millisecond) // some retries fall due
		case event < 99:
			s.skipTime(40 * time.Minute) // twice, and messages expire
		default:
			s.cutPower(h)
		}
	}
	time.Sleep(1100 * time.Millisecond) // for the last retries to fall due
}

// redriveSome redrives about half of the group's dead letters, each by its id.
func (g *team) redriveSome() {
	listed, _ := g.askAdmin(&messages.ListDeadLetters{Group: g.name, MaxLetters: 1000}).wait().(*messages.Letters)
	request := &messages.Redrive{Group: g.name}
	for _, letter := range listed.GetLetters() {
		if g.chance(2) {
			request.Ids = append(request.Ids, letter.OffsetId)
		}
	}
	if len(request.Ids) > 0 {
		result[*messages.Redriven](g.askAdmin(request))
	}
}

// shown is what an operator is told of a group, before its consumers run.
type shown struct {
	summary *messages.GroupList_Row
	// reset is the request of which preview tells.
	reset   *messages.ResetGroup
	preview *messages.GroupReset
	// inFlight is what the members had then.
	inFlight storedSet
}

func (s *site) checkFigures(teams []*team) {
	if s.chance(3) {
		s.checkOutage()
	}
	figures := map[*team]shown{}
	for _, g := range teams {
		figures[g] = g.look()
	}
	s.checkAgreement(figures)
	time.Sleep(popTime + 200*time.Millisecond) // what is in flight returns
	for _, g := range teams {
		g.checkReset(figures[g])
		g.checkRedrive(figures[g].summary.DeadLetters)
		g.disconnect()
	}
	s.checkWaitingRetries(teams)
}

// checkRedrive requires that "redrive all" delivers as many messages as there were dead letters, and leaves none.
func (g *team) checkRedrive(deadLetters int64) {
	require.Equal(g, deadLetters, g.summary(g.name).DeadLetters, "the dead letters of %s, after a reset", g.name)
	if g.style == broadcasting {
		require.Zero(g, deadLetters)
		return
	}
	before := g.gets(g.brokers...)
	if deadLetters > 0 {
		listed := result[*messages.Letters](g.askAdmin(&messages.ListDeadLetters{Group: g.name, MaxLetters: 1000}))
		require.Equal(g, []int64{deadLetters, deadLetters}, []int64{listed.DeadLetters, int64(len(listed.Letters))}, "the list of %s", g.name)
	}
	redriven := result[*messages.Redriven](g.askAdmin(&messages.Redrive{Group: g.name}))
	require.Equal(g, deadLetters, redriven.Letters, "redriven to %s", g.name)
	require.Equal(g, deadLetters, g.gets(g.brokers...).outside(before), "delivered to %s by the redrive", g.name)
	require.Zero(g, redriven.Left+g.summary(g.name).DeadLetters, "the dead letters of %s, after the redrive", g.name)
}

// checkWaitingRetries lets every retry fall due, and counts those that come.
func (s *site) checkWaitingRetries(teams []*team) {
	teams = slices.DeleteFunc(slices.Clone(teams), func(g *team) bool { return g.style != pulling })
	waiting, before := map[*team]int64{}, map[*team]storedSet{}
	for _, g := range teams {
		waiting[g], before[g] = g.summary(g.name).RetriesWaiting, g.gets(g.brokers...)
		g.disconnect()
	}
	s.skipTime(lateDelay)
	for _, g := range teams {
		require.Equal(s, waiting[g], g.gets(g.brokers...).where(messages.IsRetryTopic).outside(before[g]), "the retries that waited for %s", g.name)
		require.Zero(s, g.summary(g.name).RetriesWaiting, g.name)
	}
}

// checkOutage requires that a list which lacks a broker says so, and has no more than the whole.
func (s *site) checkOutage() {
	var partial *messages.GroupList
	s.withBrokerDown(pick(s, s.brokers...), func() { partial = result[*messages.GroupList](s.askAdmin(&messages.ListGroups{})) })
	require.Len(s, partial.Missing, 1)
	for _, row := range partial.Groups {
		whole := s.summary(row.Name)
		require.LessOrEqual(s, row.Lag, whole.Lag, row.Name)
		require.LessOrEqual(s, row.DeadLetters, whole.DeadLetters, row.Name)
	}
}

// look takes a group's figures, and the preview of a random reset.
func (g *team) look() shown {
	if g.style == broadcasting { // only members that are connected move
		for _, h := range g.brokers {
			g.connect(h)
		}
	}
	timeMS := pick(g.site, 0, -1, pick(g.site, g.sentMS...))
	request := &messages.ResetGroup{Group: g.name, Topic: pick(g.site, "", topic), TimeMs: timeMS, KeepRetries: g.chance(4), DryRun: true}
	figures := shown{summary: g.summary(g.name), reset: request, preview: result[*messages.GroupReset](g.askAdmin(request)), inFlight: storedSet{}}
	require.Empty(g, figures.preview.Missing)
	for one, untilMS := range g.inFlight {
		if untilMS > g.nowMS() {
			figures.inFlight[one] = true
		}
	}
	return figures
}

// checkAgreement requires the same lag in the list of groups, and in what the metrics and mqadmin ask each broker for.
func (s *site) checkAgreement(figures map[*team]shown) {
	listed := result[*messages.GroupList](s.askAdmin(&messages.ListGroups{}))
	require.Len(s, listed.Groups, len(figures))
	for g, one := range figures {
		row := listed.Groups[slices.IndexFunc(listed.Groups, func(row *messages.GroupList_Row) bool { return row.Name == g.name })]
		require.Equal(s, one.summary.Lag, row.Lag, g.name)
		require.Equal(s, one.summary.Lag, g.lagByBrokers(&messages.GetProgress{}), "%s in the metrics", g.name)
		require.Equal(s, one.summary.Lag, g.lagByBrokers(&messages.GetProgress{Group: g.name, WithTimes: true}), "%s in mqadmin", g.name)
	}
}

func (g *team) lagByBrokers(request *messages.GetProgress) (lag int64) {
	for _, h := range g.brokers {
		for _, reading := range result[*messages.Progress](h.begin(request)).Readings {
			for _, queue := range reading.Queues {
				if reading.Group == g.name {
					lag += queue.Lag
				}
			}
		}
	}
	return lag
}

// checkReset compares a group's figures with what it gets, resets it, and compares again.
func (g *team) checkReset(figures shown) {
	before := g.gets(g.brokers...)
	g.requireLag("before the reset", figures.summary, before)
	if g.style != broadcasting && g.chance(2) {
		g.disconnect()
	}
	request := proto.CloneOf(figures.reset)
	request.DryRun = false
	done := result[*messages.GroupReset](g.askAdmin(request))
	summary := g.summary(g.name)
	after := g.gets(g.brokers...)
	g.requireLag("after the reset", summary, after)

	g.requireRetries(figures, done, before.where(messages.IsRetryTopic), after.where(messages.IsRetryTopic), summary.RetriesWaiting)

	ownTopic := func(name string) bool { return !messages.IsRetryTopic(name) }
	resetTopic := func(name string) bool { return ownTopic(name) && (request.Topic == "" || request.Topic == name) }
	before, after = before.where(ownTopic), after.where(ownTopic)
	skipped, repeated := before.outside(after), after.outside(before)
	takenBack := int64(0) // a member had these at the preview, and gets them once more
	for one := range figures.inFlight.where(resetTopic) {
		if before[one] && after[one] {
			takenBack++
		}
	}
	g.requireEffect("preview", figures.preview.Effect, skipped, repeated+takenBack)
	g.requireEffect("reset", done.Effect, skipped, repeated)
	if request.TimeMs == -1 {
		require.Empty(g, after.where(resetTopic), "%s skips all", g.name)
	}
}

// requireRetries checks what a reset says of the retries, given those that were due before it and after it, and how many wait now.
func (g *team) requireRetries(figures shown, done *messages.GroupReset, before, after storedSet, waiting int64) {
	g.Helper()
	require.Equal(g, g.lateRetries, figures.summary.RetriesWaiting, "the retries that wait for %s", g.name)
	for _, said := range []*messages.GroupReset_Retries{figures.preview.Retries, done.Retries} {
		require.Equal(g, g.lateRetries, said.GetWaiting(), "the retries that wait, as the reset of %s says", g.name)
		g.requireFigure("the retries due at the reset", said.GetDue(), said.GetDueUpTo(), int64(len(before)))
		if said.GetSkipped() {
			require.Zero(g, int64(len(after))+waiting, "%s skips its retries", g.name)
		} else {
			require.Equal(g, int64(len(before))+g.lateRetries, int64(len(after))+waiting, "%s keeps its retries", g.name)
		}
	}
}

// isPlain reports whether nothing stands in the way of exact figures.
func (g *team) isPlain() bool {
	wantsAll := g.filtersKnown && g.members[0].filter.Expression == "*" && len(g.topics) == 1
	return wantsAll && g.style != broadcasting && g.start == messages.Consumer_LAST && !g.byTime
}

// requireFigure compares a figure with the truth, which a bound may exceed.
func (g *team) requireFigure(what string, figure int64, upTo bool, truth int64) {
	g.Helper()
	what = fmt.Sprintf("%s of group %s (%s, from %v, by time: %t)", what, g.name, g.style, g.start, g.byTime)
	require.False(g, upTo && g.isPlain(), "%s is a bound for no reason", what)
	if upTo {
		require.GreaterOrEqual(g, figure, truth, what)
	} else {
		require.Equal(g, truth, figure, what)
	}
}

func (g *team) requireLag(when string, summary *messages.GroupList_Row, got storedSet) {
	g.Helper()
	if g.style == broadcasting {
		require.True(g, summary.Broadcast, when)
		require.Zero(g, summary.Lag, "the lag of a broadcast, %s", when)
		return
	}
	g.requireFigure("the lag "+when, summary.Lag, summary.LagUpTo, int64(len(got)))
	g.requireFigure("the retries due "+when, summary.Retries, summary.RetriesUpTo, int64(len(got.where(messages.IsRetryTopic))))
}

func (g *team) requireEffect(what string, effect *messages.Moved_Effect, skipped, repeated int64) {
	g.Helper()
	g.requireFigure("skipped by the "+what, effect.Skipped, effect.SkippedUpTo, skipped)
	g.requireFigure("repeated by the "+what, effect.Repeated, effect.RepeatedUpTo, repeated)
}
