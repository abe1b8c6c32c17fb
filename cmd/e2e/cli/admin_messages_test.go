package cli

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
	"github.com/troupemq/troupe/messages"
)

// awaitStates waits until a message's life has these groups, in these states.
func (e twoBrokers) awaitStates(id string, states object) {
	e.Helper()
	e.await("message show "+id, func(t *assert.CollectT, rows []object) {
		shown := object{}
		for _, group := range rows[0]["groups"].([]any) {
			shown[group.(object)["group"].(string)] = group.(object)["state"]
		}
		assert.Equal(t, states, shown)
	})
}

func (e twoBrokers) messageCommands() {
	topic, key, mq := e.topic(), Unique("order"), DialSDK(e.T, e.a.NameServer)
	send := func(body, tag string, keys ...string) string {
		return Must(mq.Send(e.Context(), client.Message{Topic: topic, Body: []byte(body), Tag: tag, Keys: keys, Properties: map[string]string{"note": "a\x1b[2Jb"}}))(e).ID
	}
	const hostile = "paid\x1b]0;title\x07\n\tin full"
	order, binary := send(hostile, "paid", key), send("\xff\x00\x01", "raw", key)
	long := send(strings.Repeat("€", 200), "long")

	found := e.rows("message find --key", key)
	assert.ElementsMatch(e, []any{order, binary}, column(found, "id"))
	assert.ElementsMatch(e, bothBrokers, column(found, "broker"))
	assert.Subset(e, e.one("message find --id", long), object{"body": strings.Repeat("€", 85), "bodyCut": true, "bodyBytes": 600.0})
	table := e.ok("message find --from -1h", topic)
	assert.Contains(e, table, order+" paid "+key+` paid\x1b]0;title\a\n\tin full`+"\n")
	assert.Contains(e, table, binary+" raw "+key+" (3 bytes of binary)\n")
	assert.Contains(e, e.try("message find --limit 2", topic).stderr, "there are older ones")
	assert.Empty(e, e.rows("message find --to -1h", topic))
	assert.Empty(e, e.rows("message find --key "+key+" --to", time.Now().Add(-time.Hour).Format(time.RFC3339)))
	e.refuses("give a topic, --key, --id or a time", "message find")
	e.refuses("--to is before --from", "message find --from -1h --to -2h", topic)
	e.refuses("no message has the id", "message show 0123456789ABCDEF0123456789ABCDEF")

	passes, filters, idle, everyone := Unique("group"), Unique("group"), Unique("group"), Unique("group")
	e.handle(passes, topic, accept)
	e.handle(filters, topic, accept, client.Tags("raw||long"))
	e.handle(everyone, topic, accept, client.Broadcast())
	for _, broker := range []string{e.a.Broker, e.b.Broker} {
		require.NoError(e, Dial(e.T, broker).CommitOffset(idle, rmqclient.Queue{Topic: topic}, 0))
	}
	e.awaitStates(order, object{passes: "passed", filters: "filtered", idle: "waiting", everyone: "broadcast"})
	assert.Contains(e, e.ok("topic show", topic), "\n"+everyone+" 1 - - ", "a group that broadcasts has no lag")

	life := e.one("message show", order)
	assert.Subset(e, life, object{"topic": topic, "body": hostile, "held": false, "keys": []any{key}})
	shown := e.ok("message show", life["offsetId"].(string))
	assert.Contains(e, shown, "Message "+order+"\n")
	assert.Contains(e, shown, `note=a\x1b[2Jb`)
	assert.NotContains(e, shown, "\x1b")
	assert.Contains(e, e.ok("message show", binary), " 00000000 ff 00 01 ")
}

func (e twoBrokers) deadLetterCommands() {
	topic, group, bystander, mq := e.topic(), Unique("group"), Unique("group"), DialSDK(e.T, e.a.NameServer)
	var mended atomic.Bool
	in := e.handle(group, topic, func(*client.Delivery) error {
		if mended.Load() {
			return nil
		}
		return errors.New("card \x1b[1mdeclined")
	}, client.MaxRetries(1))
	other := e.handle(bystander, topic, accept)
	var ids []any
	for _, body := range Numbered("order", 4) {
		ids = append(ids, Must(mq.Send(e.Context(), client.Message{Topic: topic, Body: []byte(body)}))(e).ID)
	}
	e.awaitOne("group show "+group, object{"deadLetters": 4.0})
	dead := e.rows("dlq list", group)
	assert.ElementsMatch(e, ids, column(dead, "id"))
	assert.Subset(e, column(dead, "broker"), bothBrokers)
	assert.Contains(e, e.ok("dlq list", group), " order-0 card \\x1b[1mdeclined\n")

	// The newest is behind another in its queue. It fails again, after as many retries as at first.
	newest := dead[0]["id"].(string)
	e.awaitStates(dead[0]["offsetId"].(string), object{group: "dead", bystander: "passed"})
	e.refuses("This delivers the waiting dead letters with 1 id to group "+group+" again.\ntroupe: nothing was changed", "dlq redrive", group, newest)
	e.refuses("has no dead letter with the id", "dlq redrive --yes", group, newest, "42")
	e.refuses("has no dead letter with the id", "dlq redrive --yes", bystander, newest)
	assert.Equal(e, 1.0, e.one("dlq redrive --yes", group, newest)["redriven"])
	e.await("dlq list --all "+group, func(t *assert.CollectT, rows []object) { assert.Len(t, rows, 5) })
	assert.Len(e, e.rows("dlq list", group), 4)
	assert.Equal(e, 4.0, e.one("group show", group)["deadLetters"])
	assert.Regexp(e, ` retry 1 card .*\n.* dead letter card .*\n.* redriven -\n.* retry 1 card .*\n.* dead letter card .*\n`, e.ok("message show", newest))

	mended.Store(true)
	assert.Equal(e, "Redrove 4 dead letters to group "+group+".\n", e.ok("dlq redrive --yes", group))
	assert.Equal(e, 0.0, e.one("dlq redrive --yes", group)["redriven"])
	assert.Equal(e, 0.0, e.one("dlq redrive --yes", group, newest)["redriven"])
	e.awaitOne("group show "+group, object{"deadLetters": 0.0, "lag": 0.0})
	e.awaitStates(newest, object{group: "passed", bystander: "passed"})
	tries := map[any][]int{}
	for _, d := range in.Deliveries() {
		tries[d.ID] = append(tries[d.ID], d.Retries)
		assert.Equal(e, topic, d.Topic)
	}
	want := map[any][]int{ids[0]: {0, 1, 0}, ids[1]: {0, 1, 0}, ids[2]: {0, 1, 0}, ids[3]: {0, 1, 0}}
	want[newest] = []int{0, 1, 0, 1, 0}
	assert.Equal(e, want, tries)
	assert.ElementsMatch(e, Numbered("order", 4), other.Bodies())

	// Dead letters outlive their topic.
	e.ok("topic delete --yes", topic)
	e.awaitStates(newest, object{group: "passed"})
}

func (e twoBrokers) orderedRedrive() {
	topic, group := e.topic(), Unique("group")
	var mended atomic.Bool
	in := e.handle(group, topic, func(*client.Delivery) error {
		if mended.Load() {
			return nil
		}
		return fmt.Errorf("no such account: %w", client.ErrGiveUp)
	}, client.Ordered())
	e.fill(topic, "first", "second")
	e.awaitOne("group show "+group, object{"deadLetters": 4.0})
	mended.Store(true)
	e.ok("dlq redrive --yes", group)
	e.awaitOne("group show "+group, object{"deadLetters": 0.0, "lag": 0.0})
	require.Len(e, in.Deliveries(), 8)
	again := map[string][]string{}
	for _, d := range in.Deliveries()[4:] {
		again[d.Queue.Broker] = append(again[d.Queue.Broker], fmt.Sprint(string(d.Body), " ", d.Retries))
	}
	assert.Equal(e, map[string][]string{"broker-a": {"first 0", "second 0"}, "broker-b": {"first 0", "second 0"}}, again)
}

func TestLifeOfAMessageThatWaitsForItsTime(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(w *simulation) {
		life := func(id string) *messages.Life { return w.askCluster(&messages.ShowLetter{Id: id}).(*messages.Life) }
		sent := w.askCluster(&messages.SendLetter{Topic: "orders", Body: []byte("fails once")}).(*messages.Letter)
		_, logOffset, _ := messages.ParseOffsetID(sent.OffsetId)
		w.ask(&messages.SendBack{Group: "billing", LogOffset: logOffset})
		w.commit(1)
		reader := life(sent.UniqueId).Readers[0]
		assert.Equal(w, messages.Life_Reader_RETRYING, reader.State)
		assert.Equal(w, time.Now().Add(time.Second).UnixMilli(), reader.NextRetryMs)

		logOffset = w.send(1, "delayed", messages.Properties(nil).Append(messages.PropertyDelaySeconds, "2"))
		delayed := string(messages.AppendOffsetID(nil, w.master.Settings.Host(), logOffset))
		assert.True(w, life(delayed).Held)
		time.Sleep(3 * time.Second)
		assert.False(w, life(delayed).Held)
		assert.EqualValues(w, 1, life(delayed).Letter.QueueOffset)
	})
}

func TestOffsetIDOfAStoppedMasterLeadsToItsSlave(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(w *simulation) {
		sent := w.askCluster(&messages.SendLetter{Topic: "orders", Body: []byte("copied")}).(*messages.Letter)
		w.startSlave()
		require.NoError(w, w.master.Stop())
		assert.Equal(w, sent.UniqueId, w.askCluster(&messages.ShowLetter{Id: sent.OffsetId}).(*messages.Life).Letter.UniqueId)
	})
}

// The first round ends after ten seconds of a slow disk, and its letters die again before the next.
func TestLongRedriveTakesEachLetterOnce(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(w *simulation) {
		const letters = 15
		for range letters {
			w.ask(&messages.SendBack{Group: "billing", LogOffset: w.send(1, "poison", nil), DelayLevel: -1})
		}
		request := &messages.Redrive{Group: "billing", ToMs: time.Now().UnixMilli()}
		w.master.Trace(func(actor string, message any) {
			if back, ok := message.(*messages.SendBack); ok && back.Redrive && actor == "broker/retries" {
				time.Sleep(time.Second)
			}
		})
		first := w.askCluster(request).(*messages.Redriven)
		require.True(w, first.More)
		for _, letter := range w.askCluster(&messages.FindLetters{Topic: "%RETRY%billing"}).(*messages.Letters).Letters {
			_, logOffset, _ := messages.ParseOffsetID(letter.OffsetId)
			w.ask(&messages.SendBack{Group: "billing", LogOffset: logOffset, DelayLevel: -1})
		}
		second := w.askCluster(request).(*messages.Redriven)
		assert.False(w, second.More)
		assert.EqualValues(w, letters, first.Letters+second.Letters)
		assert.Equal(w, first.Letters, w.askCluster(&messages.ShowGroup{Name: "billing"}).(*messages.GroupDetail).Summary.DeadLetters)
	})
}

func TestTwoRedrivesAtOnceDeliverEachLetterOnce(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(w *simulation) {
		const letters = 15
		for range letters {
			w.ask(&messages.SendBack{Group: "billing", LogOffset: w.send(1, "poison", nil), DelayLevel: -1})
		}
		w.master.Trace(func(_ string, message any) { // so both find each letter waiting
			if back, ok := message.(*messages.SendBack); ok && back.Redrive {
				time.Sleep(time.Millisecond)
			}
		})
		results := make(chan *messages.Redriven)
		for range 2 {
			go func() { results <- w.askCluster(&messages.Redrive{Group: "billing"}).(*messages.Redriven) }()
		}
		first, second := <-results, <-results
		assert.EqualValues(w, letters, first.Letters+second.Letters)
		assert.Empty(w, append(first.Missing, second.Missing...))
		assert.Len(w, w.askCluster(&messages.FindLetters{Topic: "%RETRY%billing"}).(*messages.Letters).Letters, letters)
		assert.Zero(w, w.askCluster(&messages.ShowGroup{Name: "billing"}).(*messages.GroupDetail).Summary.DeadLetters)
	})
}
