package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestPercentilesAreWithinAPercent(t *testing.T) {
	var h latencies
	assert.Zero(t, h.quantile(0.5))
	for i := range 1000 {
		h.add(time.Duration(i+1) * time.Millisecond)
	}
	assert.InEpsilon(t, 500*time.Millisecond, h.quantile(0.5), 0.011)
	assert.InEpsilon(t, 990*time.Millisecond, h.quantile(0.99), 0.011)
	assert.Equal(t, time.Second, h.quantile(1))
}

func TestADuplicateDoesNotHideAMissingMessage(t *testing.T) {
	l := &loadRun{options: &options{consume: true}}
	for _, number := range []int64{0, 700} {
		l.tally.expect(number)
		l.tally.acknowledge(time.Millisecond)
	}
	l.tally.arrive(700, time.Millisecond)
	l.tally.arrive(700, time.Millisecond)
	result := l.result(endedByTime, time.Second, time.Second)
	assert.EqualValues(t, 1, result.Extra)
	assert.ErrorContains(t, result.verdict(), "1 acknowledged message did not arrive")
}

func TestFailedSendsAreCountedUnderFewTextsAndAreNotMissing(t *testing.T) {
	l := &loadRun{options: &options{consume: true}}
	for number := range int64(100) {
		l.tally.expect(number)
		l.tally.fail(number, fmt.Sprint("error ", number))
	}
	result := l.result(endedByTime, time.Second, time.Second)
	assert.EqualError(t, result.verdict(), "100 sends failed")
	assert.Len(t, result.Errors, maxErrorKinds+1)
	assert.EqualValues(t, 100-maxErrorKinds, result.Errors["other errors"])
}

func TestBenchRefusesBadFlags(t *testing.T) {
	for complaint, args := range map[string][]string{
		"--size is 0, and must be from 16":  {"--size", "0"},
		"--rate is -1":                      {"--rate", "-1"},
		"--duration is 0s":                  {"--duration", "0"},
		"must be at most 32":                {"--size", "4194304", "--concurrency", "33"},
		"--topic is empty":                  {"--topic", ""},
		"--queues does not go with --topic": {"--topic", "orders", "--queues", "2"},
	} {
		cmd := Command()
		assert.NoError(t, cmd.ParseFlags(args))
		assert.ErrorContains(t, cmd.PreRunE(cmd, nil), complaint)
	}
}

func TestAStallIsNotMadeUpForByABurst(t *testing.T) {
	var p pace
	assert.Zero(t, p.wait(0, 100))
	assert.Equal(t, 10*time.Millisecond, p.wait(0, 100))
	atOnce := 0
	for p.wait(5*time.Second, 100) <= 0 {
		atOnce++
	}
	assert.Equal(t, 6, atOnce)
}
