package config

import (
	"errors"
	"strconv"
)

// inSyncKeys are the rows of the table that say how many copies a master waits for.
func (s *Settings) inSyncKeys() table {
	return table{
		{"inSyncReplicas", broker, "", seeVotingGroups(fixed("1", checkOneReplica))},
		{"minInSyncReplicas", broker, "", seeVotingGroups(fixed("1", checkOneReplica))},
	}
}

func checkOneReplica(text string) error {
	n, err := strconv.Atoi(text)
	if err != nil {
		return errors.New("must be 1")
	}
	if n != 1 {
		return notSupported("a count of replicas in step", "1")
	}
	return nil
}
