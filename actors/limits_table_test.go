package actors_test

import (
	"go/constant"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// limitRows give, for each row of docs/limits.md, the source of each figure in its Limit
// column as PACKAGE.NAME, and the tests that try it.
var limitRows = map[string]struct{ figures, tests string }{
	"Frame":                                        {"wire.MaxFrameBytes", "AFrameOfTheLargestSizeIsRead OversizedFramesOnManyConnectionsCostNoMemory"},
	"Body, or a batch's bodies together":           {"config.maxMessageSize", "LargestMessageFitsTheSmallestSegments ASendIsTakenUpToItsLimits"},
	"Properties, with the tag and keys":            {"messages.MaxPropertiesBytes-decide.stampBytes", "TheLargestPropertiesLeaveRoomForAllThatTheBrokerAdds"},
	"Batch":                                        {"messages.MaxBatchMessages messages.MaxSendBytes", "ASendIsTakenUpToItsLimits MessagesPastTheLimitsAreRefusedUnderAMemoryCap"},
	"Delay":                                        {"config.timerMaxDelaySec", "WhenAMessageIsDue AYearLongTimerAndAnUndecidedTransactionOutliveRetention"},
	"`TIMER_DEL_UNIQKEY`":                          {"decide.maxCancelKeyBytes", "AnOrderThatCannotBeHonouredIsRefused"},
	"Messages remembered for deduplication":        {"dedup.MaxMessages messages.MaxDedupWindow/60", "AFullWindowHasItsNewestMessagesAndSaysHowFarBackThoseGo MessagesAreForgottenOnlyOnceTheyAreTooOld"},
	"`dedup.window`":                               {"messages.MaxDedupWindow/60", "ATopicsWindowIsChecked"},
	"Undecided transactions":                       {"decide.maxTransactions", "TheLimitsOnHalfMessages"},
	"Decisions remembered, to find a late one":     {"decide.RememberedDecisions", "OnlyTheLastDecisionsAreRemembered"},
	"Incidents that the doctor names":              {"incident.MaxPerKind incident.MaxTextBytes", "ACrowdIsCountedInOneRowAndHidesNoOtherKind APeersTextIsCutAndMadePrintable"},
	"Dead letters compared with a new one":         {"ledger.MaxRecentDeadLetters", "OnlyRecentDeadLettersAreKnownToBeOfOneMessage"},
	"Waiting retries listed for a group":           {"ledger.MaxListedRetries", "RetriesAreCountedPastThoseThatAreListed"},
	"Skipped retries that a timer list passes":     {"persist.maxPassedTimers persist.maxPassedBytes", "SkippedRetriesHideNoTimerFromTheList"},
	"Replies under way to a client":                {"producers.maxPushes producers.maxPushBytes", "ASilentRequesterHoldsUpNobodyElse"},
	"Replies under way on a broker":                {"producers.maxReplies producers.maxReplyBytes", "ABrokerIsFilledToItsLargestCounts RepliesUnderWayOnABrokerAreLimitedInBytes"},
	"Topic name":                                   {"messages.MaxTopicBytes", "NamesIDsAndAttributesAreTakenUpToTheirLimits NoNameReachesTheFileSystem"},
	"Group name":                                   {"messages.MaxGroupBytes", "NamesIDsAndAttributesAreTakenUpToTheirLimits NoNameReachesTheFileSystem"},
	"A topic's attributes":                         {"messages.maxAttributesBytes", "NamesIDsAndAttributesAreTakenUpToTheirLimits"},
	"Queues of a topic":                            {"messages.MaxQueuesPerTopic", "ABrokerIsFilledToItsLargestCounts"},
	"Queues on a broker":                           {"catalog.MaxQueues", "ABrokerIsFilledToItsLargestCounts"},
	"Topics on a broker":                           {"catalog.MaxTopics", "ABrokerIsFilledToItsLargestCounts"},
	"Consumer groups on a broker":                  {"catalog.MaxGroups", "ABrokerIsFilledToItsLargestCounts"},
	"Steps of a retry policy":                      {"messages.MaxRetrySteps messages.MaxRetryStep", "PoliciesAreTakenUpToTheirLimits"},
	"Topics on which a group has a consume mode":   {"decide.MaxConsumeModes", "PoliciesAreTakenUpToTheirLimits"},
	"Pairs of a group and a topic that it reads":   {"knowngroups.MaxRecords knowngroups.deletionMemory", "SubscribersAreKeptUpToTheirLimits"},
	"Producer groups":                              {"producers.maxSessionGroups producers.maxMemberships", "OneSessionHasALimitOnItsProducerGroups ABrokerIsFilledToItsLargestCounts"},
	"Filter length":                                {"filter.maxExpressionBytes", "FiltersAtTheLimitWorkAndHugeOnesAreRefusedUnderAMemoryCap"},
	"Filter depth":                                 {"filter.maxDepth", "SQLIsLimitedInLengthAndDepth FiltersAtTheLimitWorkAndHugeOnesAreRefusedUnderAMemoryCap"},
	"A group's filters on one topic":               {"group.maxFilters", "AFilterPastTheLimitWaitsForRoom"},
	"Filters that brokers tell each other of":      {"knowngroups.maxFilters knowngroups.maxFilterBytes", "FiltersAreListedUpToTheirLimits"},
	"A pull's answer":                              {"queue.maxPullMessages queue.maxPullBytes", "ASendIsTakenUpToItsLimits"},
	"A pull's wait":                                {"queue.maxHold", "APullIsHeldForItsTimeWithinTheLimit"},
	"Held pulls of a connection":                   {"remoting.HeldPulls remoting.HeldPullBytes", "HeldPullsBlockNothingAndHaveACap"},
	"Held pulls on a broker":                       {"queue.heldPullBytes queue.filterGrowth", "HeldPullsKeepToTheirShareOfTheMemory HeldPullsOnManyConnectionsStayUnderAMemoryCap"},
	"A long poll's wait for memory for its answer": {"queue.roomWait", "APullThatFindsNoMemoryWaitsAndSkipsNothing"},
	"A pop":                                          {"messages.MaxPopMessages pop.maxHold", "BadPopsAndReceiptsAreRefused APopsAnswerIsLimitedInBytesAndTime"},
	"Invisible time":                                 {"messages.MaxInvisibleMS/3600000", "BadPopsAndReceiptsAreRefused"},
	"Receipts in one request":                        {"messages.MaxReceipts", "BadPopsAndReceiptsAreRefused"},
	"Pops that wait":                                 {"pop.maxPolls pop.maxBrokerPolls", "PopsAreTakenUpToTheirLargestCounts"},
	"A group's filters in use by pops":               {"pop.maxLines", "PopsAreTakenUpToTheirLargestCounts"},
	"Popped and unacknowledged messages":             {"catalog.MaxClaims catalog.MaxBrokerClaims catalog.AssuredClaims", "PopsAreTakenUpToTheirLargestCounts"},
	"Messages that wait for their message group":     {"catalog.MaxHeldBack", "AFIFOQueueLooksAheadUpToItsLimit"},
	"A look-up's answer":                             {"lookup.maxMessages lookup.maxFoundBytes", "ALookUpGivesTheNewestMessagesWithinItsLimits"},
	"Look-ups at once":                               {"lookup.maxReads lookup.maxWaiting lookup.waitTimeout", "LookUpsOnAStalledDiskAreBoundedAndARestartAnswersThem"},
	"Tools' requests at once":                        {"admin.maxJobs", "ToolsPastTheLimitAreRefusedAtOnce"},
	"The log's scrub":                                {"replica.scrubBytesPerSecond", "TheScrubKeepsToItsRate"},
	"Addresses in offset ids that a group remembers": {"idhosts.Max", "TheEarliestHostIsForgottenAndStaysSo"},
	"Users on a broker":                              {"acl.MaxUsers acl.MaxBytes", "ABrokerTakesUsersUpToItsLimits"},
	"A user's name and password":                     {"acl.MaxNameBytes acl.MaxSecretBytes", "AUserIsTakenUpToItsLimits"},
	"A user's entries":                               {"acl.MaxEntries acl.MaxUserBytes", "AUserIsTakenUpToItsLimits"},
	"Addresses in an entry":                          {"acl.MaxAddresses", "AUserIsTakenUpToItsLimits"},
	"A heartbeat":                                    {"broker.maxHeartbeatGroups broker.maxHeartbeatSubscriptions broker.maxHeartbeatBytes", "AHeartbeatIsTakenUpToItsLimitsAndChangesNothingPastThem"},
	"A pull's filtering":                             {"queue.maxPullCost", "APullsFilteringIsBoundedByItsCostAndLosesNothing"},
	"A read's wait for its turn":                     {"queue.maxPullWait queue.maxQueryWait", "APullThatGetsNoTurnIsRefusedAsBusy AFloodOfReadsLetsAnotherClientsGoNext"},
	"Reading a backlog while consumers of new messages are being woken": {"queue.catchUpFactor queue.surplusPace", "ABacklogIsPacedOnlyWhileOthersWaitAndItsReaderKeepsUp"},
	"Searches that wait on a broker":                                    {"lookup.maxSearches", "OnlySoManySearchesWait"},
	"Messages read for one search":                                      {"lookup.maxExamined", "ASearchThatReadsTooMuchGivesWhatItHasAndSaysSo"},
	"A message's retries and dead letters shown":                        {"lookup.maxAttempts", "AMessageWithTooManyAttemptsSaysThatSomeAreUnseen"},
	"Look-ups of a connection":                                          {"lookup.maxClientReads lookup.maxClientWaiting", "OneClientsLookUpsLeaveRoomForAnothersAndEndWithIt"},
	"The system's limit on open files":                                  {"node.minOpenFiles", "ALimitOnOpenFilesThatIsTooLowStopsTheStart IdleConnectionsLeaveTheStoreItsDescriptors"},
	"Connections":                                                       {"remote.connections", "AServerTakesItsStatedNumberOfConnections ConnectionsAreLimitedAcrossPorts"},
	"Memory of a connection":                                            {"remote.connectionBytes remote.tlsBytes remote.http2Bytes remote.assuredConnections", "WithNoMemoryAPortTakesOnlyItsAssuredConnections"},
	"Memory of an HTTP connection":                                      {"remote.httpConnectionBytes remote.assuredHTTPConnections", "WithNoMemoryTheHTTPPortStillAnswersHealthChecks"},
	"A request's wait for memory to arrive in":                          {"edge.RoomWait", "AFrameThatFindsNoMemoryIsRefusedAndItsConnectionGoesOn APayloadThatFindsNoMemoryIsRefusedAndItsStreamGoesOn"},
	"A stalled peer, while others want its memory":                      {"edge.ProgressBytes edge.StallTime", "OnlyAPeerThatStallsWhileOthersWantItsMemoryIsEnded EachOverloadStaysUnderAMemoryCap"},
	"Handshake time":                                                    {"remote.handshake", "HandshakeAndIdleTimeAreTheStatedOnes"},
	"Idle time":                                                         {"remoting.Idle", "HandshakeAndIdleTimeAreTheStatedOnes"},
	"Routes that SDK clients watch":                                     {"catalog.MaxTopics registry.maxWatches", "WatchesAreLimitedForAConnectionAndInAll"},
	"Client id":                                                         {"broker.maxClientIDBytes", "NamesIDsAndAttributesAreTakenUpToTheirLimits"},
	"A group member's silence":                                          {"group.memberLease", "ASilentMemberLeavesItsGroup"},
	"Unanswered sends":                                                  {"remoting.SendBytes remoting.ServerSendBytes remoting.SendWait", "ASendWaitsForCredit ConnectionsShareTheServersCredit SendsAreRefusedUnstoredAfterTheWaitAndTheRestIsServed"},
	"Other unanswered requests of a connection":                         {"remoting.Requests remoting.RequestBytes", "RequestsPastTheCapWaitTheirTurn"},
	"Unread replies of a connection":                                    {"remoting.PauseReplyBytes remoting.PullReplyBytes remoting.CloseReplyBytes", "APeerThatDoesNotReadCostsBoundedMemory"},
	"Open calls of a gRPC connection":                                   {"grpcport.Streams", "CallsPastAConnectionsLimitWaitTheirTurn"},
	"A gRPC request; its headers":                                       {"messages.MaxSendBytes 1<<20 grpcport.HeaderBytes", "ABadCallGetsItsStatusAndTheConnectionLivesOn"},
	"Entries in the lists and maps of a gRPC request":                   {"grpcport.maxElements", "ARequestOfManyEmptyEntriesIsNotDecoded"},
	"Time for a gRPC request to arrive":                                 {"grpcport.Arrival", "ACallThatBringsNoRequestIsEnded"},
	"Memory of open gRPC calls":                                         {"grpcport.ConnectionCallBytes grpcport.callBytes grpcport.windowBytes", "OneConnectionCannotTakeAllTheRoomForCalls ASmallNodeKeepsLessForCallsAndStillTakesTheLargestRequest"},
	"Larger gRPC requests at once":                                      {"grpcport.ConnectionLargeBytes", "LargeRequestsWaitTheirTurnAndSmallOnesPass"},
	"Unanswered sends of gRPC clients":                                  {"relay.SessionSendBytes relay.SendBytes", "OneClientsSendsLeaveCreditForAnother"},
}

func TestTheTableOfLimitsAgreesWithTheCode(t *testing.T) {
	sources, tests := readSources(t)
	page, err := os.ReadFile("../docs/limits.md")
	require.NoError(t, err)
	rows := regexp.MustCompile(`(?m)^\| ([^*|]+) \| ([^|]+) \|`).FindAllStringSubmatch(string(page), -1)[1:]
	assert.Len(t, rows, len(limitRows))
	for _, row := range rows {
		var figures []int64
		for figure := range strings.FieldsSeq(limitRows[row[1]].figures) {
			figures = append(figures, evaluate(t, sources, figure))
		}
		assert.Equal(t, figures, figuresIn(row[2]), row[1])
		for name := range strings.FieldsSeq(limitRows[row[1]].tests) {
			assert.True(t, strings.Contains(tests, "\nfunc Test"+name+"("), "%s: there is no Test%s", row[1], name)
		}
	}
}

// readSources returns the code by the name of its folder, and all the tests.
func readSources(t *testing.T) (sources map[string]string, tests string) {
	sources = map[string]string{}
	var all strings.Builder
	for _, top := range []string{"actors", "cluster", "cmd/e2e", "cmd/internal/sim", "messages", "remote", "storage/dedup", "storage/ledger"} {
		require.NoError(t, filepath.WalkDir("../"+top, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || filepath.Ext(path) != ".go" {
				return err
			}
			text, err := os.ReadFile(path)
			if strings.HasSuffix(path, "_test.go") {
				all.Write(text)
			} else {
				sources[filepath.Base(filepath.Dir(path))] += string(text)
			}
			return err
		}))
	}
	return sources, all.String()
}

// evaluate works out an expression in which PACKAGE.NAME is a constant, a field's value or a key's default. Times are in seconds, unless the code gives milliseconds.
func evaluate(t *testing.T, sources map[string]string, expression string) int64 {
	numbers := regexp.MustCompile(`\w+\.\w+`).ReplaceAllStringFunc(expression, func(name string) string {
		folder, name, _ := strings.Cut(name, ".")
		found := regexp.MustCompile(`\b` + name + `(?: +=|:|", \w+,) +"?(\d[^,}"/\n]*|time\.Minute)`).FindStringSubmatch(sources[folder])
		require.NotNil(t, found, "package %s gives %s no value", folder, name)
		return "(" + strings.NewReplacer("time.Millisecond", "1", "time.Second", "1", "time.Minute", "60", "time.Hour", "3600").Replace(found[1]) + ")"
	})
	evaluated, err := types.Eval(token.NewFileSet(), nil, token.NoPos, numbers)
	require.NoError(t, err)
	value, _ := constant.Int64Val(evaluated.Value)
	return value
}

func figuresIn(text string) (figures []int64) {
	units := map[string]int64{"": 1, " KiB": 1 << 10, " MiB": 1 << 20, " days": 24 * 60 * 60}
	for _, found := range regexp.MustCompile(`(\d[\d,]*)( KiB| MiB| days)?`).FindAllStringSubmatch(text, -1) {
		number, _ := strconv.ParseInt(strings.ReplaceAll(found[1], ",", ""), 10, 64)
		figures = append(figures, number*units[found[2]])
	}
	return figures
}
