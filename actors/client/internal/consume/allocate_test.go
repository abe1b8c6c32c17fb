package consume

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client/internal/routes"
)

func TestSharesAreThoseOfTheJavaClient(t *testing.T) {
	for _, c := range []struct {
		queues            int
		average, circular [][]int
	}{
		{0, [][]int{nil, nil}, [][]int{nil, nil}},
		{3, [][]int{{0, 1, 2}}, [][]int{{0, 1, 2}}},
		{2, [][]int{{0}, {1}, nil, nil}, [][]int{{0}, {1}, nil, nil}},
		{4, [][]int{{0, 1}, {2, 3}}, [][]int{{0, 2}, {1, 3}}},
		{8, [][]int{{0, 1, 2}, {3, 4, 5}, {6, 7}}, [][]int{{0, 3, 6}, {1, 4, 7}, {2, 5}}},
		{5, [][]int{{0, 1}, {2}, {3}, {4}}, [][]int{{0, 4}, {1}, {2}, {3}}},
	} {
		queues := make([]routes.Queue, c.queues)
		for id := range queues {
			queues[id].ID = id
		}
		shares := func(allocate Allocation) [][]int {
			all := make([][]int, len(c.average))
			for member := range all {
				for _, queue := range allocate(queues, member, len(all)) {
					all[member] = append(all[member], queue.ID)
				}
			}
			return all
		}
		require.Equal(t, c.average, shares(AllocateAverage))
		require.Equal(t, c.circular, shares(AllocateCircular))
	}
}
