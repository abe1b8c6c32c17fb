package main

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/benchmark/internal/table"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
)

// forgetful is a broker whose queues end at an offset, but which returns no message.
type forgetful struct{ end int64 }

func (f forgetful) AwaitMaxOffset(rmqclient.Queue, int64, time.Duration) (int64, error) {
	return f.end, nil
}

func (forgetful) Pull(rmqclient.Queue, int64) (rmqclient.Pulled, error) {
	return rmqclient.Pulled{Code: rmqclient.NothingNew}, nil
}

func TestRunFailsWhenAnAcknowledgedMessageCannotBeRead(t *testing.T) {
	l := newChecker(rmqclient.Queues("orders", 1))
	assert.ErrorContains(t, l.check(forgetful{1}, rmqclient.Result{Acks: []rmqclient.Ack{{Offset: 0}}}), "cannot be read")
}

func TestRunFailsWhenQueuesGrowByMoreThanWasSent(t *testing.T) {
	l := newChecker(rmqclient.Queues("orders", 1))
	require.NoError(t, l.check(forgetful{2}, rmqclient.Result{Refusals: 2}))
	assert.ErrorContains(t, l.check(forgetful{5}, rmqclient.Result{Refusals: 2}), "3 messages that were not acknowledged")
}

func TestRunFailsWhenAnEarlierRunsOffsetIsGivenOutAgain(t *testing.T) {
	l := checker{rmqclient.Queues("orders", 1), []int64{10}}
	assert.ErrorContains(t, l.check(forgetful{11}, rmqclient.Result{Acks: []rmqclient.Ack{{Offset: 9}}}), "acknowledged again")
}

func TestReportGivesMediansAndRatios(t *testing.T) {
	var out strings.Builder
	require.NoError(t, table.Print(&out, "Send", rows, []table.Column[sample]{
		{Title: "A", Samples: []sample{{perSecond: 900}, {perSecond: 100}, {perSecond: 300}}},
		{Title: "B", Samples: []sample{{perSecond: 100, refusals: 1}, {perSecond: 140, refusals: 2}}},
	}))
	assert.Regexp(t, `messages a second +300 +120 +2\.5×\n`, out.String())
	assert.Regexp(t, `refusals in all runs +0 +3 `, out.String())
}

func TestUnknownWorkloadIsRefusedWithTheChoices(t *testing.T) {
	_, err := parsePlan([]string{"-workloads", "send, sned"}, io.Discard)
	assert.ErrorContains(t, err, "none of send,sync,queues,drain,wake")
}
