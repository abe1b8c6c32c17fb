package cli

import (
	"bytes"
	"encoding/json"
	"maps"
	"net"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cmd/internal/admin"
	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	"github.com/troupemq/troupe/cmd/internal/sim"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
	"github.com/troupemq/troupe/messages"
)

// incidentCases end by themselves. The simulation has no sockets, so what gateways note is noted here by hand.
var incidentCases = map[messages.Diagnosis_Finding_Kind][]findingCase{
	messages.Diagnosis_Finding_COMMIT_AFTER_ROLLBACK: {{func(s *simulation) {
		s.decideTwice(messages.EndTransaction_ROLLBACK, messages.EndTransaction_COMMIT)
	}, true, "A commit came after the rollback for 1 transaction on broker-a"}},
	messages.Diagnosis_Finding_ROLLBACK_AFTER_COMMIT: {{func(s *simulation) {
		s.decideTwice(messages.EndTransaction_COMMIT, messages.EndTransaction_ROLLBACK)
	}, false, "A rollback came after the commit for 1 transaction on broker-a"}},
	messages.Diagnosis_Finding_UNSUPPORTED_REQUEST: {{func(s *simulation) {
		s.NameServer.Incidents.NoteUnsupported("10.0.0.7", "remoting 217", "request code 217 is not supported")
	}, false, "1 refusal to its request remoting 217"}},
	messages.Diagnosis_Finding_TRACE_TOPIC_OFF: {{func(s *simulation) {
		s.NameServer.Incidents.Note(messages.Incident_NO_TRACE_TOPIC, "10.0.0.7", "")
	}, false, "No broker has RMQ_SYS_TRACE_TOPIC"}},
	messages.Diagnosis_Finding_MEMORY_FULL: {{func(s *simulation) {
		share := s.NameServer.Budget.Members
		require.False(s, share.TryTake(share.LimitBytes()+1))
	}, false, "memory for members and subscriptions was full 1 time"}},
	messages.Diagnosis_Finding_CONNECTIONS_REFUSED: {{func(s *simulation) {
		s.NameServer.Incidents.Note(messages.Incident_TOO_MANY_CONNECTIONS, "127.0.0.1:9876", "")
	}, true, "It refused 1 connection to 127.0.0.1:9876"}},
}

func init() {
	maps.Copy(findingCases, incidentCases)
	findingCases[messages.Diagnosis_Finding_QUEUES_NOT_READABLE] = []findingCase{
		{(*simulation).hideAQueue, false, "it has 3 messages in queues beyond its readQueueNums of 1"},
		{func(s *simulation) {
			s.hideAQueue()
			s.join("a", "*")
			s.ask(&messages.CommitOffset{Group: "billing", Topic: "orders", QueueId: 1, Offset: 1})
		}, true, "group billing has not had 2 messages"},
		{func(s *simulation) {
			s.hideAQueue()
			s.join("a", "paid")
			s.ask(&messages.CommitOffset{Group: "billing", Topic: "orders", QueueId: 1, Offset: 1})
		}, true, "group billing has not had up to 2 messages"},
	}
}

// hideAQueue stores three messages in a second queue, which is then no longer offered to consumers.
func (s *simulation) hideAQueue() {
	s.askCluster(&messages.SaveTopic{Name: "orders", ReadQueues: new(int32(2)), WriteQueues: new(int32(2))})
	record := messages.AppendRecord(nil, &messages.Fields{Topic: "orders", QueueID: 1, Body: []byte("hidden")})
	s.ask(&messages.Send{Records: bytes.Repeat(record, 3), Batches: []uint32{1, 1, 1}})
	s.findsNothing()
	s.askCluster(&messages.SaveTopic{Name: "orders", ReadQueues: new(int32(1)), WriteQueues: new(int32(1))})
}

// decideTwice ends a transaction, repeats that, which is no finding, and then sends the second decision twice.
func (s *simulation) decideTwice(first, second messages.EndTransaction_Outcome) {
	s.send(1, "half", messages.Properties(nil).Append(messages.PropertyTransactional, "true").Append(messages.PropertyProducerGroup, "shop"))
	half := s.ask(&messages.ListTransactions{}).(*messages.Transactions).Transactions[0]
	decide := func(outcome messages.EndTransaction_Outcome, stamp int64) *messages.Error {
		_, refusal := sim.Ask[*messages.Done](s.master, &messages.EndTransaction{Handle: half.Handle, Stamp: stamp, ProducerGroup: "shop", Outcome: outcome})
		return refusal
	}
	require.Nil(s, decide(first, half.TimeMs))
	require.NotNil(s, decide(first, half.TimeMs))
	require.NotNil(s, decide(messages.EndTransaction_UNKNOWN, half.TimeMs))
	require.NotNil(s, decide(second, half.TimeMs+1))
	s.findsNothing()
	for range 2 {
		require.Equal(s, messages.Error_NOT_FOUND, decide(second, half.TimeMs).GetCode())
	}
}

func TestDoctorForgetsAnIncidentInTime(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(s *simulation) {
		for kind, cases := range incidentCases {
			if !strings.Contains(kind.String(), "_AFTER_") { // a late decision is kept for a day
				cases[0].provoke(s)
			}
		}
		time.Sleep(9 * time.Minute)
		require.Len(s, s.diagnosis().Findings, 4)
		assert.False(s, s.diagnosis().Findings[0].Urgent, "connections are no longer being refused")
		time.Sleep(2 * time.Minute)
		s.findsNothing()
	})
}

func TestDoctorIsSilentOnceAHiddenQueueIsReadOrReadable(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(s *simulation) {
		s.hideAQueue()
		require.Contains(s, s.diagnosis().Findings[0].Fix, "troupe topic update orders --read-queues 2 --broker broker-a")
		s.askCluster(&messages.SaveTopic{Name: "orders", ReadQueues: new(int32(2))})
		s.findsNothing()
		s.ask(&messages.CommitOffset{Group: "billing", Topic: "orders", QueueId: 1, Offset: 3})
		s.askCluster(&messages.SaveTopic{Name: "orders", ReadQueues: new(int32(1))})
		s.findsNothing()
	})
}

// doctorFindings runs the command, and returns each finding as "KIND: SUBJECT: PROBLEM FIX".
func doctorFindings(t *testing.T, server *process.Server) (findings []string) {
	doctor := NewCommand(t, server.NameServer, "doctor", "--json")
	_ = doctor.Run() // it fails on an urgent finding
	var diagnosis struct {
		Findings []struct{ Kind, Subject, Problem, Fix string }
	}
	require.NoError(t, json.Unmarshal([]byte(strings.Join(doctor.Lines(t), "")), &diagnosis), doctor.ErrorOutput(t))
	for _, f := range diagnosis.Findings {
		findings = append(findings, f.Kind+": "+f.Subject+": "+f.Problem+" "+f.Fix)
	}
	return findings
}

// requireFindings wants one finding for each pattern, and no other.
func requireFindings(t *testing.T, server *process.Server, patterns ...string) []string {
	t.Helper()
	findings := doctorFindings(t, server)
	require.Len(t, findings, len(patterns), "%q", findings)
	for _, pattern := range patterns {
		require.True(t, slices.ContainsFunc(findings, regexp.MustCompile(pattern).MatchString), "no %s in %q", pattern, findings)
	}
	return findings
}

func TestDoctorNamesAClientThatIsNotSupportedOnEachProtocol(t *testing.T) {
	Parallel(t)
	server := StartTroupe(t, "enablePropertyFilter=false", "messageIndexEnable=false")
	topic, ctx := NewTopic(t, server, 1), t.Context()
	conn := Must(grpc.NewClient("passthrough:///"+server.GRPC, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy()))(t)
	defer conn.Close()
	link := admin.Dial(server.NameServer)
	defer link.Close()

	// Those who ask these do without.
	require.Error(t, conn.Invoke(ctx, "/grpc.health.v1.Health/Check", &v2.Status{}, &v2.Status{}))
	_, err := admin.AskBroker[*messages.Found](ctx, link, server.Broker, &messages.FindMessages{Topic: topic, Key: "order-1"})
	require.True(t, admin.HasCode(err, messages.Error_NOT_SUPPORTED), "%v", err)
	requireFindings(t, server)

	const peek, registerTopic = 200052, 217
	broker := Dial(t, server.Broker)
	require.NoError(t, broker.OfferToBeChecked())
	for range 2 {
		Must(broker.Call(peek, nil, nil))(t)
	}
	Must(Dial(t, server.NameServer).Call(registerTopic, nil, nil))(t)
	named := metadata.AppendToOutgoingContext(ctx, "x-mq-client-id", "lite@1")
	Must(v2.NewMessagingServiceClient(conn).SyncLiteSubscription(named, &v2.SyncLiteSubscriptionRequest{}))(t)
	require.Error(t, conn.Invoke(named, "/apache.rocketmq.v1.MessagingService/QueryRoute", &v2.Status{}, &v2.Status{}))
	_, err = admin.AskBroker[*messages.Done](ctx, link, server.Broker, &messages.GetOverview{})
	require.Error(t, err)
	reader := Must(DialSDK(t, server.NameServer).NewReader(ctx, "", topic, client.SQL("a > 1")))(t)
	defer reader.Close()
	_, err = reader.Next(ctx)
	require.Error(t, err)

	requireFindings(t, server,
		`^unsupported-request: client `+broker.LocalAddress()+` \(127.0.0.1\): It has had 2 refusals to its request remoting 200052`,
		`client 127.0.0.1: .* remoting 217`,
		`client lite@1 \(127.0.0.1\): .* gRPC SyncLiteSubscription.*lite topics are not supported`,
		`client lite@1 \(127.0.0.1\): .* gRPC QueryRoute.*rocketmq.v1`,
		`client 127.0.0.1: .* troupe.v1.GetOverview`,
		`client .*127.0.0.1.*: .* troupe.v1.Pull.*enablePropertyFilter`)
}

func TestDoctorFindsAClientThatWantsTheTraceTopicUntilThereIsOne(t *testing.T) {
	Parallel(t)
	server := StartTroupe(t)
	nameServer := Dial(t, server.NameServer)
	_, _ = nameServer.Route("absent")
	requireFindings(t, server)
	_, _ = nameServer.Route(messages.TraceTopic)
	requireFindings(t, server, `^trace-topic-off: client 127.0.0.1: .*traceTopicEnable=true`)
	require.NoError(t, NewBrokers(t, server.NameServer).Add("brokerName=tracing", "traceTopicEnable=true").Start())
	requireFindings(t, server)
}

func TestDoctorLeadsToTheMessageOfACommitThatCameTooLate(t *testing.T) {
	Parallel(t)
	server := StartTroupe(t)
	broker := Dial(t, server.Broker)
	half := Must(broker.Prepare(NewQueue(t, server), "order 42"))(t)
	require.NoError(t, broker.End(half, rmqclient.Rollback))
	require.Error(t, broker.End(half, rmqclient.Commit))
	finding := requireFindings(t, server, `^commit-after-rollback: producer group \S+: `)[0]
	advised := regexp.MustCompile("`troupe (message show .*?)`").FindStringSubmatch(finding)
	assert.Contains(t, strings.Join(NewCommand(t, server.NameServer, strings.Fields(advised[1])...).Succeeds(t), "\n"), "order 42")
}

func TestDoctorFindsThatDescriptorsHaveRunOut(t *testing.T) {
	Parallel(t)
	server := NewTroupe(t, t.TempDir())
	server.Under("sh", "-c", `ulimit -n 256 && exec "$@"`, "sh")
	require.NoError(t, server.Start())
	for range 256 { // the name server's port has its own reserve
		conn := Must(net.Dial("tcp", server.GRPC))(t)
		defer conn.Close()
	}
	Eventually(t, func(t *assert.CollectT) { assert.Contains(t, server.Stderr(), "refusing connections") })
	requireFindings(t, server, `^connections-refused: broker broker-a at .*no file descriptor for a new connection to `+server.GRPC+`.*ulimit -n`)
}
