//go:build !race

package compat

import (
	"strconv"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

// delayed is a way to put off a message, and the wait that it asks for.
type delayed struct {
	property, value string
	wait            time.Duration
}

func (d delayed) message(topic, body string) *primitive.Message {
	message := primitive.NewMessage(topic, []byte(body)).WithTag("due")
	message.WithProperty(d.property, d.value)
	return message
}

// assertNoneIsEarly sends a message for each delay.
func assertNoneIsEarly(t *testing.T, delays func(now time.Time) map[string]delayed) {
	t.Helper()
	queue, p := NewQueue(t, SharedServer), NewProducer(t, SharedServer)
	arrived := map[string]int64{}
	in := &GoInbox{Handler: func(m *primitive.MessageExt) consumer.ConsumeResult {
		arrived[string(m.Body)] = time.Now().UnixMilli()
		return consumer.ConsumeSuccess
	}}
	in.Join(t, SharedServer, Unique("group"), queue.Topic, ByTags("due"))
	Produce(t, p, queue.Topic, "due", "at once")
	in.Await(t, "at once") // so the consumer is waiting, and would see an early message

	now, bodies := time.Now(), []string{"at once"}
	for body, delay := range delays(now) {
		Must(p.SendSync(t.Context(), delay.message(queue.Topic, body)))(t)
		bodies = append(bodies, body)
	}
	in.Await(t, bodies...)
	for body, delay := range delays(now) {
		assert.GreaterOrEqual(t, arrived[body], now.Add(delay.wait).UnixMilli(), body)
	}
}

func TestCompatibleDelayLevelsAreNeverEarly(t *testing.T) {
	Parallel(t)
	assertNoneIsEarly(t, func(time.Time) map[string]delayed {
		return map[string]delayed{
			"level 1":             {"DELAY", "1", time.Second},
			"level 2":             {"DELAY", "2", 3 * time.Second},
			"past the last level": {"DELAY", "99", 2 * time.Second},
		}
	})
}

// RocketMQ rounds these down to the second.
func TestTimersAreNotEvenAMillisecondEarly(t *testing.T) {
	Parallel(t)
	assertNoneIsEarly(t, func(now time.Time) map[string]delayed {
		at := func(wait time.Duration) delayed {
			return delayed{"TIMER_DELIVER_MS", strconv.FormatInt(now.Add(wait).UnixMilli(), 10), wait}
		}
		return map[string]delayed{
			"seconds":      {"TIMER_DELAY_SEC", "2", 2 * time.Second},
			"milliseconds": {"TIMER_DELAY_MS", "1950", 1950 * time.Millisecond},
			"past":         at(-time.Hour),
			"sooner":       at(1333 * time.Millisecond),
			"later":        at(1777 * time.Millisecond),
		}
	})
}

func TestTimerMayBeAYearAheadAndNoMore(t *testing.T) {
	Parallel(t)
	queue, p, broker := NewQueue(t, SharedServer), NewProducer(t, SharedServer), Dial(t, SharedServer.Broker)
	Must(p.SendSync(t.Context(), primitive.NewMessage(queue.Topic, []byte("next year")).WithDelayTimestamp(time.Now().AddDate(1, 0, 0))))(t)
	for _, wrong := range []rmqclient.Fields{
		{"TIMER_DELAY_SEC": "32000000"},
		{"TIMER_DELAY_SEC": "9223372036854775807"},
		{"TIMER_DELAY_SEC": "18446744073709552"}, // 384 ms, once it has overflowed
		{"TIMER_DELAY_MS": "9223372036854775807"},
		{"TIMER_DELIVER_MS": "9223372036854775807"},
		{"TIMER_DELIVER_MS": "tomorrow"},
	} {
		_, err := broker.Send(queue, rmqclient.Message{Body: []byte("wrong"), Properties: wrong})
		assert.True(t, rmqclient.Refused(err, rmqclient.IllegalMessage), "%v: %v", wrong, err)
	}
	soon := Must(p.SendSync(t.Context(), delayed{property: "TIMER_DELAY_MS", value: "500"}.message(queue.Topic, "soon")))(t)
	require.Equal(t, primitive.SendOK, soon.Status)
	AwaitBodies(t, broker, queue, "soon")
}

func TestCompatibleCancelledTimerIsNotDelivered(t *testing.T) {
	Parallel(t)
	queue, p := NewQueue(t, SharedServer), NewProducer(t, SharedServer)
	due := time.Now().Add(3 * time.Second)
	timer := func(body string, due time.Time) *primitive.Message {
		return primitive.NewMessage(queue.Topic, []byte(body)).WithDelayTimestamp(due)
	}
	cancelled := Must(p.SendSync(t.Context(), timer("cancelled", due)))(t)
	order := timer("the order", due)
	order.WithProperty("TIMER_DEL_UNIQKEY", cancelled.MsgID)
	require.Equal(t, primitive.SendOK, Must(p.SendSync(t.Context(), order))(t).Status)
	Must(p.SendSync(t.Context(), timer("kept", due.Add(time.Second))))(t)
	AwaitBodies(t, Dial(t, SharedServer.Broker), queue, "kept")
}
