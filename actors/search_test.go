package actors_test

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

// asOperator puts one request to a cluster admin that lives only for it.
func (r *testNode) asOperator(request proto.Message) *call {
	r.Helper()
	admin, err := actors.StartClusterAdmin(r.system, actors.ClusterAdminConfig{Registry: r.registry, Budget: r.node.Budget,
		Dial: func(string) *actor.PID { return r.broker.PID }, Log: slog.New(slog.DiscardHandler)})
	require.NoError(r, err)
	time.Sleep(time.Millisecond) // for the broker to register
	c := r.beginAt(admin, request)
	c.answers <- c.waitFor(time.Minute)
	require.NoError(r, actors.Stop(r.Context(), r.system, admin))
	return c
}

// stateOfLetter is its body, and then its hold or else its topic.
func stateOfLetter(letter *messages.Letter) string {
	if letter.Hold != nil {
		return fmt.Sprintf("%s %v", letter.Body, letter.Hold.State)
	}
	return fmt.Sprintf("%s in %s", letter.Body, letter.Topic)
}

// finds requires that a search has a complete answer, with these letters.
func (r *testNode) finds(request *messages.FindLetters, want ...string) []*messages.Letter {
	r.Helper()
	found := result[*messages.Letters](r.asOperator(request))
	require.Empty(r, found.Missing)
	require.ElementsMatch(r, want, collect.Map(found.Letters, stateOfLetter), "%v", request)
	return found.Letters
}

func (r *testNode) offsetIDOf(logOffset int64) string {
	return string(messages.AppendOffsetID(nil, r.settings.Host(), logOffset))
}

// namedMessage is a message whose key is its body and "-key", and whose id is "Id-" and its body.
type namedMessage struct {
	body      string
	logOffset int64
	sentMS    int64
	sent      *messages.Sent
}

func (r *testNode) sendNamed(body string, pairs ...string) namedMessage {
	r.Helper()
	time.Sleep(10 * time.Millisecond)
	nowMS := r.clock.Wall().UnixMilli()
	properties := propertiesOf(append(pairs, "KEYS=all "+body+"-key", "UNIQ_KEY=Id-"+body)...)
	sent := result[*messages.Sent](r.begin(sendOfFields(messages.Fields{Topic: topic, Body: []byte(body), BornTimeMS: nowMS, Properties: properties})))
	require.Empty(r, sent.Refusals)
	return namedMessage{body, sent.LogOffsets[0], nowMS, sent}
}

func (r *testNode) sendNamedHalf(body string, pairs ...string) (namedMessage, halfMessage) {
	m := r.sendNamed(body, append(pairs, "TRAN_MSG=true", "PGROUP="+shop)...)
	return m, halfMessage{r, m.logOffset, m.sent.QueueOffsets[0], shop}
}

// findsByName requires that a message's key and its ids, however they are typed, find it in one state. It returns the letter.
func (r *testNode) findsByName(m namedMessage, state string) (letter *messages.Letter) {
	r.Helper()
	for _, name := range []string{topic, ""} {
		for _, id := range []string{"Id-" + m.body, " iD-" + strings.ToUpper(m.body) + "\n", " " + strings.ToLower(r.offsetIDOf(m.logOffset))} {
			r.finds(&messages.FindLetters{Topic: name, Id: id}, m.body+" "+state)
		}
		letter = r.finds(&messages.FindLetters{Topic: name, Key: m.body + "-key"}, m.body+" "+state)[0]
	}
	r.finds(&messages.FindLetters{Key: m.body + "-KEY"})
	return letter
}

// findsEveryWay adds the time at which it was sent.
func (r *testNode) findsEveryWay(m namedMessage, state string) *messages.Letter {
	r.Helper()
	for _, name := range []string{topic, ""} {
		r.finds(&messages.FindLetters{Topic: name, FromMs: m.sentMS, ToMs: m.sentMS}, m.body+" "+state)
	}
	return r.findsByName(m, state)
}

func TestASearchFindsWhatWaitsThroughRestartsAndRetention(t *testing.T) {
	run(t, func(r *testNode) {
		const wait = 1000 * time.Hour
		delayed, recalled := r.sendNamed("delayed", delayOf(wait)), r.sendNamed("recalled", delayOf(wait))
		result[*messages.Recalled](r.begin(&messages.Recall{Topic: topic, Handle: recalled.sent.Scheduled[0].RecallHandle}))
		abandoned, _ := r.sendNamedHalf("abandoned")
		undecided, half := r.sendNamedHalf("undecided", "CHECK_IMMUNITY_TIME_IN_SECONDS=99999999")
		time.Sleep(20 * time.Second)
		for _, between := range []func(){func() {}, r.kill, func() { r.expireAll(expiry) }, func() { r.restartWithout("index") }} {
			between()
			letter := r.findsEveryWay(delayed, "DELAYED")
			require.Equal(r, delayed.sent.Scheduled[0].DueMs, letter.Hold.DueMs)
			require.Equal(r, r.offsetIDOf(delayed.logOffset), letter.OffsetId)
			r.findsEveryWay(recalled, "RECALLED")
			require.EqualValues(r, 1, r.findsEveryWay(abandoned, "ABANDONED").Hold.Checks)
			r.findsEveryWay(undecided, "UNDECIDED")
			r.finds(&messages.FindLetters{Topic: topic}, "delayed DELAYED", "recalled RECALLED", "abandoned ABANDONED", "undecided UNDECIDED")
			r.begin(byKey("all")).refused(messages.Error_NOT_FOUND) // clients see only what is in a queue, as on RocketMQ
		}

		result[*messages.Done](half.end(commitIt))
		r.findsByName(undecided, "in orders")
		r.clock.jump(wait - expiry)
		time.Sleep(2 * time.Second)
		r.findsByName(delayed, "in orders")
	}, checkingOften(1))
}

func TestASearchSaysHowAWaitHasEnded(t *testing.T) {
	run(t, func(r *testNode) {
		delivered, recalled := r.sendNamed("delivered", delayOf(time.Minute)), r.sendNamed("recalled", delayOf(time.Minute))
		result[*messages.Recalled](r.begin(&messages.Recall{Topic: topic, Handle: recalled.sent.Scheduled[0].RecallHandle}))
		rolledBack, dropped := r.sendNamedHalf("dropped")
		committed, kept := r.sendNamedHalf("committed", delayOf(time.Minute))
		time.Sleep(time.Second)
		result[*messages.Done](dropped.end(rollItBack))
		result[*messages.Done](kept.end(commitIt))
		r.findsByName(committed, "DELAYED")

		time.Sleep(2 * time.Minute)
		r.findsEveryWay(recalled, "RECALLED")
		r.findsEveryWay(rolledBack, "ROLLED_BACK")
		for _, m := range []namedMessage{delivered, committed} {
			r.findsByName(m, "in orders")
			r.finds(&messages.FindLetters{Topic: topic, FromMs: m.sentMS, ToMs: m.sentMS}, m.body+" RELEASED")
		}
		for _, request := range []*messages.FindLetters{{Key: "all"}, {Topic: topic}} {
			r.finds(request, "delivered in orders", "committed in orders", "recalled RECALLED", "dropped ROLLED_BACK")
			request.MaxLetters = 3
			r.finds(request, "delivered in orders", "committed in orders", "dropped ROLLED_BACK")
			require.True(r, result[*messages.Letters](r.asOperator(request)).More)
		}
	})
}

func TestARetryOrADeadLetterStandsForAnOriginalThatHasExpired(t *testing.T) {
	run(t, func(r *testNode) {
		r.retainFor("1h")
		dead, waiting, due := r.sendNamed("dead"), r.sendNamed("waiting"), r.sendNamed("due")
		time.Sleep(time.Second) // for a new broker to save its clock
		r.clock.jump(time.Hour - 30*time.Second)
		for level, m := range map[int32]namedMessage{-1: dead, 5: waiting, 1: due} {
			result[*messages.Done](r.begin(&messages.SendBack{Group: group, LogOffset: m.logOffset, DelayLevel: level}))
		}
		time.Sleep(2 * time.Second)
		r.finds(&messages.FindLetters{Key: "all"}, "dead in orders", "waiting in orders", "due in orders")

		time.Sleep(40 * time.Second)
		r.findsByName(dead, "in "+deadLetterTopic)
		r.findsByName(waiting, "DELAYED")
		r.findsByName(due, "in "+retryTopic)
		r.finds(&messages.FindLetters{Topic: retryTopic}, "waiting DELAYED", "due in "+retryTopic)
		r.putTopic("refunds", 1)
		r.finds(&messages.FindLetters{Topic: "refunds", Key: "all"})
		r.readerIs(dead, messages.Life_Reader_DEAD)
		r.readerIs(waiting, messages.Life_Reader_RETRYING)
	})
}

func (r *testNode) retainFor(retention string) {
	request := newTopic(topic, 1)
	request.Topic.Attributes = map[string]string{messages.RetentionAttribute: retention}
	result[*messages.Done](r.begin(request))
}

func TestAPoppedMessageIsFoundPastRetentionUntilItIsAcknowledged(t *testing.T) {
	run(t, func(r *testNode) {
		r.retainFor("1h")
		r.popGetsNothing()
		out := r.sendNamed("out")
		r.sendNamed("done")
		pop := popOf(2, "*")
		pop.InvisibleMs = (3 * time.Hour).Milliseconds()
		batch := r.begin(pop).received()
		r.acknowledges(batch[1])
		time.Sleep(time.Second)
		r.clock.jump(2 * time.Hour)

		require.True(r, r.findsByName(out, "in orders").PastRetention)
		r.finds(&messages.FindLetters{Key: "all"}, "out in orders")
		r.readerIs(out, messages.Life_Reader_IN_FLIGHT)
		r.acknowledges(batch[0])
		r.finds(&messages.FindLetters{Key: "all"})
	})
}

func TestWithNoKeyIndexASearchSaysThatItCannotKnow(t *testing.T) {
	run(t, func(r *testNode) {
		plain := r.sendNamed("plain")
		r.finds(&messages.FindLetters{Topic: topic}, "plain in orders")
		r.finds(&messages.FindLetters{Id: r.offsetIDOf(plain.logOffset)}, "plain in orders")
		delayed := r.sendNamed("delayed", delayOf(time.Hour))
		for _, request := range []*messages.FindLetters{{Key: "all"}, {Id: "Id-plain"}, {Topic: topic}} {
			missing := result[*messages.Letters](r.asOperator(request)).Missing
			require.Len(r, missing, 1)
			require.Contains(r, missing[0], "messageIndexEnable")
		}
		require.Contains(r, r.asOperator(&messages.ShowLetter{Id: "Id-plain"}).refused(messages.Error_UNAVAILABLE), "cannot tell")
		life := result[*messages.Life](r.asOperator(&messages.ShowLetter{Id: r.offsetIDOf(delayed.logOffset)}))
		require.Equal(r, "delayed DELAYED", stateOfLetter(life.Letter))

		r.popGets(1, "*", "plain")
		dead := r.sendNamed("dead")
		r.settleBatch(messages.SettleReceipts_DEAD_LETTER, 0, r.popGets(1, "*", "dead")...)
		life = result[*messages.Life](r.asOperator(&messages.ShowLetter{Id: r.offsetIDOf(dead.logOffset)}))
		require.True(r, life.TimersUnseen)
		require.Equal(r, messages.Life_Reader_UNKNOWN, life.Readers[0].State)
	}, func(r *testNode) { r.settings.KeyIndex = false })
}

func TestASearchFindsWhatWaitsInAStoreOfRelease1(t *testing.T) {
	withAndWithoutDerivedFiles(t, func(t *testing.T, without []string) {
		run(t, func(r *testNode) {
			r.startOn(unpack(t, "node", without))
			r.finds(&messages.FindLetters{Topic: topic},
				"a in orders", "failed in orders", "committed in orders", "rolled back ROLLED_BACK", "undecided UNDECIDED", "delayed DELAYED")
			r.finds(&messages.FindLetters{Id: "t1"}, "undecided UNDECIDED")
		})
	})
}
