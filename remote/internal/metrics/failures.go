package metrics

import (
	"cmp"
	"slices"

	"github.com/troupemq/troupe/messages"
)

// groupFailures gives the retries that wait and the dead letters. It labels the groups that have the most.
func (s *scrape) groupFailures(failures *messages.Failures) {
	var retries, dead int64
	for _, group := range failures.Groups {
		retries, dead = retries+group.RetriesWaiting, dead+group.DeadLetters
	}
	s.gauge("retries_waiting", "Retries that are not due yet, for all groups together.", float64(retries))
	s.gauge("dead_letters", "Dead letters that wait for a redrive, for all groups together.", float64(dead))
	groups := slices.SortedStableFunc(slices.Values(failures.Groups), func(a, b *messages.Failures_Group) int {
		return cmp.Or(cmp.Compare(b.DeadLetters, a.DeadLetters), cmp.Compare(b.RetriesWaiting, a.RetriesWaiting))
	})
	for _, group := range groups[:min(len(groups), maxLabelled)] {
		s.gauge("group_retries_waiting", "Retries of a group that are not due yet.", float64(group.RetriesWaiting), "group", group.Name)
		s.gauge("group_dead_letters", "Dead letters of a group that wait for a redrive.", float64(group.DeadLetters), "group", group.Name)
	}
}
