package brokerconfig

import (
	"cmp"
	"fmt"
	"math"
)

// defaultCopies is what a SYNC_MASTER waits for unless it is told otherwise: its own copy, and one slave's.
const defaultCopies = 2

// InSync says how many copies of a message a SYNC_MASTER waits for, its own included.
// The zero value waits for one slave, and stores a send that no slave can confirm.
type InSync struct {
	// Replicas is inSyncReplicas, and MinReplicas is minInSyncReplicas. Each is 0 unless it is given.
	Replicas, MinReplicas int
	// Auto is enableAutoInSyncReplicas: wait only for the replicas that are in step, down to MinReplicas.
	Auto bool
	// RefusesEarly is enableSlaveActingMaster, with which RocketMQ does not store a send that it cannot confirm.
	RefusesEarly bool
	// MaxGapBytes is haMaxGapNotInSync: a slave that lacks this much is not in step. 0 means defaultMaxGapBytes.
	MaxGapBytes int64
}

// defaultMaxGapBytes is RocketMQ's default too.
const defaultMaxGapBytes = 256 << 20

// InStep reports whether a slave that lacks some bytes of the log is close enough to wait for.
func (s InSync) InStep(gapBytes int64) bool {
	return gapBytes < cmp.Or(s.MaxGapBytes, defaultMaxGapBytes)
}

// Needed is how many copies confirm a message, while a number of replicas is in step. Both count the master.
func (s InSync) Needed(inStep int) int {
	needed := cmp.Or(s.Replicas, defaultCopies)
	if s.Auto && s.Replicas > 0 {
		needed = min(needed, inStep)
	}
	return max(needed, s.MinReplicas)
}

// Refuses reports whether a send is refused unstored, while a number of replicas is in step.
func (s InSync) Refuses(inStep int) bool {
	return inStep < s.MinReplicas || s.RefusesEarly && s.Replicas > 0 && inStep < s.Needed(inStep)
}

// Shortage says how many replicas are missing, while Refuses holds.
func (s InSync) Shortage(inStep int) string {
	enough := inStep + 1
	for s.Refuses(enough) {
		enough++
	}
	return fmt.Sprintf("has %d, itself included, and needs %d", inStep, enough)
}

// Promise says what an acknowledgement of a SYNC_MASTER means, for the lines that a node prints at its start.
func (s InSync) Promise() string {
	const survives = ", and readable there (SYNC_MASTER): it survives the loss of "
	least, most := s.Needed(1)-1, s.Needed(math.MaxInt)-1
	switch {
	case most == 0:
		return "means synced here (SYNC_MASTER with inSyncReplicas=1): it survives power loss, and waits for no slave"
	case least < most:
		return fmt.Sprintf("means synced here and on %d to %d of the slaves, as many as are in step (SYNC_MASTER)", least, most)
	case most == 1:
		return "means synced here and on a slave" + survives + "either machine"
	}
	return fmt.Sprintf("means synced here and on %d slaves%sany %d machines", most, survives, most)
}
