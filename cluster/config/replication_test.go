package config

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/storage/commitlog"
)

const member = "enableDLegerCommitLog=true dLegerGroup=g dLegerPeers=n0-127.0.0.2:1;n1-mq-1.test:2;n2-[::1]:3 dLegerSelfId=n0 "

func set(pairs string) Sources { return Sources{Set: strings.Fields(pairs)} }

func TestAMemberIsAVoterWhateverItsRoleAndIDSay(t *testing.T) {
	for _, rest := range []string{"", "brokerId=-1", "brokerRole=SLAVE", "brokerRole=SYNC_MASTER brokerId=7"} {
		got := loadClean(t, set(member+rest))
		assert.Equal(t, commitlog.Voter, got.Broker.Role, rest)
		assert.False(t, got.Broker.SyncMaster, rest)
		assert.Equal(t, []brokerconfig.Peer{{Name: "n0", Address: "127.0.0.2:1"}, {Name: "n1", Address: "mq-1.test:2"}, {Name: "n2", Address: "[::1]:3"}}, got.Broker.Peers)
		assert.Equal(t, got.Broker, loadClean(t, Sources{File: writeConf(t, got.Properties(BrokerOnly))}).Broker, "printed and read back")
	}
}

func TestWhereReplicasMeet(t *testing.T) {
	for pairs, want := range map[string][2]string{
		"listenPort=2000":                    {"127.0.0.1:2001", "127.0.0.1"},
		"listenPort=0":                       {"", "127.0.0.1"},
		"listenPort=0 haListenPort=7":        {"127.0.0.1:7", "127.0.0.1"},
		"brokerIP1=192.0.2.1":                {"192.0.2.1:10912", "0.0.0.0"},
		"brokerIP2=192.0.2.2":                {"192.0.2.2:10912", "0.0.0.0"},
		"brokerIP2=::1 bindAddress=::1":      {"[::1]:10912", "::1"},
		member + "haListenPort=7":            {"127.0.0.2:1", "127.0.0.2"},
		member + "bindAddress=127.0.0.1":     {"127.0.0.2:1", "127.0.0.1"},
		member + "brokerIP1=192.0.2.1":       {"127.0.0.2:1", "127.0.0.2"},
		"brokerIP2=127.0.0.3 haListenPort=7": {"127.0.0.3:7", "127.0.0.3"},
	} {
		got := loadClean(t, set(pairs))
		assert.Equal(t, want, [2]string{got.Broker.ReplicaAddress, got.Replication.Bind.String()}, pairs)
	}
}

func TestContradictionsStopTheStart(t *testing.T) {
	for pairs, want := range map[string]string{
		"brokerRole=MASTER": "must be ASYNC_MASTER, SYNC_MASTER or SLAVE",
		"brokerRole=SLAVE":  `brokerRole="SLAVE" (--set): a slave needs a brokerId above 0`,
		"brokerId=1":        `brokerId="1" (--set): a master's must be 0`,
		"brokerId=-1":       "enableDLegerCommitLog=true",
		"brokerRole=SLAVE brokerId=1 haMasterAddress=127.0.0.1:10912": "own replication address",
		"haMasterAddress=master":                      "host:port",
		"haListenPort=10909":                          "is also the broker's VIP port",
		"listenPort=9875":                             `listenPort="9875" (--set): the replication port 9876 is also the name server's`,
		"listenPort=65535":                            "set haListenPort",
		"enableDLegerCommitLog=true":                  "needs dLegerPeers",
		member + "dLegerSelfId=n9":                    `dLegerSelfId="n9" (--set): must be one of the names in dLegerPeers`,
		member + "dLegerPeers=127.0.0.1:1":            "is not NAME-host:port",
		member + "dLegerPeers=n0-0.0.0.0:1":           "no address that the other members can connect to",
		member + "dLegerPeers=n0-a:1;n0-b:1":          "repeats",
		member + "dLegerPeers=n0-a:1;n1-a:1":          "repeats",
		member + "dLegerPeers=n0-127.0.0.1:10911":     "is also the broker's listenPort",
		"enableControllerMode=true":                   "a voting group",
		"fetchNamesrvAddrByAddressServer=true":        "there is no default address server",
		"addressServerUrl=file:///list":               "http:// or https://",
		"addressServerUrl=http://user:word@list.test": "without a user or password",
		"rocketmq.namesrv.domain=http://list.test":    "a whole URL goes in addressServerUrl",
	} {
		_, _, err := Load(set(pairs))
		assert.ErrorContains(t, err, want, pairs)
	}
}

func TestHalfASetUpIsWarnedOf(t *testing.T) {
	const far = "enableDLegerCommitLog=true dLegerPeers=n0-192.0.2.1:1 dLegerSelfId=n0 "
	for pairs, want := range map[string]string{
		"dLegerSelfId=n0":                   "in no voting group",
		far:                                 "set brokerIP1",
		far + "bindAddress=127.0.0.1":       "listens only on bindAddress",
		"addressServerUrl=http://list.test": "is not asked",
		"fetchNamesrvAddrByAddressServer=true namesrvAddr=a:1": "namesrvAddr is set",
	} {
		_, warnings, err := Load(set(pairs))
		require.NoError(t, err)
		require.Len(t, warnings, 1, pairs)
		assert.Contains(t, warnings[0], want)
	}
}

func TestTheAddressServerIsTheOneThatIsNamed(t *testing.T) {
	for pairs, want := range map[string]string{
		"rocketmq.namesrv.domain=list.test":                                        "http://list.test:8080/rocketmq/nsaddr",
		"rocketmq.namesrv.domain=list.test:81 rocketmq.namesrv.domain.subgroup=eu": "http://list.test:81/rocketmq/eu",
		"rocketmq.namesrv.domain=other.test addressServerUrl=https://list.test/a":  "https://list.test/a",
	} {
		sources := set("fetchNamesrvAddrByAddressServer=true " + pairs)
		sources.Role = BrokerOnly
		got := loadClean(t, sources)
		assert.Equal(t, want, got.AddressServer.URL)
		assert.Empty(t, got.Broker.NameServers)
	}
}
