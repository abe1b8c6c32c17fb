//go:build deploy && !race

package hostnames

import (
	"fmt"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cmd/internal/process"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestBrokersServeUnderNamesThatOnlyClientsCanResolve(t *testing.T) {
	ParallelCluster(t)
	b := NewBrokers(t, startNameServer(t).NameServer)
	master := b.Add("brokerIP1=master.test", "brokerRole=SYNC_MASTER", "transactionTimeOut=100", "transactionCheckInterval=100")
	slave := b.Add("brokerIP1=slave.test", "brokerRole=SLAVE", "brokerId=1")
	newHostsFile(t, master, slave)
	b.Start(master)
	assert.Contains(t, master.Stderr(), "brokerIP1=master.test does not resolve here")
	ownAddress := master.Broker
	master.Broker, slave.Broker = at("master.test", master.Broker), at("slave.test", slave.Broker)
	topic, instance := NewTopic(t, master, 1), Unique("shop")
	b.Start(slave)
	b.AwaitStable(master, slave)

	inbox := Subscribe(t, master, Unique("group"), topic, "*")
	sent := Must(NewProducer(t, master).SendSync(t.Context(), primitive.NewMessage(topic, []byte("plain"))))(t)
	assert.Equal(t, primitive.SendOK, sent.Status, "the slave has it too")
	id := Must(primitive.UnmarshalMsgID([]byte(sent.OffsetMsgID)))(t)
	assert.Equal(t, ownAddress, fmt.Sprintf("%s:%d", id.Addr, id.Port))

	script := &TransactionScript{Checks: map[string]int{}}
	shop := Must(rocketmq.NewTransactionProducer(script, ProducerOptions(master, producer.WithInstanceName(instance))...))(t)
	require.NoError(t, shop.Start())
	t.Cleanup(func() { assert.NoError(t, shop.Shutdown()) })
	// A consumer sends the heartbeat without which the broker cannot check back.
	Subscribe(t, master, Unique("group"), topic, "*", consumer.WithInstance(instance))
	for _, body := range []string{"rollback", "commit", "unsure commit"} {
		Must(shop.SendMessageInTransaction(t.Context(), primitive.NewMessage(topic, []byte(body))))(t)
	}
	inbox.Await(t, "plain", "commit", "unsure commit")
	NewCommand(t, b.NameServer, "send", topic, "by command").Succeeds(t)
	inbox.Await(t, "plain", "commit", "unsure commit", "by command")
	assert.Contains(t, strings.Join(NewCommand(t, b.NameServer, "cluster", "status").Succeeds(t), "\n"), master.Broker)
}

func TestMembersFindEachOtherAtNewAddresses(t *testing.T) {
	ParallelCluster(t)
	b := NewBrokers(t, startNameServer(t).NameServer)
	var peers []string
	for i := range 3 {
		peers = append(peers, fmt.Sprintf("n%d-%s", i, at(fmt.Sprintf("n%d.test", i), b.Add().Replica)))
	}
	b.ConfigureVoting(b.All...)
	hosts := newHostsFile(t, b.All...)
	lines := make([]string, len(b.All))
	// As in a pod, a member's own name leads to it only some time after its start.
	startAt := func(i int, ip string) {
		member := b.All[i]
		member.Set("dLegerPeers="+strings.Join(peers, ";"), "bindAddress="+ip)
		member.Broker = at(ip, member.Broker)
		b.Start(member)
		lines[i] = fmt.Sprintf("%s n%d.test", ip, i)
		hosts.set(t, lines...)
	}
	for i := range b.All {
		startAt(i, fmt.Sprintf("127.0.1.%d", i+1))
	}
	b.AwaitStable(b.All...)
	mq := DialSDK(t, b.NameServer, client.WithSendTimeout(ClusterTimeout))
	send := func(body string) {
		Must(mq.Send(t.Context(), client.Message{Topic: "orders", OrderKey: "customer", Body: []byte(body)}))(t)
	}
	send("before")

	// The member that stays must reach one that has moved, or there is no majority.
	moved := []*process.Server{b.All[0], b.All[1]}
	for i, member := range moved {
		member.Kill()
		startAt(i, fmt.Sprintf("127.0.2.%d", i+1))
	}
	b.AwaitStable(b.All...)
	moved[0].Kill()
	send("after")
	ConsumeSDK(t, mq, "billing", "orders", client.Ordered()).Await(t, "before", "after")
}
