package config

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestKeysWhoseNeglectLosesOrExposesDataStopTheStart(t *testing.T) {
	for _, pair := range []string{
		"messageStorePlugIn=org.apache.rocketmq.tieredstore.TieredMessageStore", "tieredStorageLevel=FORCE", "tieredStoreFileReservedTime=720",
		"tieredStoreDeleteFileEnable=false", "tieredBackendServiceProvider=org.apache.rocketmq.tieredstore.provider.PosixFileSegment",
		"tieredStoreFilepath=/cold", "objectStoreEndpoint=store.example", "objectStoreBucket=cold",
		"storePathDLedgerCommitLog=/volume/dledger", "readOnlyCommitLogStorePaths=/old/commitlog",
		"allAckInSyncStateSet=true", "asyncLearner=true", "duplicationEnable=true", "brokerConfigPaths=/conf/a.conf",
		"enableACL=true", "rocketmq.acl.plain.file=/conf/ours.yml", "rocketmq.home.dir=/opt/mq",
		"tls.protocols=TLSv1.3", "tls.ciphers=TLS_AES_256_GCM_SHA384", `socksProxyConfig={"0.0.0.0/0":{"password":"hush"}}`,
	} {
		_, _, err := Load(Sources{File: writeConf(t, "fileReservedTime=2\n"+pair)})
		name, _, _ := strings.Cut(strings.ToLower(pair), "=")
		if assert.ErrorContains(t, err, "not supported", pair) {
			assert.Contains(t, strings.ToLower(err.Error()), name)
			assert.NotContains(t, err.Error(), "hush")
		}
	}
}

func TestWhatRocketMQWritesUnaskedStopsNothing(t *testing.T) {
	loadClean(t, Sources{File: writeConf(t, `messageStorePlugIn=
tieredStorageLevel=NOT_IN_DISK
tieredStoreFileReservedTime=72
tieredStoreDeleteFileEnable=true
tieredBackendServiceProvider=org.apache.rocketmq.tieredstore.provider.MemoryFileSegment
tieredStoreFilePath=
objectStoreBucket=
allAckInSyncStateSet=false
asyncLearner=false
duplicationEnable=false
socksProxyConfig={}
configBlackList=configBlackList;brokerConfigPath
enableCreateSysGroup=true
enableTopicList=true
enableAllTopicList=true
storePathRootDir=store
storePathDLedgerCommitLog=store/dledger`)})
}
