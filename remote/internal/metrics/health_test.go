package metrics

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/messages/incident"
)

func TestMailboxesCountOnceAndAbsentBrokersKeepTheirSeries(t *testing.T) {
	tree := &messages.Actors{Rows: []*messages.Actors_Row{
		{Path: "broker/queue*", Kind: "queue", Actors: 8, Mailbox: 160},
		{Path: "broker/queue/orders/0$b", Kind: "queue", Actors: 1, Mailbox: 150, IncludedIn: "broker/queue*", Label: "orders/0"}}}
	registry := func(_ context.Context, request proto.Message) (proto.Message, error) {
		cluster := &messages.Cluster{Brokers: []*messages.BrokerGroup{{Name: "a", Addresses: map[int64]string{0: "a:1", 2: "a:2"}}}}
		if asked, ok := request.(*messages.GetCluster); ok && asked.WithAbsent {
			cluster.Absent = []*messages.AbsentBroker{{Node: &messages.BrokerNode{Name: "a"}}, {Node: &messages.BrokerNode{Name: "b"}}}
		}
		return cluster, nil
	}
	page := httptest.NewRecorder()
	handler := Handler(nil, registry, func() *messages.Actors { return tree }, budget.New(0), incident.NewLog(time.Now))
	handler.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for _, line := range []string{
		`actors{kind="queue"} 8`, `actor_mailbox_messages{kind="queue"} 160`, `actor_backlog_messages{actor="orders/0",kind="queue"} 150`,
		`route_brokers{broker="a"} 2`, `route_absent_brokers{broker="a"} 1`, `route_has_master{broker="a"} 1`,
		`route_brokers{broker="b"} 0`, `route_absent_brokers{broker="b"} 1`, `route_has_master{broker="b"} 0`,
	} {
		assert.Contains(t, page.Body.String(), "troupe_"+line+"\n")
	}
}
