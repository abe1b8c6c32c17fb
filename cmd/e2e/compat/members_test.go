package compat

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

const codeMembers, codeMembersChanged = 38, 40

// membersOf lists the client ids with which a connection shares a group's queues.
func membersOf(t *testing.T, conn *rmqclient.Conn, group string) []string {
	t.Helper()
	reply := Must(conn.Call(codeMembers, rmqclient.Fields{"consumerGroup": group}, nil))(t)
	require.Equal(t, rmqclient.Success, reply.Code, reply.Remark)
	var list struct {
		IDs []string `json:"consumerIdList"`
	}
	require.NoError(t, json.Unmarshal(reply.Body, &list))
	return list.IDs
}

func join(t *testing.T, member rmqclient.Member) *rmqclient.Conn {
	t.Helper()
	conn := Dial(t, SharedServer.Broker)
	require.NoError(t, conn.Heartbeat(member))
	return conn
}

// awaitMembers does as a consumer does: it lists the members again only when told to.
func awaitMembers(t *testing.T, conn *rmqclient.Conn, group string, want ...string) {
	t.Helper()
	for {
		notice := Must(conn.Notice())(t)
		require.Equal(t, codeMembersChanged, notice.Code)
		require.Equal(t, group, notice.Fields["consumerGroup"])
		if slices.Equal(want, slices.Sorted(slices.Values(membersOf(t, conn, group)))) {
			return
		}
	}
}

func TestCompatibleMembersHearOfJoinsAndClosedConnections(t *testing.T) {
	Parallel(t)
	topic, group := NewTopic(t, SharedServer, 2), Unique("group")
	stays := join(t, rmqclient.Member{ClientID: "a", Group: group, Topic: topic, Tags: "*"})
	leaves := join(t, rmqclient.Member{ClientID: "b", Group: group, Topic: topic, Tags: "*"})
	awaitMembers(t, stays, group, "a", "b")
	require.NoError(t, leaves.Close())
	awaitMembers(t, stays, group, "a")
}

func TestCompatibleFirstHeartbeatCreatesTheRetryTopic(t *testing.T) {
	Parallel(t)
	group := Unique("group")
	join(t, rmqclient.Member{ClientID: "a", Group: group, Topic: NewTopic(t, SharedServer, 1), Tags: "*"})
	AwaitRoute(t, SharedServer, "%RETRY%"+group, 1)
}

func TestMembersWithNoTopicInCommonAreListedApart(t *testing.T) {
	Parallel(t)
	group := Unique("group")
	a := join(t, rmqclient.Member{ClientID: "a", Group: group, Topic: NewTopic(t, SharedServer, 2), Tags: "*"})
	b := join(t, rmqclient.Member{ClientID: "b", Group: group, Topic: NewTopic(t, SharedServer, 2), Tags: "*"})
	assert.Equal(t, []string{"a"}, membersOf(t, a, group))
	assert.Equal(t, []string{"b"}, membersOf(t, b, group))
}

func TestConflictsInAGroupAreLoggedWithBothAddresses(t *testing.T) {
	Parallel(t)
	topic := NewTopic(t, SharedServer, 2)
	for name, second := range map[string]rmqclient.Member{
		"different tags": {ClientID: "b", Tags: "B"},
		"one client id":  {ClientID: "a", Tags: "A"},
	} {
		t.Run(name, func(t *testing.T) {
			second.Group, second.Topic = Unique("group"), topic
			first := rmqclient.Member{ClientID: "a", Group: second.Group, Topic: topic, Tags: "A"}
			words := []string{second.Group, join(t, first).LocalAddress(), join(t, second).LocalAddress()}
			Eventually(t, func(t *assert.CollectT) {
				for line := range strings.Lines(SharedServer.Stderr()) {
					if !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(line, word) }) {
						return
					}
				}
				t.Errorf("no line of the log names all of %q", words)
			})
		})
	}
}
