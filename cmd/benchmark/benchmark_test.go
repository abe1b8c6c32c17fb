package main

import (
	"fmt"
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

func TestRunFailsWhenTheFloorsFileLacksAMessage(t *testing.T) {
	file := strings.NewReader("000000000000002a" + strings.Repeat(" ", 2*rmqclient.BodyBytes))
	require.NoError(t, checkFrames(file, []rmqclient.Ack{{ID: 42}}))
	assert.ErrorContains(t, checkFrames(file, []rmqclient.Ack{{ID: 43}}), "does not hold the message")
	assert.ErrorContains(t, checkFrames(file, []rmqclient.Ack{{ID: 42, Offset: file.Size()}}), "cannot be read")
}

func TestReportGivesMediansAndTheRatiosWithinRounds(t *testing.T) {
	var out strings.Builder
	require.NoError(t, table.Print(&out, "Send", rows, []table.Column[sample]{
		{Title: "A", Samples: []sample{{perSecond: 900}, {perSecond: 100}, {perSecond: 300}}},
		{Title: "B", Role: table.Rival, Samples: []sample{{perSecond: 450, refusals: 1}, {perSecond: 40, refusals: 2}, {perSecond: 50}}},
		{Title: "C", Role: table.Limit, Samples: []sample{{perSecond: 1000}, {perSecond: 200}, {perSecond: 400}}},
	}))
	assert.Regexp(t, `messages a second +300 +50 +400\n`, out.String())
	assert.Regexp(t, `refusals in all turns +0 +3 +0\n`, out.String())
	assert.Regexp(t, `messages a second +A ÷ B +2\.5× \(2 to 6\)\n`, out.String())
	assert.Regexp(t, `messages a second +A ÷ C +75% \(50 to 90\)\n`, out.String())
}

func TestWorkloadsShareServersOnlyIfTheirSettingsAreTheSame(t *testing.T) {
	p, err := parsePlan([]string{"-workloads", "queues,slow-sync,grpc-send,sync,drain,send"}, io.Discard)
	require.NoError(t, err)
	assert.Equal(t, "[[send drain queues] [sync] [slow-sync] [grpc-send]]", fmt.Sprint(bySetup(p.workloads)))
}

func TestUnknownWorkloadIsRefusedWithTheChoices(t *testing.T) {
	_, err := parsePlan([]string{"-workloads", "send, sned"}, io.Discard)
	assert.ErrorContains(t, err, "none of send,sync,slow-sync,drain,wake")
}
