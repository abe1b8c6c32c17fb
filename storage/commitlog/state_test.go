package commitlog

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheStateFitsItsSlot(t *testing.T) {
	const formatBytes, checksumBytes = 4, 4
	require.Equal(t, slotBytes, len(stateMagic)+formatBytes+binary.Size(state{})+checksumBytes)
}
