package config

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestASlipGetsItsKey(t *testing.T) {
	for typed, want := range map[string]string{
		"flushDiskTpye": "flushDiskType", "brokrName": "brokerName", "namesrvAdr": "namesrvAddr", "traecOn": "traceOn",
		"autoCreateTopicEnabled": "autoCreateTopicEnable", "fileReserveTime": "fileReservedTime", "brokerIP": "brokerIP1", "clusterName": "brokerClusterName",
		"traceTopic": "traceTopicEnable", "LISTEN_PROT": "listenPort", "sendMessageThreadPoolNum": "sendMessageThreadPoolNums",
	} {
		assert.Equal(t, want, nearKey(typed), typed)
	}
}

func TestAKeyThatIsNoSlipGetsNoSuggestion(t *testing.T) {
	// All but the last few are keys of RocketMQ's proxy, controller and clients.
	for _, key := range strings.Fields(`enableTrace enableBatchAck renewThreadPoolQueueCapacity remotingListenPort proxyMode
		grpcBossLoopNum controllerDLegerPeers electMasterMaxRetryCount sendMsgTimeout consumeThreadMax instanceName producerGroup unitMode
		num.partitions color port x ` + strings.Repeat("brokerName", 100)) {
		assert.Equal(t, `unknown key `+quote(key)+` (--set)`, unknownKey(entry{name: key, origin: "--set"}))
	}
	assert.Empty(t, nearKey(""))
}
