package config

import (
	_ "embed"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"strings"
	"time"
)

const (
	day            = 24 * time.Hour
	maxDelay       = 366 * day
	maxRetainHours = 2_000_000 // near the end of what a time.Duration holds
)

// scope says which server reads a key.
type scope int

const (
	node       scope = iota // both servers
	nameServer              // the name server
	broker                  // the broker, when it starts
	liveBroker              // the broker, which also takes it from updateBrokerConfig
)

// key is one row of the table.
type key struct {
	name        string // RocketMQ's spelling
	scope       scope
	defaultText string // the default, as a user would write it; empty if other keys decide it
	value       value
}

// table has every key, each tied to its field of one Settings.
type table []key

// keys returns the table that reads and writes s. It is applied in order, so
// listenPort beats namesrvListenPort on a name server that runs alone.
func (s *Settings) keys() table {
	listenPort := &s.Broker.Port
	if s.Role == NameServerOnly {
		listenPort = &s.NameServer.Port
	}
	return append(table{
		{"storePathRootDir", node, "troupe-data", path(&s.DataDir)},
		{"bindAddress", node, "", typed(&s.BindAddress, resolve, netip.Addr.String)},
		{"brokerIP1", node, "", advertisedHost(&s.Broker.Advertise, &s.Broker.AdvertisedName)},
		{"namesrvListenPort", nameServer, "9876", number(0, math.MaxUint16, &s.NameServer.Port)},
		{"listenPort", node, "", number(0, math.MaxUint16, listenPort)},
		{"httpEnable", node, "true", boolean(&s.HTTP.Enabled)},
		{"profilingEnable", node, "false", boolean(&s.HTTP.Profiles)},
		{"consoleHosts", nameServer, "", list(&s.HTTP.Hosts, parseHosts, ",", verbatim)},
		{"kvConfigPath", nameServer, "", path(&s.NameServer.KVConfigPath)},
		{"orderMessageEnable", nameServer, "false", boolean(&s.NameServer.OrderMessageEnable)},
		{"enableTopicList", nameServer, "true", boolean(&s.NameServer.ListsTopics)},
		{"enableAllTopicList", nameServer, "true", boolean(&s.NameServer.ListsAllTopics)},
		{"configBlackList", node, "", list(&s.blackList, parseWords, ";", verbatim)},

		{"brokerClusterName", broker, "DefaultCluster", name(&s.Broker.ClusterName)},
		{"brokerName", broker, "broker-a", name(&s.Broker.Name)},
		{"namesrvAddr", liveBroker, "", list(&s.Broker.NameServers, ParseNameServers, ";", verbatim)},
		{"advertisedPort", broker, "0", number(0, math.MaxUint16, &s.Broker.AdvertisedPort)},
		{"groupAddress", broker, "", optional(checked(isDialable, groupAddressRule, &s.Broker.GroupAddress))},
		{"brokerPermission", liveBroker, "6", number(0, 7, &s.Broker.Permission)},
		{"draining", liveBroker, "false", boolean(&s.Broker.Draining)},
		{GRPCPortKey, broker, "8081", grpcPort(&s.GRPC)},

		{"flushDiskType", broker, "SYNC_FLUSH", either("ASYNC_FLUSH", "SYNC_FLUSH", &s.Broker.SyncFlush)},
		{"flushIntervalCommitLog", broker, "500", millis(1, &s.Broker.FlushInterval)},
		{"mappedFileSizeCommitLog", broker, "1073741824", number(64<<10, math.MaxInt32, &s.Broker.SegmentBytes)},
		{"maxMessageSize", broker, "4194304", number(1, 15<<20, &s.Broker.MaxMessageBytes)},
		{"fileReservedTime", liveBroker, "72", duration(time.Hour, "hours", 0, maxRetainHours, &s.Broker.Retention)},
		{"deleteWhen", liveBroker, "04", list(&s.Broker.DeleteHours, parseHours, ";", printHour)},
		{"diskMaxUsedSpaceRatio", liveBroker, "75", diskPercent(&s.Broker.DiskMaxUsedPercent)},
		{"cleanFileForciblyEnable", liveBroker, "false", boolean(&s.Broker.CleanForcibly)},
		{"cleanResourceInterval", broker, "10000", millis(1, &s.Broker.CleanInterval)},
		{"storePathCommitLog", broker, "", place(&s.DataDir, "commitlog")},
		{"storePathConsumeQueue", broker, "", place(&s.DataDir, "consumequeue")},
		{"storePathIndex", broker, "", place(&s.DataDir, "index")},
		{"storeCheckpoint", broker, "", place(&s.DataDir, "checkpoint")},
		{"abortFile", broker, "", place(&s.DataDir, "abort")},

		{"autoCreateTopicEnable", liveBroker, "true", boolean(&s.Broker.AutoCreateTopics)},
		{"autoCreateSubscriptionGroup", liveBroker, "true", boolean(&s.Broker.AutoCreateGroups)},
		{"enableCreateSysGroup", broker, "true", either("true", "false", &s.Broker.RefuseSystemGroups)},
		{"defaultTopicQueueNums", liveBroker, "8", number(1, 1024, &s.Broker.DefaultQueues)},
		{"accessMessageInMemoryMaxRatio", liveBroker, "40", noteGiven(number(0, 100, &s.Broker.InMemoryPercent), &s.Broker.InMemoryPercentSet)},
		{"traceTopicEnable", broker, "false", boolean(&s.Broker.TraceTopic)},
		{"msgTraceTopicName", broker, "RMQ_SYS_TRACE_TOPIC", topicName(&s.Broker.TraceTopicName)},
		{"traceOn", liveBroker, "true", boolean(&s.Broker.TraceOn)},
		{"regionId", broker, "DefaultRegion", name(&s.Broker.Region)},
		{"clusterTopicEnable", broker, "true", boolean(&s.Broker.ClusterTopic)},
		{"brokerTopicEnable", broker, "true", boolean(&s.Broker.BrokerTopic)},
		{"longPollingEnable", liveBroker, "true", boolean(&s.Broker.LongPolling)},
		{"shortPollingTimeMills", liveBroker, "1000", millis(0, &s.Broker.ShortPollTime)},

		{"messageDelayLevel", broker, "1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h", list(&s.Broker.DelayLevels, parseDelays, " ", printDelay)},
		{"timerMaxDelaySec", liveBroker, "31622400", duration(time.Second, "seconds", 1, int64(maxDelay/time.Second), &s.Broker.TimerMaxDelay)},
		{"transactionTimeOut", liveBroker, "6000", millis(0, &s.Broker.TransactionTimeout)},
		{"transactionCheckInterval", liveBroker, "30000", millis(1, &s.Broker.TransactionCheckInterval)},
		{"transactionCheckMax", liveBroker, "15", number(0, math.MaxInt32, &s.Broker.TransactionCheckMax)},
		{"rejectTransactionMessage", liveBroker, "false", boolean(&s.Broker.RejectTransactions)},
		{"enablePropertyFilter", liveBroker, "true", boolean(&s.Broker.PropertyFilter)},
		{"filterSupportRetry", liveBroker, "false", boolean(&s.Broker.FilterRetries)},
		{"messageIndexEnable", broker, "true", boolean(&s.Broker.KeyIndex)},
		{"storeReplyMessageEnable", liveBroker, "true", boolean(&s.Broker.StoreReplies)},
		{"recallMessageEnable", liveBroker, "true", either("true", "false", &s.Broker.RefuseRecalls)},
		{"defaultMessageRequestMode", liveBroker, "PULL", either("PULL", "POP", &s.Broker.PopByDefault)},
		{"defaultPopShareQueueNum", liveBroker, "-1", number(math.MinInt32, math.MaxInt32, &s.Broker.PopSharedMembers)},

		{"brokerRole", broker, "ASYNC_MASTER", brokerRole(&s.Broker)},
		{"brokerId", broker, "0", number(math.MinInt64, math.MaxInt64, &s.Broker.ID)},
		{"slaveReadEnable", liveBroker, "false", boolean(&s.Broker.SlaveReads)},
		{"slaveTimeout", broker, "2500", millis(1, &s.Broker.SlaveTimeout)},
		{"haMasterAddress", broker, "", optional(checked(isHostPort, masterAddressRule, &s.Broker.MasterAddress))},
		{"haListenPort", broker, "", number(0, math.MaxUint16, &s.Replication.Port)},
		{"brokerIP2", broker, "", advertisedHost(&s.Replication.Advertise, &s.Replication.AdvertisedName)},
		{"enableDLegerCommitLog", broker, "false", boolean(&s.Replication.Voting)},
		{"dLegerGroup", broker, "", optional(name(&s.Replication.Group))},
		{"dLegerPeers", broker, "", list(&s.Broker.Peers, parsePeers, ";", printPeer)},
		{"dLegerSelfId", broker, "", optional(name(&s.Broker.Member))},

		{"fetchNameSrvAddrByDnsLookup", broker, "false", boolean(&s.LookUpNameServers)},
		{"fetchNamesrvAddrByAddressServer", broker, "false", boolean(&s.AddressServer.Enabled)},
		{"addressServerUrl", broker, "", optional(checked(isPlainURL, urlRule, &s.AddressServer.URL))},
		{"rocketmq.namesrv.domain", broker, "", optional(checked(isDomain, domainRule, &s.AddressServer.Domain))},
		{"rocketmq.namesrv.domain.subgroup", broker, "nsaddr", name(&s.AddressServer.Subgroup)},
		{"fetchNamesrvAddrInterval", broker, "10000", millis(10, &s.AddressServer.Interval)},

		{"aclEnable", node, "false", boolean(&s.Security.ACL)},
		{"aclConfigFile", node, "", path(&s.Security.ACLFile)},
		{"rocketmqHome", node, "", path(&s.Security.Home)},
		{"authenticationEnabled", node, "false", boolean(&s.Security.Users)},
		{"authorizationEnabled", node, "false", either("true", "false", &s.Broker.Users.SkipPolicies)},
		{"initAuthenticationUser", node, "", secret(forUsers())},
		{"innerClientAuthenticationCredentials", node, "", secret(forUsers())},
		{"migrateAuthFromV1Enabled", node, "false", boolean(&s.Security.MigrateAccounts)},
		{"authenticationProvider", node, "", forUsers()},
		{"authenticationMetadataProvider", node, "", forUsers()},
		{"authenticationStrategy", node, "", forUsers()},
		{"authenticationWhitelist", node, "", forUsers()},
		{"authorizationProvider", node, "", forUsers()},
		{"authorizationMetadataProvider", node, "", forUsers()},
		{"authorizationStrategy", node, "", forUsers()},
		{"authorizationWhitelist", node, "", forUsers()},
		{"clusterSecret", node, "", secret(checked(isClusterSecret, secretRule, &s.Security.ClusterSecret))},
		{"clusterCertNames", node, "", list(&s.Security.NodeNames, parseCertNames, ",", verbatim)},
		{"tls.config.file", node, "", path(&s.TLSFile)},
		{"tls.server.mode", node, "permissive", choice(tlsModes, &s.Security.TLS.Mode)},
		{"tls.server.need.client.auth", node, "none", choice(clientAuths, &s.Security.TLS.ClientAuth)},
		{"tls.server.certPath", node, "", path(&s.Security.TLS.Server.Cert)},
		{"tls.server.keyPath", node, "", path(&s.Security.TLS.Server.Key)},
		{"tls.server.trustCertPath", node, "", path(&s.Security.TLS.Server.Trust)},
		{"tls.client.certPath", node, "", path(&s.Security.TLS.Client.Cert)},
		{"tls.client.keyPath", node, "", path(&s.Security.TLS.Client.Key)},
		{"tls.client.trustCertPath", node, "", path(&s.Security.TLS.Client.Trust)},
		{"tls.client.authServer", node, "", boolean(&s.Security.TLS.Verify)},
		{"useTLS", node, "", boolean(&s.Security.TLS.Dial)},
		{"tls.enable", node, "", boolean(&s.Security.TLS.Dial)},

		{"enableControllerMode", broker, "", seeVotingGroups(off("a controller"))},
		{"enableControllerInNamesrv", nameServer, "", seeVotingGroups(off("a controller"))},
		{"enableLmq", broker, "", off("light message queues")},
		{"enableMultiDispatch", broker, "", off("light message queues")},

		{"messageStorePlugIn", broker, "", unchanged("Troupe loads no plug-in; if it is the tiered store, " + noTiers)},
		{"tieredStorageLevel", broker, "", unchanged(noTiers, "NOT_IN_DISK", "DISABLE")},
		{"tieredStoreFileReservedTime", broker, "", unchanged(noTiers, "72")},
		{"tieredStoreDeleteFileEnable", broker, "", unchanged(noTiers, "true")},
		{"tieredBackendServiceProvider", broker, "", unchanged(noTiers, "org.apache.rocketmq.tieredstore.provider.MemoryFileSegment",
			"org.apache.rocketmq.tieredstore.provider.memory.MemoryFileSegment")},
		{"tieredStoreFilePath", broker, "", unchanged(noTiers)},
		{"objectStoreEndpoint", broker, "", unchanged(noTiers)},
		{"objectStoreBucket", broker, "", unchanged(noTiers)},
		{"storePathDLedgerCommitLog", broker, "", dLedgerPlace()},
		{"readOnlyCommitLogStorePaths", broker, "", unchanged(noOtherLogs)},
		{"allAckInSyncStateSet", broker, "", unchanged(noQuorum, "false")},
		{"asyncLearner", broker, "", unchanged(noQuorum, "false")},
		{"duplicationEnable", broker, "", unchanged(noQuorum, "false")},
		{"brokerConfigPaths", broker, "", unchanged("Troupe has no broker container: start a process for each of these files")},
		{"enableACL", node, "", unchanged("access control is turned on with aclEnable", "false")},
		{"rocketmq.acl.plain.file", node, "", unchanged("name the accounts with aclConfigFile", "/conf/plain_acl.yml")},
		{"rocketmq.home.dir", node, "", unchanged("name the folder with rocketmqHome")},
		{"tls.protocols", node, "", unchanged("Troupe serves TLS 1.2 and 1.3; remove this key to accept that")},
		{"tls.ciphers", node, "", unchanged("Troupe serves Go's default cipher suites; remove this key to accept that")},
		{"socksProxyConfig", node, "", secret(unchanged("Troupe dials other nodes directly; remove this key to accept that", "{}"))},
	}, s.inSyncKeys()...)
}

func (k *key) serves(role Role) bool {
	switch role {
	case NameServerOnly:
		return k.scope == node || k.scope == nameServer
	case BrokerOnly:
		return k.scope != nameServer
	}
	return true
}

// separatorEscapes removes the escapes that Java writes into the JSON of a user.
var separatorEscapes = strings.NewReplacer(`\:`, "", `\=`, "")

// apply stores e's value. Its error names the key, the value, where the
// value came from and what is allowed.
func (k *key) apply(e entry) error {
	err := e.checkSpelling(k.value.isPath)
	if err == nil && k.value.isSecret && strings.Contains(separatorEscapes.Replace(e.line), `\`) {
		err = errors.New("a backslash is an escape in this format: choose a secret without one")
	}
	if err == nil {
		err = k.value.parse(e.value)
		if err != nil && e.fromFile() && strings.Contains(e.value, "#") {
			err = fmt.Errorf("%w; %w", errInlineComment, err)
		}
	}
	if err != nil {
		return k.refuse(e, err)
	}
	if k.value.given != nil {
		*k.value.given = e.origin != defaultOrigin
	}
	return nil
}

func (k *key) refuse(e entry, cause error) error {
	return fmt.Errorf("%s=%s (%s): %w", k.name, k.show(e), e.origin, cause)
}

// show is e's value as a message may have it.
func (k *key) show(e entry) string {
	if k.value.isSecret {
		return "..."
	}
	return quote(e.value)
}

//go:embed inert.txt
var inertText string

// inertKeys are RocketMQ's keys that change nothing in Troupe.
var inertKeys = strings.Fields(inertText)

// rowByName has each key's place in a table, and inertByName each of the inertKeys, by the normalized name.
var rowByName, inertByName = func() (map[string]int, map[string]string) {
	rows, inert := map[string]int{}, map[string]string{}
	for i, k := range new(Settings).keys() {
		rows[normalize(k.name)] = i
	}
	for _, name := range inertKeys {
		inert[normalize(name)] = name
	}
	return rows, inert
}()

// RocketMQ spelled some keys "mapedFile" before 4.5.
var keyNormalizer = strings.NewReplacer("_", "", ".", "", "-", "", "maped", "mapped")

// normalize gives every spelling of a key, in a file or a variable, one form.
func normalize(name string) string { return keyNormalizer.Replace(strings.ToLower(name)) }

// find returns the key that has a name in any spelling, or nil.
func (t table) find(name string) *key {
	if row, found := rowByName[normalize(name)]; found {
		return &t[row]
	}
	return nil
}

// findInert returns RocketMQ's spelling of a key that has no effect, or "".
func findInert(name string) string { return inertByName[normalize(name)] }

// unknownKey leaves the value out, as it may be a secret.
func unknownKey(e entry) string {
	unknown := fmt.Sprintf("unknown key %s (%s)", quoteKey(e.name), e.origin)
	if near := nearKey(e.name); near != "" {
		return unknown + "; the nearest is " + near
	}
	return unknown
}

// quoteKey is for what should be a key, and may have a secret run into it for want of an equals sign.
func quoteKey(text string) string {
	for _, secret := range []string{"clusterSecret", initUserKey, innerUserKey} {
		if strings.HasPrefix(normalize(text), normalize(secret)) {
			return quote(secret + "...")
		}
	}
	if start := strings.IndexAny(text, `{"'`); start >= 0 && strings.ContainsAny(text[start:], ":=") {
		return quote(text[:start] + "...")
	}
	return quote(text)
}
