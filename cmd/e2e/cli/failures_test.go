package cli

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestTheCommandsAndMetricsAgreeOnRetriesAndDeadLetters(t *testing.T) {
	Parallel(t)
	e := twoBrokers{T: t, a: StartTroupe(t, "messageDelayLevel=1h", "messageIndexEnable=false")}
	e.ok("topic create orders --queues 1")
	Put(t, Dial(t, e.a.Broker), rmqclient.Queue{Topic: "orders"}, append(Numbered("retry", 5), "dead", "dead", "dead")...)
	e.handle("billing", "orders", func(d *client.Delivery) error {
		switch {
		case d.Retries == 0 && string(d.Body) != "dead":
			return errors.New("no answer for " + string(d.Body))
		case d.Offset >= 5:
			return client.ErrGiveUp
		}
		return nil // a redriven one, from the start of the retry topic
	})
	e.awaitOne("group show billing", object{"retriesWaiting": 5.0, "retries": 0.0, "deadLetters": 3.0, "lag": 0.0})
	assert.Contains(t, e.ok("group show billing"), "5, with 5 not due yet; see troupe group retries billing")
	assert.Regexp(t, `\nbilling 1 0 \S+ \S+ 5 3 orders\n`, e.ok("group list"))
	retries := e.rows("group retries billing")
	require.Len(t, retries, 5)
	assert.Contains(t, column(retries, "failure"), "no answer for retry-3")
	assert.Subset(t, retries[0], object{"attempt": 2.0, "due": false, "topic": "orders"})
	assert.Contains(t, e.scrape(), "\ntroupe_group_retries_waiting{group=\"billing\"} 5\n")

	newest := e.rows("dlq list billing")[0]["id"].(string)
	assert.Equal(t, "Redrove 1 dead letter to group billing. Still waiting: 2.\n", e.ok("dlq redrive --yes billing", newest))
	assert.Equal(t, object{"group": "billing", "redriven": 0.0, "left": 2.0}, e.one("dlq redrive --yes billing", newest))
	assert.Contains(t, e.scrape(), "\ntroupe_group_dead_letters{group=\"billing\"} 2\n")
	e.refuses("This delivers 2 dead letters", "dlq redrive billing")

	e.awaitOne("group show billing", object{"lag": 0.0})
	e.refuses("; 5 retries still to come.", "group reset billing --to -1s")
	e.refuses("; 5 retries still to come.", "group reset billing --to last --keep-retries")
	e.refuses("; 5 retries skipped too, with 5 not due yet.", "group reset billing --to last")
	e.ok("group reset billing --to last --yes")
	assert.Empty(t, e.rows("group retries billing"))
	assert.Empty(t, e.rows("timer list"))
	assert.Contains(t, e.scrape(), "\ntroupe_retries_waiting 0\n")
}
