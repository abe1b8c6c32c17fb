package stage_test

import (
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/cmd/internal/audit"
	"github.com/troupemq/troupe/cmd/internal/stage"
	"github.com/troupemq/troupe/messages"
)

// scene is a stage in a synctest bubble, where time is free.
type scene struct {
	*testing.T
	*stage.Stage
	log  logBook
	load *stage.Load
}

func play(t *testing.T, seed uint64, test func(*scene)) {
	synctest.Test(t, func(t *testing.T) {
		s := &scene{T: t}
		s.Stage = stage.New(seed, slog.New(slog.NewTextHandler(&s.log, nil)))
		defer func() {
			if t.Failed() {
				t.Logf("seed %d\n%s", seed, s.log.String())
			}
			if s.load != nil {
				s.load.Stop()
			}
			s.Close()
			time.Sleep(time.Second) // for the last back-offs and dead letters
		}()
		test(s)
	})
}

func (s *scene) ok(err error) {
	s.Helper()
	require.NoError(s, err)
}

// group starts a voting group under load.
func (s *scene) group(size int) {
	s.Helper()
	s.ok(s.StartGroup(size))
	s.ok(s.Settle())
	s.startLoad(stage.Mix{})
}

func (s *scene) startLoad(mix stage.Mix) {
	s.Helper()
	var err error
	s.load, err = s.StartLoad(mix)
	s.ok(err)
	time.Sleep(time.Second)
}

func (s *scene) leader() *stage.Node {
	s.Helper()
	leader := s.Leader()
	require.NotNil(s, leader, "no broker takes writes")
	return leader
}

// others lists the nodes but one.
func (s *scene) others(than *stage.Node) (others []*stage.Node) {
	for _, n := range s.Nodes() {
		if n != than {
			others = append(others, n)
		}
	}
	return others
}

// flows requires that the load has a send acknowledged soon.
func (s *scene) flows() {
	s.Helper()
	since := time.Now().Add(time.Nanosecond)
	require.True(s, stage.Await(20*time.Second, func() bool { return s.load.History.Count(audit.Acknowledged, since) > 0 }), "no send is acknowledged")
}

func (s *scene) audit(allowed audit.Allowance) audit.Report {
	s.Helper()
	report, err := s.load.Finish(allowed)
	s.ok(err)
	require.Positive(s, report.Acknowledged)
	return report
}

// clean requires that every promise was kept, and that no actor panicked.
func (s *scene) clean(allowed audit.Allowance) audit.Report {
	s.Helper()
	report := s.audit(allowed)
	require.True(s, report.Clean(), report.String())
	require.False(s, strings.Contains(s.log.String(), "panicked"), "an actor panicked")
	return report
}

func ask[T proto.Message](s *scene, n *stage.Node, request proto.Message) T {
	s.Helper()
	answer, refusal := stage.Ask[T](n, request)
	require.Nil(s, refusal)
	return answer
}

// probe sends one message outside the load's topic.
func probe(n *stage.Node, body []byte) (*messages.Sent, *messages.Error) {
	return stage.Ask[*messages.Sent](n, &messages.Send{Records: messages.AppendRecord(nil, &messages.Fields{Topic: "probes", Body: body}),
		Batches: []uint32{1}, TemplateTopic: messages.TemplateTopic})
}

// untilAcknowledged is how long it takes until one of the nodes acknowledges a send.
func (s *scene) untilAcknowledged(nodes []*stage.Node) time.Duration {
	s.Helper()
	began := time.Now()
	require.True(s, stage.Await(20*time.Second, func() bool {
		for _, n := range nodes {
			if _, refusal := probe(n, []byte("probe")); refusal == nil {
				return true
			}
		}
		return false
	}))
	return time.Since(began)
}

type logBook struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBook) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *logBook) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
