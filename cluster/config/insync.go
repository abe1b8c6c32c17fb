package config

import (
	"math"

	"github.com/troupemq/troupe/storage/commitlog"
)

// maxReplicas is a master with as many slaves as it takes.
const maxReplicas = 33

// inSyncKeys are the rows of the table that say how many copies a master waits for.
func (s *Settings) inSyncKeys() table {
	inSync := &s.Broker.InSync
	return table{
		{"inSyncReplicas", broker, "", replicaCount(&inSync.Replicas)},
		{"minInSyncReplicas", broker, "", replicaCount(&inSync.MinReplicas)},
		{"enableAutoInSyncReplicas", broker, "false", optional(boolean(&inSync.Auto))},
		{"enableSlaveActingMaster", broker, "false", optional(boolean(&inSync.RefusesEarly))},
		{"haMaxGapNotInSync", broker, "", noteGiven(optional(number(1, math.MaxInt32, &inSync.MaxGapBytes)), new(inSync.MaxGapBytes > 0))},
	}
}

// replicaCount is 0 until it is given, and is not listed until then.
func replicaCount(field *int) value {
	return noteGiven(number(1, maxReplicas, field), new(*field > 0))
}

// warnOfInSync points out the keys that promise less here than a reader of the file may think.
// A slave is not warned of what it ignores, since it often shares its master's file.
func (l *loader) warnOfInSync() {
	b := &l.settings.Broker
	if l.settings.Role == NameServerOnly {
		return
	}
	if b.InSync.RefusesEarly {
		l.warn("enableSlaveActingMaster=true does not make a slave stand in for its master; for failover, use a voting group (enableDLegerCommitLog=true)")
	}
	asksForCopies := max(b.InSync.Replicas, b.InSync.MinReplicas) > 1
	switch {
	case b.SyncMaster && b.InSync.Needed(maxReplicas) == 1:
		l.warn("with inSyncReplicas=1 this SYNC_MASTER waits for no slave, as in RocketMQ 5; to wait for one, remove the key or set it to 2")
	case b.SyncMaster && b.InSync.Needed(1) == 1:
		l.warn("with enableAutoInSyncReplicas=true this SYNC_MASTER waits for no slave while none is in step; to refuse sends then, set minInSyncReplicas=2")
	case b.SyncMaster && b.InSync.Replicas > 0 && b.InSync.MinReplicas > b.InSync.Replicas:
		l.warn("minInSyncReplicas is above inSyncReplicas, so this SYNC_MASTER waits for %d replicas", b.InSync.MinReplicas)
	case asksForCopies && b.Role == commitlog.Voter:
		l.warn("inSyncReplicas and minInSyncReplicas have no effect in a voting group, which syncs each send on a majority")
	case asksForCopies && b.Role == commitlog.Master && !b.SyncMaster:
		l.warn("inSyncReplicas and minInSyncReplicas have no effect on an ASYNC_MASTER, which waits for no slave; set brokerRole=SYNC_MASTER")
	}
}
