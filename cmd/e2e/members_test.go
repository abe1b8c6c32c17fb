package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/lean"
)

func join(t *testing.T, member lean.Member) *lean.Conn {
	t.Helper()
	conn := dial(t, shared.Broker)
	require.NoError(t, conn.Heartbeat(member))
	return conn
}

// awaitMembers does as a consumer does: it lists the members again only when told to.
func awaitMembers(t *testing.T, conn *lean.Conn, group string, want ...string) {
	t.Helper()
	for {
		notice := must(conn.Notice())(t)
		require.Equal(t, lean.MembersChanged, notice.Code)
		require.Equal(t, group, notice.Fields["consumerGroup"])
		if slices.Equal(want, slices.Sorted(slices.Values(must(conn.Members(group))(t)))) {
			return
		}
	}
}

func TestCompatibleMembersHearOfJoinsAndClosedConnections(t *testing.T) {
	parallel(t)
	topic, group := newTopic(t, shared, 2), unique("group")
	stays := join(t, lean.Member{ClientID: "a", Group: group, Topic: topic, Tags: "*"})
	leaves := join(t, lean.Member{ClientID: "b", Group: group, Topic: topic, Tags: "*"})
	awaitMembers(t, stays, group, "a", "b")
	require.NoError(t, leaves.Close())
	awaitMembers(t, stays, group, "a")
}

func TestCompatibleFirstHeartbeatCreatesTheRetryTopic(t *testing.T) {
	parallel(t)
	group := unique("group")
	join(t, lean.Member{ClientID: "a", Group: group, Topic: newTopic(t, shared, 1), Tags: "*"})
	awaitRoute(t, shared, "%RETRY%"+group, 1)
}

func TestMembersWithNoTopicInCommonAreListedApart(t *testing.T) {
	parallel(t)
	group := unique("group")
	a := join(t, lean.Member{ClientID: "a", Group: group, Topic: newTopic(t, shared, 2), Tags: "*"})
	b := join(t, lean.Member{ClientID: "b", Group: group, Topic: newTopic(t, shared, 2), Tags: "*"})
	assert.Equal(t, []string{"a"}, must(a.Members(group))(t))
	assert.Equal(t, []string{"b"}, must(b.Members(group))(t))
}

func TestConflictsInAGroupAreLoggedWithBothAddresses(t *testing.T) {
	parallel(t)
	topic := newTopic(t, shared, 2)
	for name, second := range map[string]lean.Member{
		"different tags": {ClientID: "b", Tags: "B"},
		"one client id":  {ClientID: "a", Tags: "A"},
	} {
		t.Run(name, func(t *testing.T) {
			second.Group, second.Topic = unique("group"), topic
			first := lean.Member{ClientID: "a", Group: second.Group, Topic: topic, Tags: "A"}
			words := []string{second.Group, join(t, first).LocalAddress(), join(t, second).LocalAddress()}
			eventually(t, func(t *assert.CollectT) {
				for line := range strings.Lines(shared.Stderr()) {
					if !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(line, word) }) {
						return
					}
				}
				t.Errorf("no line of the log names all of %q", words)
			})
		})
	}
}
