package config

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEachServerPrintsItsOwnKeysSorted(t *testing.T) {
	s := loadClean(t, Sources{Set: []string{"flushDiskType=sync_flush", "orderMessageEnable=true"}})
	broker, nameServer := strings.Fields(s.Properties(BrokerOnly)), strings.Fields(s.Properties(NameServerOnly))
	assert.Subset(t, broker, []string{"listenPort=10911", "flushDiskType=SYNC_FLUSH", "deleteWhen=04", "brokerId=0", "brokerRole=ASYNC_MASTER"})
	assert.NotContains(t, broker, "orderMessageEnable=true")
	assert.Subset(t, nameServer, []string{"listenPort=9876", "orderMessageEnable=true"})
	assert.NotContains(t, nameServer, "brokerId=0")

	var names []string
	for line := range strings.Lines(s.Properties(BrokerOnly)) {
		name, _, _ := strings.Cut(line, "=")
		names = append(names, name)
	}
	assert.True(t, slices.IsSorted(names), names)
}

func TestUpdateChangesACopy(t *testing.T) {
	before := loadClean(t, Sources{})
	after, err := before.Update("fileReservedTime=1\ndeletewhen = 07\n")
	require.NoError(t, err)
	want := loadClean(t, Sources{})
	assert.Equal(t, want, before)
	want.Broker.Retention, want.Broker.DeleteHours = time.Hour, []int{7}
	assert.Equal(t, want, after)
}

func TestUpdateIsAllOrNothing(t *testing.T) {
	before := loadClean(t, Sources{})
	for line, want := range map[string]string{
		"storePathRootDir=/tmp":       "storePathRootDir cannot be changed",
		"sendMessageThreadPoolNums=1": "sendMessageThreadPoolNums cannot be changed",
		"traceOm=false":               "the nearest is traceOn",
		"brokerPermission=8":          "from 0 to 7",
	} {
		after, err := before.Update("fileReservedTime=1\n" + line)
		assert.ErrorContains(t, err, want)
		assert.Equal(t, before, after)
	}
	_, err := before.LiveKeys().Parse("")
	assert.ErrorContains(t, err, "names no key")
}

func TestOnlySafeKeysCanBeUpdated(t *testing.T) {
	s := loadClean(t, Sources{})
	var accepted []string
	for _, k := range s.keys() {
		if _, err := s.Update(k.name + "=" + k.value.print()); err == nil {
			accepted = append(accepted, k.name)
		}
	}
	assert.ElementsMatch(t, strings.Fields(`brokerPermission fileReservedTime deleteWhen diskMaxUsedSpaceRatio
		cleanFileForciblyEnable autoCreateTopicEnable autoCreateSubscriptionGroup defaultTopicQueueNums
		accessMessageInMemoryMaxRatio traceOn longPollingEnable shortPollingTimeMills transactionTimeOut
		transactionCheckInterval transactionCheckMax rejectTransactionMessage enablePropertyFilter
		filterSupportRetry storeReplyMessageEnable timerMaxDelaySec slaveReadEnable recallMessageEnable
		defaultMessageRequestMode defaultPopShareQueueNum draining`), accepted)
}

func TestNoTwoKeysShareASpelling(t *testing.T) {
	keys := new(Settings).keys()
	assert.Len(t, rowByName, len(keys))
	for _, name := range inertKeys {
		assert.Nil(t, keys.find(name), "%s is in the table and in inert.txt", name)
	}
}

func TestEveryKeyIsDocumentedWithItsDefault(t *testing.T) {
	doc, err := os.ReadFile("../../docs/configuration.md")
	require.NoError(t, err)
	for _, k := range new(Settings).keys() {
		row := "`" + k.name + "`"
		if k.defaultText != "" {
			row = "| " + row + " | `" + k.defaultText + "` |"
		}
		if k.scope == liveBroker && k.defaultText == "" {
			row += " | see meaning |"
		}
		if k.scope == liveBroker {
			row += " yes |"
		}
		assert.True(t, strings.Contains(string(doc), row), "docs/configuration.md lacks %s", row)
	}
}
