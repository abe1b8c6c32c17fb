package registry

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
)

// election is one group's registrations, at a time that the test moves.
type election struct {
	*routes
	now time.Time
}

func (e *election) claim(address string, id int64, logID, term uint64, topics string) *messages.Registered {
	msg := registration(0, messages.Register_ALL, 0, 1, topics)
	msg.Node.Address, msg.Node.Id, msg.Node.LogId, msg.Node.Term = address, id, logID, term
	return e.register(msg, actorkit.Session{}, e.now)
}

func (e *election) leave(address string) {
	e.unlist(&messages.BrokerNode{Name: "b", Address: address}, e.now)
}

func (e *election) listed() map[int64]string { return e.route("t").Brokers[0].Addresses }

func TestTheHighestTermIsBelievedAndADisplacedLeaderStaysOut(t *testing.T) {
	e := &election{routes: newRoutes()}
	e.claim("a", 0, 7, 5, "t")
	e.claim("b", 2, 7, 5, "t")
	e.claim("c", 3, 7, 6, "t")
	require.False(t, e.claim("a", 0, 7, 5, "t").Superseded, "a candidate is not a leader")
	clear(e.changed)
	e.claim("b", 0, 7, 6, "t new")
	require.Equal(t, map[string]bool{"t": true, "new": true}, e.changed)
	require.Equal(t, map[int64]string{0: "b", 3: "c"}, e.listed())

	answer := e.claim("a", 0, 7, 5, "t")
	require.True(t, answer.Superseded)
	require.Equal(t, "b", answer.Master.Address)
	require.EqualValues(t, 6, answer.Term)
	e.leave("b")
	require.True(t, e.claim("a", 0, 7, 5, "t").Superseded, "its successor has died")
	require.Equal(t, map[int64]string{3: "c"}, e.listed())
	e.now = e.now.Add(masterMemory)
	require.False(t, e.claim("a", 0, 7, 5, "t").Superseded, "it may be a backup")
}

func TestAnEpochOutlivesItsBrokersButDoesNotBindANewLog(t *testing.T) {
	e, promoted := &election{routes: newRoutes()}, messages.NextEpoch(3)
	e.claim("b", 0, 7, promoted, "t")
	require.True(t, e.claim("a", 0, 8, 1, "").Superseded, "only the old master was wiped")
	e.leave("b")
	e.now = e.now.Add(epochMemory)
	e.histories.forget(e.now)
	answer := e.claim("a", 0, 7, 4, "t")
	require.True(t, answer.Superseded)
	require.Equal(t, promoted, answer.Term)
	require.Empty(t, e.groups)

	answer = e.claim("a", 0, 8, 1, "t")
	require.False(t, answer.Superseded, "all were wiped")
	require.EqualValues(t, 1, answer.Term)
	e.histories.forget(e.now.Add(epochMemory + time.Second))
	require.Empty(t, e.histories.byName)
}

func TestAnEmptySlaveHidesNoTopicWhileTheMasterIsAway(t *testing.T) {
	e := &election{routes: newRoutes()}
	e.claim("a", 0, 7, 1, "t")
	e.claim("b", 1, 7, 1, "t")
	e.leave("a")
	e.claim("c", 2, 9, 0, "")
	require.Equal(t, map[int64]string{1: "b", 2: "c"}, e.listed())
	require.Equal(t, []string{"t"}, e.topicNames(&messages.ListTopicNames{Cluster: "c"}).Names)
}
