package client_test

import (
	"reflect"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/remote/link"
)

// TestOverLocalPIDs runs tests again with each client inside the actor system of the test's first
// broker, the host. Messages then reach the host's actors as pointers, where the link would have
// encoded them. Any other node is reached over the host's link.
//
// Every test belongs here unless it needs a socket (a relay), a second process, or its host to
// stop, which ends the client too.
func TestOverLocalPIDs(t *testing.T) {
	t.Parallel()
	for _, test := range []func(*testing.T){
		TestMessageSentIsConsumed,
		TestNamespacesKeepTopicsGroupsAndRetriesApart,

		TestEveryKindOfSendIsStoredByClose,
		TestBadMessagesAreRefusedAndNotStored,
		TestSendsGoRoundAllBrokersQueues,
		TestOrderKeyWaitsForItsBrokerWhileOthersMoveOn,
		TestDelayedMessagesComeInTheirTimeAndNeverEarly,
		TestBadDelaysAreRefused,
		TestRecordsInFlightAreNotOverwritten,

		TestFailedMessageComesBackUnchanged,
		TestOffsetStopsAtAnUnfinishedMessage,
		TestCloseDrainsAndCommits,
		TestOrderedHoldsBackWhatIsBehindAFailure,
		TestBroadcastGivesEachMemberEverything,
		TestTagsPassOverOtherMessages,
		TestSQLPassesOverOtherMessages,
		TestGroupStartsFromFirstLastOrATime,
		TestActorsNackBringsTheMessageBack,
		TestWhatWaitingCannotCureEndsConsume,
		TestDisallowedGroupIsDenied,
		TestStuckMessageBoundsTheSpan,
		TestReaderAssignsSeeksAndCommits,

		TestMembersWithDifferentFiltersEachGetTheirOwn,
		TestTwoClientsWithOneIDGetEachMessageOnceFromTwoBrokers,
		TestMembersJoinAndLeaveWithNothingMissedOrRepeated,
		TestOneGroupReadsTwoTopics,
		TestConsumerMayStartBeforeItsTopic,
		TestTopicMadeAgainIsReadFromItsStart,
		TestEveryQueueHasAnOwnerWhenAMasterReturns,

		TestPullLoopThatPanicsOrIsStoppedLosesAndRepeatsNothing,
		TestPullLoopThatKeepsFailingGoesBackAndSkipsNothing,
		TestClientGetsOverAnyActorThatKeepsFailing,

		TestFailedMessageIsRetriedByTheBrokerAndThenADeadLetter,
		TestGivingUpMakesADeadLetterAndFreesTheQueue,
		TestBroadcastPassesOverAMessageAfterItsRetries,
		TestMessageThatTheBrokerWillNotTakeBackIsRetriedHere,
		TestDeadLetterThatFailsComesBackToItsHandler,
		TestRetriesReachTheHandlerOfTheirTopic,
		TestRetryWaitsForAMemberOfItsTopic,
		TestAddingATopicRepeatsNoRetryThatIsFinished,
		TestOrderedTakesRedrivenMessagesInTheirOrder,
		TestRedrivenMessageThatKeepsFailingFreesTheRetryTopic,

		TestResetMovesAGroupOnlineAndOffline,
		TestHandlersThatFinishAfterAResetDoNotUndoIt,
		TestResetFreesAConsumerThatIsStuck,

		TestLocalTransactionDecides,
		TestLocalTransactionDoesNotRunWithoutItsMessage,
		TestCheckLeavesARunningTransactionAlone,
		TestAbandonedTransactionsAreListedAndDecidedOnce,
		TestSenderHearsThatAnotherHasDecidedFirst,

		TestRequestWithNoReplyEndsWithItsContextOrItsClient,
		TestEachRequestGetsItsOwnReplyAlsoAfterARestart,
		TestMessagesAreFoundOnEveryBroker,

		TestSendThatNoSlaveHasSaysSoAndIsNotRepeated,
		TestConsumerPullsFromTheMemberSuggested,
		TestLookUpsOutliveTheNodeThatAnIDNames,
		TestRedrivenMessagesOfAnOrderedHandlerWaitForTheMaster,
		TestGroupWithoutAMajorityIsReadAndItsSendsWait,
	} {
		_, name, _ := strings.Cut(runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name(), "_test.Test")
		t.Run(name, test)
	}
}

func overLocalPIDs(t *testing.T) bool { return strings.HasPrefix(t.Name(), "TestOverLocalPIDs/") }

var hosts sync.Map // *testing.T to *server

func offerAsHost(s *server) {
	if s.node.Broker != nil {
		hosts.LoadOrStore(s.t, s)
		s.t.Cleanup(func() { hosts.Delete(s.t) })
	}
}

// makeHost is for a test that stops its first broker.
func (s *server) makeHost() { hosts.Store(s.t, s) }

func insideHost(t *testing.T) client.Option {
	found, ok := hosts.Load(t)
	require.True(t, ok, "the test has no broker yet")
	host := found.(*server)
	return client.Inside(host.node.System, func(address, target string) *actor.PID {
		switch {
		case target == link.BrokerTarget && address == host.Broker():
			return host.node.Broker.PID
		case target == link.RegistryTarget && address == host.NameServer():
			return host.node.Registry
		}
		return host.network.Dial(address, target)
	})
}
