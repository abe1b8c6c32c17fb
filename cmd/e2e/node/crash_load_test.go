package node

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

const crashRounds = 4

// step is the nth piece of a load. Several run at once.
type step func(broker *rmqclient.Conn, n int) error

// crashLoad numbers its steps from 1, through all its rounds.
type crashLoad struct {
	server *process.Server
	step   step
	steps  atomic.Int64
}

// killAfter runs steps on several connections, and kills the server under them once wait
// has returned and some hundreds have begun.
func (l *crashLoad) killAfter(t *testing.T, round int, wait func()) {
	t.Helper()
	const connections = 4
	enough, ended := l.steps.Load()+int64(200+37*round), make(chan error, connections)
	for range connections {
		broker := Dial(t, l.server.Broker)
		go func() {
			var err error
			for err == nil {
				err = l.step(broker, int(l.steps.Add(1)))
			}
			ended <- err
		}()
	}
	wait()
	require.Eventually(t, func() bool { return l.steps.Load() >= enough || len(ended) > 0 }, LoadTimeout, time.Millisecond)
	if len(ended) > 0 {
		require.NoError(t, <-ended, "only the kill may end the load")
	}
	l.server.Kill()
	for range connections {
		require.NotErrorAs(t, <-ended, new(*rmqclient.Refusal))
	}
}

func deleteAllButTheLog(t *testing.T, server *process.Server) {
	t.Helper()
	for _, entry := range Must(os.ReadDir(server.Dir))(t) {
		if entry.Name() != "commitlog" && entry.Name() != "state" {
			require.NoError(t, os.RemoveAll(filepath.Join(server.Dir, entry.Name())))
		}
	}
}

// expectations is what a broker owes one queue, by body.
type expectations struct {
	mu     sync.Mutex
	byBody map[string]expectation
}

type expectation struct {
	dueUnixMillis int64
	// A request that got no answer may be delivered or not.
	acknowledged bool
}

func newExpectations() *expectations { return &expectations{byBody: map[string]expectation{}} }

// request notes a request that, if it succeeds, puts a body in the queue at a time.
func (l *expectations) request(body string, dueUnixMillis int64, do func() error) error {
	l.note(body, expectation{dueUnixMillis, false})
	err := do()
	l.note(body, expectation{dueUnixMillis, err == nil})
	return err
}

func (l *expectations) note(body string, d expectation) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.byBody[body] = d
}

// promise notes a body that must arrive, at any time.
func (l *expectations) promise(body string) { l.note(body, expectation{acknowledged: true}) }

func (l *expectations) expects(body string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.byBody[body].acknowledged
}

// audit finds the first fault in records that were read by a given time.
func (l *expectations) audit(records []rmqclient.Record, readUnixMillis int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	offsets := map[string]int64{}
	for _, record := range records {
		body := string(record.Body)
		expectation, known := l.byBody[body]
		switch first, repeated := offsets[body]; {
		case !known:
			return fmt.Errorf("%s should not be there, and is at offset %d", body, record.Offset)
		case repeated:
			return fmt.Errorf("%s is there twice, at offsets %d and %d", body, first, record.Offset)
		case readUnixMillis < expectation.dueUnixMillis:
			return fmt.Errorf("%s is %d ms early", body, expectation.dueUnixMillis-readUnixMillis)
		}
		offsets[body] = record.Offset
	}
	for body, expectation := range l.byBody {
		if _, there := offsets[body]; expectation.acknowledged && !there {
			return fmt.Errorf("%s %w; %d of %d are there", body, ErrMissing, len(offsets), len(l.byBody))
		}
	}
	return nil
}

// watch audits a queue from an offset to its end and then count more records, each as soon as
// it can be read. It returns the next offset.
func (l *expectations) watch(t *testing.T, broker *rmqclient.Conn, queue rmqclient.Queue, offset, count int64) int64 {
	t.Helper()
	for end := Must(broker.MaxOffset(queue))(t); offset < end || count > 0; {
		pulled := Must(Must(broker.BeginPull(queue, offset, Timeout))(t)())(t)
		require.Equal(t, rmqclient.Success, pulled.Code)
		if fault := l.audit(pulled.Records, time.Now().UnixMilli()); !errors.Is(fault, ErrMissing) {
			require.NoError(t, fault)
		}
		for _, record := range pulled.Records {
			if record.Offset >= end {
				count--
			}
		}
		offset = pulled.Next
	}
	return offset
}

// await waits until nothing is missing from a queue, which must then have no other fault.
func (l *expectations) await(t *testing.T, broker *rmqclient.Conn, queue rmqclient.Queue) {
	t.Helper()
	var fault error
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		fault = l.audit(Must(broker.ReadAll(queue))(t), time.Now().UnixMilli())
		assert.NotErrorIs(t, fault, ErrMissing)
	}, Timeout, 10*PollEvery)
	require.NoError(t, fault)
}

func TestLedgerFindsEachKindOfFault(t *testing.T) {
	Parallel(t)
	owed := newExpectations()
	require.NoError(t, owed.request("due", 100, func() error { return nil }))
	require.Error(t, owed.request("unanswered", 0, func() error { return os.ErrClosed }))
	audit := func(unixMillis int64, bodies ...string) error {
		var records []rmqclient.Record
		for _, body := range bodies {
			records = append(records, rmqclient.Record{Body: []byte(body)})
		}
		return owed.audit(records, unixMillis)
	}
	assert.NoError(t, audit(100, "due"))
	assert.NoError(t, audit(100, "due", "unanswered"))
	assert.ErrorIs(t, audit(100, "unanswered"), ErrMissing)
	assert.ErrorContains(t, audit(99, "due"), "1 ms early")
	assert.ErrorContains(t, audit(100, "due", "unanswered", "unanswered"), "twice")
	assert.ErrorContains(t, audit(100, "due", "rolled back"), "should not be there")
}
