package config

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/messages/acl"
	"github.com/troupemq/troupe/storage/commitlog"
)

func writeConf(t *testing.T, text string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "broker.conf")
	require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
	return file
}

// loadClean loads sources that must give neither an error nor a warning.
func loadClean(t *testing.T, sources Sources) Settings {
	t.Helper()
	settings, warnings, err := Load(sources)
	require.NoError(t, err)
	require.Empty(t, warnings)
	settings.configured = nil // so that a default equals the same value written out
	return settings
}

func TestDefaultsAreALoopbackNodeInTheWorkingFolder(t *testing.T) {
	data, err := filepath.Abs("troupe-data")
	require.NoError(t, err)
	loopback := netip.MustParseAddr("127.0.0.1")
	const s, m, h = time.Second, time.Minute, time.Hour
	assert.Equal(t, Settings{
		DataDir: data, BindAddress: loopback,
		NameServer:    NameServer{Port: 9876, KVConfigPath: filepath.Join(data, "namesrv", "kvConfig.json"), ListsTopics: true, ListsAllTopics: true},
		Replication:   Replication{Advertise: loopback, Bind: loopback, Port: 10912},
		HTTP:          HTTP{Enabled: true},
		GRPC:          GRPC{Enabled: true, Port: 8081},
		AddressServer: AddressServer{Subgroup: "nsaddr", Interval: 10 * s},
		Broker: brokerconfig.Settings{
			ReplicaAddress: "127.0.0.1:10912", SlaveTimeout: 2500 * time.Millisecond,
			ClusterName: "DefaultCluster", Name: "broker-a", Advertise: loopback, Port: 10911, Permission: 6,
			SyncFlush: true, FlushInterval: s / 2, SegmentBytes: 1 << 30, MaxMessageBytes: 4 << 20, Retention: 72 * h,
			DeleteHours: []int{4}, DiskMaxUsedPercent: 75, CleanInterval: 10 * s,
			AutoCreateTopics: true, AutoCreateGroups: true, DefaultQueues: 8, InMemoryPercent: 40,
			TraceTopicName: "RMQ_SYS_TRACE_TOPIC", TraceOn: true, Region: "DefaultRegion",
			ClusterTopic: true, BrokerTopic: true, LongPolling: true, ShortPollTime: s,
			DelayLevels:   []time.Duration{s, 5 * s, 10 * s, 30 * s, m, 2 * m, 3 * m, 4 * m, 5 * m, 6 * m, 7 * m, 8 * m, 9 * m, 10 * m, 20 * m, 30 * m, h, 2 * h},
			TimerMaxDelay: 366 * 24 * h, TransactionTimeout: 6 * s, TransactionCheckInterval: 30 * s, TransactionCheckMax: 15,
			PropertyFilter: true, KeyIndex: true, StoreReplies: true, PopSharedMembers: -1,
			Users: acl.Config{SkipPolicies: true},
		},
	}, loadClean(t, Sources{}))
}

func TestEachKeySetsItsOwnField(t *testing.T) {
	for pair, change := range map[string]func(*brokerconfig.Settings){
		"brokerClusterName=订单":               func(b *brokerconfig.Settings) { b.ClusterName = "订单" },
		"BROKERNAME=b.1":                     func(b *brokerconfig.Settings) { b.Name = "b.1" },
		"brokerRole=sync_master":             func(b *brokerconfig.Settings) { b.SyncMaster = true },
		"brokerRole=SLAVE\nbrokerId=2":       func(b *brokerconfig.Settings) { b.Role, b.ID = commitlog.Slave, 2 },
		"haMasterAddress=master:1":           func(b *brokerconfig.Settings) { b.MasterAddress = "master:1" },
		"slaveReadEnable=true":               func(b *brokerconfig.Settings) { b.SlaveReads = true },
		"slaveTimeout=100":                   func(b *brokerconfig.Settings) { b.SlaveTimeout = 100 * time.Millisecond },
		"brokerPermission=4":                 func(b *brokerconfig.Settings) { b.Permission = 4 },
		"flushDiskType=async_flush ":         func(b *brokerconfig.Settings) { b.SyncFlush = false },
		"flushIntervalCommitLog=7":           func(b *brokerconfig.Settings) { b.FlushInterval = 7 * time.Millisecond },
		"mapedFileSizeCommitLog=4194304":     func(b *brokerconfig.Settings) { b.SegmentBytes = 4 << 20 },
		"maxMessageSize=15728640":            func(b *brokerconfig.Settings) { b.MaxMessageBytes = 15 << 20 },
		"fileReservedTime=0":                 func(b *brokerconfig.Settings) { b.Retention = 0 },
		"deleteWhen=16; 08,4;04":             func(b *brokerconfig.Settings) { b.DeleteHours = []int{4, 8, 16} },
		"diskMaxUsedSpaceRatio=88":           func(b *brokerconfig.Settings) { b.DiskMaxUsedPercent = 88 },
		"cleanFileForciblyEnable=True":       func(b *brokerconfig.Settings) { b.CleanForcibly = true },
		"cleanResourceInterval=1000":         func(b *brokerconfig.Settings) { b.CleanInterval = time.Second },
		"autoCreateTopicEnable=false":        func(b *brokerconfig.Settings) { b.AutoCreateTopics = false },
		"autoCreateSubscriptionGroup=false":  func(b *brokerconfig.Settings) { b.AutoCreateGroups = false },
		"enableCreateSysGroup=false":         func(b *brokerconfig.Settings) { b.RefuseSystemGroups = true },
		"defaultTopicQueueNums=16":           func(b *brokerconfig.Settings) { b.DefaultQueues = 16 },
		"accessMessageInMemoryMaxRatio=0":    func(b *brokerconfig.Settings) { b.InMemoryPercent, b.InMemoryPercentSet = 0, true },
		"accessMessageInMemoryMaxRatio=40":   func(b *brokerconfig.Settings) { b.InMemoryPercentSet = true },
		"traceTopicEnable=TRUE":              func(b *brokerconfig.Settings) { b.TraceTopic = true },
		"msgTraceTopicName=traces":           func(b *brokerconfig.Settings) { b.TraceTopicName = "traces" },
		"traceOn=false":                      func(b *brokerconfig.Settings) { b.TraceOn = false },
		"regionId=eu":                        func(b *brokerconfig.Settings) { b.Region = "eu" },
		"clusterTopicEnable=false":           func(b *brokerconfig.Settings) { b.ClusterTopic = false },
		"brokerTopicEnable=false":            func(b *brokerconfig.Settings) { b.BrokerTopic = false },
		"longPollingEnable=false":            func(b *brokerconfig.Settings) { b.LongPolling = false },
		"shortPollingTimeMills=2000":         func(b *brokerconfig.Settings) { b.ShortPollTime = 2 * time.Second },
		"messageDelayLevel=90s  2H 1d":       func(b *brokerconfig.Settings) { b.DelayLevels = []time.Duration{90 * time.Second, 2 * time.Hour, day} },
		"timerMaxDelaySec=60":                func(b *brokerconfig.Settings) { b.TimerMaxDelay = time.Minute },
		"transactionTimeOut=1000":            func(b *brokerconfig.Settings) { b.TransactionTimeout = time.Second },
		"transactionCheckInterval=1000":      func(b *brokerconfig.Settings) { b.TransactionCheckInterval = time.Second },
		"transactionCheckMax=3":              func(b *brokerconfig.Settings) { b.TransactionCheckMax = 3 },
		"rejectTransactionMessage=true":      func(b *brokerconfig.Settings) { b.RejectTransactions = true },
		"enablePropertyFilter=false":         func(b *brokerconfig.Settings) { b.PropertyFilter = false },
		"filterSupportRetry=true":            func(b *brokerconfig.Settings) { b.FilterRetries = true },
		"messageIndexEnable=false":           func(b *brokerconfig.Settings) { b.KeyIndex = false },
		"storeReplyMessageEnable=false":      func(b *brokerconfig.Settings) { b.StoreReplies = false },
		"namesrvAddr=a:1; [::1]:2,a:1;b_c:3": func(b *brokerconfig.Settings) { b.NameServers = []string{"a:1", "[::1]:2", "b_c:3"} },
	} {
		want := loadClean(t, Sources{})
		change(&want.Broker)
		got := loadClean(t, Sources{File: writeConf(t, pair)})
		assert.Equal(t, want, got, pair)
		assert.Equal(t, want, loadClean(t, Sources{File: writeConf(t, got.Properties(BrokerOnly))}), "printed and read back: %s", pair)
	}
}

func TestStrongerSourcesWin(t *testing.T) {
	sources := Sources{Role: BrokerOnly}
	expect := func(want string) {
		t.Helper()
		assert.Equal(t, []string{want}, loadClean(t, sources).Broker.NameServers)
	}
	expect("127.0.0.1:9876")
	sources.Env = []string{"HOME=/x", "TROUPE_NAMESRV_ADDR=", "NAMESRV_ADDR=fallback:1"}
	expect("fallback:1")
	sources.File = writeConf(t, "namesrvAddr=file:1")
	expect("file:1")
	sources.Env = []string{"TROUPE_NAMESRV_ADDR=words:1", "NAMESRV_ADDR=fallback:1"}
	expect("words:1")
	sources.Env = []string{"TROUPE_NAMESRVADDR=joined:1"}
	expect("joined:1")
	sources.Set = []string{"namesrvAddr = set:1"}
	expect("set:1")
	sources.NameServers = "flag:1"
	expect("flag:1")
}

func TestBadValueNamesKeyValueOriginAndWhatIsAllowed(t *testing.T) {
	file := writeConf(t, "# top\nflushDiskType=SYNC\n")
	_, _, err := Load(Sources{File: file, Env: []string{"TROUPE_TRACE_ON=yes"}})
	assert.EqualError(t, err, `flushDiskType="SYNC" (`+file+` line 2): must be ASYNC_FLUSH or SYNC_FLUSH
traceOn="yes" (variable "TROUPE_TRACE_ON"): must be false or true`)

	for pair, want := range map[string]string{
		"flushDiskType":                 "expected KEY=VALUE",
		"flushDiskType=":                "ASYNC_FLUSH or SYNC_FLUSH",
		"mappedFileSizeCommitLog=65535": "from 65536",
		"maxMessageSize=15728641":       "to 15728640",
		"fileReservedTime=2147483647":   "of hours",
		"timerMaxDelaySec=31622401":     "to 31622400",
		"deleteWhen=24":                 "00 to 23",
		"messageDelayLevel=1s 5ms":      `level 2 is "5ms"`,
		"messageDelayLevel=367d":        "at most 366d",
		"brokerName=a\x1b[2J":           `"a\x1b[2J"`,
		"namesrvAddr=localhost":         "not host:port",
		"namesrvAddr=a:1；b:2":           "not host:port",
		"brokerIP1=127.0.0.300":         "one IP address or host name",
		"brokerIP1=localhost:10911":     "without a port",
		"brokerIP1=0.0.0.0":             "set bindAddress=0.0.0.0",
		"listenPort=65536":              "to 65535",
		"listenPort=2":                  "VIP port",
		"listenPort=9876":               "name server (namesrvListenPort) is on 9876",
		"listenPort=9878":               "VIP port 9876",
		"namesrvListenPort=10909":       `namesrvListenPort="10909" (--set)`,
	} {
		_, _, err := Load(Sources{Set: []string{pair}})
		assert.ErrorContains(t, err, want, pair)
	}
}

func TestPromisesTroupeCannotKeepStopTheStart(t *testing.T) {
	for _, pair := range []string{
		"enableControllerMode=TRUE", "enableControllerInNamesrv=true",
		"enableLmq=true", "enableMultiDispatch=true",
	} {
		for _, role := range []Role{Both, NameServerOnly, BrokerOnly} {
			_, _, err := Load(Sources{Role: role, Set: []string{pair}})
			assert.ErrorContains(t, err, "not supported: this asks for", pair)
		}
	}
	loadClean(t, Sources{File: writeConf(t, "brokerRole=SLAVE\nbrokerId=0\naclEnable=false"), Set: []string{"brokerRole=async_master"}})
}

func TestWarningsNameWhatIsNotTakenAsWritten(t *testing.T) {
	t.Chdir(filepath.Dir(writeConf(t, `flushDiskTpye=SYNC_FLUSH
clusterName=secret
sendMessageThreadPoolNums=4
mapedFileSizeConsumeQueue=300000
sendmessagethreadpoolnums=8
brokerName=a
BrokerName=b
storePathRootDir=/data/${brokerName}
orderMessageEnable=true
diskMaxUsedSpaceRatio=99`)))
	settings, warnings, err := Load(Sources{Role: BrokerOnly, File: "broker.conf"})
	require.NoError(t, err)
	assert.Equal(t, []string{
		`unknown key "flushDiskTpye" (broker.conf line 1); the nearest is flushDiskType`,
		`unknown key "clusterName" (broker.conf line 2); the nearest is brokerClusterName`,
		`brokerName is given twice: "b" (broker.conf line 7) replaces "a" (broker.conf line 6)`,
		`these RocketMQ keys have no effect in Troupe: mappedFileSizeConsumeQueue, sendMessageThreadPoolNums`,
		`storePathRootDir="/data/${brokerName}" (broker.conf line 8) is taken as written: variables and ~ are not expanded`,
		`these keys are for a server that this process does not run: orderMessageEnable`,
		`diskMaxUsedSpaceRatio=99 (broker.conf line 10) counts as 95, as in RocketMQ`,
	}, warnings)
	assert.Equal(t, "b", settings.Broker.Name)
	assert.Equal(t, "${brokerName}", filepath.Base(settings.DataDir))
	assert.Equal(t, 95, settings.Broker.DiskMaxUsedPercent)

	_, warnings, err = Load(Sources{File: writeConf(t, strings.Repeat("nonsense\n", 500))})
	require.NoError(t, err)
	assert.Len(t, warnings, maxProblems+1)
}

func TestListenPortBelongsToTheBrokerUnlessThereIsNone(t *testing.T) {
	both := loadClean(t, Sources{Set: []string{"listenPort=0", "namesrvListenPort=0"}})
	assert.Zero(t, both.Broker.Port)
	assert.Zero(t, both.NameServer.Port)
	assert.Equal(t, 9876, loadClean(t, Sources{Role: BrokerOnly, Set: []string{"listenPort=9876"}}).Broker.Port)
	assert.Equal(t, 9876, loadClean(t, Sources{Role: NameServerOnly}).NameServer.Port)
	assert.Equal(t, 10911, loadClean(t, Sources{Role: NameServerOnly, Set: []string{"listenPort=10911"}}).NameServer.Port)
}

func TestNodeStaysOnLoopbackUnlessToldOtherwise(t *testing.T) {
	addr := func(text string) netip.Addr {
		parsed, _ := netip.ParseAddr(text) // "" is the unset address
		return parsed
	}
	interfaces := []netip.Addr{addr("2001:db8::1"), addr("192.0.2.1")}
	for _, c := range []struct {
		bind, advertise, wantBind, wantAdvertise string
		local                                    []netip.Addr
		warns                                    bool
	}{
		{"", "", "127.0.0.1", "127.0.0.1", interfaces, false},
		{"", "127.0.0.2", "127.0.0.2", "127.0.0.2", interfaces, false},
		{"", "203.0.113.9", "0.0.0.0", "203.0.113.9", interfaces, false},
		{"", "2001:db8::9", "::", "2001:db8::9", interfaces, false},
		{"192.0.2.7", "", "192.0.2.7", "192.0.2.7", interfaces, false},
		{"0.0.0.0", "", "0.0.0.0", "192.0.2.1", interfaces, false},
		{"0.0.0.0", "", "0.0.0.0", "127.0.0.1", nil, true},
		{"127.0.0.1", "203.0.113.9", "127.0.0.1", "203.0.113.9", interfaces, true},
	} {
		s := Settings{BindAddress: addr(c.bind), Broker: brokerconfig.Settings{Advertise: addr(c.advertise)}}
		warning := s.deriveAddresses(machine{interfaces: func() []netip.Addr { return c.local }})
		assert.Equal(t, addr(c.wantBind), s.BindAddress, c)
		assert.Equal(t, addr(c.wantAdvertise), s.Broker.Advertise, c)
		assert.Equal(t, c.warns, warning != "", c)
	}
	named := loadClean(t, Sources{Set: []string{"brokerIP1=localhost"}})
	assert.True(t, named.Broker.Advertise.IsLoopback())
	assert.Equal(t, named.Broker.Advertise, named.BindAddress)
}

func TestStorePathsMustNameWhereTheDataGoes(t *testing.T) {
	root, other := t.TempDir(), t.TempDir()
	file := writeConf(t, "storePathRootDir="+filepath.ToSlash(root)+"/\nstorePathCommitLog="+filepath.ToSlash(root)+"/commitlog/")
	assert.Equal(t, root, loadClean(t, Sources{File: file}).DataDir)
	moved := loadClean(t, Sources{File: file, DataDir: other})
	assert.Equal(t, other, moved.DataDir)
	assert.Equal(t, filepath.Join(other, "namesrv", "kvConfig.json"), moved.NameServer.KVConfigPath)

	elsewhere := Sources{File: file, Set: []string{"storePathCommitLog=" + other}}
	_, _, err := Load(elsewhere)
	assert.ErrorContains(t, err, "a symlink or a mount")
	require.NoError(t, os.Symlink(other, filepath.Join(root, "commitlog")))
	loadClean(t, elsewhere)
}
