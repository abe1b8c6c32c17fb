package filter_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/internal/filter"
	"github.com/troupemq/troupe/messages"
)

func TestTagsMatchExactly(t *testing.T) {
	require.Equal(t, messages.TagHash([]byte("Aa")), messages.TagHash([]byte("BB")))
	for _, c := range []struct {
		expression, tag string
		byHash, byText  bool
	}{
		{"paid", "paid", true, true},
		{"paid", "Paid", false, false},
		{"paid", "", false, false},
		{" new || paid ||", "paid", true, true},
		{"new|paid", "paid", false, false},
		{"已付||退款", "退款", true, true},
		{"Aa", "BB", true, false},
	} {
		compiled, bad := filter.Compile(&messages.Subscription{Expression: c.expression})
		require.Nil(t, bad)
		record := messages.AppendRecord(nil, &messages.Fields{Topic: "t", Properties: messages.Properties(nil).Append(messages.PropertyTags, c.tag)})
		require.Equal(t, c.byHash, compiled.MayMatch(messages.TagHash([]byte(c.tag))), c)
		require.Equal(t, c.byText, compiled.Matches(record), c)
	}
}

func TestAStarOrNothingWantsEverything(t *testing.T) {
	for _, expression := range []string{"", " ", "*", " * "} {
		compiled, bad := filter.Compile(&messages.Subscription{Expression: expression})
		require.Nil(t, bad)
		require.Nil(t, compiled)
	}
}

func TestAnExpressionWithoutTagsOrPastTheLimitIsRefused(t *testing.T) {
	for _, expression := range []string{"||", " || || ", strings.Repeat("a", 64<<10+1)} {
		_, bad := filter.Compile(&messages.Subscription{Expression: expression})
		require.Equal(t, messages.Error_BAD_FILTER, bad.GetCode())
	}
}
