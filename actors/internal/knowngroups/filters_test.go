package knowngroups

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

func noteOf(expression string, retired bool) *local.NoteFilter {
	return &local.NoteFilter{Filter: &messages.Subscriber_Filter{Expression: expression, Retired: retired}}
}

func TestFiltersAreListedUpToTheirLimits(t *testing.T) {
	var filters *messages.Subscriber_Filters
	for i := range maxFilters {
		filters = AmendFilters(filters, noteOf(strconv.Itoa(i), false))
	}
	require.Len(t, filters.All, maxFilters)
	require.Nil(t, AmendFilters(filters, noteOf("another", false)))

	longest := AmendFilters(nil, noteOf(strings.Repeat("x", maxFilterBytes), false))
	require.Len(t, longest.All, 1)
	require.Nil(t, AmendFilters(longest, noteOf("y", false)))
}

func TestTwoListsOfOneVersionKeepAllThatEitherWants(t *testing.T) {
	before := AmendFilters(nil, noteOf("B", false))
	retired, added := AmendFilters(before, noteOf("B", true)), AmendFilters(before, noteOf("A", false))
	require.True(t, proto.Equal(added, mergeFilters(retired, added)))
	require.True(t, proto.Equal(added, mergeFilters(added, retired)))
	require.Same(t, retired, mergeFilters(before, retired))
}
