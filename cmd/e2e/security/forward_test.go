package security

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/admin"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
	"github.com/troupemq/troupe/messages"
)

func TestTheLeaderJudgesWhatAMemberPassesOnByTheCallersRights(t *testing.T) {
	ParallelCluster(t)
	lenient, _ := withAccounts(t)
	lenient = append(lenient, "clusterSecret="+clusterSecret)
	strict, strictFile := withAccounts(t)
	WriteText(t, strictFile, strings.Replace(accounts, "orders=PUB|SUB\n", "orders=SUB\n      - payroll=PUB\n", 1))
	b := NewBrokers(t, startNameServerWith(t, lenient...).NameServer)
	b.Admin = dialAs(t, b.NameServer, operatorKey, operatorSecret)
	master, slave := b.Add(append(strict, "clusterSecret="+clusterSecret)...), b.Add(append(lenient, "brokerRole=SLAVE", "brokerId=1")...)
	b.Start(master, slave)
	b.AwaitStable(master, slave)
	sendThroughSlave := func(c *admin.Client, topic string) error {
		record := messages.AppendRecord(nil, &messages.Fields{Topic: topic, Body: []byte("passed on")})
		send := &messages.Send{Records: record, Batches: []uint32{1}, TemplateTopic: messages.TemplateTopic, TemplateQueues: 1}
		_, err := admin.AskBroker[*messages.Sent](t.Context(), c, slave.Broker, send)
		return err
	}
	shop := dialAs(t, b.NameServer, shopKey, shopSecret)

	require.NoError(t, sendThroughSlave(b.Admin, "orders"))
	assert.ErrorContains(t, sendThroughSlave(shop, "orders"), "lacks PUB", "only the master refuses this")
	assert.ErrorContains(t, sendThroughSlave(shop, "payroll"), "lacks PUB", "only the slave refuses this")
	assert.ErrorContains(t, Dial(t, slave.Broker).CreateTopic("payroll", 1), "no access key")
	state := Must(admin.AskBroker[*messages.QueueState](t.Context(), b.Admin, master.Broker, &messages.GetQueue{Topic: "orders"}))(t)
	assert.EqualValues(t, 1, state.MaxOffset)
}
