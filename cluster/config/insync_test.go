package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWhatASyncMasterWaitsFor(t *testing.T) {
	const auto, acting = " enableAutoInSyncReplicas=true", " enableSlaveActingMaster=true"
	// The copies that are waited for with 1, 2 and 3 replicas in step. R is a refusal.
	for pairs, want := range map[string]string{
		"":                                     "222",
		"minInSyncReplicas=1" + auto + acting:  "222",
		"minInSyncReplicas=2":                  "R22",
		"inSyncReplicas=1":                     "111",
		"inSyncReplicas=3 totalReplicas=3":     "333",
		"inSyncReplicas=3" + acting:            "RR3",
		"inSyncReplicas=2" + auto + acting:     "122",
		"inSyncReplicas=1 minInSyncReplicas=2": "R22",
		"inSyncReplicas=3 minInSyncReplicas=2" + auto + acting: "R23",
	} {
		settings, _, err := Load(set("brokerRole=SYNC_MASTER " + pairs))
		require.NoError(t, err, pairs)
		inSync, got := settings.Broker.InSync, ""
		for inStep := 1; inStep <= 3; inStep++ {
			if inSync.Refuses(inStep) {
				got += "R"
			} else {
				got += fmt.Sprint(inSync.Needed(inStep))
			}
		}
		assert.Equal(t, want, got, pairs)

		readBack, _, err := Load(Sources{File: writeConf(t, settings.Properties(BrokerOnly))})
		require.NoError(t, err, pairs)
		assert.Equal(t, inSync, readBack.Broker.InSync, pairs)
	}
}

func TestInSyncKeysThatPromiseLessAreWarnedOf(t *testing.T) {
	const syncMaster = "brokerRole=SYNC_MASTER "
	for pairs, want := range map[string]string{
		syncMaster + "inSyncReplicas=1":                               "waits for no slave, as in RocketMQ 5",
		syncMaster + "inSyncReplicas=2 enableAutoInSyncReplicas=true": "while none is in step",
		"inSyncReplicas=2":                                            "no effect on an ASYNC_MASTER",
		member + "minInSyncReplicas=2":                                "no effect in a voting group",
		"enableSlaveActingMaster=true":                                "does not make a slave stand in",
	} {
		_, warnings, err := Load(set(pairs))
		require.NoError(t, err, pairs)
		assert.Contains(t, strings.Join(warnings, "\n"), want, pairs)
	}
	for _, pairs := range []string{syncMaster, syncMaster + "inSyncReplicas=2", syncMaster + "minInSyncReplicas=1", "inSyncReplicas=1",
		"brokerRole=SLAVE brokerId=1 inSyncReplicas=2", "haMaxGapNotInSync="} {
		loadClean(t, set(pairs))
	}
}

func TestASyncMasterSaysWhatItPromises(t *testing.T) {
	for pairs, want := range map[string]string{"": "on a slave,", "inSyncReplicas=1": "waits for no slave", "inSyncReplicas=3": "on 2 slaves,",
		"inSyncReplicas=3 enableAutoInSyncReplicas=true": "on 0 to 2 of the slaves"} {
		settings, _, err := Load(set("brokerRole=SYNC_MASTER " + pairs))
		require.NoError(t, err, pairs)
		assert.Contains(t, settings.Broker.InSync.Promise(), want, pairs)
	}
}

func TestACountOfReplicasHasLimits(t *testing.T) {
	for _, pair := range []string{"inSyncReplicas=0", "inSyncReplicas=34", "minInSyncReplicas=two"} {
		_, _, err := Load(set(pair))
		assert.ErrorContains(t, err, "must be a whole number from 1 to 33", pair)
	}
}

func TestASlaveIsInStepWithinTheGap(t *testing.T) {
	usual, narrow := loadClean(t, set("")).Broker.InSync, loadClean(t, set("haMaxGapNotInSync=100")).Broker.InSync
	assert.Equal(t, []bool{true, false, true, false}, []bool{usual.InStep(256<<20 - 1), usual.InStep(256 << 20), narrow.InStep(99), narrow.InStep(100)})
}
